//! RC sends, writes and reads that succeed.

use crate::rig::*;

/// Around the default MTU of 1024, a page, and the requester's window.
const SIZES: [usize; 11] = [0, 1, 3, 1023, 1024, 1025, 2048, 4095, 4097, 10_001, 200_003];

#[apply(on_all_pairings)]
fn sends_of_every_size_arrive_whole(rig: &Rig) {
    let (a, b) = rig.rc();
    for len in SIZES {
        b.offer(len + 5);
        let sent = a.run(a.send(&pattern(len)));
        assert_eq!(
            (sent.status(), sent.opcode(), sent.qpn()),
            (Status::Success, Opcode::Send, a.qp.qpn())
        );
        let received = b.wait();
        assert_eq!(
            (received.opcode(), received.qpn()),
            (Opcode::Receive, b.qp.qpn())
        );
        assert_eq!(
            (received.byte_len(), received.immediate()),
            (Some(len as u32), None)
        );
        let mut buffer = received.into_buffer();
        assert!(*buffer == pattern(len), "{len} bytes");
        buffer.set_len(len + 5).unwrap();
        assert_eq!(buffer[len..], [0; 5], "the pad of {len} bytes");
    }
}

#[apply(on_all_pairings)]
fn writes_of_every_size_change_just_their_bytes_and_tell_nobody(rig: &Rig) {
    let (a, b) = rig.rc();
    b.offer(8);
    for len in SIZES {
        let target = b.expose(&vec![0; len + 10], Access::REMOTE_WRITE);
        let done = a.run(a.write(&pattern(len), target.remote().offset(3)));
        assert_eq!(
            (done.status(), done.opcode(), done.byte_len()),
            (Status::Success, Opcode::Write, None)
        );
        assert!(
            contents(&target) == [&[0; 3][..], &pattern(len), &[0; 7]].concat(),
            "{len} bytes"
        );
    }
    b.assert_idle();
}

#[apply(on_all_pairings)]
fn reads_of_every_size_fetch_just_their_bytes(rig: &Rig) {
    let (a, b) = rig.rc();
    for len in SIZES {
        let source = b.expose(&pattern(len + 10), Access::REMOTE_READ);
        let done = a.run(a.read(len, source.remote().offset(3)));
        assert_eq!(
            (done.opcode(), done.byte_len()),
            (Opcode::Read, Some(len as u32))
        );
        assert!(
            *done.into_buffer() == pattern(len + 10)[3..][..len],
            "{len} bytes"
        );
    }
    b.assert_idle();
}

#[apply(on_all_pairings)]
fn each_mtu_cuts_a_message_into_its_own_number_of_packets(rig: &Rig) {
    let has_4096 = [&rig.a, &rig.b]
        .iter()
        .all(|node| node.has(Features::MTU_4096));
    let mtus = [
        Mtu::Bytes256,
        Mtu::Bytes512,
        Mtu::Bytes1024,
        Mtu::Bytes2048,
        Mtu::Bytes4096,
    ];
    for (mtu, packets) in mtus
        .into_iter()
        .zip([33, 17, 9, 5, 3])
        .take(4 + usize::from(has_4096))
    {
        let (a, b) = rig.rc_with(&QpAttributes::new().mtu(mtu));
        let wire = rig.watch();
        b.offer(8193);
        a.succeed(a.send(&pattern(8193)));
        assert_eq!(wire.sent_by(&a).len(), packets, "{mtu:?}");
        assert_eq!(*b.take(), pattern(8193));
    }
}

#[apply(on_all_pairings)]
fn immediate_data_comes_with_a_send_and_is_big_endian_on_the_wire(rig: &Rig) {
    let (a, b) = rig.rc();
    for len in [0, 7, 3000] {
        let wire = rig.watch();
        b.offer(3000);
        a.succeed(SendRequest::send_with_immediate(
            a.holding(&pattern(len)),
            0x0102_0304,
        ));
        let received = b.wait();
        assert_eq!(
            (received.opcode(), received.immediate()),
            (Opcode::ReceiveWithImmediate, Some(0x0102_0304))
        );
        assert_eq!(*received.into_buffer(), pattern(len));
        assert_eq!(
            wire.sent_by(&a).last().unwrap().immediate,
            Some(0x0102_0304)
        );
    }
}

