//! Keys, bounds, rights, domains and partitions.

use ibtl_core::raw::{LKey, Operation, Segment};

use crate::rig::*;

/// One request for each remote right.
fn probes(end: &End, remote: RemoteAddress) -> [(Access, SendRequest); 4] {
    [
        (Access::REMOTE_READ, end.read(8, remote)),
        (Access::REMOTE_WRITE, end.write(&[1; 8], remote)),
        (
            Access::REMOTE_ATOMIC,
            SendRequest::fetch_add(end.buffer(8), remote, 1),
        ),
        (
            Access::REMOTE_ATOMIC,
            SendRequest::compare_swap(end.buffer(8), remote, 0, 1),
        ),
    ]
}

/// Checks that each kind of request, on a connection of its own, is denied at `remote`.
#[track_caller]
fn assert_unreachable(rig: &Rig, remote: RemoteAddress) {
    for (_, request) in probes(&rig.rc().0, remote) {
        let (a, b) = rig.rc();
        assert_eq!(a.run(request).status(), Status::RemoteAccess);
        assert_eq!(
            (b.events(), b.state()),
            (vec![QpEvent::AccessViolation], QpState::Error)
        );
    }
}

const RIGHTS: [Access; 3] = [
    Access::REMOTE_READ,
    Access::REMOTE_WRITE,
    Access::REMOTE_ATOMIC,
];

#[apply(on_all_pairings)]
fn a_region_gives_just_the_right_that_it_was_given(rig: &Rig) {
    for right in RIGHTS {
        let region = rig.b.expose(&[0; 8], right);
        for (needs, request) in probes(&rig.rc().0, region.remote()) {
            let ((a, _b), before) = (rig.rc(), contents(&region));
            let expected = if needs == right {
                Status::Success
            } else {
                Status::RemoteAccess
            };
            assert_eq!(a.run(request).status(), expected, "{needs:?} of {right:?}");
            assert!(needs == right || contents(&region) == before);
        }
    }
}

#[apply(on_all_pairings)]
fn a_queue_pair_allows_just_the_operations_that_it_was_told_to(rig: &Rig) {
    let region = rig.b.expose(&[0; 8], Access::REMOTE);
    for right in RIGHTS {
        for (needs, request) in probes(&rig.rc().0, region.remote()) {
            let (a, _b) = rig.rc_with(&QpAttributes::new().access(right));
            let expected = if needs == right {
                Status::Success
            } else {
                Status::RemoteInvalidRequest
            };
            assert_eq!(a.run(request).status(), expected, "{needs:?} of {right:?}");
        }
    }
}

#[apply(on_all_pairings)]
fn a_responder_depth_of_zero_serves_writes_and_nothing_else(rig: &Rig) {
    let region = rig.b.expose(&[0; 8], Access::REMOTE);
    for (needs, request) in probes(&rig.rc().0, region.remote()) {
        let (a, _b) = rig.rc_with(&QpAttributes::new().responder_depth(0));
        let expected = if needs == Access::REMOTE_WRITE {
            Status::Success
        } else {
            Status::RemoteInvalidRequest
        };
        assert_eq!(a.run(request).status(), expected, "{needs:?}");
    }
}

#[apply(on_all_pairings)]
fn a_key_with_any_one_bit_wrong_reaches_nothing(rig: &Rig) {
    let region = rig.b.expose(&[0; 8], Access::REMOTE);
    let RemoteAddress { address, key } = region.remote();
    for bit in [0, 7, 8, 15, 23, 24, 31] {
        let (a, _b) = rig.rc();
        let key = RKey::new(key.get() ^ 1 << bit);
        assert_eq!(
            a.run(a.write(&[1; 8], RemoteAddress { address, key }))
                .status(),
            Status::RemoteAccess,
            "bit {bit}"
        );
    }
    assert_eq!(contents(&region), [0; 8]);
}

#[apply(on_all_pairings)]
fn the_bytes_just_outside_a_region_are_out_of_reach(rig: &Rig) {
    let region = rig.b.expose(&[0; 104], Access::REMOTE);
    assert_unreachable(rig, region.remote().offset(104));
    assert_unreachable(rig, region.remote().offset(8u64.wrapping_neg()));
    assert_unreachable(
        rig,
        RemoteAddress {
            address: u64::MAX - 7,
            ..region.remote()
        },
    );
}

#[apply(on_all_pairings)]
fn a_long_write_that_would_overrun_by_one_byte_changes_nothing(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 5000], Access::REMOTE);
    assert_eq!(
        a.run(a.write(&[1; 5000], region.remote().offset(1)))
            .status(),
        Status::RemoteAccess
    );
    assert_eq!(contents(&region), [0; 5000]);
}

#[apply(on_all_pairings)]
fn a_revoked_key_stays_dead_when_its_place_is_taken_again(rig: &Rig) {
    let (a, b) = rig.rc();
    let region = b.expose(&[0; 8], Access::REMOTE);
    let stale = region.remote();
    a.succeed(a.write(b"in time!", stale));
    let memory = region.revoke().unwrap();
    assert_eq!(memory.pieces().next().unwrap(), b"in time!");
    let again = b.pd.expose(memory, Access::REMOTE).unwrap();
    assert_unreachable(
        rig,
        RemoteAddress {
            key: stale.key,
            ..again.remote()
        },
    );
    assert_eq!(*a.succeed(a.read(8, again.remote())), *b"in time!");
}

