//! Bringing a subnet up, and keeping it up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ibmf::mad::{Class, LinearForwardingTable, Mad, NodeInfo, PhysicalState, PortInfo, SmInfo};
use ibmf::sa::SubnetEvent::{Other, PortDown, PortUp};
use ibmf::{Address, Role};
use ibtl_sim::{CardFault, Chip, Faults, Signalling, Testbed};
use ibtl_wire::packet::Packet;
use ibtl_wire::{Lid, Mtu, PortState};

use crate::{heard, listen, sa, switched, trio};

const RING: [(usize, usize); 4] = [(0, 1), (1, 2), (2, 3), (3, 0)];

fn state(testbed: &Testbed, node: usize) -> PortState {
    testbed.node(node).hca().query_port(1).unwrap().state
}

/// Sends a subnet management packet from a node that runs no manager.
fn ask(testbed: &Testbed, node: usize, to: Address, mad: Mad) -> Mad {
    let client = testbed
        .node(node)
        .port(1)
        .register(Class::SUBNET, Role::Manager);
    let answer = testbed.block_on(client.unwrap().request(&to, mad));
    answer.unwrap().mad().clone()
}

fn assert_all_are_reached_by_lid(testbed: &Testbed) {
    for (from, to) in
        (1..testbed.nodes().len()).flat_map(|it| testbed.nodes().iter().map(move |to| (it, to)))
    {
        let answer = ask(
            testbed,
            from,
            Address::subnet(to.lid(1)),
            Mad::get::<NodeInfo>(0),
        );
        assert_eq!(answer.attribute::<NodeInfo>().node_guid(), to.hca().guid());
    }
}

#[test]
fn each_cabled_port_gets_a_lid_and_the_mtu_of_its_link() {
    for &signalling in Signalling::ALL {
        let builder = Testbed::builder().signalling(signalling).both_ports();
        let testbed = builder.build([Chip::Tavor, Chip::Hermon]).unwrap();
        let ports = testbed.nodes().iter().flat_map(|node| node.ports());
        for (lid, port) in (1..=4).zip(ports) {
            let info = port.hca().query_port(port.number()).unwrap();
            let mtu = if lid <= 2 {
                Mtu::Bytes2048
            } else {
                Mtu::Bytes4096
            };
            assert_eq!((info.state, info.active_mtu), (PortState::Active, mtu));
            assert_eq!((info.lid, info.sm_lid), (Lid::new(lid), Lid::new(1)));
        }
    }
}

#[test]
fn two_adapters_need_no_switch() {
    let topology = "CA 0 2 0x12 4x SDR - CA 0 1 0x21 ( 'a' - 'b' )"
        .parse()
        .unwrap();
    let testbed = Testbed::builder().build_topology(&topology).unwrap();
    let path = testbed.block_on(sa(&testbed, 1).path_to(testbed.node(0).gid(2)));
    assert_eq!(path.unwrap().destination_lid(), testbed.node(0).lid(2));
    testbed.node(1).set_link(1, false);
    testbed.run_for(Duration::from_secs(1));
    testbed.node(1).set_link(1, true);
    testbed.block_on(testbed.node(1).port(1).active()).unwrap();
}

#[test]
fn a_sweep_keeps_several_packets_in_flight() {
    let testbed = trio();
    let tally = Arc::new(Mutex::new((0, 0)));
    let counts = tally.clone();
    // The requests to adapters before the first answer, and the answers.
    testbed.fabric().set_filter(move |packet| {
        let mad = Mad::from_bytes(Packet::parse(packet).unwrap().payload().try_into().unwrap());
        let is_for_adapter = mad.hop_count() == 2;
        let mut counts = counts.lock().unwrap();
        if is_for_adapter && !mad.is_returning() && counts.1 == 0 {
            counts.0 += 1;
        }
        counts.1 += u32::from(is_for_adapter && mad.is_returning());
        true
    });
    testbed.sweep().unwrap();
    assert_eq!(tally.lock().unwrap().0, 2);
}

#[test]
fn a_ring_is_routed_round_a_link_that_fails() {
    let testbed = switched(Testbed::builder(), 4, &RING);
    assert_all_are_reached_by_lid(&testbed);
    // The cable between the first two switches, from the second one's side.
    let get = Mad::get::<PortInfo>(17).directed(&[1]).unwrap();
    let mut info: PortInfo = ask(&testbed, 1, Address::directed(), get).attribute();
    info.set_state(None)
        .set_physical_state(PhysicalState::DISABLED);
    ask(
        &testbed,
        1,
        Address::directed(),
        Mad::set(17, &info).directed(&[1]).unwrap(),
    );
    testbed.run_until_idle();
    assert_all_are_reached_by_lid(&testbed);
}

#[test]
fn parallel_links_share_the_lids() {
    let testbed = switched(Testbed::builder(), 3, &[(0, 1), (1, 2), (1, 2)]);
    let get = Mad::get::<LinearForwardingTable>(0).directed(&[1]).unwrap();
    let table: LinearForwardingTable = ask(&testbed, 2, Address::directed(), get).attribute();
    let exits = Vec::from_iter(table.entries());
    // Two adapters and two switches lie that way.
    let load = |port| exits.iter().filter(|&&exit| exit == port).count();
    assert_eq!([load(18), load(19)], [2, 2], "{exits:?}");
}