#[apply(on_all_pairings)]
fn a_write_with_immediate_data_consumes_a_receive_and_leaves_its_bytes(rig: &Rig) {
    let (a, b) = rig.rc();
    for len in [0, 7, 3000] {
        let target = b.expose(&[0; 3000], Access::REMOTE_WRITE);
        b.qp.post_receive(b.holding(b"same")).unwrap();
        a.succeed(SendRequest::write_with_immediate(
            a.holding(&pattern(len)),
            target.remote(),
            0xffff_fffe,
        ));
        let received = b.wait();
        assert_eq!(received.opcode(), Opcode::ReceiveWriteWithImmediate);
        assert_eq!(
            (received.immediate(), received.byte_len()),
            (Some(0xffff_fffe), Some(len as u32))
        );
        assert_eq!(contents(&target)[..len], pattern(len));
        let mut buffer = received.into_buffer();
        buffer.set_len(4).unwrap();
        assert_eq!(*buffer, *b"same");
    }
}

#[apply(on_all_pairings)]
fn an_empty_write_or_read_needs_no_key_and_advances_the_psn(rig: &Rig) {
    let (a, b) = rig.rc();
    let nowhere = RemoteAddress::default();
    b.offer(0);
    a.succeed(a.write(&[], nowhere));
    a.succeed(a.read(0, nowhere));
    a.succeed(a.send(&[]));
    assert_eq!(b.wait().byte_len(), Some(0));
    assert_eq!(a.qp.query().unwrap().1.send_psn, Some(Psn::new(3)));
    assert_eq!(b.qp.query().unwrap().1.receive_psn, Some(Psn::new(3)));
}

#[apply(on_all_pairings)]
fn a_batch_of_mixed_requests_completes_in_order(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 4096], Access::REMOTE);
    let remote = region.remote();
    b.offer(8);
    let mut buffers = a.buffers(5, 8).into_iter();
    let mut next = || buffers.next().unwrap();
    let mut batch = vec![
        SendRequest::read(next(), remote),
        SendRequest::write(next(), remote),
        SendRequest::fetch_add(next(), remote, 1),
        SendRequest::send(next()),
        SendRequest::compare_swap(next(), remote, 0, 0),
    ];
    a.qp.post_sends(&mut batch).unwrap();
    let done = a.wait_for(5);
    assert_eq!(outcomes(&done), all(0..5, Status::Success));
    let opcodes = [
        Opcode::Read,
        Opcode::Write,
        Opcode::FetchAdd,
        Opcode::Send,
        Opcode::CompareSwap,
    ];
    assert!(done.iter().map(Completion::opcode).eq(opcodes));
}

#[apply(on_all_pairings)]
fn a_write_is_in_place_when_the_send_behind_it_is_received(rig: &Rig) {
    let (a, b) = rig.rc();
    let target = b.expose(&[0; 50_000], Access::REMOTE_WRITE);
    b.offer(0);
    a.qp.post_sends(&mut vec![
        a.write(&pattern(50_000), target.remote()),
        a.send(&[]),
    ])
    .unwrap();
    b.take();
    assert!(contents(&target) == pattern(50_000));
}

#[apply(on_all_pairings)]
fn a_fenced_send_carries_what_the_read_before_it_fetched(rig: &Rig) {
    use ibtl_core::raw::{Operation, SendFlags, SendRequest};
    let (a, b) = rig.raw_rc();
    let (source, buffer) = (
        b.expose(&pattern(9000), Access::REMOTE_READ),
        rig.a.buffer(9000),
    );
    let segments = [buffer.segment()];
    let mut send = SendRequest::new(1, Operation::Send, &segments);
    send.flags = SendFlags::FENCE;
    let read = SendRequest::new(0, Operation::Read(source.remote()), &segments);
    for one_doorbell in [true, false] {
        b.offer(9000);
        let wire = rig.watch();
        for batch in [read, send].chunks(if one_doorbell { 2 } else { 1 }) {
            // SAFETY: the buffer outlives both requests, which are awaited below.
            unsafe { a.qp.post_sends(batch) }.unwrap();
        }
        assert!(a.wait().is_success() && a.wait().is_success());
        assert!(*b.take() == pattern(9000));
        // The request, its nine responses, and only then the first packet of the send.
        assert_eq!(
            wire.packets()
                .iter()
                .position(|packet| packet.bth.opcode.get() == 0x00),
            Some(10)
        );
    }
}