#[apply(on_all_pairings)]
fn revoking_a_region_stops_a_transfer_that_is_under_way(rig: &Rig) {
    for reading in [true, false] {
        let (a, b) = rig.rc();
        let region = b.expose(&[0; 5000], Access::REMOTE);
        rig.lose(usize::MAX, |packet| packet.bth.psn.get() > 1);
        a.post(if reading {
            a.read(5000, region.remote())
        } else {
            a.write(&[1; 5000], region.remote())
        });
        a.assert_idle();
        let memory = region.revoke().unwrap();
        rig.lose(0, |_| true);
        assert_eq!(a.wait().status(), Status::RemoteAccess);
        assert_eq!(memory.pieces().next().unwrap()[2048..], [0; 2952]);
    }
}

#[apply(on_all_pairings)]
fn a_region_of_another_domain_is_out_of_reach(rig: &Rig) {
    let other = rig.b.in_new_domain();
    assert_unreachable(rig, other.expose(&[0; 8], Access::REMOTE).remote());
}

#[apply(on_all_pairings)]
fn a_local_buffers_key_gives_a_peer_nothing(rig: &Rig) {
    let buffer = rig.b.buffer(8);
    let Segment { address, key, .. } = buffer.segment();
    assert_unreachable(
        rig,
        RemoteAddress {
            address,
            key: RKey::new(key.get()),
        },
    );
}

#[apply(on_all_pairings)]
fn the_safe_api_refuses_a_buffer_of_another_domain_or_adapter(rig: &Rig) {
    let (a, b) = rig.rc();
    let other = a.in_new_domain();
    assert_eq!(
        a.refusal(SendRequest::send(other.buffer(8))),
        Error::WrongDomain
    );
    assert_eq!(
        a.refusal(SendRequest::send(a.buffer(8).chain(other.buffer(8)))),
        Error::WrongDomain
    );
    assert_eq!(
        a.qp.post_receive(other.buffer(8)).unwrap_err().error,
        Error::WrongDomain
    );
    assert_eq!(a.refusal(b.send(&[0; 8])), Error::WrongAdapter);
}

#[apply(on_all_pairings)]
fn the_card_refuses_a_local_segment_with_a_wrong_key_range_or_domain(rig: &Rig) {
    let (own, foreign) = (rig.a.buffer(64), rig.a.in_new_domain().buffer(64));
    let good = own.segment();
    let source = rig.b.expose(&[1; 65], Access::REMOTE_READ);
    for bad in [
        Segment {
            key: LKey::new(good.key.get() ^ 0x8000_0001),
            ..good
        },
        Segment {
            address: good.address - 1,
            ..good
        },
        Segment { len: 65, ..good },
        foreign.segment(),
    ] {
        let (a, b) = rig.raw_rc();
        b.offer(200);
        assert_eq!(
            a.run(Operation::Send, &[good, bad]).status(),
            Status::LocalProtection
        );
        b.assert_idle();
        let (a, _b) = rig.raw_rc();
        assert_eq!(
            a.run(Operation::Read(source.remote()), &[bad]).status(),
            Status::LocalProtection
        );
        let (a, b) = rig.raw_rc();
        assert_eq!(
            a.receive(&[bad], &b, &vec![1; bad.len as usize]).status(),
            Status::LocalProtection
        );
        assert_eq!(b.wait().status(), Status::RemoteOperation);
    }
    assert_eq!((&*own, &*foreign), (&[0; 64][..], &[0; 64][..]));
}

#[apply(on_all_pairings)]
fn a_region_without_local_write_can_be_sent_and_not_filled(rig: &Rig) {
    let (a, b) = rig.raw_rc();
    a.with_region(Access::empty(), |segment| {
        b.offer(4096);
        assert_eq!(a.run(Operation::Send, &[segment]).status(), Status::Success);
        assert_eq!(
            a.receive(&[segment], &b, b"no").status(),
            Status::LocalProtection
        );
    });
}

#[apply(on_all_pairings)]
fn a_connection_is_heard_only_within_its_partition(rig: &Rig) {
    for node in [&rig.a, &rig.b] {
        node.set_pkeys(&[0xffff, 0x8001, 0x0001, 0x8002]);
    }
    let (full, limited, other) = (1, 2, 3);
    for (near, far, heard) in [
        (full, full, true),
        (limited, full, true),
        (limited, limited, false),
        (full, other, false),
    ] {
        let (a, b) = (
            rig.a.end(Transport::Rc, sizes()),
            rig.b.end(Transport::Rc, sizes()),
        );
        for (end, peer, index) in [(&a, &b, near), (&b, &a, far)] {
            end.connect_to(peer, &QpAttributes::new().pkey_index(index).retry_count(0));
        }
        b.offer(0);
        assert_eq!(
            a.run(a.send(&[])).status(),
            if heard {
                Status::Success
            } else {
                Status::RetryExceeded
            }
        );
    }
    assert_eq!(rig.b.hca.query_port(1).unwrap().pkey_violations, 2);
}
