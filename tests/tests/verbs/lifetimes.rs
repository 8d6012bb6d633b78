//! Dropping, destroying and detaching.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use ibtl_sim::{CardFault, Testbed};

use crate::rig::*;

/// One of each kind of object, with work outstanding. `stage` says how many are made.
fn objects(rig: &Rig, stage: usize) -> Vec<Box<dyn Any>> {
    let hca = &rig.a.hca;
    let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(64).unwrap());
    let srq = pd.create_srq(4, 1).unwrap();
    let qp = pd
        .create_qp_with_srq(Transport::Rc, QpSizes::new(4, 0), &cq, &cq, &srq)
        .unwrap();
    let mut all: Vec<Box<dyn Any>> = Vec::new();
    for step in 0..stage {
        match step {
            0 => srq.post_receive(pd.buffer(8).unwrap()).unwrap(),
            1 => all.push(Box::new(
                pd.expose(hca.allocate(8).unwrap(), Access::REMOTE).unwrap(),
            )),
            2 => all.push(Box::new(
                pd.create_address(1, &AddressVector::new(Lid::new(1)))
                    .unwrap(),
            )),
            3 => qp
                .advance(QpState::Rts, &towards_nobody(Transport::Rc))
                .unwrap(),
            4 => {
                let lent = pd
                    .create_window()
                    .unwrap()
                    .lend(pd.buffer(8).unwrap(), Access::REMOTE_READ);
                let (lease, request) = lent.unwrap();
                qp.post_send(request).unwrap();
                all.push(Box::new(lease));
            }
            _ => qp
                .post_send(SendRequest::send(pd.buffer(8).unwrap()))
                .unwrap(),
        }
    }
    all.extend::<[Box<dyn Any>; 4]>([Box::new(pd), Box::new(cq), Box::new(srq), Box::new(qp)]);
    all
}

#[apply(on_all_pairings)]
fn handles_drop_in_any_order_at_any_stage_and_never_wait(rig: &Rig) {
    // So small that a leaked number would soon exhaust its table.
    let small = ibtl_sim::Profile::default()
        .pds(4)
        .qps(4)
        .cqs(4)
        .srqs(2)
        .keys(16);
    let rig = &Rig::built(Testbed::builder().profile(small), rig.chips());
    let pages = || {
        rig.run_until_idle();
        rig.node(0).host().live_pages()
    };
    drop(objects(rig, 6));
    let before = pages();
    for (stage, order) in (0..=6).flat_map(|stage| (0..24).map(move |order| (stage, order))) {
        let mut objects = objects(rig, stage);
        // The digits of this number, in a falling base, pick the order.
        let mut digits: usize = order * 1009 + stage;
        while !objects.is_empty() {
            let (count, time) = (objects.len(), rig.now());
            drop(objects.swap_remove(digits % count));
            assert_eq!(rig.now(), time);
            digits /= count;
            rig.run_for(Duration::from_micros(order as u64 % 2));
        }
        assert_eq!(pages(), before, "stage {stage}, order {order}");
    }
}

#[apply(on_all_pairings)]
fn a_refused_destroy_returns_the_handle(rig: &Rig) {
    let end = rig.node(0).endpoint(Transport::Rc).unwrap();
    let (pd, cq) = (end.pd.destroy().unwrap_err(), end.cq.destroy().unwrap_err());
    assert_eq!(
        (pd.error, cq.error),
        (
            Error::InUse("the protection domain"),
            Error::InUse("the completion queue")
        )
    );
    let (pd, cq) = (pd.value, cq.value);
    let mut region = pd.register(pd.hca().allocate(16).unwrap()).unwrap();
    let buffer = region.take(8).unwrap();
    let region = region.deregister().unwrap_err().value;
    assert_eq!(
        end.qp.clone().destroy().unwrap_err().error,
        Error::InUse("the queue pair")
    );

    // Children that were only dropped are no obstacle.
    drop((end.qp, buffer));
    assert_eq!(region.deregister().unwrap().len(), 16);
    cq.destroy().unwrap();
    pd.destroy().unwrap();
}

#[apply(on_all_pairings)]
fn handles_of_another_adapter_or_domain_are_refused(rig: &Rig) {
    let (a, b) = rig.rc();
    let other_pd = a.pd.hca().create_pd().unwrap();
    let sizes = QpSizes::new(1, 1);
    assert_eq!(
        a.pd.create_qp(Transport::Rc, sizes, &a.cq, &b.cq)
            .unwrap_err(),
        Error::WrongAdapter
    );
    let srq = b.pd.create_srq(1, 1).unwrap();
    assert_eq!(
        a.pd.create_qp_with_srq(Transport::Rc, sizes, &a.cq, &a.cq, &srq)
            .unwrap_err(),
        Error::WrongAdapter
    );
    assert_eq!(
        a.pd.register(b.pd.hca().allocate(8).unwrap())
            .unwrap_err()
            .error,
        Error::WrongAdapter
    );
    for (pd, error) in [
        (&b.pd, Error::WrongAdapter),
        (&other_pd, Error::WrongDomain),
    ] {
        let foreign = || pd.buffer(8).unwrap();
        assert_eq!(a.qp.post_receive(foreign()).unwrap_err().error, error);
        assert_eq!(
            a.qp.post_send(SendRequest::send(a.pd.buffer(8).unwrap().chain(foreign())))
                .unwrap_err()
                .error,
            error
        );
        assert_eq!(
            a.pd.create_window()
                .unwrap()
                .lend(foreign(), Access::REMOTE_READ)
                .unwrap_err()
                .error,
            error
        );
    }
    assert_eq!(a.qp.counters(), QpCounters::default());
}

