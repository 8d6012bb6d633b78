//! Scatter lists and inline data.

use crate::rig::*;

/// A chain of buffers with these lengths, which holds [`pattern`] if `filled`.
fn chain(node: &Node, lengths: &[usize], filled: bool) -> Buffer {
    let total = lengths.iter().sum();
    let bytes = if filled {
        pattern(total)
    } else {
        vec![0; total]
    };
    let mut rest = &bytes[..];
    let links = lengths
        .iter()
        .map(|&len| node.holding(rest.split_off(..len).unwrap()));
    links.reduce(Buffer::chain).unwrap()
}

fn joined(chain: &Buffer) -> Vec<u8> {
    chain
        .links()
        .flat_map(|link| link.iter().copied())
        .collect()
}

#[apply(on_all_pairings)]
fn lists_that_are_cut_differently_meet_byte_for_byte(rig: &Rig) {
    let (a, b) = rig.rc();
    b.qp.post_receive(chain(&b, &[1024, 1, 5000, 9], false))
        .unwrap();
    let sent = a.succeed(SendRequest::send(chain(&a, &[3, 2500, 1, 1000], true)));
    assert_eq!(sent.links().count(), 4);
    let received = b.take();
    assert!(
        received
            .links()
            .map(|link| link.len())
            .eq([1024, 1, 2479, 0])
    );
    assert_eq!(joined(&received), pattern(3504));
}

#[apply(on_all_pairings)]
fn a_write_gathers_and_a_read_scatters(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 6000], Access::REMOTE);
    a.succeed(SendRequest::write(
        chain(&a, &[1, 4097, 1902], true),
        region.remote(),
    ));
    assert_eq!(contents(&region), pattern(6000));
    let read = a.succeed(SendRequest::read(
        chain(&a, &[2047, 2, 3000, 951], false),
        region.remote(),
    ));
    assert_eq!(joined(&read), pattern(6000));
}

#[apply(on_all_pairings)]
fn an_empty_entry_in_any_place_adds_no_bytes(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&pattern(12), Access::REMOTE_READ);
    for lengths in [[0, 5, 7], [5, 0, 7], [5, 7, 0], [0, 0, 12], [0, 0, 0]] {
        let expected = pattern(lengths.iter().sum());
        b.qp.post_receive(chain(&b, &lengths, false)).unwrap();
        a.succeed(SendRequest::send(chain(&a, &lengths, true)));
        assert_eq!(joined(&b.take()), expected, "{lengths:?}");
        let read = a.succeed(SendRequest::read(
            chain(&a, &lengths, false),
            region.remote(),
        ));
        assert_eq!(joined(&read), pattern(12)[..expected.len()], "{lengths:?}");
    }
}

#[apply(on_all_pairings)]
fn the_longest_lists_of_the_adapters_work_and_one_more_entry_is_refused(rig: &Rig) {
    let [a, b] = [&rig.a, &rig.b].map(|node| {
        let (mut sizes, info) = (QpSizes::new(4, 4), node.hca.info());
        (sizes.send_segments, sizes.receive_segments) =
            (info.max_send_segments, info.max_receive_segments);
        node.end(Transport::Rc, sizes)
    });
    rig.join(&a.qp, &b.qp, &QpAttributes::new());
    let (sends, receives) = (a.qp.sizes().send_segments, b.qp.sizes().receive_segments);

    let refusal = a.refusal(SendRequest::send(chain(&a, &vec![1; sends + 1], true)));
    assert_eq!(
        refusal,
        Error::TooManySegments {
            given: sends + 1,
            limit: sends
        }
    );
    let refused =
        b.qp.post_receive(chain(&b, &vec![1; receives + 1], false))
            .unwrap_err();
    assert_eq!(
        refused.error,
        Error::TooManySegments {
            given: receives + 1,
            limit: receives
        }
    );
    assert_eq!(refused.value.links().count(), receives + 1);

    b.qp.post_receive(chain(&b, &vec![sends; receives], false))
        .unwrap();
    a.succeed(SendRequest::send(chain(&a, &vec![receives; sends], true)));
    assert_eq!(joined(&b.take()), pattern(sends * receives));
}

