//! Multicast groups.

use ibmf::Error;
use ibmf::mad::{Components, JoinState, MulticastMember as Member, Selector, Status};
use ibmf::sa::Membership;
use ibmf::sa::SubnetEvent::{GroupCreated, GroupDeleted};
use ibtl_core::{AddressVector, GlobalRoute, QpAttributes, SendRequest, Transport};
use ibtl_sim::Testbed;
use ibtl_wire::{Gid, Guid, Lid, Mtu, PKey, QKey, Qpn};

use crate::{heard, listen, sa, switched, trio};

const BROADCAST: Gid = Gid::new(0xff12_401b_ffff_0000, Guid::new(0xffff_ffff));
const INVALID: Error = Error::Refused(Status::INVALID_REQUEST);

fn group(number: u64, state: JoinState) -> Member {
    let mut record = Member::default();
    record
        .set_group(Gid::new(0xff12_401b_ffff_0000, Guid::new(number)))
        .set_join_state(state)
        .set_qkey(QKey::new(7))
        .set_pkey(PKey::DEFAULT);
    record
}

fn creating() -> Components {
    Member::QKEY | Member::PKEY | Member::SERVICE_LEVEL | Member::FLOW_LABEL | Member::TRAFFIC_CLASS
}

fn join(
    testbed: &Testbed,
    node: usize,
    record: &Member,
    components: Components,
) -> Result<Membership, Error> {
    testbed.block_on(sa(testbed, node).join_with(record, components))
}

/// How many copies of one datagram from `sender` reach each other node.
fn copies(testbed: &Testbed, sender: usize, group: &Member) -> Vec<usize> {
    let ends = Vec::from_iter(
        testbed
            .nodes()
            .iter()
            .map(|it| it.endpoint(Transport::Ud).unwrap()),
    );
    for (node, end) in ends.iter().enumerate() {
        end.qp
            .initialize(&QpAttributes::new().qkey(group.qkey()))
            .unwrap();
        if node != sender {
            end.qp.attach_multicast(group.group()).unwrap();
        }
        (0..2).for_each(|_| end.qp.post_receive(end.pd.buffer(64).unwrap()).unwrap());
    }
    let from = &ends[sender];
    let vector = AddressVector::new(group.lid()).global(GlobalRoute::new(group.group()));
    let address = from.pd.create_address(1, &vector).unwrap();
    let request = SendRequest::send(from.pd.buffer(8).unwrap());
    (from
        .qp
        .post_send(request.to(&address, Qpn::MULTICAST, group.qkey())))
    .unwrap();
    testbed
        .block_on(from.cq.next())
        .unwrap()
        .into_result()
        .unwrap();
    testbed.run_until_idle();
    let count =
        |end: &ibtl_sim::Endpoint| std::iter::from_fn(|| end.cq.poll_one().unwrap()).count();
    ends.iter().map(count).collect()
}

#[test]
fn the_broadcast_group_has_the_settings_of_opensm_and_outlives_its_members() {
    let testbed = trio();
    for _ in 0..2 {
        let membership = testbed.block_on(sa(&testbed, 1).join(BROADCAST)).unwrap();
        let it = membership.record();
        assert_eq!(
            (it.lid(), it.qkey(), it.pkey()),
            (Lid::new(0xc000), QKey::new(0x0b1b), PKey::DEFAULT)
        );
        assert_eq!(
            (it.mtu(), it.rate(), it.scope()),
            (Some(Mtu::Bytes2048), 3, 2)
        );
        assert_eq!(
            (it.port(), it.join_state()),
            (testbed.node(1).gid(1), JoinState::FULL)
        );
        testbed.block_on(membership.leave()).unwrap();
    }
}