#[apply(on_all_pairings)]
fn after_a_detach_handles_answer_that_the_adapter_is_gone(rig: &Rig) {
    let (a, _b) = rig.rc();
    let hca = &rig.a.hca;
    let mut region =
        a.pd.expose(hca.allocate(8).unwrap(), Access::REMOTE)
            .unwrap();
    region.write(0, b"survives").unwrap();
    a.offer_ids([4]);
    let spare = a.pd.buffer(8).unwrap();
    // Each of these cycles would keep the queues alive for ever.
    let (cq, qp) = (a.cq.clone(), a.qp.clone());
    a.cq.set_completion_handler(move || drop(cq.poll_one()));
    a.qp.set_private(Some(Arc::new(qp.clone())));
    a.qp.set_event_handler(move |_| drop(qp.reset()));

    hca.detach().unwrap();
    for error in [
        a.qp.post_receive(spare).unwrap_err().error,
        a.cq.poll_one().unwrap_err(),
        a.cq.arm(Notify::Any).unwrap_err(),
        a.qp.query().unwrap_err(),
        a.qp.flush().unwrap_err(),
        a.pd.buffer(8).unwrap_err(),
        hca.create_pd().unwrap_err(),
        hca.query_port(1).unwrap_err(),
    ] {
        assert_eq!(error, Error::AdapterGone);
    }
    assert_eq!(outcomes(&a.qp.destroy().unwrap()), [(4, Status::Flushed)]);
    assert_eq!(
        region.revoke().unwrap().pieces().next().unwrap(),
        b"survives"
    );
    a.cq.destroy().unwrap();
}

#[apply(on_all_pairings)]
fn a_read_that_times_out_keeps_its_buffer_until_the_flush(rig: &Rig) {
    let (a, b) = rig.rc();
    let source =
        b.pd.expose(b.pd.hca().allocate(8).unwrap(), Access::REMOTE_READ)
            .unwrap();
    let mut region = a.pd.register(a.pd.hca().allocate(8).unwrap()).unwrap();
    rig.node(1).set_link(1, false);
    a.qp.post_send(SendRequest::read(region.take(8).unwrap(), source.remote()))
        .unwrap();
    let wait = rig
        .node(0)
        .framework()
        .timeout(Duration::from_millis(1), a.cq.next());
    assert!(matches!(rig.block_on(wait), Err(Error::TimedOut { .. })));

    let refused = region.deregister().unwrap_err();
    assert_eq!(refused.error, Error::InUse("the region"));
    a.qp.flush().unwrap();
    assert_eq!(a.wait().status(), Status::Flushed);
    refused.value.deregister().unwrap();
}

#[apply(on_all_pairings)]
fn a_forgotten_handle_leaks_but_frees_nothing_under_the_card(rig: &Rig) {
    let rig = &Rig::built(Testbed::builder().allow_leaks(), rig.chips());
    let (a, b) = rig.rc();
    b.offer_ids([0]);
    std::mem::forget(b.qp);
    drop(b.cq);
    rig.run_until_idle();
    a.send_id(1);
    assert_eq!(a.wait().status(), Status::Success);
}

#[apply(on_all_pairings)]
fn a_card_that_will_not_free_an_object_is_reset_before_the_memory_goes(rig: &Rig) {
    const INTERNAL_ERROR: u8 = 1;
    let hca = &rig.a.hca;
    let pd = hca.create_pd().unwrap();
    let owner: Box<[u8]> = vec![0; 100].into();
    let region = pd
        .expose(hca.adopt(owner).unwrap(), Access::REMOTE)
        .unwrap();
    rig.node(0).inject(CardFault::FailedCommand {
        after: 0,
        status: INTERNAL_ERROR,
    });
    drop(region);
    rig.run_until_idle();
    assert!(matches!(hca.create_pd(), Err(Error::AdapterFailed { .. })));
    assert_eq!(rig.node(0).host().live_pages(), 0);
}

#[apply(on_all_pairings)]
fn memory_whose_registration_timed_out_comes_back_only_after_a_reset(rig: &Rig) {
    let (spy, host) = (Spy::new(rig), rig.node(0).host());
    let (pd, memory) = (spy.hca.create_pd().unwrap(), spy.hca.allocate(8).unwrap());
    let pages = host.live_pages();
    spy.withhold_events();
    rig.node(0).inject(CardFault::HungCommand);
    let refused = pd.expose(memory, Access::REMOTE).unwrap_err();
    assert!(matches!(refused.error, Error::TimedOut { .. }));
    assert_eq!(refused.value.len(), 8);
    // The driver lets go of its own pages only once the card has stopped.
    assert!(host.live_pages() < pages);
}

#[apply(on_all_pairings)]
fn a_drop_after_a_detach_frees_nothing_until_deferred_work_or_another_detach(rig: &Rig) {
    let (hca, host) = (&rig.a.hca, rig.node(0).host());
    let handles = [objects(rig, 6), objects(rig, 6)];
    hca.detach().unwrap();
    let sweeps: [&dyn Fn(); 2] = [&|| rig.run_until_idle(), &|| hca.detach().unwrap()];
    for (handles, sweep) in handles.into_iter().zip(sweeps) {
        let pages = host.live_pages();
        ibtl_ci::Scheduler::disable_preemption(&**host);
        drop(handles);
        ibtl_ci::Scheduler::enable_preemption(&**host);
        assert_eq!(host.live_pages(), pages);
        sweep();
        assert!(host.live_pages() < pages);
    }
}