#[apply(on_all_pairings)]
fn only_a_solicited_request_sets_the_bit_and_only_on_its_last_packet(rig: &Rig) {
    let (a, b) = rig.rc();
    let wire = rig.watch();
    b.offer_many(2, 2000);
    a.succeed(a.send(&[1; 2000]));
    a.succeed(a.send(&[1; 2000]).solicited());
    assert!(
        wire.sent_by(&a)
            .iter()
            .map(|packet| packet.bth.solicited)
            .eq([false, false, false, true])
    );
}

#[apply(on_all_pairings)]
fn more_reads_than_the_depth_wait_their_turn(rig: &Rig) {
    for depth in [1, 2, 4] {
        let (a, b) = rig.rc_with(
            &QpAttributes::new()
                .initiator_depth(depth)
                .responder_depth(depth),
        );
        let source = b.expose(&pattern(3000), Access::REMOTE_READ);
        let reads = a
            .buffers(12, 3000)
            .into_iter()
            .map(|buffer| SendRequest::read(buffer, source.remote()));
        a.qp.post_sends(&mut reads.collect()).unwrap();
        assert!((0..12).all(|_| *a.take() == pattern(3000)), "depth {depth}");
    }
}

#[apply(on_all_pairings)]
fn both_ends_send_at_once(rig: &Rig) {
    let (a, b) = rig.rc();
    for (end, len) in [(&a, 30_000), (&b, 20_000)] {
        end.offer(30_000);
        end.post(end.send(&pattern(len)));
    }
    for (end, len) in [(&a, 20_000), (&b, 30_000)] {
        let received = end
            .wait_for(2)
            .into_iter()
            .find(|done| done.opcode().is_receive())
            .unwrap();
        assert!(*received.into_buffer() == pattern(len));
    }
}

#[apply(on_all_pairings)]
fn a_connection_carries_its_service_level_and_global_route(rig: &Rig) {
    let (a, b) = (
        rig.a.end(Transport::Rc, sizes()),
        rig.b.end(Transport::Rc, sizes()),
    );
    for (near, far) in [(&a, &b), (&b, &a)] {
        let mut route = GlobalRoute::new(far.gid());
        (route.traffic_class, route.flow_label, route.hop_limit) = (0xa5, 0xf_1234, 9);
        let path = far
            .path()
            .service_level(ServiceLevel::new(11))
            .global(route);
        near.connect_to(far, &QpAttributes::new().path(path));
    }
    let wire = rig.watch();
    b.offer(5);
    a.succeed(a.send(b"hello"));
    let packet = wire.sent_by(&a)[0];
    let grh = packet.grh.unwrap();
    assert_eq!(
        (packet.lrh.service_level.get(), grh.source, grh.destination),
        (11, a.gid(), b.gid())
    );
    assert_eq!(
        (grh.traffic_class, grh.flow_label, grh.hop_limit),
        (0xa5, 0xf_1234, 9)
    );
    assert_eq!(*b.take(), *b"hello");
}

#[apply(on_all_pairings)]
fn the_second_ports_carry_a_connection_too(rig: &Rig) {
    let (a, b) = rig.rc_with(&QpAttributes::new().port(2));
    let wire = rig.watch();
    b.offer(5);
    a.succeed(a.send(b"hello"));
    assert!(
        wire.packets()
            .iter()
            .map(|packet| packet.lrh.source)
            .eq([a.lid(2), b.lid(2)])
    );
}

#[apply(on_all_pairings)]
fn a_queue_pair_can_be_connected_to_itself(rig: &Rig) {
    let end = rig.a.end(Transport::Rc, sizes());
    end.connect_to(&end, &QpAttributes::new());
    let wire = rig.watch();
    end.offer(5000);
    end.post(end.send(&pattern(5000)));
    assert!(
        [end.take(), end.take()]
            .iter()
            .all(|buffer| **buffer == pattern(5000))
    );
    assert_eq!(wire.packets(), []);
}

#[apply(on_all_pairings)]
fn traffic_goes_on_as_the_psn_wraps(rig: &Rig) {
    for before_wrap in [1, 3, 7] {
        let first = Psn::new(0).before(before_wrap);
        let (a, b) = rig.rc_with(&QpAttributes::new().send_psn(first).receive_psn(first));
        let region = b.expose(&[0; 5000], Access::REMOTE);
        a.succeed(a.write(&pattern(5000), region.remote()));
        assert_eq!(*a.succeed(a.read(5000, region.remote())), pattern(5000));
        assert_eq!(
            a.qp.query().unwrap().1.send_psn,
            Some(Psn::new(10 - before_wrap))
        );
    }
}