#[test]
fn each_receiving_member_gets_one_copy_on_a_subnet_with_loops() {
    let cables = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 3), (1, 2)];
    let testbed = switched(Testbed::builder(), 5, &cables);
    let full = |node| join(&testbed, node, &group(1, JoinState::FULL), creating()).unwrap();
    let (first, _second, third) = (full(2), full(3), full(4));
    let _sender = join(
        &testbed,
        1,
        &group(1, JoinState::SEND_ONLY),
        Components::NONE,
    )
    .unwrap();
    assert_eq!(copies(&testbed, 1, &first.record()), [0, 0, 1, 1, 1]);
    assert_eq!(copies(&testbed, 4, &first.record()), [0, 0, 1, 1, 0]);
    testbed.block_on(third.leave()).unwrap();
    assert_eq!(copies(&testbed, 1, &first.record()), [0, 0, 1, 1, 0]);
}

#[test]
fn a_group_past_the_first_block_of_the_table_is_forwarded() {
    let testbed = trio();
    let full =
        |node, number| join(&testbed, node, &group(number, JoinState::FULL), creating()).unwrap();
    let _held = Vec::from_iter((1..=33).map(|number| full(0, number)));
    let last = full(2, 33);
    assert_eq!(last.record().lid(), Lid::new(0xc021));
    assert_eq!(copies(&testbed, 2, &last.record()), [1, 0, 0]);
}

#[test]
fn a_group_lasts_from_its_first_full_member_to_its_last() {
    let testbed = trio();
    let (_subscription, events) = listen(&testbed, 0);
    let (full, sender) = (group(1, JoinState::FULL), group(1, JoinState::SEND_ONLY));
    assert_eq!(join(&testbed, 1, &sender, creating()).unwrap_err(), INVALID);
    assert_eq!(
        join(&testbed, 1, &full, Member::QKEY).unwrap_err(),
        Error::TooFewComponents
    );

    let membership = join(&testbed, 2, &full, creating()).unwrap();
    // Small enough for the Tavor, though a Hermon made it.
    assert_eq!(membership.record().mtu(), Some(Mtu::Bytes2048));
    assert_eq!(heard(&testbed, &events), [GroupCreated(full.group())]);
    let _sender = join(&testbed, 1, &sender, Components::NONE).unwrap();
    drop(membership);
    assert_eq!(heard(&testbed, &events), [GroupDeleted(full.group())]);
    let left = testbed
        .block_on(sa(&testbed, 1).table(&full, Components::NONE))
        .unwrap();
    assert!(left.iter().map(Member::group).eq([BROADCAST]));
}

#[test]
fn a_join_is_refused_if_the_group_or_the_port_cannot_meet_it() {
    let testbed = trio();
    let mut wide = group(1, JoinState::FULL);
    wide.set_mtu_selector(Selector::EXACTLY)
        .set_mtu(Some(Mtu::Bytes4096));
    let _made = join(
        &testbed,
        0,
        &wide,
        creating() | Member::MTU_SELECTOR | Member::MTU,
    )
    .unwrap();
    assert_eq!(
        join(&testbed, 1, &wide, Components::NONE).unwrap_err(),
        INVALID
    );
    assert_eq!(
        join(&testbed, 2, wide.set_qkey(QKey::new(8)), Member::QKEY).unwrap_err(),
        INVALID
    );

    let who = Member::GROUP | Member::PORT | Member::JOIN_STATE;
    let eviction = sa(&testbed, 2);
    let eviction = eviction.delete(wide.set_port(testbed.node(0).gid(1)), who);
    assert_eq!(testbed.block_on(eviction), Err(INVALID));
}

#[test]
fn members_are_served_again_after_a_restart_and_after_a_lost_link() {
    let testbed = trio();
    let members =
        [1, 2].map(|node| join(&testbed, node, &group(1, JoinState::FULL), creating()).unwrap());
    let is_listed = |node: usize| {
        let mut template = members[0].record();
        template.set_port(testbed.node(node).gid(1));
        testbed
            .block_on(sa(&testbed, 0).get(&template, Member::GROUP | Member::PORT))
            .is_ok()
    };
    testbed.start_manager(0, 1).unwrap();
    testbed.run_until_idle();
    assert!(is_listed(1) && is_listed(2) && !is_listed(0));
    for up in [false, true] {
        testbed.node(2).set_link(1, up);
        testbed.run_until_idle();
        assert_eq!(is_listed(2), up);
    }
    assert_eq!(copies(&testbed, 1, &members[0].record()), [0, 0, 1]);
}
