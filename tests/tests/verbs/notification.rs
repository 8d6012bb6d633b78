//! Arming, handlers, futures and timers, with each way of taking interrupts.

use std::pin::pin;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use std::time::Duration;

use ibtl_sim::{Chip, Profile, Signalling, Testbed};

use crate::rig::*;

fn each_signalling(rig: &Rig, test: impl Fn(&Rig, Signalling)) {
    for &signalling in Signalling::ALL {
        test(
            &Rig::built(Testbed::builder().signalling(signalling), rig.chips()),
            signalling,
        );
    }
}

fn calls_of(cq: &Cq) -> Events<()> {
    let log = Events::new();
    let write = log.handler();
    cq.set_completion_handler(move || write(()));
    log
}

#[apply(on_all_pairings)]
fn one_arming_gives_one_call(rig: &Rig) {
    each_signalling(rig, |rig, signalling| {
        let (a, b) = rig.rc();
        let calls = calls_of(&b.cq);
        let after_a_message = || {
            b.offer_ids([0]);
            a.send_id(0);
            rig.run_until_idle();
            assert_eq!(b.drain().len(), 1);
            calls.take().len()
        };
        assert_eq!(after_a_message(), 0);
        // More rounds than Hermon's arming sequence has values.
        for _ in 0..6 {
            b.cq.arm(Notify::Any).unwrap();
            b.cq.arm(Notify::Any).unwrap();
            assert_eq!([after_a_message(), after_a_message()], [1, 0]);
        }
        assert_eq!(
            b.qp.hca().counters().interrupts > 0,
            signalling != Signalling::Polled
        );
        assert_eq!(b.cq.counters().completions, 13);
    });
}

#[apply(on_all_pairings)]
fn a_solicited_arming_waits_for_a_solicited_message_or_a_failure(rig: &Rig) {
    let (a, b) = rig.rc();
    let calls = calls_of(&b.cq);
    let calls = || {
        rig.run_until_idle();
        calls.take().len()
    };
    b.offer_ids(0..3);
    b.cq.arm(Notify::Solicited).unwrap();
    a.send_id(0);
    assert_eq!(calls(), 0);
    a.qp.post_send(SendRequest::send(a.pd.buffer(0).unwrap()).solicited())
        .unwrap();
    assert_eq!((calls(), b.drain().len()), (1, 2));
    b.cq.arm(Notify::Solicited).unwrap();
    b.qp.flush().unwrap();
    assert_eq!(
        (calls(), b.drain().len(), b.cq.counters().errors),
        (1, 1, 1)
    );
}

#[apply(on_all_pairings)]
fn a_waiter_wakes_whenever_the_completion_lands(rig: &Rig) {
    each_signalling(rig, |rig, _| {
        let (a, b) = rig.rc();
        // The steps carry the landing from before the first poll to after the arming.
        for head_start in (0..40).map(|step| Duration::from_nanos(200 * step)) {
            b.offer_ids([7]);
            a.send_id(0);
            rig.run_for(head_start);
            assert_eq!(b.wait().id(), 7);
            assert!(a.wait().is_success());
        }
    });
}

#[apply(on_all_pairings)]
fn a_completion_that_lands_between_the_empty_poll_and_the_arming_is_not_missed(rig: &Rig) {
    /// A waiter clones its waker just there, and this waker then lets the fabric run.
    unsafe fn let_time_pass(fabric: *const ()) -> RawWaker {
        // SAFETY: the one waker with this table points to a fabric that outlives it.
        let mut fabric = unsafe { &*fabric.cast::<ibtl_sim::SharedFabric>() }.lock();
        let later = fabric.now() + Duration::from_millis(1);
        fabric.advance_to(later);
        RawWaker::new(std::ptr::null(), Waker::noop().vtable())
    }
    static TABLE: RawWakerVTable = RawWakerVTable::new(let_time_pass, drop, drop, drop);

    let (a, b) = rig.rc();
    b.offer_ids([7]);
    a.send_id(0);
    assert!(b.cq.poll_one().unwrap().is_none());
    let fabric = std::ptr::from_ref(rig.node(1).host().fabric());
    // SAFETY: the table's functions own nothing, and any thread may lock the fabric.
    let waker = unsafe { Waker::new(fabric.cast(), &TABLE) };
    let found = pin!(b.cq.next()).poll(&mut Context::from_waker(&waker));
    assert_eq!(found.map(|it| it.unwrap().id()), Poll::Ready(7));
}

