//! How RC gets over lost and repeated packets, and when it gives up.

use super::Report::*;
use super::*;
use crate::random::Random;

#[test]
fn a_gap_draws_one_nak_and_the_requester_goes_back() {
    let mut pair = Pair::rc();
    pair.a.post(write(0), memory(0, 4 * MTU));
    pair.run_losing(&[1]);
    assert_eq!(
        pair.trace()[4..],
        [(0x11, 1), (0x07, 1), (0x07, 2), (0x08, 3), (0x11, 3)]
    );
    assert_eq!((pair.syndromes()[0], pair.now), (0x60, Duration::ZERO));
    assert_eq!(pair.a.engine.retransmissions(), 3);
}

#[test]
fn a_lost_ack_costs_a_timeout_and_the_send_arrives_once() {
    let mut pair = Pair::rc();
    pair.b.post_receive(memory(0, 8));
    pair.b.post_receive(memory(0, 8));
    pair.a.post(SEND, memory(0, 8));
    pair.run_losing(&[1]);
    assert_eq!(
        (pair.trace(), pair.now),
        (
            vec![(0x04, 0), (0x11, 0), (0x04, 0), (0x11, 0)],
            ACK_TIMEOUT
        )
    );
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (vec![Sent(1)], vec![Received(1, 8)])
    );
}

#[test]
fn a_read_is_asked_again_from_the_lost_packet_on() {
    let mut pair = Pair::rc();
    pair.a.post(Work::Read(remote(1000)), memory(0, 3 * MTU));
    pair.run_losing(&[2]);
    assert_eq!(
        (&pair.trace()[4..], pair.now),
        (&[(0x0c, 1), (0x0d, 1), (0x0f, 2)][..], Duration::ZERO)
    );
    let again = pair.wire[4].reth.unwrap();
    assert_eq!((again.address, again.length), (1256, 512));
    assert_eq!(pair.a.chip.memory[..768], pair.b.chip.memory[1000..1768]);
}

#[test]
fn an_ack_past_a_lost_atomic_result_fetches_the_saved_one() {
    let mut pair = Pair::rc();
    let before = pair.b.chip.word(8);
    pair.a.post(add(8, 5), memory(0, 8));
    pair.a.post(write(64), memory(64, 8));
    pair.run_losing(&[2]);
    assert_eq!(
        (pair.a.reports(), pair.now),
        (vec![Sent(1), Sent(2)], Duration::ZERO)
    );
    assert_eq!(
        (pair.a.chip.word(0), pair.b.chip.word(8)),
        (before, before.wrapping_add(5))
    );
}

#[test]
fn a_silent_peer_gets_one_try_and_the_retries() {
    for retries in [0, 3, 7] {
        let mut pair = Pair::new(Transport::Rc, |qp| qp.retry_count = retries);
        pair.a.post(SEND, memory(0, 8));
        pair.run_until(Duration::MAX, |_, _| 0);
        let tries = u32::from(retries) + 1;
        assert_eq!(
            (pair.wire.len() as u32, pair.now),
            (tries, ACK_TIMEOUT * tries)
        );
        assert_eq!(
            (pair.a.reports(), pair.a.state()),
            (vec![Failed(1, Failure::RetryExceeded)], QpState::Error)
        );
    }
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.path.ack_timeout = 0);
    pair.a.post(SEND, memory(0, 8));
    pair.run_losing(&[0]);
    assert_eq!((pair.wire.len(), pair.a.reports()), (1, vec![]));
}

#[test]
fn rnr_retries_are_spaced_by_the_responders_timer() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.rnr_retry = 6);
    pair.a.post(SEND, memory(0, 8));
    pair.run();
    assert_eq!(
        (pair.syndromes(), pair.now),
        (vec![0x2c; 7], Duration::from_micros(6 * 640))
    );
    assert_eq!(pair.a.reports(), [Failed(1, Failure::RnrRetryExceeded)]);
}

#[test]
fn rnr_retry_seven_outlasts_the_wait_and_resends_only_the_packet_with_immediate_data() {
    let mut pair = Pair::rc();
    pair.a.post(
        Work::Write {
            remote: remote(0),
            immediate: Some(1),
        },
        memory(0, 2 * MTU),
    );
    pair.run_until(Duration::from_millis(200), |_, _| 1);
    pair.b.post_receive(memory(0, 0));
    pair.run();
    assert!(pair.wire.len() > 600 && pair.trace()[1..].iter().all(|(_, psn)| *psn == 1));
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (vec![Sent(1)], vec![Received(1, 512)])
    );
}

/// Posts random work on both nodes at once, each request with a slot of its own in both memories.
fn check_random_traffic(seed: u64) {
    const REQUESTS: u64 = 40;
    const SLOT: u64 = 3000;
    const COUNTER: u64 = 2 * REQUESTS * SLOT;
    let (mut pair, mut random) = (Pair::rc(), Random::new(seed));
    let counters = [&pair.a, &pair.b].map(|node| node.chip.word(COUNTER as usize));
    let (mut copies, mut results, mut receives) = (Vec::new(), [vec![], vec![]], [0, 0]);
    for slot in 0..2 * REQUESTS {
        let side = (slot % 2) as usize;
        let (near, far) = if side == 0 {
            (&mut pair.a, &mut pair.b)
        } else {
            (&mut pair.b, &mut pair.a)
        };
        let local = memory(slot * SLOT, random.below(SLOT) as u32);
        let work = match random.below(4) {
            0 => write(local.address),
            1 => Work::Read(remote(local.address)),
            2 => {
                far.post_receive(local);
                receives[1 - side] += 1;
                SEND
            }
            _ => {
                near.post(add(COUNTER, 1), memory(local.address, 8));
                results[side].push(local.address as usize);
                continue;
            }
        };
        near.post(work, local);
        copies.push(local.address as usize..local.address as usize + local.length as usize);
    }
    pair.run_until(Duration::MAX, |_, _| match random.below(100) {
        0..5 => 0,
        5..8 => 2,
        _ => 1,
    });

    assert!(
        copies
            .into_iter()
            .all(|range| pair.a.chip.memory[range.clone()] == pair.b.chip.memory[range]),
        "seed {seed}"
    );
    for (side, node) in [&mut pair.a, &mut pair.b].into_iter().enumerate() {
        let (sent, received): (Vec<_>, Vec<_>) = node
            .reports()
            .into_iter()
            .partition(|report| matches!(report, Sent(_)));
        assert_eq!(
            (sent.len() as u64, received.len()),
            (REQUESTS, receives[side]),
            "seed {seed}: {received:?}"
        );
        assert!(sent.is_sorted_by(|a, b| matches!((a, b), (Sent(a), Sent(b)) if a < b)));
        for (count, address) in (0..).zip(&results[side]) {
            assert_eq!(
                node.chip.word(*address),
                counters[1 - side] + count,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn mixed_work_in_both_directions_survives_loss_and_duplicates() {
    (0..40).for_each(check_random_traffic);
}
