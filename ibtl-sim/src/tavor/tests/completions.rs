//! Entries that are handed back, arming, the cause register and resizing.

use super::rig::*;

const ARM: u32 = 2 << 24;

/// Completes the receives in `slots`.
fn complete(rig: &mut Rig, slots: std::ops::Range<u64>) {
    rig.post_receives(slots.clone());
    rig.post_sends(slots, 0);
    rig.settle();
}

#[test]
fn the_card_never_writes_over_an_entry_that_was_not_handed_back() {
    let mut rig = Rig::connected(2);
    complete(&mut rig, 0..3);
    rig.ring(0x20, 1 << 24 | CQ, 2);
    let first = rig.entry(CQ_RING, 0);
    complete(&mut rig, 3..5);
    assert_eq!(
        (rig.broken(), rig.entry(CQ_RING, 0)),
        (vec!["overrun"], first)
    );
}

#[test]
fn fullness_goes_by_the_doorbell_and_leaves_one_slot_spare() {
    let mut rig = Rig::connected(2);
    complete(&mut rig, 0..3);
    rig.give_ring(CQ_RING, 4);
    assert_eq!(rig.events(), []);
    complete(&mut rig, 3..4);
    assert_eq!(rig.events().first(), Some(&(0x04, CQ)));
}

#[test]
fn the_consumer_cannot_pass_the_producer() {
    let mut rig = Rig::connected(4);
    complete(&mut rig, 0..2);
    rig.ring(0x20, 1 << 24 | CQ, 2);
    rig.ring(0x28, 4 << 24 | EQ, 16);
    assert_eq!(rig.broken(), ["overrun"; 2]);
}

#[test]
fn a_cq_that_has_fired_ignores_arming_until_the_eq_doorbell_disarms_it() {
    let mut rig = Rig::connected(4);
    for slot in 0..2 {
        rig.ring(0x20, ARM | CQ, !0);
        complete(&mut rig, slot..slot + 1);
        rig.poll();
        assert_eq!(rig.events(), [(0, CQ)]);
    }
    rig.ring(0x28, 3 << 24 | EQ, CQ);
    rig.ring(0x20, ARM | CQ, !0);
    assert_eq!(rig.events().len(), 1);
    complete(&mut rig, 2..3);
    assert_eq!(rig.events(), [(0, CQ); 2]);
}

#[test]
fn the_cause_and_the_line_stay_until_each_is_cleared() {
    // Opening the port has raised an event.
    let mut rig = Rig::connected(4);
    rig.succeed(0x06, 0, &[]);
    let pin = rig.word(OUTPUT + 0x10) >> 24;
    let shown = |rig: &mut Rig| (rig.intx(), rig.load(0, 0x8_0704));
    assert_eq!(shown(&mut rig), (true, 1 << EQ));

    rig.store(0, 0xf_00dc, &(!(1u32 << pin)).to_be_bytes());
    assert_eq!(shown(&mut rig), (true, 1 << EQ));
    rig.store(0, 0xf_00dc, &(1u32 << pin).to_be_bytes());
    assert_eq!(shown(&mut rig), (false, 1 << EQ));
    rig.store(0, 0x8_070c, &(1u32 << EQ).to_be_bytes());
    assert_eq!(shown(&mut rig), (false, 0));

    rig.ring(0x28, ARM | EQ, 0);
    rig.settle();
    assert_eq!(
        shown(&mut rig),
        (true, 1 << EQ),
        "the entry is still unread"
    );
}

#[test]
fn a_nop_interrupts_with_no_time_passing() {
    let mut rig = Rig::connected(4);
    assert_eq!(rig.run(0x12, EQ, 1 << 0x0a).0, 0);
    rig.store(0, 0xf_00d8, &[0xff; 8]);
    rig.ring(0x28, 4 << 24 | EQ, 1);
    rig.ring(0x28, ARM | EQ, 0);
    rig.step();
    assert!(!rig.intx());

    rig.store(0, 0x8_0698, &(3u32 << 22 | 0x31).to_be_bytes());
    rig.step();
    assert!(rig.intx());
}

/// RESIZE_CQ onto a ring in the spare memory.
fn resize(rig: &mut Rig, modifier: u32, log_entries: u32) -> (u32, u32) {
    rig.give_ring(SPARE, 1 << log_entries);
    rig.put(
        INPUT,
        &[0, 0, SPARE as u32, log_entries << 24, 0, 0, 0, KEY],
    );
    rig.run(modifier << 12 | 0x2c, CQ, rig.inbox)
}

#[test]
fn a_resize_leaves_room_for_the_unread_entries_as_illumos_or_linux_expects() {
    for (modifier, next) in [(0, 3), (1, 1)] {
        let mut rig = Rig::connected(2);
        complete(&mut rig, 0..2);
        rig.poll();
        complete(&mut rig, 2..5);
        assert_eq!(
            resize(&mut rig, modifier, 1).0,
            0x40,
            "three entries need a ring of four"
        );
        let (status, producer) = resize(&mut rig, modifier, 3);
        assert!(status == 0 && (modifier == 1 || producer == 3));

        complete(&mut rig, 5..6);
        let written = Vec::from_iter((0..8).filter(|&index| rig.entry(SPARE, index).is_some()));
        assert_eq!(written, [next]);
        rig.ring(0x20, 1 << 24 | CQ, 3);
        assert_eq!(rig.broken(), [""; 0]);
    }
}
