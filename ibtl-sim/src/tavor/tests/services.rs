//! Datagrams, shared receive queues and windows.

use super::rig::*;
use crate::tavor::Part;

const VECTOR: [u32; 8] = [1 << 24 | PD, LID, 3 << 12, 0, 0, 0, 0, 2];

/// Rings for an empty datagram to the QP itself, by the address vector at `address`.
fn post_datagram(rig: &mut Rig, key: u32, address: u64) {
    rig.bring_up(QP, UD, &[]);
    rig.post_receives(0..1);
    rig.put(
        SENDS,
        &[
            0,
            0,
            0,
            0,
            0,
            key,
            (address >> 32) as u32,
            address as u32,
            0,
            0,
            0,
            0,
            QP,
        ],
    );
    rig.ring_send(0, SEND, 4);
}

#[test]
fn an_address_vector_is_read_when_its_send_runs() {
    let mut rig = Rig::open(Part::Tavor, 4);
    post_datagram(&mut rig, KEY, SPARE);
    rig.put(SPARE, &VECTOR);
    let entry = rig.poll()[0];
    assert_eq!(
        [entry[0], entry[2], entry[3], entry[5], entry[7] >> 23],
        [QP, QP, LID, 40, 0x64 << 1]
    );
}

#[test]
fn an_address_vector_may_lie_in_the_cards_memory() {
    let (mut rig, place) = (Rig::open(Part::Arbel, 4), 0x40_0000);
    rig.store(
        4,
        place as usize,
        VECTOR.map(u32::to_be_bytes).as_flattened(),
    );
    let address = rig.ddr + place;
    let physical = [(0, 0xf002_0700), (0x14, 0), (0x18, !0), (0x1c, !0)];
    assert_eq!(rig.register(0x21, 0, &physical), 0);
    post_datagram(&mut rig, 0x21, address);
    assert_eq!(rig.poll().first().map(summary), Some((0x64, 0)));
}

#[test]
fn an_address_vector_must_have_its_qps_port_and_pd_and_the_last_word_2() {
    for (word, value) in [(0, 2 << 24 | PD), (0, 1 << 24 | (PD + 1)), (7, 0)] {
        let mut rig = Rig::open(Part::Tavor, 4);
        rig.put(SPARE, &VECTOR);
        rig.put(SPARE + 4 * word, &[value]);
        post_datagram(&mut rig, KEY, SPARE);
        assert_eq!(
            Vec::from_iter(rig.poll().iter().map(error)),
            [(0xff, 0, 2, 0)]
        );
        assert_eq!(rig.broken(), ["datagram"]);
    }
}

#[test]
fn a_shared_queue_follows_its_links_and_tells_of_its_limit() {
    const SRQ: u32 = 0x21;
    let mut rig = Rig::open(Part::Tavor, 4);
    rig.succeed(0x35, SRQ, &[(4, 4), (8, PD), (0xc, KEY), (0x10, PAGE)]);
    assert_eq!(
        rig.bring_up(QP, RC, &[(0x90, 0x18), (0xac, 1 << 24 | SRQ)]),
        [0; 3]
    );
    for (slot, next, bits) in [(4, 1, DOORBELL_BIT), (1, 3, DOORBELL_BIT), (3, 0, 0)] {
        let link = (RECEIVES + next * STRIDE) as u32 | 1;
        rig.put(RECEIVES + slot * STRIDE, &[link, bits, 0, 0, 0, 0x100]);
    }
    rig.ring(0x18, (RECEIVES + 4 * STRIDE) as u32, SRQ << 8 | 3);
    assert_eq!(rig.run(0x40, SRQ, 2).0, 0);

    rig.post_sends(0..1, 0);
    assert_eq!(rig.events(), []);
    rig.post_sends(1..3, 0);
    assert_eq!(rig.events(), [(0x14, SRQ)]);
    assert_eq!(
        Vec::from_iter(rig.poll().iter().map(summary)),
        [(4, 4), (4, 1), (4, 3)]
    );
    assert_eq!(rig.broken(), [""; 0]);
}

#[test]
fn a_bound_window_gives_its_range_and_no_more() {
    const WINDOW: u32 = 0x100_0022;
    let mut rig = Rig::connected(4);
    rig.succeed(0x0d, 0x22, &[(8, 0x22), (0xc, PD)]);
    rig.put(
        SENDS,
        &[
            0,
            0,
            SIGNALLED,
            0,
            1 << 30,
            0,
            WINDOW,
            KEY,
            0,
            DATA as u32,
            0,
            4,
        ],
    );
    rig.ring_send(0, 0x18, 3);
    assert_eq!(rig.poll().first().map(summary), Some((0x18, 0)));

    for (offset, opcode, stored) in [(0, 0x08, 0xfeed), (4, 0xff, 0)] {
        rig.put(
            SENDS,
            &[
                0,
                0,
                SIGNALLED,
                0,
                0,
                (DATA + offset) as u32,
                WINDOW,
                0,
                1 << 31 | 4,
                0xfeed,
            ],
        );
        rig.ring_send(0, 0x08, 3);
        assert_eq!(rig.poll().first().map(summary), Some((opcode, 0)));
        assert_eq!(rig.word(DATA + offset), stored);
    }
}
