//! Multicast groups of UD queue pairs.

use ibtl_wire::packet::Grh;

use crate::rig::*;

const LID: Lid = Lid::FIRST_MULTICAST;

fn group(number: u64) -> Gid {
    Gid::new(0xff12_401b_ffff_0000, Guid::new(number))
}

/// Sends to a group, whose packets the switch copies to both nodes.
fn cast(rig: &Rig, sender: &End, group: Gid) {
    rig.fabric()
        .preset_multicast(LID, &[rig.a.port(1), rig.b.port(1)]);
    let address = sender.address(AddressVector::new(LID).global(GlobalRoute::new(group)));
    sender.succeed(sender.send(b"everyone").to(&address, Qpn::MULTICAST, QKEY));
    sender.settle();
}

fn member(node: &Node, group: Gid) -> End {
    let end = node.ud();
    end.qp.attach_multicast(group).unwrap();
    end
}

/// How many messages have come, whose receives it posts again.
fn heard(end: &End) -> usize {
    let received: Vec<_> = std::iter::from_fn(|| end.cq.poll_one().unwrap()).collect();
    let count = received.len();
    for completion in received {
        end.qp
            .post_receive(completion.into_result().unwrap())
            .unwrap();
    }
    count
}

#[apply(on_all_pairings)]
fn every_member_on_both_nodes_gets_one_copy_and_nobody_else_any(rig: &Rig) {
    let members = [&rig.a, &rig.b, &rig.b].map(|node| member(node, group(1)));
    let others = [rig.b.ud(), member(&rig.b, group(2))];
    members[1].qp.attach_multicast(group(1)).unwrap();
    members
        .iter()
        .chain(&others)
        .for_each(|end| end.offer_many(2, 48));
    let sender = rig.a.ud();
    cast(rig, &sender, group(1));
    for end in &members {
        let received = end.wait_for(1).remove(0);
        let source = received.source().unwrap();
        assert_eq!(
            (received.qpn(), source.qpn(), source.has_grh()),
            (end.qp.qpn(), sender.qp.qpn(), true)
        );
        let buffer = received.into_buffer();
        let (header, payload) = buffer.split_first_chunk().unwrap();
        assert_eq!(
            (Grh::from_bytes(header).destination, payload),
            (group(1), &b"everyone"[..])
        );
    }
    others.iter().for_each(|end| end.assert_idle());
}

#[apply(on_all_pairings)]
fn a_member_that_is_detached_destroyed_or_not_ready_does_not_disturb_the_rest(rig: &Rig) {
    let [detached, destroyed, unready, last] = [(); 4].map(|()| member(&rig.b, group(1)));
    for end in [&detached, &destroyed, &last] {
        end.offer(48);
    }
    detached.qp.detach_multicast(group(1)).unwrap();
    destroyed.qp.destroy().unwrap();
    let successor = rig.b.ud();
    successor.offer(48);
    cast(rig, &rig.a.ud(), group(1));
    assert_eq!(
        [&detached, &unready, &successor, &last].map(heard),
        [0, 0, 0, 1]
    );
}

/// With this many groups the card's hash collides, so entries leave the heads, middles and ends of
/// chains.
#[apply(on_all_pairings)]
fn groups_stay_apart_as_they_come_and_go(rig: &Rig) {
    let (sender, end) = (rig.a.ud(), rig.b.ud());
    end.offer_many(2, 48);
    let mut joined = [false; 24];
    for keeps in [|_| true, |n| n % 3 == 1, |n| n % 2 == 0, |_| false] as [fn(u64) -> bool; 4] {
        for (number, is_joined) in (0..).zip(&mut joined) {
            match (std::mem::replace(is_joined, keeps(number)), keeps(number)) {
                (false, true) => end.qp.attach_multicast(group(number)).unwrap(),
                (true, false) => end.qp.detach_multicast(group(number)).unwrap(),
                _ => {}
            }
        }
        for (number, is_joined) in (0..).zip(joined) {
            cast(rig, &sender, group(number));
            assert_eq!(heard(&end), usize::from(is_joined), "group {number}");
        }
    }
}

#[apply(on_all_pairings)]
fn a_full_group_refuses_one_more_and_serves_all_that_it_has(rig: &Rig) {
    let members: Vec<_> = (0..rig.b.hca.info().max_multicast_members)
        .map(|_| member(&rig.b, group(1)))
        .collect();
    let late = rig.b.ud();
    assert_eq!(
        late.qp.attach_multicast(group(1)),
        Err(Error::Exhausted(Resource::MulticastMembers))
    );
    members.iter().for_each(|end| end.offer(48));
    cast(rig, &rig.a.ud(), group(1));
    assert!(members.iter().all(|end| heard(end) == 1));
    members[0].qp.detach_multicast(group(1)).unwrap();
    late.qp.attach_multicast(group(1)).unwrap();
}

#[apply(on_all_pairings)]
fn only_ud_joins_only_groups_and_leaves_only_its_own(rig: &Rig) {
    let end = rig.a.ud();
    assert!(matches!(
        rig.rc().0.qp.attach_multicast(group(1)),
        Err(Error::WrongTransport { .. })
    ));
    assert!(matches!(
        end.qp.attach_multicast(end.gid()),
        Err(Error::InvalidArgument(_))
    ));
    assert!(matches!(
        end.qp.detach_multicast(group(1)),
        Err(Error::InvalidArgument(_))
    ));
}
