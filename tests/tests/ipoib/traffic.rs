//! Packets and look-ups between two links.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ibmf::{Error, Resolver};
use ibtl_sim::{Faults, Testbed};
use ipoib::Link;
use smoltcp::phy::{Device, RxToken, TxToken};
use smoltcp::wire::Ipv4Packet;

use crate::host::{Host, pattern};
use crate::rig::{FAR, NEAR, NOBODY, both, config, on_each_chip, open, ping, resolve};

/// Sends a packet with no smoltcp interface. Its last byte is `mark`.
fn send(testbed: &Testbed, link: &mut Link, to: Ipv4Addr, len: usize, mark: u8) {
    link.transmit(link.now()).unwrap().consume(len, |bytes| {
        bytes[len - 1] = mark;
        let mut packet = Ipv4Packet::new_unchecked(bytes);
        packet.set_version(4);
        packet.set_header_len(20);
        packet.set_total_len(len as u16);
        packet.set_dst_addr(to);
    });
    testbed.run_for(Duration::from_millis(1));
}

fn marks(link: &mut Link) -> Vec<u8> {
    let next = || Some(link.receive(link.now())?.0.consume(|it| it[it.len() - 1]));
    std::iter::from_fn(next).collect()
}

#[test]
fn the_first_ping_is_answered_at_the_full_mtu_in_each_direction() {
    on_each_chip(|testbed| {
        let (near, far) = both(testbed);
        assert_eq!((near.mtu(), far.mtu()), (2044, 2044));
        ping(testbed, &near, &far);
        ping(testbed, &far, &near);
    });
}

#[test]
fn tcp_carries_every_byte_with_the_fewest_buffers_and_with_faults() {
    let faults = Faults::default().loss(0.03).duplicate(0.02).reorder(0.02);
    for (sends, receives, faults) in [(1, 4, Faults::default()), (32, 64, faults)] {
        on_each_chip(|testbed| {
            let [near, far] = [(0, NEAR), (1, FAR)].map(|(node, address)| {
                let mut config = config(address);
                (config.sends, config.receives) = (sends, receives);
                open(testbed, node, &config)
            });
            (testbed.fabric()).set_faults(faults.sparing_subnet_management());
            let (_server, data) = (Host::new(&far).serve(), pattern(150_001));
            let returned = testbed.block_on(Host::new(&near).call_echo(FAR, &data));
            assert!(returned.unwrap() == data);
            testbed.fabric().set_faults(Faults::default());
        });
    }
}

#[test]
fn addresses_resolve_while_nobody_polls() {
    on_each_chip(|testbed| {
        let (near, _far) = both(testbed);
        assert_eq!(resolve(testbed, &near, FAR), Ok(testbed.node(1).gid(1)));
        assert_eq!(resolve(testbed, &near, NEAR), Ok(testbed.node(0).gid(1)));
        assert_eq!(near.partition(), Some(ibtl_wire::PKey::DEFAULT));
        let began = testbed.now();
        for address in [
            [10, 1, 0, 1].into(),
            [10, 0, 255, 255].into(),
            Ipv6Addr::LOCALHOST.into(),
        ] {
            assert_eq!(
                testbed.block_on(near.resolve(address)),
                Err(Error::Unresolved)
            );
        }
        assert_eq!(resolve(testbed, &near, NOBODY), Err(Error::Unresolved));
        assert_eq!((testbed.now() - began).as_secs(), 5);
    });
}

#[test]
fn unread_packets_are_bounded_and_leave_buffers_for_arp() {
    on_each_chip(|testbed| {
        let (mut near, mut far) = both(testbed);
        resolve(testbed, &near, FAR).unwrap();
        (0..100).for_each(|mark| send(testbed, &mut near, FAR, 100, mark));
        let third = open(testbed, 0, &config(NOBODY));
        assert_eq!(resolve(testbed, &third, FAR), Ok(far.address().gid()));
        assert_eq!(testbed.block_on(far.readable()), Ok(()));
        assert_eq!(marks(&mut far), Vec::from_iter(0..48));
        assert_eq!(far.counters().overruns, 52);
    });
}

#[test]
fn the_latest_packets_await_a_host_that_comes_late() {
    on_each_chip(|testbed| {
        let mut near = open(testbed, 0, &config(NEAR));
        (0..40).for_each(|mark| send(testbed, &mut near, FAR, 100, mark));
        let mut far = open(testbed, 1, &config(FAR));
        testbed.run_until_idle();
        assert_eq!(marks(&mut far), Vec::from_iter(8..40));
        assert_eq!(near.counters().undeliverable, 8);
    });
}

#[test]
fn broadcasts_and_routed_packets_arrive_and_the_rest_are_counted() {
    on_each_chip(|testbed| {
        let mut routed = config(NEAR);
        routed.gateway = Some(FAR);
        let (mut near, mut far) = (open(testbed, 0, &routed), open(testbed, 1, &config(FAR)));
        testbed.run_until_idle();
        send(testbed, &mut near, Ipv4Addr::BROADCAST, 100, 1);
        send(testbed, &mut near, [10, 0, 255, 255].into(), 100, 2);
        send(testbed, &mut near, [192, 0, 2, 1].into(), 2044, 3);
        send(testbed, &mut near, FAR, 2045, 4);
        send(testbed, &mut near, [224, 0, 0, 1].into(), 100, 5);
        testbed.run_until_idle();
        assert_eq!((marks(&mut far), marks(&mut near)), (vec![1, 2, 3], vec![]));
        let counters = near.counters();
        assert_eq!(
            (counters.errors, counters.undeliverable, counters.conflicts),
            (1, 1, 0)
        );
    });
}
