//! Clients, ports and their cached tables.

use std::sync::Arc;
use std::time::Duration;

use ibtl_sim::{CardFault, Testbed};
use ibtl_wire::mad::{self, Mad};

use crate::rig::*;

#[derive(Debug, PartialEq)]
enum Told {
    Attached(Guid),
    Detaching { works: bool },
    Port(u8, PortEvent),
    Failed,
}

struct Listener<F>(F);

impl<F: Fn(Told) + Send + Sync + 'static> Client for Listener<F> {
    fn attached(&self, hca: &Hca) {
        self.0(Told::Attached(hca.guid()));
    }

    fn detaching(&self, hca: &Hca) {
        self.0(Told::Detaching {
            works: hca.query_port(1).is_ok(),
        });
    }

    fn port_event(&self, _: &Hca, port: u8, event: PortEvent) {
        self.0(Told::Port(port, event));
    }

    fn failed(&self, _: &Hca, _: Error) {
        self.0(Told::Failed);
    }
}

fn listen(testbed: &Testbed) -> (Events<Told>, ClientRegistration) {
    let (log, node) = (Events::new(), testbed.node(0));
    let registration = node
        .framework()
        .add_client(Arc::new(Listener(log.handler())));
    assert_eq!(log.take(), [Told::Attached(node.hca().guid())]);
    (log, registration)
}

#[apply(on_all_pairings)]
fn clients_are_told_of_adapters_that_come_and_go(rig: &Rig) {
    let mut testbed = Testbed::builder().unmanaged().build(rig.chips()).unwrap();
    let (log, registration) = listen(&testbed);
    let old = testbed.node(0).hca().clone();
    testbed.reattach(0).unwrap();
    assert_eq!(
        log.take(),
        [Told::Detaching { works: true }, Told::Attached(old.guid())]
    );
    assert_eq!(old.framework().adapters(), [testbed.node(0).hca().clone()]);
    assert_ne!(old.framework().adapters(), [old]);

    drop(registration);
    testbed.reattach(0).unwrap();
    assert_eq!(log.take(), []);
}

#[apply(on_all_pairings)]
fn clients_are_told_of_ports_that_go_down_and_come_up(rig: &Rig) {
    let (log, _registration) = listen(rig);
    for (up, event, state) in [
        (false, PortEvent::Down, PortState::Down),
        (true, PortEvent::Active, PortState::Active),
    ] {
        rig.node(0).set_link(2, up);
        rig.run_until_idle();
        assert_eq!(log.take(), [Told::Port(2, event)]);
        assert_eq!(rig.a.hca.query_port(2).unwrap().state, state);
    }
}

#[apply(on_all_pairings)]
fn a_managers_changes_reach_the_cached_tables_and_the_clients(rig: &Rig) {
    let (hca, (log, _registration)) = (&rig.a.hca, listen(rig));
    assert_eq!(hca.pkeys(1).unwrap()[..2], [PKey::DEFAULT, PKey::new(0)]);
    rig.a.set_pkeys(&[0xffff, 0x8001]);
    rig.run_until_idle();
    assert_eq!(
        hca.pkeys(1).unwrap()[..2],
        [PKey::DEFAULT, PKey::new(0x8001)]
    );
    assert_eq!(log.take(), [Told::Port(1, PortEvent::PKeysChanged)]);

    let mut info = rig
        .a
        .manage(Mad::get::<mad::PortInfo>(1))
        .attribute::<mad::PortInfo>();
    info.set_lid(Lid::new(0x77))
        .set_gid_prefix(0xfec0 << 48)
        .set_state(None)
        .set_physical_state(mad::PhysicalState::NO_CHANGE);
    rig.a.manage(Mad::set(1, &info));
    rig.run_until_idle();
    assert_eq!(hca.gids(1).unwrap()[0].prefix(), 0xfec0 << 48);
    assert_eq!(hca.query_port(1).unwrap().lid, Lid::new(0x77));
    assert_eq!(
        log.take(),
        [
            Told::Port(1, PortEvent::LidChanged),
            Told::Port(1, PortEvent::GidsChanged)
        ]
    );
    assert_eq!(hca.pkeys(3).unwrap_err(), Error::NoSuchPort(3));
}

#[apply(on_all_pairings)]
fn clients_are_told_when_the_way_to_the_manager_changes(rig: &Rig) {
    let (log, _registration) = listen(rig);
    for (lid, level, is_new) in [(0x55, 0, true), (0x55, 0, false), (0x55, 3, true)] {
        let (lid, level) = (Lid::new(lid), ServiceLevel::new(level));
        let mut info: mad::PortInfo = rig.a.manage(Mad::get::<mad::PortInfo>(1)).attribute();
        info.set_sm_lid(lid)
            .set_sm_service_level(level)
            .set_state(None)
            .set_physical_state(mad::PhysicalState::NO_CHANGE);
        rig.a.manage(Mad::set(1, &info));
        rig.run_until_idle();
        let expected = is_new.then_some(Told::Port(1, PortEvent::ManagerChanged));
        assert_eq!(log.take(), Vec::from_iter(expected));
        let port = rig.a.hca.query_port(1).unwrap();
        assert_eq!((port.sm_lid, port.sm_service_level), (lid, level));
    }
}

#[apply(on_all_pairings)]
fn a_ports_capability_mask_can_be_changed(rig: &Rig) {
    let manager = PortCapabilities::CONNECTION_MANAGER;
    let hca = &rig.a.hca;
    let mask = |port| hca.query_port(port).unwrap().capabilities.bits();
    let before = mask(1);
    hca.change_port_capabilities(1, manager, PortCapabilities::empty())
        .unwrap();
    assert_eq!((mask(1) ^ before, mask(2)), (1 << 16, before));
    hca.change_port_capabilities(1, PortCapabilities::empty(), manager)
        .unwrap();
    assert_eq!(mask(1), before);
}

