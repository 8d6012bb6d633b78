//! RC over a fabric that loses, repeats, reorders and damages packets, and peers that are not ready.

use std::time::Duration;

use ibtl_sim::Faults;

use crate::rig::*;

/// Moves data by each operation, with several requests under way at once, and counts by atomics.
fn exchange(rig: &Rig, faults: Faults) {
    const LEN: usize = 20_000;
    const ROUNDS: u64 = 6;
    let (a, b) = rig.rc_with(&QpAttributes::new().ack_timeout(AckTimeout::from_code(8)));
    let (region, counter) = (
        b.expose(&[0; LEN], Access::REMOTE),
        b.expose(&[0; 8], Access::REMOTE),
    );
    rig.fabric().set_faults(faults);
    for round in 0..ROUNDS {
        let bytes = pattern(LEN - round as usize);
        b.offer(LEN);
        let mut batch = vec![
            a.write(&bytes, region.remote()),
            SendRequest::fetch_add(a.buffer(8), counter.remote(), 1),
            a.send(&bytes),
            a.read(bytes.len(), region.remote()),
        ];
        a.qp.post_sends(&mut batch).unwrap();
        let [_, count, _, read] = [(); 4].map(|()| a.take());
        assert_eq!(*count, round.to_ne_bytes());
        assert!(*read == bytes && *b.take() == bytes, "round {round}");
    }
    assert_eq!(contents(&counter), ROUNDS.to_ne_bytes());
    a.assert_idle();
    b.assert_idle();
}

#[apply(on_all_pairings)]
fn everything_arrives_once_at_five_percent_loss(rig: &Rig) {
    exchange(rig, Faults::default().loss(0.05));
    assert!(rig.retransmissions() > 0);
}

#[apply(on_all_pairings)]
fn repeated_packets_are_executed_once(rig: &Rig) {
    exchange(rig, Faults::default().duplicate(0.3));
}

#[apply(on_all_pairings)]
fn reordered_and_damaged_packets_are_sent_again(rig: &Rig) {
    exchange(rig, Faults::default().reorder(0.03).corrupt(0.03));
    assert!(rig.retransmissions() > 0);
}

#[apply(on_all_pairings)]
fn a_fabric_without_faults_needs_no_retransmission(rig: &Rig) {
    exchange(rig, Faults::default());
    assert_eq!(rig.retransmissions(), 0);
}

#[apply(on_all_pairings)]
fn a_silent_peer_gets_each_retry_a_timeout_apart(rig: &Rig) {
    for retries in [0, 2, 7] {
        let (a, b) = (
            rig.a.end(Transport::Rc, sizes()),
            rig.b.end(Transport::Rc, sizes()),
        );
        a.connect_to(
            &b,
            &QpAttributes::new()
                .retry_count(retries)
                .ack_timeout(AckTimeout::from_code(12)),
        );
        let (request, wire, start) = (a.send(b"anyone?"), rig.watch(), rig.now());
        assert_eq!(a.run(request).status(), Status::RetryExceeded);
        let timeouts = (rig.now() - start).as_nanos() / (4096 << 12);
        assert_eq!(
            (wire.packets().len(), timeouts),
            (usize::from(retries) + 1, u128::from(retries) + 1)
        );
        assert_eq!(a.state(), QpState::Error);
    }
}

#[apply(on_all_pairings)]
fn a_peer_in_error_or_a_link_that_is_down_exhausts_the_retries(rig: &Rig) {
    let (a, b) = rig.rc();
    b.qp.flush().unwrap();
    assert_eq!(a.run(a.send(&[])).status(), Status::RetryExceeded);
    let (a, b) = rig.rc();
    b.offer(0);
    a.machine().set_link(1, false);
    assert_eq!(a.run(a.send(&[])).status(), Status::RetryExceeded);
}

#[apply(on_all_pairings)]
fn a_link_that_comes_back_within_the_retries_loses_nothing(rig: &Rig) {
    let (a, b) = rig.rc();
    b.offer(5000);
    b.machine().set_link(1, false);
    a.post(a.send(&pattern(5000)));
    rig.run_for(Duration::from_millis(150));
    a.assert_idle();
    b.machine().set_link(1, true);
    assert_eq!(
        (a.wait().status(), &*b.take()),
        (Status::Success, &pattern(5000)[..])
    );
}

#[apply(on_all_pairings)]
fn each_limited_rnr_retry_count_ends_in_its_error(rig: &Rig) {
    for retries in 0..=6 {
        let (a, b) = rig.rc_with(
            &QpAttributes::new()
                .rnr_retry(RnrRetry::Times(retries))
                .rnr_timer(RnrTimer::from_code(5)),
        );
        let wire = rig.watch();
        assert_eq!(a.run(a.send(b"ready?")).status(), Status::RnrRetryExceeded);
        let syndromes: Vec<_> = wire
            .sent_by(&b)
            .iter()
            .map(|nak| nak.aeth.unwrap().syndrome.code())
            .collect();
        assert_eq!(syndromes, vec![0x20 | 5; usize::from(retries) + 1]);
        assert_eq!([a.state(), b.state()], [QpState::Error, QpState::Rts]);
    }
}

#[apply(on_all_pairings)]
fn retrying_for_ever_waits_for_a_late_receive_and_can_be_torn_down(rig: &Rig) {
    let (a, b) = rig.rc_with(
        &QpAttributes::new()
            .rnr_retry(RnrRetry::Forever)
            .rnr_timer(RnrTimer::from_code(26)),
    );
    a.post(a.send(b"first"));
    a.post(a.send(b"never"));
    rig.run_for(Duration::from_secs(5));
    a.assert_idle();
    b.offer(5);
    assert_eq!(
        (a.wait().status(), &*b.take()),
        (Status::Success, &b"first"[..])
    );
    assert_eq!(outcomes(&a.qp.destroy().unwrap()), [(0, Status::Flushed)]);
    let wire = rig.watch();
    rig.run_for(Duration::from_secs(1));
    assert_eq!(wire.sent_by(&rig.a), []);
}
