//! The records of nodes, ports and paths.

use ibmf::Error;
use ibmf::mad::{
    AttributeId, Class, ClassPortInfo, Components, Mad, Method, NodeInfo, NodeRecord, NodeType,
    PathRecord, PortCapabilities, PortInfo, PortInfoRecord, Selector, Status,
};
use ibtl_sim::{Faults, Testbed};
use ibtl_wire::{Lid, Mtu, PKey};

use crate::{sa, switched, trio};

#[test]
fn a_node_is_found_by_any_of_its_fields() {
    let testbed = trio();
    // The manager's own node asks too.
    for sa in [0, 1].map(|node| sa(&testbed, node)) {
        let all = testbed
            .block_on(sa.table(&NodeRecord::default(), Components::NONE))
            .unwrap();
        assert!(all.iter().map(|it| it.lid().get()).eq(1..=4));
        assert_eq!(all[1].info().node_guid(), testbed.node(1).hca().guid());
        assert_eq!(all[3].info().node_type(), NodeType::SWITCH);
        for component in [
            NodeRecord::LID,
            NodeRecord::NODE_GUID,
            NodeRecord::PORT_GUID,
            NodeRecord::DESCRIPTION,
        ] {
            assert_eq!(
                testbed.block_on(sa.get(&all[1], component)).as_ref(),
                Ok(&all[1])
            );
        }
        let adapters = testbed.block_on(sa.table(&all[0], NodeRecord::NODE_TYPE));
        assert_eq!(adapters.unwrap(), all[..3]);
        let several = testbed.block_on(sa.get(&all[0], NodeRecord::NODE_TYPE));
        assert_eq!(several, Err(Error::TooManyRecords));

        let mut nobody = NodeRecord::default();
        nobody.set_info(NodeInfo::default().set_node_type(NodeType::ROUTER));
        let one = testbed.block_on(sa.get(&nobody, NodeRecord::NODE_TYPE));
        assert_eq!(one, Err(Error::NoRecords));
        assert_eq!(
            testbed.block_on(sa.table(&nobody, NodeRecord::NODE_TYPE)),
            Ok(vec![])
        );
    }
}

#[test]
fn port_records_cover_the_switch_and_tell_where_the_manager_is() {
    let testbed = trio();
    let sa = sa(&testbed, 1);
    let mut template = PortInfoRecord::default();
    template.set_lid(Lid::new(4));
    let ports = testbed
        .block_on(sa.table(&template, PortInfoRecord::LID))
        .unwrap();
    assert!(ports.iter().map(PortInfoRecord::port).eq(0..=4));

    // As `saquery -s` asks.
    template.set_info(PortInfo::default().set_capabilities(PortCapabilities::SUBNET_MANAGER));
    let mut query = Mad::query(Method::GET, &template, Components::new(1 << 7));
    let answer = testbed.block_on(sa.request(query.set_attribute_modifier(1 << 31).clone()));
    let manager: PortInfoRecord = answer.unwrap().attribute().unwrap();
    assert_eq!(manager.lid(), testbed.node(0).lid(1));
}

