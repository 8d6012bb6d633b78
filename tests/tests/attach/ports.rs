//! Ports, through the firmware's agents.

use ibtl_ci::driver::Event;
use ibtl_ci::{MadSender, PortEvent};
use ibtl_wire::mad::{
    Class, Mad, Method, NodeInfo, PKeyTable, PhysicalState, PortCapabilities, PortInfo,
};
use ibtl_wire::{Gid, Guid, PKey, PortState};

use crate::rig::on_each_card;

#[test]
fn port_events_that_a_waiter_meets_are_kept_for_deferred_work() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        assert_eq!(rig.events(&*adapter), [Event::Port(1, PortEvent::Active)]);
        let states = || [1, 2].map(|port| adapter.query_port(port).unwrap().state);
        assert_eq!(states(), [PortState::Active, PortState::Down]);

        (rig.host.fabric().lock()).set_link(rig.host.card().port(1), false);
        assert_eq!(states(), [PortState::Down; 2]);
        let taken = adapter.counters().events;
        assert_eq!(rig.events(&*adapter), [Event::Port(1, PortEvent::Down)]);
        assert_eq!(adapter.counters().events, taken);
    });
}

#[test]
fn the_tables_are_read_whole_and_follow_a_set() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let info = adapter.info();
        let mut gids = vec![Gid::default(); info.gids.into()];
        adapter.read_gids(2, &mut gids).unwrap();
        assert_eq!(
            gids[0],
            Gid::new(0xfe80 << 48, Guid::new(info.guid.get() + 2))
        );

        let mut expected = vec![PKey::new(0); info.pkeys.into()];
        expected[0] = PKey::new(0xffff);
        *expected.last_mut().unwrap() = PKey::new(0x8123);
        let (block, last) = expected.chunks(32).enumerate().next_back().unwrap();
        let table: PKeyTable = last.iter().copied().collect();
        let mut mad = Mad::set(block as u32, &table);
        assert_eq!(adapter.process_mad(1, None, &mut mad), Ok(true));
        let mut pkeys = vec![PKey::new(1); info.pkeys.into()];
        adapter.read_pkeys(1, &mut pkeys).unwrap();
        assert_eq!(pkeys, expected);
    });
}

#[test]
fn a_capability_is_set_and_cleared_and_the_others_stay() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let masks = || [1, 2].map(|port| adapter.query_port(port).unwrap().capabilities.bits());
        let (before, manager) = (masks(), PortCapabilities::CONNECTION_MANAGER);
        adapter
            .change_port_capabilities(1, manager, PortCapabilities::empty())
            .unwrap();
        assert_eq!(masks(), [before[0] | 1 << 16, before[1]]);
        adapter
            .change_port_capabilities(1, PortCapabilities::empty(), manager)
            .unwrap();
        assert_eq!(masks(), before);
    });
}

#[test]
fn only_a_datagram_with_a_sender_has_its_key_checked() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let ask = |sender, mut mad: Mad| {
            let answered = adapter.process_mad(1, sender, &mut mad).unwrap();
            answered.then_some(mad)
        };
        let mut port: PortInfo = ask(None, Mad::get::<PortInfo>(1)).unwrap().attribute();
        port.set_state(None)
            .set_physical_state(PhysicalState::NO_CHANGE);
        port.set_m_key(0x1234).set_m_key_protection(2);
        assert_eq!(ask(None, Mad::set(1, &port)).unwrap().status().get(), 0);

        let (stranger, query) = (MadSender::default(), || Mad::get::<NodeInfo>(0));
        assert!(ask(Some(&stranger), query()).is_none());
        let reply = ask(None, query()).unwrap();
        assert_eq!(
            (reply.class(), reply.method()),
            (Class::SUBNET, Method::GET_RESPONSE)
        );
        assert_eq!(
            reply.attribute::<NodeInfo>().node_guid(),
            adapter.info().guid
        );
    });
}
