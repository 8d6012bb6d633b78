//! What the card asks of a work queue and its doorbells.

use hermon_driver::hw::wqe::PREFETCH;
use mlx_common::hw::syndrome;
use mlx_common::hw::wqe::inline;

use super::*;
use crate::hermon::limits::{BLUEFLAME_SIZE, UAR_SPACE};

#[test]
fn a_write_follows_the_mtts_across_a_page_on_every_lap() {
    let mut bench = Bench::connected(1);
    for round in 0..3 * SEND_SLOTS as u8 {
        bench.write(bench.data + PAGE, &[1, 2, 3, 4, 5, 6, 7, round]);
        assert_eq!(
            bench.perform(opcode::RDMA_WRITE, &write_to(KEY, START + PAGE - 4)),
            0
        );
        assert_eq!(bench.read(bench.data + 2 * PAGE - 4, 4), [1, 2, 3, 4]);
        assert_eq!(bench.read(bench.data, 4), [5, 6, 7, round]);
    }
}

#[test]
fn a_new_queue_has_its_owner_bits_its_stamps_and_a_record_of_zero() {
    type Place = fn(&Bench) -> u64;
    let faults: [(Place, u8, _); 3] = [
        (|bench| bench.slot(SEND_SLOTS - 1), 0, "send ownership"),
        (|bench| bench.slot(3) + BLOCK as u64, 0, "stamping"),
        (|bench| bench.records + 3, 1, "send ownership"),
    ];
    for (place, byte, rule) in faults {
        let mut bench = Bench::open(1);
        let context = bench.qp_context();
        bench.write(place(&bench), &[byte]);
        bench.give(Opcode::Rst2InitQp, QP, &context).unwrap();
        assert_eq!(bench.broken(), [rule]);
    }
}

#[test]
fn a_long_entry_must_be_stamped_before_the_prefetch_reaches_it_again() {
    let mut bench = Bench::connected(1);
    assert_eq!(bench.perform(opcode::NOP, &[0; BLOCK]), 0);
    for _ in 1..SEND_SLOTS - (PREFETCH / SEND_STRIDE) as u32 {
        bench.perform(opcode::NOP, &[]);
    }
    assert_eq!(bench.broken(), [""; 0]);
    bench.perform(opcode::NOP, &[]);
    assert_eq!(bench.broken(), ["stamping"]);
}

#[test]
fn two_kilobytes_and_one_slot_stay_unposted() {
    let mut bench = Bench::connected(1);
    bench.order(Opcode::Rts2SqdQp, QP).unwrap();
    bench.complete(SEND_SLOTS - 17);
    assert_eq!(bench.broken(), [""; 0]);
    bench.complete(1);
    assert_eq!(bench.broken(), ["headroom"]);
}

#[test]
fn the_seed_decides_whether_an_entry_runs_before_its_doorbell() {
    let runs_early = |seed| {
        let mut bench = Bench::connected(seed);
        bench.enqueue(opcode::NOP, &[]);
        bench.give(Opcode::Rts2RtsQp, QP, &[]).unwrap();
        bench.poll().is_some()
    };
    assert!((0..8).any(runs_early) && !(0..8).all(runs_early));
}

#[test]
fn a_doorbell_needs_its_own_page_a_barrier_and_rts() {
    let mut bench = Bench::connected(1);
    let doorbell = send::QPN.place(QP).to_be_bytes();
    bench.enqueue(opcode::NOP, &[]);
    bench.doorbell(UAR + 1, send::OFFSET, &doorbell);
    assert_eq!((bench.broken(), bench.poll()), (vec!["doorbell"], None));
    bench.ring();
    bench.enqueue(opcode::NOP, &[]);
    bench.doorbell(UAR, send::OFFSET, &doorbell);
    assert_eq!(bench.broken(), ["barrier"]);

    bench.order(Opcode::ToRstQp, QP).unwrap();
    let context = bench.qp_context();
    bench.give(Opcode::Rst2InitQp, QP, &context).unwrap();
    bench.complete(1);
    assert_eq!(bench.broken(), ["QP transition"]);
}

#[test]
fn an_inline_segment_stays_inside_its_block() {
    for (length, failure, rules) in [
        (28, 0, vec![]),
        (29, syndrome::LOCAL_QP_OPERATION, vec!["WQE format"]),
    ] {
        let mut bench = Bench::connected(1);
        let mut segment: [u8; 3 * UNIT] = filled(&[(inline::LENGTH, length)]);
        inline::INLINE.set(&mut segment, true);
        let size = (inline::SIZE + length as usize).next_multiple_of(UNIT);
        let segments = [&write_to(KEY, START)[..remote::SIZE], &segment[..size]].concat();
        assert_eq!(bench.perform(opcode::RDMA_WRITE, &segments), failure);
        assert_eq!(bench.broken(), rules);
    }
}

#[test]
fn a_byte_count_of_zero_is_not_an_empty_segment() {
    let mut bench = Bench::connected(1);
    let failure = bench.perform(opcode::SEND, &data_segment(KEY, START, 0));
    assert_eq!(failure, syndrome::LOCAL_LENGTH);
}

#[test]
fn blueflame_stands_for_the_doorbell_if_it_alternates_and_matches_the_queue() {
    let mut bench = Bench::connected(1);
    let page = UAR + (UAR_SPACE / PAGE) as u32;
    let second = BLUEFLAME_SIZE / 2;
    for (half, copied_key, rules) in [
        (0, KEY, vec![]),
        (second, KEY, vec![]),
        (second, KEY, vec!["doorbell"]),
        (0, KEY + 1, vec!["doorbell"]),
    ] {
        let mut copy = bench.enqueue(opcode::RDMA_WRITE, &write_to(KEY, START));
        control::BLUEFLAME_COUNTER.set(&mut copy, bench.posted - 1);
        control::BLUEFLAME_QPN.set(&mut copy, QP);
        remote::RKEY.set(&mut copy[control::SIZE..], copied_key);
        copy.resize(BLOCK, 0);
        bench.barrier();
        for (index, store) in copy.chunks(8).enumerate().rev() {
            assert_eq!(bench.poll(), None);
            bench.doorbell(page, half + 8 * index, store);
        }
        assert!(bench.poll().is_some());
        assert_eq!(bench.broken(), rules);
    }
}

#[test]
fn a_receive_posted_long_after_an_error_is_flushed_with_no_doorbell() {
    let mut bench = Bench::connected(1);
    bench.order(Opcode::ToErrQp, QP).unwrap();
    bench.wait(1_000_000);
    bench.write(bench.records, &2u32.to_be_bytes());
    assert_eq!(bench.card.next_deadline(), None);
    bench.wait(10);
    let fields = [
        cq::entry::WQE_COUNTER,
        cq::entry::OPCODE,
        cq::entry::SYNDROME,
    ];
    let entries =
        std::iter::from_fn(|| bench.poll()).map(|entry| fields.map(|field| field.get(&entry)));
    assert_eq!(entries.collect::<Vec<_>>(), [[0, 0x1e, 5], [1, 0x1e, 5]]);
}

#[test]
fn more_receives_than_slots_are_an_overrun() {
    let mut bench = Bench::connected(1);
    bench.write(bench.records, &9u32.to_be_bytes());
    bench.order(Opcode::ToErrQp, QP).unwrap();
    assert_eq!(bench.broken(), ["overrun"]);
}
