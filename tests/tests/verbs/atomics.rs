//! Compare-and-swap and fetch-and-add. Words are in each host's own byte order.

use crate::rig::*;

fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(bytes.try_into().unwrap())
}

fn add(end: &End, remote: RemoteAddress, value: u64) -> SendRequest {
    SendRequest::fetch_add(end.buffer(8), remote, value)
}

#[apply(on_all_pairings)]
fn fetch_add_returns_the_old_value_and_carries_and_wraps(rig: &Rig) {
    let (a, b) = rig.rc();
    for (old, addend, new) in [
        (2, 0, 2),
        (0xff, 1, 0x100),
        (0xffff_ffff, 1 << 36 | 1, 0x11_0000_0000),
        (u64::MAX, 2, 1u64),
    ] {
        let region = b.expose(
            &[[7; 8], old.to_ne_bytes(), [7; 8]].concat(),
            Access::REMOTE_ATOMIC,
        );
        let done = a.run(add(&a, region.remote().offset(8), addend));
        assert_eq!(
            (done.opcode(), done.byte_len()),
            (Opcode::FetchAdd, Some(8))
        );
        assert_eq!(word(&done.into_buffer()), old);
        assert_eq!(
            contents(&region),
            [[7; 8], new.to_ne_bytes(), [7; 8]].concat()
        );
    }
}

#[apply(on_all_pairings)]
fn compare_swap_stores_only_on_a_match_of_all_64_bits(rig: &Rig) {
    const OLD: u64 = 0x0102_0304_0506_0708;
    const NEW: u64 = 0x1112_1314_1516_1718;
    let (a, b) = rig.rc();
    let region = b.expose(&OLD.to_ne_bytes(), Access::REMOTE_ATOMIC);
    for (compare, after) in [
        (OLD ^ 1, OLD),
        (OLD ^ 1 << 63, OLD),
        (OLD.swap_bytes(), OLD),
        (OLD, NEW),
    ] {
        let done = a.run(SendRequest::compare_swap(
            a.buffer(8),
            region.remote(),
            compare,
            NEW,
        ));
        assert_eq!(
            (done.opcode(), done.byte_len()),
            (Opcode::CompareSwap, Some(8))
        );
        assert_eq!(
            (word(&done.into_buffer()), word(&contents(&region))),
            (OLD, after)
        );
    }
}

#[apply(on_all_pairings)]
fn two_connections_never_see_the_same_count(rig: &Rig) {
    let connections = [rig.rc(), rig.rc()];
    let counter = rig.b.expose(&[0; 8], Access::REMOTE_ATOMIC);
    for (a, _) in &connections {
        let adds = a
            .buffers(16, 8)
            .into_iter()
            .map(|buffer| SendRequest::fetch_add(buffer, counter.remote(), 1));
        a.qp.post_sends(&mut adds.collect()).unwrap();
    }
    let mut seen: Vec<_> = connections
        .iter()
        .flat_map(|(a, _)| (0..16).map(|_| word(&a.take())))
        .collect();
    seen.sort();
    assert!(seen.into_iter().eq(0..32));
}

#[apply(on_all_pairings)]
fn a_misaligned_word_is_an_invalid_request_and_stays_as_it_was(rig: &Rig) {
    for offset in [1, 4] {
        let (a, b) = rig.rc();
        let region = b.expose(&[0; 16], Access::REMOTE_ATOMIC);
        assert_eq!(
            a.run(add(&a, region.remote().offset(offset), 1)).status(),
            Status::RemoteInvalidRequest
        );
        assert_eq!(
            (contents(&region), b.events()),
            (vec![0; 16], vec![QpEvent::InvalidRequest])
        );
        assert_eq!([a.state(), b.state()], [QpState::Error; 2]);
    }
}

#[apply(on_all_pairings)]
fn a_word_that_reaches_past_the_region_is_refused(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 12], Access::REMOTE_ATOMIC);
    assert_eq!(
        a.run(add(&a, region.remote().offset(8), 1)).status(),
        Status::RemoteAccess
    );
    assert_eq!(contents(&region), [0; 12]);
}

#[apply(on_all_pairings)]
fn a_result_buffer_of_any_other_size_is_refused_at_once(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 8], Access::REMOTE_ATOMIC);
    for len in [0, 7, 9] {
        let refusal = a.refusal(SendRequest::fetch_add(a.buffer(len), region.remote(), 1));
        assert!(
            matches!(refusal, Error::InvalidArgument(_)),
            "{len} bytes: {refusal}"
        );
    }
    assert_eq!(word(&a.succeed(add(&a, region.remote(), 1))), 0);
}

#[apply(on_all_pairings)]
fn an_atomic_whose_answer_is_lost_runs_once(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&40u64.to_ne_bytes(), Access::REMOTE_ATOMIC);
    rig.lose(2, |packet| packet.original.is_some());
    assert_eq!(word(&a.succeed(add(&a, region.remote(), 2))), 40);
    assert_eq!((word(&contents(&region)), rig.retransmissions()), (42, 2));
}