#[apply(on_all_pairings)]
fn a_dropped_future_loses_no_completion_and_two_waiters_get_one_each(rig: &Rig) {
    let (a, b) = rig.rc();
    b.offer_ids([1, 2]);
    let mut idle = Context::from_waker(Waker::noop());
    let mut second = pin!(b.cq.next());
    assert!(
        pin!(b.cq.next()).poll(&mut idle).is_pending()
            && second.as_mut().poll(&mut idle).is_pending()
    );
    a.send_id(1);
    a.send_id(2);
    assert_eq!([b.wait().id(), rig.block_on(second).unwrap().id()], [1, 2]);
}

#[apply(on_all_pairings)]
fn a_handler_may_use_control_verbs_but_may_not_block(rig: &Rig) {
    each_signalling(rig, |rig, _| {
        let (a, b) = rig.rc();
        let (log, hca) = (Events::new(), b.qp.hca().clone());
        let write = log.handler();
        b.cq.set_completion_handler(move || {
            let made = hca.create_cq(4).and_then(|cq| Ok(cq.destroy()?));
            write((
                made,
                hca.framework().block_on(async {}),
                hca.framework().run_deferred(),
            ));
        });
        b.cq.arm(Notify::Any).unwrap();
        b.offer_ids([0]);
        a.send_id(0);
        rig.run_until_idle();
        assert_eq!(log.take(), [(Ok(()), Err(Error::InsideHandler), None)]);
    });
}

#[apply(on_all_pairings)]
fn a_kernel_with_no_executor_blocks_on_its_own_framework(rig: &Rig) {
    each_signalling(rig, |rig, _| {
        let (a, b) = rig.rc();
        let framework = rig.node(0).framework();
        let limited = || {
            framework
                .block_on(framework.timeout(Duration::from_millis(3), a.cq.next()))
                .unwrap()
        };
        b.offer_ids([0]);
        a.send_id(9);
        assert_eq!(limited().unwrap().unwrap().id(), 9);
        let start = framework.now();
        assert!(matches!(limited(), Err(Error::TimedOut { .. })));
        assert_eq!((framework.now() - start).as_millis(), 3);
    });
}

#[apply(on_all_pairings)]
fn a_timer_fires_once_at_its_latest_deadline(rig: &Rig) {
    let (framework, log) = (rig.node(0).framework(), Events::new());
    let start = framework.now();
    let timers = [1, 2, 3, 4].map(|name| {
        let (write, clock) = (log.handler(), framework.clone());
        let timer = framework.timer(move || write((name, (clock.now() - start).as_millis())));
        timer.set_deadline(start + Duration::from_millis(name));
        timer
    });
    let [moved, cancelled, dropped, _kept] = timers;
    moved.set_deadline(start + Duration::from_millis(6));
    cancelled.cancel();
    drop(dropped);
    rig.run_for(Duration::from_millis(10));
    assert_eq!(log.take(), [(4, 4), (1, 6)]);
}

#[apply(on_all_pairings)]
fn moderation_holds_an_event_back_by_count_or_time(rig: &Rig) {
    let (a, b) = rig.rc();
    let calls = calls_of(&b.cq);
    let moderated = b.cq.moderate(3, Duration::from_millis(5)).is_ok();
    assert_eq!(moderated, rig.chips()[1] == Chip::Hermon);
    let calls_within = |messages, millis| {
        b.offer_ids(0..messages);
        (0..messages).for_each(|_| a.send_id(0));
        rig.run_for(Duration::from_millis(millis));
        calls.take().len()
    };
    for (messages, millis) in [(1, 1), (0, 5)] {
        b.drain();
        b.cq.arm(Notify::Any).unwrap();
        let expected = if moderated { [0, 1] } else { [1, 0] };
        assert_eq!(
            [calls_within(2, 1), calls_within(messages, millis)],
            expected
        );
    }
}

