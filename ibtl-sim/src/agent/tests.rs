use ibtl_wire::mad::{
    Attribute, AttributeId, GuidInfo, PKeyTable, PhysicalState, PortCounters, PortCountersExtended,
    PortInfo,
};
use ibtl_wire::{Gid, PKey};

use super::*;
use crate::random::Random;

const GUID: u64 = 0x0002_c903_0000_0010;
const LIMITS: PortLimits = PortLimits {
    mtu: Mtu::Bytes2048,
    p_keys: 64,
    guids: 32,
    speed: 1,
};
const REMOTE: MadOrigin = MadOrigin {
    check_m_key: true,
    source: Lid::new(9),
};

fn identity() -> Identity<'static> {
    Identity {
        guid: Guid::new(GUID),
        device_id: 0x1003,
        revision: 0,
        description: "adapter",
    }
}

/// An adapter whose port 1 is in Init.
fn adapter() -> Agent {
    let mut agent = Agent::adapter(identity(), 2, LIMITS);
    agent.set_link(1, true);
    agent.open_port(1);
    agent
}

fn ask(agent: &mut Agent, request: &Mad) -> Mad {
    let response = agent.process(Duration::ZERO, 1, request, REMOTE);
    response.expect("an answer")
}

fn get<A: Attribute>(agent: &mut Agent, modifier: u32) -> A {
    ask(agent, &Mad::get::<A>(modifier)).attribute()
}

/// Reads PortInfo, changes it and writes it back, as a subnet manager does.
fn configure(agent: &mut Agent, change: impl FnOnce(&mut PortInfo) -> &mut PortInfo) -> Status {
    let mut info: PortInfo = get(agent, 1);
    info.set_state(None)
        .set_physical_state(PhysicalState::NO_CHANGE);
    ask(agent, &Mad::set(1, change(&mut info))).status()
}

fn go_to(agent: &mut Agent, state: PortState) -> Status {
    configure(agent, |info| info.set_state(Some(state)))
}

fn state(agent: &Agent) -> PortState {
    agent.port(1).unwrap().state()
}

fn take_notice(agent: &mut Agent) -> Notice {
    match agent.take_event() {
        Some(PortEvent::Trap(1, trap)) => trap.attribute(),
        other => panic!("no trap, but {other:?}"),
    }
}

#[test]
fn a_port_needs_both_its_link_and_its_driver_to_leave_down() {
    let mut agent = adapter();
    assert_eq!((state(&agent), agent.take_event()), (PortState::Init, None));
    agent.close_port(1);
    assert_eq!(state(&agent), PortState::Down);
    agent.open_port(2);
    assert_eq!(agent.port(2).unwrap().state(), PortState::Down);
}

#[test]
fn a_port_becomes_active_only_through_armed() {
    let mut agent = adapter();
    assert_eq!(go_to(&mut agent, PortState::Active), Status::INVALID_VALUE);
    assert_eq!(go_to(&mut agent, PortState::Armed), Status::SUCCESS);
    let port = agent.port(1).unwrap();
    assert!(port.may_receive(0) && !port.may_send(0) && port.may_send(15));
    assert_eq!(go_to(&mut agent, PortState::Active), Status::SUCCESS);
    assert_eq!(agent.take_event(), Some(PortEvent::Active(1)));

    assert_eq!(go_to(&mut agent, PortState::Down), Status::SUCCESS);
    assert_eq!(state(&agent), PortState::Init);
    assert_eq!(agent.take_event(), Some(PortEvent::Down(1)));
}

#[test]
fn a_set_with_one_bad_field_changes_nothing() {
    let mut agent = adapter();
    let status = configure(&mut agent, |info| {
        info.set_lid(Lid::new(4))
            .set_neighbor_mtu(Some(Mtu::Bytes4096))
    });
    assert_eq!(status, Status::INVALID_VALUE);
    assert_eq!(agent.port(1).unwrap().lid(), Lid::new(0));
}

#[test]
fn the_lmc_gives_a_port_a_range_of_lids() {
    let mut agent = adapter();
    configure(&mut agent, |info| info.set_lid(Lid::new(8)).set_lmc(2));
    let port = agent.port(1).unwrap();
    let owned: Vec<_> = (0..20).filter(|&n| port.owns_lid(Lid::new(n))).collect();
    assert_eq!(owned, [8, 9, 10, 11]);
}

#[test]
fn a_preset_outlives_a_reset() {
    let mut agent = adapter();
    agent.preset(1, Lid::new(5));
    agent.reset();
    assert_eq!(state(&agent), PortState::Down);
    agent.open_port(1);
    assert_eq!(agent.take_event(), Some(PortEvent::Active(1)));
    assert_eq!(agent.port(1).unwrap().lid(), Lid::new(5));
}

#[test]
fn a_wrong_m_key_is_dropped_and_reported_until_the_lease_ends() {
    let mut agent = adapter();
    configure(&mut agent, |info| {
        info.set_sm_lid(Lid::new(1))
            .set_m_key(0x77)
            .set_m_key_protection(2)
            .set_m_key_lease(10)
    });
    let request = Mad::get::<PortInfo>(1);
    let mut ask_at = |seconds| agent.process(Duration::from_secs(seconds), 1, &request, REMOTE);
    assert_eq!((ask_at(0), ask_at(9)), (None, None));
    let info: PortInfo = ask_at(10).unwrap().attribute();
    assert_eq!((info.m_key(), info.m_key_violations()), (0x77, 2));

    let notice = take_notice(&mut agent);
    assert_eq!(notice.trap_number(), TrapNumber::new(256));
    assert_eq!(notice.subject_lid(), REMOTE.source);
}

