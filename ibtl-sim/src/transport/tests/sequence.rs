//! What RC puts on a wire that loses nothing.

use super::Report::*;
use super::*;

#[test]
fn a_send_is_cut_at_the_mtu_and_acknowledged_once() {
    let mut pair = Pair::rc();
    for _ in 0..6 {
        pair.b.post_receive(memory(1000, 1000));
    }
    pair.a
        .post(Work::Send { immediate: Some(7) }, memory(0, 2 * MTU + 1))
        .solicited = true;
    pair.run();
    assert_eq!(pair.trace(), [(0x00, 0), (0x01, 1), (0x03, 2), (0x11, 2)]);
    let flags = pair.wire[..3]
        .iter()
        .map(|headers| (headers.bth.ack_request, headers.bth.solicited));
    assert!(flags.eq([(false, false), (false, false), (true, true)]));
    // Five receives are left, and the scale has 4 and 6.
    assert_eq!(
        (pair.syndromes(), pair.wire[3].aeth.unwrap().msn),
        (vec![4], 1)
    );
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (vec![Sent(1)], vec![Received(1, 513)])
    );
    assert_eq!(pair.b.chip.memory[1000..1513], pair.a.chip.memory[..513]);
    assert_eq!(pair.a.engine.retransmissions(), 0);
}

#[test]
fn a_read_takes_a_psn_for_each_packet_of_its_response() {
    let mut pair = Pair::rc();
    pair.a.post(Work::Read(remote(100)), memory(0, 3 * MTU));
    pair.a.post(write(5000), memory(4000, 1));
    pair.run();
    assert_eq!(
        pair.trace(),
        [
            (0x0c, 0),
            (0x0a, 3),
            (0x0d, 0),
            (0x0e, 1),
            (0x0f, 2),
            (0x11, 3)
        ]
    );
    assert_eq!(pair.a.chip.memory[..768], pair.b.chip.memory[100..868]);
    assert_eq!(
        (
            pair.a.attributes().send_psn,
            pair.b.attributes().receive_psn
        ),
        (Psn::new(2), Psn::new(2))
    );
}

#[test]
fn empty_messages_take_a_packet_and_need_no_key() {
    let mut pair = Pair::rc();
    let (nothing, nowhere) = (
        Segment {
            key: 0,
            address: 0,
            length: 0,
        },
        Remote {
            address: 0,
            rkey: RKey::new(0),
        },
    );
    pair.b.post_receive(nothing);
    pair.a.post(SEND, nothing);
    pair.a.post(
        Work::Write {
            remote: nowhere,
            immediate: None,
        },
        nothing,
    );
    pair.a.post(Work::Read(nowhere), nothing);
    pair.run();
    assert_eq!(pair.trace(), [(0x04, 0), (0x0a, 1), (0x0c, 2), (0x10, 2)]);
    assert_eq!(pair.a.reports(), [Sent(1), Sent(2), Sent(3)]);
}

#[test]
fn the_window_bounds_what_a_silent_peer_is_sent() {
    let mut pair = Pair::rc();
    pair.a.post(write(0), memory(0, 1000 * MTU));
    pair.run_until(ACK_TIMEOUT / 2, |_, _| 0);
    assert_eq!(pair.wire.len(), 128);
}

#[test]
fn reads_keep_to_the_initiator_depth() {
    let mut pair = Pair::rc();
    for _ in 0..6 {
        pair.a.post(Work::Read(remote(0)), memory(0, 8));
    }
    pair.run_until(ACK_TIMEOUT / 2, |_, _| 0);
    assert_eq!(pair.wire.len(), 4);
    pair.run();
    assert_eq!(pair.a.reports(), [1, 2, 3, 4, 5, 6].map(Sent));
}

#[test]
fn a_fence_waits_for_the_data_of_earlier_reads() {
    let mut pair = Pair::rc();
    pair.a.post(Work::Read(remote(0)), memory(0, 8));
    pair.a.post(write(64), memory(0, 8)).fence = true;
    pair.run();
    assert_eq!(pair.trace(), [(0x0c, 0), (0x10, 0), (0x0a, 1), (0x11, 1)]);
    assert_eq!(pair.b.chip.word(64), pair.b.chip.word(0));
}

#[test]
fn local_work_waits_for_earlier_requests_and_sends_nothing() {
    let mut pair = Pair::rc();
    pair.b.post_receive(memory(0, 8));
    pair.a.post(write(0), memory(0, 8));
    pair.a.post(Work::Local, memory(0, 0));
    pair.a
        .post(Work::SendInvalidate(RKey::new(KEY)), memory(0, 8));
    pair.run();
    assert_eq!(pair.trace(), [(0x0a, 0), (0x11, 0), (0x17, 1), (0x11, 1)]);
    assert_eq!(pair.a.reports(), [Sent(1), Sent(2), Sent(3)]);
    assert_eq!(pair.b.reports(), [Invalidated(KEY), Received(1, 8)]);
}

#[test]
fn without_credits_a_send_tries_one_packet() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.rnr_retry = 0);
    pair.a.post(write(0), memory(0, 1));
    pair.run();
    pair.a.post(SEND, memory(0, 5 * MTU));
    pair.run();
    assert_eq!(pair.trace(), [(0x0a, 0), (0x11, 0), (0x00, 1), (0x11, 1)]);
    assert_eq!(pair.syndromes(), [0, 0x20 | 12]);
}

#[test]
fn a_packet_to_the_own_lid_never_reaches_the_link() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.path = path_to(1, 1));
    pair.a.post(write(1 << 17), memory(0, 1 << 17));
    pair.run();
    assert_eq!((pair.wire.len(), pair.a.reports()), (0, vec![Sent(1)]));
    assert_eq!(pair.a.chip.memory[..1 << 17], pair.a.chip.memory[1 << 17..]);
}