#[apply(on_all_pairings)]
fn a_fatal_error_fails_waiters_and_posts_and_returns_the_buffers(rig: &Rig) {
    let (log, _registration) = listen(rig);
    let (a, _b) = rig.rc();
    let spare = a.send(b"too late");
    a.offer_ids([1, 2]);
    a.machine().inject(CardFault::Catastrophe);
    let error = rig.block_on(a.cq.next()).unwrap_err();
    assert!(matches!(error, Error::AdapterFailed { .. }), "{error}");
    assert_eq!(log.take(), [Told::Failed]);
    assert!(matches!(
        a.refusal(spare),
        Error::AdapterGone | Error::AdapterFailed { .. }
    ));
    assert_eq!(a.pd.buffer(1).unwrap_err(), error);
    assert_eq!(
        outcomes(&a.qp.destroy().unwrap()),
        all([1, 2], Status::Flushed)
    );
}

#[apply(on_all_pairings)]
fn a_client_can_wait_for_a_last_send_while_its_adapter_is_detaching(rig: &Rig) {
    const LIMIT: Duration = Duration::from_secs(1);
    let (a, b) = rig.rc();
    b.offer(8);
    let (qp, cq, log) = (a.qp.clone(), a.cq.clone(), Events::new());
    let write = log.handler();
    let take_leave = move |told| {
        if let Told::Detaching { .. } = told {
            let (framework, word) = (qp.hca().framework(), qp.pd().buffer(3).unwrap());
            qp.post_send(SendRequest::send(word)).unwrap();
            let start = framework.now();
            let sent = framework.block_on(framework.timeout(LIMIT, cq.next()));
            let status = sent.flatten().flatten().map(|sent| sent.status());
            write((status, framework.now() - start < LIMIT / 100));
        }
    };
    let _registration = a.hca.framework().add_client(Arc::new(Listener(take_leave)));
    a.hca.detach().unwrap();
    assert_eq!(log.take(), [(Ok(Status::Success), true)]);
    assert_eq!(b.take().len(), 3);
}

#[apply(on_all_pairings)]
fn a_client_gives_up_waiting_for_deferred_work_that_waits_for_it(rig: &Rig) {
    let (framework, log) = (rig.a.hca.framework(), Events::new());
    let (started, has_started) = std::sync::mpsc::channel();
    let (inner, added) = (framework.clone(), log.handler());
    let timer = framework.timer(move || {
        started.send(()).unwrap();
        drop(inner.add_client(Arc::new(Listener(|_| {}))));
        added(Ok(()));
    });
    let (inner, waited) = (framework.clone(), log.handler());
    let has_started = std::sync::Mutex::new(has_started);
    let _registration = framework.add_client(Arc::new(Listener(move |told| {
        if let Told::Detaching { .. } = told {
            timer.set_deadline(Duration::ZERO);
            has_started.lock().unwrap().recv().unwrap();
            waited(inner.block_on(inner.sleep(Duration::from_secs(3600))));
        }
    })));
    rig.threaded(|| rig.a.hca.detach().unwrap());
    assert_eq!(log.take(), [Err(Error::InUse("deferred work")), Ok(())]);
}

#[apply(on_all_pairings)]
fn a_change_whose_event_is_lost_is_found_though_the_cache_has_it_already(rig: &Rig) {
    let spy = Spy::new(rig);
    let log = Events::new();
    let _registration = (spy.hca.framework()).add_client(Arc::new(Listener(log.handler())));
    spy.withhold_events();
    rig.node(0).set_link(2, false);
    rig.run_until_idle();
    // A manager's Set has the port read again.
    let mut set = Mad::set(0, &mad::PKeyTable::from_iter([PKey::DEFAULT]));
    assert_eq!(spy.hca.process_mad(2, None, &mut set), Ok(true));
    // The first look after the loss is refused, as often as it is tried.
    let (after, status) = (0, 3);
    (0..3).for_each(|_| {
        rig.node(0)
            .inject(CardFault::FailedCommand { after, status })
    });
    spy.report_lost_events();
    rig.run_for(Duration::from_millis(1));
    assert_eq!(spy.hca.counters().failed_commands, 3);
    assert_eq!(log.take()[1..], [Told::Port(2, PortEvent::Down)]);
}

#[apply(on_all_pairings)]
fn one_framework_serves_a_tavor_and_a_hermon_at_once(rig: &Rig) {
    let framework = rig.a.hca.framework();
    rig.node(1).detach().unwrap();
    let second = framework.attach(rig.b.bring_up()).unwrap();
    assert_eq!(framework.adapters(), [rig.a.hca.clone(), second.clone()]);
    rig.run_until_idle();

    let [(one, one_cq), (other, other_cq)] = [&rig.a.hca, &second].map(|hca| {
        let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(8).unwrap());
        let qp = pd.create_qp(Transport::Rc, QpSizes::new(1, 1), &cq, &cq);
        (qp.unwrap(), cq)
    });
    for (qp, peer, node) in [(&one, &other, &rig.b), (&other, &one, &rig.a)] {
        let way = QpAttributes::new().path(node.path()).remote_qpn(peer.qpn());
        qp.advance(QpState::Rts, &way).unwrap();
    }
    other.post_receive(other.pd().buffer(8).unwrap()).unwrap();
    let mut message = one.pd().buffer(6).unwrap();
    message.copy_from_slice(b"across");
    one.post_send(SendRequest::send(message)).unwrap();
    for cq in [other_cq, one_cq] {
        let done = rig.block_on(cq.next()).unwrap();
        assert_eq!(*done.into_result().unwrap(), *b"across");
    }
    second.detach().unwrap();
}