#[test]
fn protection_level_one_hides_the_m_key() {
    let mut agent = adapter();
    configure(&mut agent, |info| {
        info.set_m_key(0x77).set_m_key_protection(1)
    });
    assert_eq!(get::<PortInfo>(&mut agent, 1).m_key(), 0);
}

#[test]
fn a_change_of_capabilities_sends_trap_144_once() {
    let mut agent = adapter();
    configure(&mut agent, |info| info.set_sm_lid(Lid::new(1)));
    agent.set_capabilities(1, PortCapabilities::CONNECTION_MANAGER);
    agent.set_capabilities(1, PortCapabilities::CONNECTION_MANAGER);
    let notice = take_notice(&mut agent);
    assert_eq!(notice.trap_number(), TrapNumber::new(144));
    let expected = PortCapabilities::CONNECTION_MANAGER | PortCapabilities::TRAP;
    assert!(notice.capabilities().contains(expected));
    assert_eq!(agent.take_event(), None);
}

#[test]
fn tables_are_written_by_block_and_the_first_guid_is_fixed() {
    let mut agent = adapter();
    let keys: PKeyTable = [PKey::new(0), PKey::new(0x8001)].into_iter().collect();
    assert_eq!(
        ask(&mut agent, &Mad::set(1, &keys)).status(),
        Status::SUCCESS
    );
    let past_the_end = ask(&mut agent, &Mad::set(2, &keys));
    assert_eq!(past_the_end.status(), Status::INVALID_VALUE);
    let guids: GuidInfo = [Guid::new(1), Guid::new(2)].into_iter().collect();
    ask(&mut agent, &Mad::set(0, &guids));

    let port = agent.port(1).unwrap();
    assert_eq!(port.p_key_index(PKey::new(1)), Some(33));
    let gid = |guid| Gid::new(Gid::DEFAULT_PREFIX, Guid::new(guid));
    assert_eq!((port.gid(0), port.gid(2)), (Some(gid(GUID + 1)), None));
    assert_eq!(port.gid_index(gid(2)), Some(1));
}

#[test]
fn counters_count_words_saturate_and_clear_by_selection() {
    let mut agent = adapter();
    let port = agent.port_mut(1).unwrap();
    port.count_sent(&[0; 290]);
    port.count_received(&[0xc0; 30]);
    (0..70_000).for_each(|_| port.count_error(PortError::Receive));

    let mut clear = PortCounters::default();
    clear.set_port(1).set_selection(1 << 14);
    let basic: PortCounters = ask(&mut agent, &Mad::set(0, &clear)).attribute();
    assert_eq!((basic.transmit_words(), basic.receive_words()), (72, 7));
    assert_eq!((basic.transmit_packets(), basic.receive_packets()), (0, 1));
    assert_eq!(basic.receive_errors(), 0xffff);

    let mut request = Mad::get::<PortCountersExtended>(0);
    request.set_attribute(PortCountersExtended::default().set_port(0xff));
    let wide: PortCountersExtended = ask(&mut agent, &request).attribute();
    assert_eq!(
        (wide.unicast_transmits(), wide.multicast_receives()),
        (1, 1)
    );
}

#[test]
fn what_is_not_served_gets_the_status_that_says_why() {
    let mut agent = adapter();
    let mut status = |class, method, id| {
        let request = Mad::new(Class::new(class), method, AttributeId::new(id), 0);
        ask(&mut agent, &request).status().get()
    };
    assert_eq!(status(0x21, Method::GET, 1), 0x04);
    assert_eq!(status(0x01, Method::REPORT, 0x11), 0x08);
    assert_eq!(status(0x01, Method::SET, 0x11), 0x0c);
    assert_eq!(status(0x01, Method::GET, 0x12), 0x0c);
}

#[test]
fn random_requests_are_answered_or_dropped_and_leave_few_events() {
    let mut random = Random::new(1);
    for mut agent in [adapter(), Agent::switch(identity(), 20, LIMITS)] {
        for _ in 0..5000 {
            let mut bytes = [0; Mad::SIZE];
            random.fill(&mut bytes);
            let mut pick = |limit| random.below(limit) as u8;
            let modifier = [pick(3) << 4, pick(4), pick(30), pick(30)].map(|byte| byte * pick(2));
            let mut request = Mad::from_bytes(bytes);
            request
                .set_base_version(1)
                .set_class_version(1)
                .set_class(Class::new(1 + 3 * pick(2)))
                .set_method(Method::new(1 + pick(2)))
                .set_attribute_id(AttributeId::new((0x10 + pick(14)).into()))
                .set_attribute_modifier(u32::from_be_bytes(modifier));
            if let Some(response) = agent.process(Duration::ZERO, pick(4), &request, REMOTE) {
                assert_eq!(response.transaction_id(), request.transaction_id());
            }
        }
        assert!(agent.events.len() <= MAX_EVENTS);
    }
}
