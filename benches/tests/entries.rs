//! What the drivers make of completion entries that the rig writes, sound and wild.

use std::cell::RefCell;

use ibtl_benches::card::Entry;
use ibtl_benches::{Bed, Direction};
use ibtl_core::raw::{Completion, Operation, ReceiveRequest, SendFlags, SendRequest};
use ibtl_core::{QpAttributes, QpSizes, QpState, Status};
use ibtl_sim::Chip;
use mlx_common::hw::syndrome;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const CHIPS: [Chip; 2] = [Chip::Hermon, Chip::Tavor];
const DEPTH: usize = 16;

fn bed(chip: Chip, qps: usize) -> Bed {
    Bed::raw(chip, qps, QpSizes::new(DEPTH, DEPTH)).unwrap()
}

/// Posts one empty request.
fn post(bed: &Bed, qp: usize, direction: Direction, id: u64, flags: SendFlags) {
    let mut send = SendRequest::new(id, Operation::Send, &[]);
    send.flags = flags;
    // SAFETY: the requests name no memory.
    let posted = unsafe {
        match direction {
            Direction::Send => bed.qps[qp].post_sends(&[send]),
            Direction::Receive => {
                bed.qps[qp].post_receives(&[ReceiveRequest { id, segments: &[] }])
            }
        }
    };
    posted.unwrap();
}

fn report(bed: &mut Bed, qp: usize, direction: Direction, count: usize, outcome: Result<u32, u32>) {
    bed.card
        .write(bed.card.entry(qp, direction, count, outcome));
}

/// Polls `batch` at a time until a poll comes short.
fn drain(bed: &Bed, batch: usize) -> Vec<Completion> {
    let mut all = Vec::new();
    while bed.cq.poll(&mut all, batch).unwrap() == batch {}
    all
}

fn ids(completions: &[Completion]) -> Vec<u64> {
    completions.iter().map(Completion::id).collect()
}

#[test]
fn unsignalled_sends_before_a_failure_succeed_at_any_batch_size() {
    for (chip, batch) in CHIPS
        .into_iter()
        .flat_map(|chip| [(chip, 1), (chip, 2), (chip, 8)])
    {
        let mut bed = bed(chip, 1);
        (0..5).for_each(|id| post(&bed, 0, Direction::Send, id, SendFlags::UNSIGNALLED));
        report(
            &mut bed,
            0,
            Direction::Send,
            3,
            Err(syndrome::REMOTE_ACCESS),
        );
        let found = drain(&bed, batch);
        let found = found
            .iter()
            .map(|it| (it.id(), it.status(), it.was_unsignalled()));
        let passed = (0..3).map(|id| (id, Status::Success, true));
        assert!(
            found.eq(passed.chain([(3, Status::RemoteAccess, false)])),
            "{chip}"
        );
    }
}

#[test]
fn an_entry_that_names_no_outstanding_request_is_counted_and_dropped() {
    for chip in CHIPS {
        for direction in [Direction::Send, Direction::Receive] {
            let mut bed = bed(chip, 2);
            (0..2).for_each(|id| post(&bed, 0, direction, id, SendFlags::empty()));
            // The first twice, one past the head, one for an idle queue pair, then the second.
            for (qp, count) in [(0, 0), (0, 0), (0, 2), (1, 0), (0, 1)] {
                report(&mut bed, qp, direction, count, Ok(1));
            }
            assert_eq!(ids(&drain(&bed, 8)), [0, 1], "{chip}");
            let counters = bed.cq.counters();
            assert_eq!((counters.completions, counters.discarded), (2, 3), "{chip}");
        }
    }
}

#[test]
fn a_receive_is_not_returned_for_an_entry_that_names_a_later_one() {
    for chip in CHIPS {
        let mut bed = bed(chip, 1);
        (0..2).for_each(|id| post(&bed, 0, Direction::Receive, id, SendFlags::empty()));
        report(&mut bed, 0, Direction::Receive, 1, Ok(1));
        assert_eq!(ids(&drain(&bed, 8)), [], "{chip}");
    }
}

#[test]
fn a_receives_counter_need_not_run_on_past_the_ring() {
    for (chip, batch) in CHIPS.into_iter().flat_map(|it| [(it, 1), (it, 8)]) {
        let mut bed = bed(chip, 1);
        for count in 0..3 * DEPTH {
            post(
                &bed,
                0,
                Direction::Receive,
                count as u64,
                SendFlags::empty(),
            );
            report(&mut bed, 0, Direction::Receive, count % DEPTH, Ok(1));
            assert_eq!(ids(&drain(&bed, batch)), [count as u64], "{chip}");
        }
    }
}

/// A sound entry with some of its bits flipped.
fn damaged() -> impl Strategy<Value = (usize, bool, usize, Result<u32, u32>, Vec<usize>)> {
    let outcome = prop::result::maybe_ok(any::<u32>(), 0..0x30u32);
    let flips = prop::collection::vec(0..8 * size_of::<Entry>(), 0..6);
    (0..2usize, any::<bool>(), 0..DEPTH, outcome, flips)
}

#[test]
fn each_request_comes_back_exactly_once_whatever_the_card_writes() {
    for chip in CHIPS {
        let bed = RefCell::new(bed(chip, 2));
        let (_, connected): (_, QpAttributes) = bed.borrow().qps[0].query().unwrap();
        let config = Config {
            cases: 48,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let cases = (
            prop::collection::vec(damaged(), 0..60),
            1..20usize,
            0..40usize,
        );
        let outcome = TestRunner::new(config).run(&cases, |(entries, batch, polled)| {
            let bed = &mut *bed.borrow_mut();
            let direction = |is_send| {
                if is_send {
                    Direction::Send
                } else {
                    Direction::Receive
                }
            };
            // Bit 0 of an id is its queue pair, and bit 1 says that it is a send.
            for id in 0..40 {
                post(
                    bed,
                    id as usize % 2,
                    direction(id & 2 != 0),
                    id,
                    SendFlags::UNSIGNALLED,
                );
            }
            for (qp, is_send, count, outcome, flips) in entries {
                let mut entry = bed.card.entry(qp, direction(is_send), count, outcome);
                flips
                    .into_iter()
                    .for_each(|bit| entry[bit / 8] ^= 1 << (bit % 8));
                bed.card.write(entry);
            }

            // Some entries are polled, and the resets purge the others.
            let mut back = Vec::new();
            while back.len() < polled && bed.cq.poll(&mut back, batch).unwrap() > 0 {}
            bed.qps
                .iter()
                .for_each(|qp| back.extend(qp.reset().unwrap()));
            back.extend(drain(bed, batch));
            for completion in &back {
                prop_assert_eq!(completion.opcode().is_receive(), completion.id() & 2 == 0);
                prop_assert_eq!(
                    completion.qpn(),
                    bed.qps[completion.id() as usize % 2].qpn()
                );
            }
            let mut back = ids(&back);
            back.sort_unstable();
            prop_assert_eq!(back, Vec::from_iter(0..40));

            let peer = connected.only(ibtl_core::Modify::PATH | ibtl_core::Modify::REMOTE_QPN);
            bed.qps
                .iter()
                .for_each(|qp| qp.advance(QpState::Rts, &peer).unwrap());
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{chip}: {failure}"));
    }
}
