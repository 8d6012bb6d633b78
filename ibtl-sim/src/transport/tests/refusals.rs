//! Requests that fail, and what each end reports.

use ibtl_wire::packet::{Aeth, Reth, Syndrome};

use super::Failure::*;
use super::Report::*;
use super::*;
use crate::random::Random;

const BAD: Segment = Segment {
    key: KEY + 1,
    address: 0,
    length: 8,
};

/// Runs one request behind a good one and before another, and gives the responder's reports.
fn fail(mut pair: Pair, work: Work, local: Segment, expected: Failure) -> Vec<Report> {
    pair.a.post(write(0), memory(0, 8));
    pair.a.post(work, local);
    pair.a.post(write(0), memory(0, 8));
    pair.run();
    assert_eq!(
        pair.a.reports(),
        [Sent(1), Failed(2, expected), Failed(3, Flushed)]
    );
    assert_eq!(pair.a.state(), QpState::Error);
    pair.b.reports()
}

fn with_receive(local: Segment) -> Pair {
    let mut pair = Pair::rc();
    pair.b.post_receive(local);
    pair
}

#[test]
fn local_faults_keep_their_place_and_never_reach_the_peer() {
    let short = || Pair::new(Transport::Rc, |qp| qp.max_message = 100);
    assert_eq!(fail(Pair::rc(), SEND, BAD, LocalProtection), []);
    assert_eq!(fail(short(), SEND, memory(0, 101), LocalLength), []);
    assert_eq!(fail(Pair::rc(), add(0, 1), memory(0, 4), LocalLength), []);
    assert_eq!(
        fail(
            Pair::rc(),
            Work::Invalid(LocalQpOperation),
            BAD,
            LocalQpOperation
        ),
        []
    );
}

#[test]
fn a_range_past_the_region_is_an_access_violation() {
    for work in [
        write(1 << 18),
        Work::Read(remote(u64::MAX)),
        add(1 << 18, 1),
    ] {
        assert_eq!(
            fail(Pair::rc(), work, memory(0, 8), RemoteAccess),
            [Raised(QpEvent::AccessViolation)]
        );
    }
}

#[test]
fn a_misaligned_atomic_or_a_disabled_operation_is_an_invalid_request() {
    let no_reads = Pair::new(Transport::Rc, |qp| qp.rights.read = false);
    for (pair, work) in [(Pair::rc(), add(4, 1)), (no_reads, Work::Read(remote(0)))] {
        assert_eq!(
            fail(pair, work, memory(0, 8), RemoteInvalidRequest),
            [Raised(QpEvent::InvalidRequest)]
        );
    }
}

#[test]
fn a_receive_in_use_reports_the_fault_in_place_of_an_event() {
    let (data, good) = (memory(0, 8), memory(0, 8));
    assert_eq!(
        fail(with_receive(memory(0, 7)), SEND, data, RemoteInvalidRequest),
        [Failed(1, LocalLength)]
    );
    assert_eq!(
        fail(with_receive(BAD), SEND, data, RemoteOperation),
        [Failed(1, LocalProtection)]
    );
    let outside = Work::Write {
        remote: remote(1 << 18),
        immediate: Some(0),
    };
    assert_eq!(
        fail(with_receive(good), outside, data, RemoteAccess),
        [Failed(1, LocalAccess)]
    );
    let unknown = Work::SendInvalidate(RKey::new(1));
    assert_eq!(
        fail(with_receive(good), unknown, data, RemoteInvalidRequest),
        [Failed(1, RemoteInvalidRequest)]
    );
}

#[test]
fn a_read_past_the_responder_depth_is_refused_after_the_earlier_ones() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.responder_depth = 2);
    for _ in 0..3 {
        pair.a.post(Work::Read(remote(0)), memory(0, 8));
    }
    pair.run();
    assert_eq!(
        pair.a.reports(),
        [Sent(1), Sent(2), Failed(3, RemoteInvalidRequest)]
    );
}

