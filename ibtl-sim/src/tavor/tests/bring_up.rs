//! The order of commands, and the tables in the card's memory.

use std::time::Duration;

use super::rig::*;
use crate::device::Card;
use crate::mlx::rig::MEMORY_BASE;
use crate::tavor::Part;

#[test]
fn each_part_shows_its_id_and_says_whether_its_memory_is_hidden() {
    for (part, id, bar) in [
        (Part::Tavor, 0x5a44_15b3, 0),
        (Part::Arbel, 0x6278_15b3, 128 << 20),
    ] {
        let mut rig = Rig::enabled(part);
        let mut shown = [0; 4];
        rig.card.read_config(Duration::from_secs(1), 0, &mut shown);
        assert_eq!((u32::from_le_bytes(shown), rig.card.bar_size(4)), (id, bar));
        assert_eq!(rig.word(OUTPUT + 0x10) & 0x10 != 0, bar == 0);
    }
}

#[test]
fn commands_out_of_the_bring_up_order_are_refused() {
    let mut rig = Rig::cold(Part::Tavor);
    assert_eq!(rig.command(0x04, 0, &[]), 4, "QUERY_FW before SYS_EN");
    assert_eq!(rig.broken(), ["command order"]);
    rig = Rig::enabled(Part::Tavor);
    assert_eq!(rig.command(0x11, 2, &[]), 4, "WRITE_MTT before INIT_HCA");
    assert_eq!(rig.init_hca(&[]), 0);
    assert_eq!(rig.command(0x02, 0, &[]), 4, "SYS_DIS before CLOSE_HCA");
    assert_eq!(rig.broken(), ["command order"; 2]);

    [0x08, 0x02, 0x01]
        .into_iter()
        .for_each(|opcode| rig.succeed(opcode, 0, &[]));
    assert_eq!((rig.init_hca(&[]), rig.broken()), (0, vec![]));
}

#[test]
fn a_misplaced_table_is_refused() {
    let mut rig = Rig::enabled(Part::Tavor);
    let (misaligned, on_the_qps, on_the_firmware) = (0x8_0040, 0x8000, 0x7ff_0000);
    let cq_tables =
        [misaligned, on_the_qps, on_the_firmware].map(|place| (0x54, rig.low(place) | 8));
    for change in cq_tables.into_iter().chain([(0x50, 0)]) {
        assert_eq!(
            (rig.init_hca(&[change]), rig.broken()),
            (3, vec!["geometry"])
        );
    }
}

const PAGES: [u64; 2] = [SPARE + 0x3000, SPARE];

#[test]
fn the_firmwares_mtts_and_those_of_a_live_region_are_out_of_reach() {
    let (mut rig, own) = (Rig::open(Part::Tavor, 4), MTTS + 0x440);
    assert_ne!(rig.write_mtts(MTTS, PAGES), 0);
    assert_ne!(rig.register(0x21, MTTS, &[]), 0);
    assert_eq!(rig.broken(), ["reserved number"; 2]);

    assert_eq!(
        [rig.write_mtts(own, PAGES), rig.register(0x21, own, &[])],
        [0; 2]
    );
    assert_ne!(rig.write_mtts(own + 8, PAGES), 0);
    assert_eq!(rig.broken(), ["lifetime"]);
    rig.succeed(0x100f, 0x21, &[]);
    assert_eq!(rig.write_mtts(own, PAGES), 0);
}

#[test]
fn mtts_translate_whether_they_came_by_command_or_through_the_bar() {
    for part in [Part::Tavor, Part::Arbel] {
        let (mut rig, own) = (Rig::open(part, 4), MTTS + 0x440);
        if part == Part::Tavor {
            assert_eq!(rig.write_mtts(own, PAGES), 0);
        } else {
            rig.store(4, own as usize, &(MEMORY_BASE + PAGES[0] + 1).to_be_bytes());
            rig.store(
                4,
                own as usize + 8,
                &(MEMORY_BASE + PAGES[1] + 1).to_be_bytes(),
            );
        }
        assert_eq!(rig.register(0x21, own, &[]), 0);
        rig.bring_up(QP, RC, &[]);
        rig.put(SPARE + 0x3ffc, &[0x1111_1111]);
        rig.put(SPARE, &[0x2222_2222]);
        rig.post_receives(0..1);
        rig.put(SENDS, &[0, 0, 0, 0, 8, 0x21, 0, 0x5ffc]);
        rig.ring_send(0, SEND, 2);
        assert_eq!(rig.broken(), [""; 0]);
        assert_eq!(
            [rig.word(DATA), rig.word(DATA + 4)],
            [0x1111_1111, 0x2222_2222]
        );
    }
}

#[test]
fn a_region_cannot_be_freed_under_its_queues() {
    let mut rig = Rig::open(Part::Tavor, 4);
    assert_ne!(rig.command(0x100f, KEY & 0xff, &[]), 0);
    assert_eq!(rig.broken(), ["lifetime"]);
}

#[test]
fn each_rc_qp_needs_responder_slots_of_its_own() {
    let mut rig = Rig::connected(4);
    let (taken, outside) = (rig.low(0x20_0000) + 32 * QP, rig.low(0));
    for (qpn, slots, rule) in [
        (QP + 1, taken, "geometry"),
        (QP + 2, outside, "QP transition"),
    ] {
        assert_eq!(rig.transition(0x19, qpn, RC, &[]), 0);
        assert_eq!(rig.transition(0x1a, qpn, RC, &[(0x98, slots)]), 3);
        assert_eq!(rig.broken(), [rule]);
    }
}

#[test]
fn an_mtu_of_4096_is_refused() {
    let mut rig = Rig::open(Part::Tavor, 4);
    let statuses = [0x19, 0x1a].map(|opcode| rig.transition(opcode, QP, RC, &[(0x08, 5 << 29)]));
    assert_eq!(
        (statuses, rig.broken()),
        ([0, 3], vec!["command parameter"])
    );
}

#[test]
fn special_qps_come_in_even_pairs_that_stay_while_they_live() {
    let mut rig = Rig::open(Part::Tavor, 4);
    assert_eq!(
        (rig.command(0x23, 0x21, &[]), rig.broken()),
        (3, vec!["command parameter"])
    );
    rig.succeed(0x23, 0x20, &[]);
    assert_eq!(rig.transition(0x19, 0x21, 7, &[]), 0);
    assert_ne!(rig.command(0x23, 0, &[]), 0);
    assert_eq!(rig.broken(), ["lifetime"]);
}