#[apply(on_all_pairings)]
fn resizing_keeps_the_waiting_completions_in_order(rig: &Rig) {
    let (a, b) = rig.rc();
    let mut sent = 0..0;
    let mut deliver = |count: u64| {
        sent = sent.end..sent.end + count;
        b.offer_ids(sent.clone());
        sent.clone().for_each(|_| a.send_id(0));
        rig.run_until_idle();
        assert_eq!(a.drain().len() as u64, count);
    };
    let mut polled = Vec::new();
    // Each size in turn, with the backlog at another place in the ring.
    for entries in [15, 1000, 12, 40, 15, 15] {
        deliver(10);
        let before = b.cq.capacity();
        for too_few in [3, 9] {
            let refusal = b.cq.resize(too_few).unwrap_err().to_string();
            assert!(refusal.contains("waiting completions"), "{refusal}");
        }
        assert_eq!(b.cq.capacity(), before);
        b.cq.resize(entries).unwrap();
        assert!((entries..2 * entries + 2).contains(&b.cq.capacity()));
        deliver(2);
        polled.extend(b.drain().iter().map(Completion::id));
    }
    // The backlog fills the new ring to its last entry.
    b.cq.resize(100).unwrap();
    deliver(15);
    b.cq.resize(15).unwrap();
    polled.extend(b.drain().iter().map(Completion::id));
    assert_eq!(polled, Vec::from_iter(0..87));
}

#[apply(on_all_pairings)]
fn an_overrun_fails_the_queue_and_a_reset_returns_the_other_buffers(rig: &Rig) {
    let (a, hca) = (rig.a.end(Transport::Rc, QpSizes::new(40, 1)), &rig.b.hca);
    let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(3).unwrap());
    let qp = pd
        .create_qp(Transport::Rc, QpSizes::new(1, 40), &cq, &cq)
        .unwrap();
    rig.join(&a.qp, &qp, &QpAttributes::new());
    let (cq_events, qp_events) = (Events::new(), Events::new());
    qp.set_event_handler(qp_events.handler());
    cq.set_event_handler(cq_events.handler());
    qp.post_receives(&mut pd.buffers(40, 8).unwrap()).unwrap();
    (0..40).for_each(|_| a.send_id(0));
    rig.run_until_idle();
    assert_eq!(
        (cq_events.take(), qp_events.take()),
        (vec![CqEvent::Overrun], vec![QpEvent::Fatal])
    );

    let mut completions = Vec::new();
    assert_eq!(cq.poll(&mut completions, 40), Ok(cq.capacity()));
    assert_eq!(cq.poll(&mut completions, 40), Err(Error::CqOverrun));
    assert_eq!(rig.block_on(cq.next()).unwrap_err(), Error::CqOverrun);
    completions.extend(qp.destroy().unwrap());
    assert_eq!(
        Vec::from_iter(completions.iter().map(Completion::id)),
        Vec::from_iter(0..40)
    );
    cq.destroy().unwrap();
}

#[apply(on_all_pairings)]
fn the_first_packet_in_rtr_establishes_communication(rig: &Rig) {
    let [a, b] = [&rig.a, &rig.b].map(|node| node.end(Transport::Rc, sizes()));
    for (end, peer, node, state) in [(&a, &b, 1, QpState::Rts), (&b, &a, 0, QpState::Rtr)] {
        let path = AddressVector::new(rig.node(node).lid(1));
        end.qp
            .advance(
                state,
                &QpAttributes::new().path(path).remote_qpn(peer.qp.qpn()),
            )
            .unwrap();
    }
    a.exchange(&b, 2);
    rig.run_until_idle();
    assert_eq!(b.events(), [QpEvent::Established]);
}