/// Each shape gives the rings other strides, and another order within their buffer.
#[apply(on_all_pairings)]
fn queues_of_every_shape_go_round_with_their_largest_requests(rig: &Rig) {
    for (sends, receives, segments, inline) in [
        (1, 70, 1, 0),
        (70, 1, 2, 28),
        (3, 3, 3, 29),
        (5, 9, 7, 0),
        (2, 2, 13, 500),
        (9, 5, 28, 64),
        (1, 1, 1, 900),
    ] {
        let mut sizes = QpSizes::new(sends, receives);
        (sizes.send_segments, sizes.receive_segments, sizes.inline) = (segments, segments, inline);
        let (a, b) = rig.connect(Transport::Rc, sizes, &QpAttributes::new());
        let (mut list, mut single) = (
            chain(&a, &vec![3; segments], true),
            a.holding(&pattern(inline)),
        );
        let mut sink = chain(&b, &vec![3.max(inline.div_ceil(segments)); segments], false);
        for round in 0..2 * a.qp.sizes().sends.max(b.qp.sizes().receives) + 3 {
            b.qp.post_receive(sink).unwrap();
            let len = if round % 3 == 0 {
                single = a.succeed(SendRequest::send(single).inline());
                inline
            } else {
                list = a.succeed(SendRequest::send(list));
                3 * segments
            };
            sink = b.take();
            assert_eq!(joined(&sink), pattern(len), "{sizes:?}, round {round}");
        }
    }
}

#[apply(on_all_pairings)]
fn a_short_list_does_not_inherit_entries_from_its_slots_last_use(rig: &Rig) {
    let (a, b) = rig.rc();
    for _ in 0..2 * b.qp.sizes().receives {
        b.qp.post_receive(chain(&b, &[2, 2, 2, 2], false)).unwrap();
        a.succeed(a.send(&[1; 8]));
        b.take();
    }
    b.offer(2);
    assert_eq!(
        a.run(a.send(&[1; 4])).status(),
        Status::RemoteInvalidRequest
    );
    assert_eq!(b.wait().status(), Status::LocalLength);
}

#[apply(on_all_pairings)]
fn inline_data_of_every_length_up_to_the_limit_arrives(rig: &Rig) {
    let (a, b) = rig.rc();
    let limit = a.qp.sizes().inline;
    let region = b.expose(&vec![0; limit], Access::REMOTE_WRITE);
    let (mut source, mut sink) = (a.buffer(limit + 1), b.buffer(limit));
    for len in 0..=limit {
        source.assign(&pattern(len)).unwrap();
        b.qp.post_receive(sink).unwrap();
        source = a.succeed(SendRequest::send(source).inline());
        source = a.succeed(SendRequest::write(source, region.remote()).inline());
        sink = b.take();
        assert_eq!((&*sink, &contents(&region)[..len]), (&*source, &*source));
    }
    source.set_len(limit + 1).unwrap();
    assert!(matches!(
        a.refusal(SendRequest::send(source).inline()),
        Error::OverLimit { .. }
    ));
}

#[apply(on_all_pairings)]
fn inline_bytes_need_no_region_and_are_copied_as_they_are_posted(rig: &Rig) {
    use ibtl_core::raw::{Operation, Payload, SendRequest};
    let (a, b) = rig.raw_rc();
    let mut bytes = *b"as posted";
    let mut request = SendRequest::new(0, Operation::SendWithImmediate(5), &[]);
    request.payload = Payload::Inline(&bytes);
    b.offer(9);
    rig.lose(1, |_| true);
    // SAFETY: an inline request names no memory once it is posted.
    unsafe { a.qp.post_sends(&[request]) }.unwrap();
    std::hint::black_box(&mut bytes).fill(0);
    let received = b.wait();
    assert_eq!(
        (received.immediate(), &*received.into_buffer()),
        (Some(5), &b"as posted"[..])
    );
}

#[apply(on_all_pairings)]
fn a_read_or_an_atomic_cannot_be_inline(rig: &Rig) {
    let (a, _b) = rig.rc();
    let remote = RemoteAddress::default();
    for request in [
        a.read(8, remote),
        SendRequest::fetch_add(a.buffer(8), remote, 1),
    ] {
        assert!(matches!(
            a.refusal(request.inline()),
            Error::InvalidArgument(_)
        ));
    }
    a.assert_idle();
}