#[test]
fn a_trap_brings_a_port_back_with_its_lid_and_subscribers_hear_of_it() {
    let testbed = trio();
    let (_subscription, events) = listen(&testbed, 2);
    let (lid, gid) = (testbed.node(1).lid(1), testbed.node(1).gid(1));
    testbed.node(1).set_link(1, false);
    assert_eq!(heard(&testbed, &events), [PortDown(gid)]);
    let path = testbed.block_on(sa(&testbed, 2).path_to(gid));
    assert_eq!(path, Err(ibmf::Error::NoRecords));

    testbed.node(1).set_link(1, true);
    assert_eq!(heard(&testbed, &events), [PortUp(gid)]);
    assert_eq!(
        (state(&testbed, 1), testbed.node(1).lid(1)),
        (PortState::Active, lid)
    );
}

#[test]
fn a_subscriber_learns_which_switch_has_sent_a_trap() {
    let testbed = switched(Testbed::builder(), 2, &[(0, 1)]);
    let (_subscription, events) = listen(&testbed, 0);
    testbed.node(1).set_link(1, false);
    testbed.run_until_idle();
    let issuer = events.try_iter().find_map(|event| match event {
        Other(notice) => Some(notice.issuer_gid().guid().get()),
        _ => None,
    });
    // The fabric gives GUIDs of its own, so ask the switch.
    let route = Mad::get::<NodeInfo>(0).directed(&[1, 17]).unwrap();
    testbed.stop_manager();
    let switch: NodeInfo = ask(&testbed, 0, Address::directed(), route).attribute();
    assert_eq!(issuer, Some(switch.port_guid().get()));
}

#[test]
fn the_manager_outlasts_the_loss_of_its_own_link() {
    let testbed = trio();
    for link in [0, 1] {
        testbed.node(link).set_link(1, false);
    }
    testbed.run_for(Duration::from_secs(3));
    for link in [1, 0] {
        testbed.node(link).set_link(1, true);
    }
    testbed.block_on(testbed.node(1).port(1).active()).unwrap();
    assert_all_are_reached_by_lid(&testbed);
}

#[test]
fn ports_come_up_though_a_fifth_of_the_packets_is_lost() {
    for seed in 0..3 {
        let testbed = switched(Testbed::builder().seed(seed), 4, &RING);
        testbed
            .fabric()
            .set_faults(Faults::default().loss(0.2).duplicate(0.1));
        for up in [false, true] {
            (1..4).for_each(|node| testbed.node(node).set_link(1, up));
            testbed.run_until_idle();
        }
        for node in testbed.nodes() {
            testbed.block_on(node.port(1).active()).unwrap();
        }
        testbed.fabric().set_faults(Faults::default());
        testbed.sweep().unwrap();
        assert_all_are_reached_by_lid(&testbed);
    }
}

#[test]
fn a_node_that_stops_answering_holds_up_no_other() {
    let testbed = trio();
    testbed.node(1).inject(CardFault::Catastrophe);
    testbed.node(2).set_link(1, false);
    testbed.run_until_idle();
    testbed.node(2).set_link(1, true);
    testbed.block_on(testbed.node(2).port(1).active()).unwrap();
}

#[test]
fn a_new_manager_keeps_the_lids_and_says_that_it_is_the_master() {
    let testbed = trio();
    testbed.start_manager(2, 1).unwrap();
    for (lid, node) in (1..).zip(testbed.nodes()) {
        let info = node.hca().query_port(1).unwrap();
        assert_eq!((info.lid, info.sm_lid), (Lid::new(lid), Lid::new(3)));
    }
    let answer = ask(
        &testbed,
        0,
        Address::subnet(Lid::new(3)),
        Mad::get::<SmInfo>(0),
    );
    let info: SmInfo = answer.attribute();
    assert_eq!(
        (info.guid(), info.state()),
        (testbed.node(2).gid(1).guid(), 3)
    );
}

#[test]
fn with_no_manager_a_port_stays_in_init() {
    let testbed = trio();
    testbed.stop_manager();
    for up in [false, true] {
        testbed.node(1).set_link(1, up);
        testbed.run_for(Duration::from_secs(1));
    }
    assert_eq!(state(&testbed, 1), PortState::Init);
    testbed.start_manager(0, 1).unwrap();
    assert_eq!(state(&testbed, 1), PortState::Active);
}

#[test]
fn a_sweep_by_the_clock_finds_a_change_that_no_trap_has_reported() {
    let pause = Duration::from_secs(10);
    for (builder, expected) in [
        (Testbed::builder(), 0x77),
        (Testbed::builder().sweep_every(pause), 1),
    ] {
        let testbed = builder.build([Chip::Hermon, Chip::Tavor]).unwrap();
        let (hca, mut mad) = (testbed.node(1).hca(), Mad::get::<PortInfo>(1));
        hca.process_mad(1, None, &mut mad).unwrap();
        let mut info: PortInfo = mad.attribute();
        info.set_sm_lid(Lid::new(0x77))
            .set_state(None)
            .set_physical_state(PhysicalState::NO_CHANGE);
        hca.process_mad(1, None, &mut Mad::set(1, &info)).unwrap();
        testbed.run_for(2 * pause);
        assert_eq!(hca.query_port(1).unwrap().sm_lid, Lid::new(expected));
    }
}