#[apply(on_all_pairings)]
fn cleared_handlers_are_dropped_and_not_called(rig: &Rig) {
    let (a, b) = rig.rc();
    let token = Arc::new(());
    let held = [token.clone(), token.clone()];
    let [for_cq, for_qp] = held;
    b.cq.set_completion_handler(move || panic!("called with {for_cq:?}"));
    b.qp.set_event_handler(move |_| panic!("called with {for_qp:?}"));
    b.cq.clear_handlers();
    b.qp.clear_event_handler();
    a.exchange(&b, 1);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[apply(on_all_pairings)]
fn queues_can_be_armed_after_more_events_than_the_driver_can_set_aside(rig: &Rig) {
    // The event queue of this profile has 512 entries.
    let profile = Profile::default().qps(32).cqs(32).srqs(8);
    let rig = Rig::built(Testbed::builder().profile(profile), rig.chips());
    let [(a, b), (quiet, its_peer), (flooding, _peer)] = [(); 3].map(|()| rig.rc());
    a.cq.arm(Notify::Any).unwrap();
    // Deferred work does not run, so each command's waiter sets the events aside.
    for _ in 0..600 {
        flooding.qp.pause(true).unwrap();
        flooding.qp.unpause().unwrap();
    }
    a.qp.flush().unwrap();
    a.offer_ids([1]);
    let [failed_calls, quiet_calls] = [&a.cq, &quiet.cq].map(calls_of);
    assert!((0..100).any(|_| a.state() == QpState::Error && a.drain().len() == 1));
    rig.run_until_idle();
    // Even a queue that was not armed is looked at, which shows that events were lost.
    assert_eq!([failed_calls.take(), quiet_calls.take()], [[()]; 2]);

    a.cq.arm(Notify::Any).unwrap();
    quiet.cq.arm(Notify::Any).unwrap();
    a.offer_ids([2]);
    quiet.exchange(&its_peer, 1);
    b.settle();
    assert_eq!([failed_calls.take(), quiet_calls.take()], [[()]; 2]);
}

#[test]
fn a_worker_wakes_for_a_timer_that_another_threads_run_has_seen() {
    #[derive(Default)]
    struct Deadlines(Mutex<Vec<Duration>>);

    // SAFETY: its clock stands still, and it calls nothing.
    unsafe impl ibtl_ci::Scheduler for Deadlines {
        fn now(&self) -> Duration {
            Duration::ZERO
        }

        fn wait(&self, _: &AtomicU32, _: u32, deadline: Duration) {
            self.0.lock().unwrap().push(deadline);
        }
    }

    let deadlines = Arc::new(Deadlines::default());
    let framework = Framework::new(deadlines.clone());
    let the_workers = framework.run_deferred();
    let (timer, due) = (framework.timer(|| ()), Duration::from_millis(5));
    timer.set_deadline(due);
    assert_eq!([the_workers, framework.run_deferred()], [None, Some(due)]);
    framework.wait_for_work(the_workers);
    assert_eq!(*deadlines.0.lock().unwrap(), [due]);
}

#[apply(on_all_pairings)]
fn the_next_holder_of_a_queues_number_gets_none_of_its_events(rig: &Rig) {
    let spy = Spy::new(rig);
    let (hca, pd) = (&spy.hca, spy.hca.create_pd().unwrap());
    let flush_into = |cq: &Cq| {
        let qp = (pd.create_qp(Transport::Ud, QpSizes::new(1, 1), cq, cq)).unwrap();
        qp.initialize(&towards_nobody(Transport::Ud)).unwrap();
        qp.post_receive(pd.buffer(64).unwrap()).unwrap();
        cq.arm(Notify::Any).unwrap();
        qp.flush().unwrap();
        rig.run_until_idle();
    };
    // With every number taken, a freed one is used again at once.
    let mut all = Vec::from_iter(std::iter::from_fn(|| hca.create_cq(1).ok()));
    let old = all.pop().unwrap();
    spy.delay_events(true);
    flush_into(&old);
    old.destroy().unwrap();
    let new = hca.create_cq(1).unwrap();
    let calls = calls_of(&new);
    spy.delay_events(false);
    hca.framework().run_deferred();
    assert_eq!(calls.take(), []);
    flush_into(&new);
    assert_eq!(calls.take(), [()]);
}
