//! What the testbed promises to the tests that use it.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use ibtl_ci::{DmaMemory, Host, PAGE_SIZE, Scheduler};
use ibtl_core::{Error, Notify, QpAttributes, RnrRetry, SendRequest, Status, Transport};
use ibtl_sim::{CardFault, Cause, Chip, Endpoint, Faults, Signalling, Testbed};

const PAIR: [Chip; 2] = [Chip::Hermon, Chip::Tavor];

fn post(from: &Endpoint, to: &Endpoint, bytes: &[u8]) {
    to.qp
        .post_receive(to.pd.buffer(bytes.len()).unwrap())
        .unwrap();
    let mut buffer = from.pd.buffer(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    from.qp.post_send(SendRequest::send(buffer)).unwrap();
}

fn exchange(testbed: &Testbed, from: &Endpoint, to: &Endpoint, bytes: &[u8]) {
    post(from, to, bytes);
    let next = |end: &Endpoint| testbed.block_on(end.cq.next()).unwrap().into_result();
    assert_eq!(&next(to).unwrap()[..], bytes);
    next(from).unwrap();
}

/// A testbed for each way of taking interrupts.
fn testbeds() -> impl Iterator<Item = (Signalling, Testbed)> {
    let build = |&it| (it, Testbed::builder().signalling(it).build(PAIR).unwrap());
    Signalling::ALL.iter().map(build)
}

#[test]
fn messages_cross_both_ways_with_each_kind_of_interrupt_and_with_none() {
    for (signalling, testbed) in testbeds() {
        for transport in [Transport::Rc, Transport::Uc] {
            let [one, other] = testbed.pair(transport).unwrap();
            let start = testbed.now();
            exchange(&testbed, &one, &other, b"there");
            exchange(&testbed, &other, &one, b"and back");
            // A lost interrupt would be made good only by the health check, a second later.
            assert!(testbed.now() - start < Duration::from_millis(10));
        }
        for node in testbed.nodes() {
            let polled = signalling == Signalling::Polled;
            assert_eq!(node.host().interrupts_taken() == 0, polled);
        }
    }
}

#[test]
fn running_until_idle_waits_for_retries_and_for_handlers() {
    for (_, testbed) in testbeds() {
        let [one, other] = testbed.pair(Transport::Rc).unwrap();
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        other
            .cq
            .set_completion_handler(move || _ = counter.fetch_add(1, Ordering::Relaxed));
        other.cq.arm(Notify::Any).unwrap();
        let mut is_first = true;
        testbed
            .fabric()
            .set_filter(move |_| !std::mem::take(&mut is_first));
        post(&one, &other, b"lost once");
        testbed.run_until_idle();
        assert_eq!(calls.load(Ordering::Relaxed), 1);
        assert_eq!(testbed.fabric().counters().retransmissions, 1);
    }
}

#[test]
fn a_future_that_nothing_can_wake_fails_with_the_seed() {
    for (_, testbed) in testbeds() {
        let [one, _other] = testbed.pair(Transport::Rc).unwrap();
        let failure = testbed.try_block_on(one.cq.next()).unwrap_err();
        assert!(matches!(failure.cause(), Cause::Stalled), "{failure}");
    }
    let testbed = Testbed::builder().seed(77).build([]).unwrap();
    let failure = testbed.try_block_on(pending::<()>()).unwrap_err();
    assert!(failure.to_string().ends_with("(seed 77)"));
}

#[test]
fn a_sleep_is_waited_for_and_ends_on_time() {
    for (_, testbed) in testbeds() {
        let (start, minute) = (testbed.now(), Duration::from_secs(60));
        testbed.block_on(testbed.node(1).framework().sleep(minute));
        assert_eq!((testbed.now() - start).as_millis(), 60_000);
    }
}

#[test]
fn a_card_that_fails_during_a_wait_is_found_by_its_health_check() {
    for (fault, can_detach) in [(CardFault::Catastrophe, true), (CardFault::Vanish, false)] {
        let testbed = Testbed::builder().unmanaged().build(PAIR).unwrap();
        let victim = testbed.node(0).endpoint(Transport::Rc).unwrap();
        let host = testbed.node(0).host().clone();
        let inject = move || host.fabric().lock().card(host.card()).inject(fault);
        let (start, timer) = (testbed.now(), testbed.node(1).framework().timer(inject));
        timer.set_deadline(start + Duration::from_secs(5));
        let error = testbed.block_on(victim.cq.next()).unwrap_err();
        assert!(matches!(error, Error::AdapterFailed { .. }), "{error}");
        // A second to the next check, and a few for the reset.
        assert!(testbed.now() - start < Duration::from_secs(10));
        drop((victim, timer));
        assert_eq!(testbed.finish().is_ok(), can_detach);
    }
}

#[test]
fn a_future_that_keeps_waking_itself_lets_packets_move() {
    let testbed = Testbed::new(PAIR).unwrap();
    let [one, other] = testbed.pair(Transport::Rc).unwrap();
    post(&one, &other, b"spin");
    let completion = testbed.block_on(poll_fn(|context| {
        context.waker().wake_by_ref();
        other
            .cq
            .poll_one()
            .unwrap()
            .map_or(Poll::Pending, Poll::Ready)
    }));
    assert_eq!(completion.status(), Status::Success);
}

#[test]
fn endless_retries_end_at_the_time_limit() {
    let limit = Duration::from_millis(100);
    let testbed = Testbed::builder().time_limit(limit).build(PAIR).unwrap();
    let [one, other] = [0, 1].map(|it| testbed.node(it).endpoint(Transport::Rc).unwrap());
    let patient = QpAttributes::new().rnr_retry(RnrRetry::Forever);
    testbed.connect_with(&one.qp, &other.qp, &patient).unwrap();
    one.qp
        .post_send(SendRequest::send(one.pd.buffer(1).unwrap()))
        .unwrap();
    let failure = testbed.try_block_on(one.cq.next()).unwrap_err();
    assert!(matches!(failure.cause(), Cause::TimeLimit(it) if *it == limit));
}

#[test]
fn data_survives_every_fault_at_once() {
    let faults = Faults::default().loss(0.02).duplicate(0.02).reorder(0.02);
    let faults = faults.corrupt(0.02).delay(0.02, Duration::from_millis(1));
    let bytes = Vec::from_iter((0..200_000).map(|index: u32| (index % 251) as u8));
    for seed in 0..4 {
        let testbed = Testbed::builder().seed(seed).build(PAIR).unwrap();
        let [one, other] = testbed.pair(Transport::Rc).unwrap();
        testbed.fabric().set_faults(faults);
        exchange(&testbed, &one, &other, &bytes);
        exchange(&testbed, &other, &one, &bytes);
    }
}

#[test]
#[should_panic(expected = "node 1: broken rule \"DMA to live memory\"")]
fn dma_to_freed_memory_fails_the_test() {
    let testbed = Testbed::new(PAIR).unwrap();
    let host = testbed.node(1).host();
    let freed = host.allocate_dma(PAGE_SIZE).unwrap().bus_address(0);
    assert!(host.bus().write(freed, b"late").is_err());
}

#[test]
fn a_broken_rule_of_the_card_is_reported() {
    let testbed = Testbed::new(PAIR).unwrap();
    const COMMAND_REGISTER: u64 = 0x80680;
    let card = testbed.node(0).host().card();
    testbed
        .fabric()
        .card(card)
        .write_bar(0, COMMAND_REGISTER, &[0]);
    let failure = testbed.finish().unwrap_err();
    assert!(
        matches!(failure.cause(), Cause::Violation { node: 0, .. }),
        "{failure}"
    );
}

#[test]
#[should_panic(expected = "no waiting under a spin lock")]
fn a_verb_that_waits_under_a_spin_lock_fails_the_test() {
    let testbed = Testbed::new(PAIR).unwrap();
    let node = testbed.node(0);
    node.host().disable_preemption();
    node.hca().create_cq(1).unwrap();
    node.host().enable_preemption();
}

#[test]
fn a_page_that_outlives_the_testbed_is_a_leak() {
    let testbed = Testbed::new(PAIR).unwrap();
    let _kept = testbed.node(1).host().allocate_dma(2 * PAGE_SIZE);
    let failure = testbed.finish().unwrap_err();
    assert!(
        matches!(failure.cause(), Cause::Leak { node: 1, pages: 2 }),
        "{failure}"
    );
}

#[test]
fn second_ports_carry_traffic_while_the_first_are_down() {
    let testbed = Testbed::builder().both_ports().build(PAIR).unwrap();
    let [one, other] = [0, 1].map(|it| testbed.node(it).endpoint(Transport::Rc).unwrap());
    testbed.node(0).set_link(1, false);
    let second = QpAttributes::new().port(2);
    testbed.connect_with(&one.qp, &other.qp, &second).unwrap();
    exchange(&testbed, &one, &other, b"round the back");
}

#[test]
fn a_node_that_is_attached_again_is_reached_again() {
    for (_, mut testbed) in testbeds() {
        for node in 0..2 {
            testbed.reattach(node).unwrap();
            let [one, other] = testbed.pair(Transport::Rc).unwrap();
            exchange(&testbed, &one, &other, b"again");
        }
    }
}

#[test]
fn a_pair_meets_through_the_connection_managers_unless_the_testbed_is_unmanaged() {
    let testbed = Testbed::new(PAIR).unwrap();
    let [one, other] = testbed.pair(Transport::Rc).unwrap();
    let connection = other.connection.clone().unwrap();
    assert_eq!(connection.peer(), testbed.node(0).gid(1));
    drop(one);
    assert_eq!(
        testbed.block_on(connection.closed()),
        ibcm::Error::Disconnected
    );

    let testbed = Testbed::builder().unmanaged().build(PAIR).unwrap();
    let [one, other] = testbed.pair(Transport::Rc).unwrap();
    assert_eq!(testbed.fabric().counters().packets, 0);
    exchange(&testbed, &one, &other, b"preset");
}

#[test]
fn teardown_waits_out_a_timewait() {
    let testbed = Testbed::new(PAIR).unwrap();
    drop(testbed.pair(Transport::Rc).unwrap());
    testbed.run_until_idle();
    let refusal = testbed.node(0).hca().detach();
    assert!(matches!(refusal, Err(Error::InUse(_))));
    testbed.finish().unwrap();
}

#[test]
fn nodes_on_different_switches_reach_each_other() {
    let builder = Testbed::builder().both_ports();
    let testbed = builder.build([Chip::Tavor; 33]).unwrap();
    let [one, other] = testbed.pair(Transport::Rc).unwrap();
    exchange(&testbed, &one, &other, b"three hops");
}

#[test]
fn threads_share_a_testbed_and_leave_it_on_virtual_time() {
    for (_, testbed) in testbeds() {
        let talk = |thread: u8| {
            let [one, other] = testbed.pair(Transport::Rc).unwrap();
            (0..10).for_each(|round| exchange(&testbed, &one, &other, &[thread, round]));
        };
        testbed.threaded(|| {
            std::thread::scope(|scope| {
                for thread in 0..8 {
                    scope.spawn(move || talk(thread));
                }
            });
        });
        talk(8);
        testbed.run_until_idle();
    }
}

#[test]
fn a_command_overtakes_a_long_message_that_loops_back() {
    let testbed = Testbed::new([Chip::Hermon]).unwrap();
    let [one, other] = testbed.pair(Transport::Rc).unwrap();
    post(&one, &other, &[7; 1 << 20]);
    one.qp.query().unwrap();
    assert!(other.cq.poll_one().unwrap().is_none());
    let received = testbed.block_on(other.cq.next()).unwrap();
    assert_eq!(received.byte_len(), Some(1 << 20));
}
