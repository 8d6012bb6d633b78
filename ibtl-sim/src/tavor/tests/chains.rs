//! Doorbells, links and flushes.

use super::rig::*;
use crate::tavor::Part;

const TO_ERROR: u32 = 0x1e;
const FLUSHED: u32 = 5;
const SEND_ONLY: u32 = 0x04;

#[test]
fn a_count_of_zero_announces_256_receives() {
    let mut rig = Rig::connected(10);
    rig.post_receives(0..256);
    rig.post_receives(256..257);
    rig.post_sends(0..256, 0);
    rig.post_sends(256..257, 0);
    let received = Vec::from_iter(rig.poll().iter().map(summary));
    assert_eq!(
        received,
        Vec::from_iter((0..257).map(|slot| (SEND_ONLY, slot)))
    );
    assert_eq!(rig.broken(), [""; 0]);
}

#[test]
fn more_than_256_sends_behind_one_doorbell_are_named() {
    let mut rig = Rig::connected(10);
    rig.post_receives(0..256);
    rig.post_receives(256..257);
    rig.post_sends(0..257, 0);
    assert_eq!(rig.broken(), ["WQE chain"]);
}

#[test]
fn one_entry_flushes_a_queue_and_a_later_doorbell_gets_its_own() {
    // Nothing answers LID 99.
    let mut rig = Rig::open(Part::Tavor, 4);
    rig.bring_up(QP, RC, &[(0x24, 99)]);
    rig.post_receives(0..3);
    rig.post_receives(3..5);
    for slots in [0..2, 2..3, 3..6] {
        rig.post_sends(slots, 0);
    }
    assert_eq!(rig.poll().len(), 0);
    rig.succeed(TO_ERROR, QP, &[]);
    let errors = |rig: &mut Rig| Vec::from_iter(rig.poll().iter().map(error));
    assert_eq!(
        errors(&mut rig),
        [(0xff, 0, FLUSHED, 2), (0xfe, 0, FLUSHED, 4)]
    );

    rig.post_sends(6..9, 0);
    rig.post_receives(5..8);
    assert_eq!(
        errors(&mut rig),
        [(0xff, 6, FLUSHED, 0), (0xfe, 5, FLUSHED, 2)]
    );
    assert_eq!(rig.broken(), [""; 0]);
}

#[test]
fn a_failed_send_counts_only_the_doorbells_after_its_own() {
    let mut rig = Rig::connected(4);
    rig.post_receives(0..2);
    rig.post_sends(0..1, 0);
    rig.write_sends(1..4, 0);
    // The middle one gathers by a key that names no region.
    rig.put(SENDS + STRIDE + 4, &[2]);
    rig.put(SENDS + 2 * STRIDE + 16, &[4, KEY + 1, 0, 0]);
    rig.ring_send(1, SEND, 1);
    rig.post_sends(4..5, 0);
    assert_eq!(rig.poll().last().map(error), Some((0xff, 2, 4, 1)));
}

#[test]
fn a_doorbell_must_agree_with_the_link_before_it() {
    let second = (SENDS + STRIDE) as u32;
    let links = [
        [0, 0],
        [second | SEND, DOORBELL_BIT | 2],
        [second | 0x08, DOORBELL_BIT | 1],
    ];
    // The card may have read the first send by the time of the second doorbell, or not.
    for (link, settles) in links
        .into_iter()
        .flat_map(|link| [(link, false), (link, true)])
    {
        let mut rig = Rig::connected(4);
        rig.post_receives(0..2);
        rig.post_sends(0..1, 0);
        if settles {
            rig.settle();
        }
        rig.write_sends(1..2, 0);
        rig.put(SENDS, &link);
        rig.ring_send(1, SEND, 1);
        assert_eq!(rig.broken(), ["WQE chain"], "{link:x?}");
    }
}