#[test]
fn a_path_has_the_least_mtu_on_its_way_and_meets_the_demands() {
    let testbed = trio();
    let sa = sa(&testbed, 2);
    let path = |to| {
        testbed
            .block_on(sa.path_to(testbed.node(to).gid(1)))
            .unwrap()
    };
    let mtus = [Mtu::Bytes4096, Mtu::Bytes2048, Mtu::Bytes4096];
    for (to, mtu) in mtus.into_iter().enumerate() {
        let path = path(to);
        assert_eq!(
            (path.source_lid(), path.destination_lid()),
            (Lid::new(3), testbed.node(to).lid(1))
        );
        // Code 3 is 10 Gb/s: four lanes of 2.5.
        assert_eq!(
            (path.mtu(), path.rate(), path.pkey()),
            (Some(mtu), 3, PKey::DEFAULT)
        );
        assert!(path.is_reversible());
    }

    let ends = PathRecord::SOURCE_LID | PathRecord::DESTINATION_LID;
    for (selector, mtu, granted) in [
        (Selector::LESS, Mtu::Bytes2048, Ok(Mtu::Bytes1024)),
        (Selector::EXACTLY, Mtu::Bytes512, Ok(Mtu::Bytes512)),
        (Selector::GREATER, Mtu::Bytes512, Ok(Mtu::Bytes2048)),
        (Selector::BEST, Mtu::Bytes256, Ok(Mtu::Bytes2048)),
        (Selector::GREATER, Mtu::Bytes2048, Err(Error::NoRecords)),
    ] {
        let mut wanted = path(1);
        wanted.set_mtu_selector(selector).set_mtu(Some(mtu));
        let found =
            testbed.block_on(sa.get(&wanted, ends | PathRecord::MTU_SELECTOR | PathRecord::MTU));
        assert_eq!(found.map(|it| it.mtu().unwrap()), granted);
    }
    // Code 5 is 5 Gb/s: a higher code, and a lower rate.
    let mut slower = path(1);
    slower.set_rate_selector(Selector::LESS);
    let found =
        testbed.block_on(sa.get(&slower, ends | PathRecord::RATE_SELECTOR | PathRecord::RATE));
    assert_eq!(found.unwrap().rate(), 5);
    let elsewhere = sa.get(slower.set_pkey(PKey::new(0x8001)), ends | PathRecord::PKEY);
    assert_eq!(testbed.block_on(elsewhere), Err(Error::NoRecords));
}

#[test]
fn a_table_of_many_segments_survives_loss() {
    let testbed = switched(
        Testbed::builder(),
        6,
        &[(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)],
    );
    let sa = sa(&testbed, 5);
    let from_one = testbed
        .block_on(sa.paths_from(testbed.node(2).gid(1)))
        .unwrap();
    assert!(
        from_one
            .iter()
            .map(|it| it.destination_lid().get())
            .eq(1..=12)
    );
    testbed.fabric().set_faults(Faults::default().loss(0.05));
    let all = testbed
        .block_on(sa.table(&PathRecord::default(), Components::NONE))
        .unwrap();
    assert_eq!((all.len(), &all[24..36]), (144, &from_one[..]));
}

#[test]
fn the_administrator_describes_its_own_class() {
    let testbed = trio();
    let (sa, any) = (sa(&testbed, 1), ClassPortInfo::default());
    let info = testbed.block_on(sa.get(&any, Components::NONE)).unwrap();
    assert_eq!((info.base_version(), info.class_version()), (1, 2));
}

#[test]
fn what_is_not_served_is_refused_with_its_status() {
    let testbed = trio();
    let sa = sa(&testbed, 1);
    let node = |method, components| {
        Mad::query(method, &NodeRecord::default(), Components::new(components))
    };
    let unknown = Mad::new(
        Class::SUBNET_ADMINISTRATION,
        Method::GET,
        AttributeId::new(0x7777),
        0,
    );
    for (request, status) in [
        (unknown, Status::UNSUPPORTED_ATTRIBUTE),
        (node(Method::SET, 0), Status::UNSUPPORTED_ATTRIBUTE),
        (node(Method::GET_MULTI, 0), Status::UNSUPPORTED_METHOD),
        (node(Method::GET_TABLE, 1 << 40), Status::INVALID_REQUEST),
        (
            node(Method::GET, 0).set_class_version(1).clone(),
            Status::BAD_VERSION,
        ),
    ] {
        let answer = testbed.block_on(sa.request(request)).unwrap();
        assert_eq!(answer.mad().status(), status);
    }
}

#[test]
fn no_request_of_noise_stops_the_manager() {
    let testbed = trio();
    let sa = sa(&testbed, 1);
    let mut state = 1_u64;
    let mut noise = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        state >> 24
    };
    for attribute in [0x03, 0x11, 0x12, 0x31, 0x35, 0x38].repeat(10) {
        for method in [Method::GET, Method::SET, Method::GET_TABLE, Method::DELETE] {
            let mut mad = Mad::new(
                Class::SUBNET_ADMINISTRATION,
                method,
                AttributeId::new(attribute),
                0,
            );
            mad.set_components(Components::new((noise() | noise()) >> (noise() % 32)));
            mad.data_mut().fill_with(|| noise() as u8);
            testbed.block_on(sa.request(mad)).unwrap();
        }
    }
    testbed
        .block_on(sa.path_to(testbed.node(2).gid(1)))
        .unwrap();
}