#[test]
fn malformed_requests_draw_the_invalid_request_nak() {
    // A middle with no first, a short first, a long only, a write shorter than it says, no opcode.
    for (opcode, length) in [(0x01, 256), (0x00, 252), (0x04, 260), (0x0a, 4), (0x15, 0)] {
        let mut pair = with_receive(memory(0, 1000));
        let reth = Some(Reth {
            address: 0,
            rkey: RKey::new(KEY),
            length: 8,
        });
        pair.b
            .inject(opcode, FIRST_PSN, &vec![0; length], |headers| {
                headers.reth = reth
            });
        pair.run();
        assert_eq!(
            (pair.syndromes(), pair.b.state()),
            (vec![0x61], QpState::Error),
            "{opcode:#x}"
        );
    }
}

#[test]
fn a_response_of_the_wrong_kind_or_length_is_a_bad_response() {
    let read = Work::Read(remote(0));
    for (work, opcode, length) in [
        (SEND, 0x10, 8),
        (read, 0x12, 0),
        (read, 0x10, 4),
        (read, 0x0d, 8),
        (add(0, 1), 0x10, 8),
    ] {
        let mut pair = Pair::rc();
        pair.a.post(work, memory(0, 8));
        pair.run_until(Duration::ZERO, |_, _| 0);
        pair.a.inject(opcode, FIRST_PSN, &vec![0; length], |_| {});
        assert_eq!(pair.a.reports(), [Failed(1, BadResponse)], "{opcode:#x}");
    }
}

#[test]
fn strangers_and_other_partitions_are_not_heard() {
    let mut pair = with_receive(memory(0, 8));
    pair.b.inject(0x04, FIRST_PSN, &[], |headers| {
        headers.lrh.source = Lid::new(9)
    });
    pair.b.inject(0x04, FIRST_PSN, &[], |headers| {
        headers.lrh.destination = Lid::new(9)
    });
    pair.b.inject(0x04, FIRST_PSN, &[], |headers| {
        headers.lrh.virtual_lane = 15
    });
    pair.b.inject(0x24, FIRST_PSN, &[], |_| {});
    pair.b.inject(0x04, FIRST_PSN, &[], |headers| {
        headers.bth.pkey = PKey::new(0x8005)
    });
    pair.run();
    assert_eq!(
        (pair.wire.len(), pair.b.reports()),
        (0, vec![Dropped(Violation::PKey)])
    );
}

#[test]
fn whatever_a_peer_sends_each_request_ends_exactly_once() {
    let (mut pair, mut random) = (Pair::rc(), Random::new(1));
    let attributes = pair.a.attributes();
    for round in 0..1500 {
        pair.a.bring_up(attributes, 3);
        pair.a.next_id = 0;
        for work in [Work::Read(remote(0)), SEND, Work::Read(remote(0))] {
            pair.a.post(work, memory(0, 2 * MTU));
            pair.a.post_receive(memory(0, 2 * MTU));
        }
        for _ in 0..8 {
            pair.run_until(Duration::ZERO, |_, _| 0);
            let mut pick = |choices: &[u32]| choices[random.below(choices.len() as u64) as usize];
            let reth = Reth {
                address: pick(&[0, 0, u32::MAX]).into(),
                rkey: RKey::new(KEY),
                length: pick(&[0, 256, 512, u32::MAX]),
            };
            let aeth = Aeth {
                syndrome: Syndrome::from_code(pick(&[0, 0x1f, 0x21, 0x60, 0x62, 0xff]) as u8),
                msn: 0,
            };
            let (psn, length) = (
                FIRST_PSN.after(pick(&[0, 0, 1, 1, 2, 3, 5, 1 << 23])),
                pick(&[0, 256, 256, 4096]),
            );
            pair.a.inject(
                random.below(0x19) as u8,
                psn,
                &vec![0; length as usize],
                |headers| (headers.reth, headers.aeth) = (Some(reth), Some(aeth)),
            );
        }
        pair.a.engine.fail(QPN, &mut pair.a.chip);
        let id = |report| match report {
            Sent(id) | Received(id, _) | Failed(id, _) => Some(id),
            _ => None,
        };
        let mut ended: Vec<_> = pair.a.reports().into_iter().filter_map(id).collect();
        ended.sort();
        assert_eq!(ended, [1, 2, 3, 4, 5, 6], "round {round}");
    }
}