#[test]
fn the_memory_of_a_completed_send_is_the_drivers_again() {
    let mut rig = Rig::connected(4);
    rig.post_receives(0..2);
    for _ in 0..2 {
        rig.post_sends(0..1, SIGNALLED);
        assert_eq!(rig.poll().len(), 2);
    }
    assert_eq!(rig.broken(), [""; 0]);
}

#[test]
fn a_receive_needs_its_two_fixed_bits_and_as_many_links_as_were_counted() {
    let next = (RECEIVES + STRIDE) as u32;
    for link in [
        [next, DOORBELL_BIT | 2],
        [next | 1, 2],
        [next | 1, DOORBELL_BIT],
    ] {
        let mut rig = Rig::connected(4);
        rig.post_receives(0..2);
        rig.put(RECEIVES, &link);
        rig.post_sends(0..1, 0);
        assert_eq!(rig.poll().first().map(error), Some((0xfe, 0, 2, 1)));
        assert_eq!(rig.broken(), ["WQE chain"]);
    }
}

#[test]
fn a_wqe_of_no_size_or_out_of_reach_fails() {
    for (address, units) in [(SENDS as u32, 0), (4 << 20, 1), (0xffff_ffc0, 5)] {
        let mut rig = Rig::connected(4);
        rig.ring(0x10, address | SEND, QP << 8 | units);
        assert_eq!(
            rig.poll().first().map(|entry| (entry[6], entry[4] >> 24)),
            Some((address | units, 2))
        );
        assert_eq!(rig.broken(), ["WQE chain"]);
    }
}

#[test]
fn a_doorbell_needs_a_barrier_after_its_wqes() {
    let mut rig = Rig::connected(4);
    rig.post_receives(0..2);
    rig.post_sends(0..1, 0);
    rig.write_sends(1..2, 0);
    let doorbell = (SENDS + STRIDE + u64::from(SEND)) << 32 | u64::from(QP << 8 | 1);
    rig.store(2, DOORBELLS + 0x10, &doorbell.to_be_bytes());
    assert_eq!(rig.broken(), ["barrier"]);
}

#[test]
fn a_doorbell_comes_whole_or_in_two_halves_from_its_own_page() {
    let (high, low) = (
        (SENDS as u32 | SEND).to_be_bytes(),
        (QP << 8 | 1).to_be_bytes(),
    );
    let (own, other) = (DOORBELLS, DOORBELLS + 0x1000);
    for (stores, completions, rules) in [
        ([(own + 0x10, high), (own + 0x14, low)], 1, &[][..]),
        ([(own + 0x10, high), (own + 0x1c, low)], 0, &["doorbell"]),
        (
            [(other + 0x10, high), (other + 0x14, low)],
            0,
            &["doorbell"],
        ),
    ] {
        let mut rig = Rig::connected(4);
        rig.post_receives(0..1);
        rig.write_sends(0..1, 0);
        for (offset, half) in stores {
            rig.store(2, offset, &half);
        }
        assert_eq!((rig.poll().len(), &rig.broken()[..]), (completions, rules));
    }
}

#[test]
fn a_send_before_rts_is_named() {
    let mut rig = Rig::open(Part::Tavor, 4);
    rig.transition(0x19, QP, RC, &[]);
    rig.post_sends(0..1, 0);
    assert_eq!(rig.broken(), ["QP transition"]);
}

#[test]
fn an_rdma_read_fails_unless_the_context_enables_it() {
    for (enables, opcode) in [(0x8000, 0x10), (0x6000, 0xff)] {
        let mut rig = Rig::open(Part::Tavor, 4);
        rig.bring_up(QP, RC, &[(0x70, enables)]);
        rig.put(
            SENDS,
            &[
                0,
                0,
                SIGNALLED,
                0,
                0,
                DATA as u32,
                KEY,
                0,
                8,
                KEY,
                0,
                SPARE as u32,
            ],
        );
        rig.ring_send(0, 0x10, 3);
        assert_eq!(rig.poll().first().map(summary), Some((opcode, 0)));
    }
}
