//! By LID, by directed route, with a GRH, in a partition, and to oneself.

use ibmf::mad::{Class, Mad, Method, NodeInfo, NodeType, PKeyTable, PathRecord, SmInfo, Status};
use ibmf::{Address, Error, Limits, Role};
use ibtl_core::GlobalRoute;
use ibtl_sim::Testbed;
use ibtl_wire::{Lid, PKey, ServiceLevel};

use crate::rig::*;

#[test]
fn directed_routes_reach_this_port_the_switch_and_the_far_port() {
    across_chips(|rig| {
        let client = rig.near.register(Class::SUBNET, Role::Manager).unwrap();
        let ask = |route: &[u8]| {
            let request = Mad::get::<NodeInfo>(0).directed(route).unwrap();
            let response = rig
                .testbed
                .block_on(client.request(&Address::directed(), request))?;
            assert!(response.mad().is_returning() && response.mad().hop_pointer() == 0);
            response.attribute::<NodeInfo>()
        };
        assert_eq!(ask(&[]).unwrap().node_guid(), rig.near.hca().guid());
        assert_eq!(ask(&[1]).unwrap().node_type(), NodeType::SWITCH);
        assert_eq!(ask(&[1, 2]).unwrap().node_guid(), rig.far.hca().guid());
        assert_eq!(ask(&[1, 1]).unwrap().node_guid(), rig.near.hca().guid());
        assert!(matches!(ask(&[2]), Err(Error::InvalidArgument(_))));
        assert_eq!(ask(&[1, 2, 1]), Err(Error::TimedOut));
    });
}

#[test]
fn a_directed_route_may_begin_with_a_stretch_by_lid() {
    across_chips(|rig| {
        const SWITCH: Lid = Lid::new(3);
        let client = rig.near.register(Class::SUBNET, Role::Manager).unwrap();
        let mut request = Mad::get::<NodeInfo>(0).directed(&[2]).unwrap();
        request.set_directed_source(rig.near.info().lid);
        let response = rig
            .testbed
            .block_on(client.request(&Address::subnet(SWITCH), request));
        let info = response.unwrap().attribute::<NodeInfo>().unwrap();
        assert_eq!(info.node_guid(), rig.far.hca().guid());
    });
}

#[test]
fn sminfo_goes_to_the_manager_by_either_kind_of_route() {
    across_chips(|rig| {
        let [client, manager] =
            [&rig.near, &rig.far].map(|port| port.register(Class::SUBNET, Role::Manager).unwrap());
        let get = Mad::get::<SmInfo>(0);
        let by_lid = (Address::subnet(rig.far.info().lid), get.clone());
        let routes = [
            by_lid,
            (Address::directed(), get.directed(&[1, 2]).unwrap()),
        ];
        let ask = || {
            let request = |(to, request): &(Address, Mad)| client.request(to, request.clone());
            let responses = routes
                .each_ref()
                .map(|it| rig.testbed.block_on(request(it)));
            responses.map(|it| it.unwrap().attribute().map(|info: SmInfo| info.priority()))
        };
        assert_eq!(
            ask(),
            [Err(Error::Refused(Status::UNSUPPORTED_ATTRIBUTE)); 2]
        );
        manager.set_handler(|manager, request| {
            let mut response = request.mad().response(Status::SUCCESS);
            response.set_attribute(SmInfo::default().set_priority(9));
            manager.respond(&request, response).unwrap();
        });
        assert_eq!(ask(), [Ok(9); 2]);
    });
}

#[test]
fn an_answer_mirrors_the_grh_and_the_service_level() {
    across_chips(|rig| {
        let [client, _server] = rig.echo_pair();
        let [near, far] = [&rig.near, &rig.far].map(|port| port.gid().unwrap());
        let mut path = PathRecord::default();
        path.set_source(near)
            .set_destination(far)
            .set_destination_lid(rig.far.info().lid)
            .set_pkey(PKey::DEFAULT)
            .set_service_level(ServiceLevel::new(5))
            .set_flow_label(0x12345)
            .set_traffic_class(0x67)
            .set_hop_limit(2);
        let (to, packets) = (rig.near.along(&path).unwrap(), rig.tap());
        rig.testbed
            .block_on(client.request(&to, mad(Method::GET, 0)))
            .unwrap();
        let seen = packets.take().into_iter().map(|(headers, _)| {
            let (level, grh) = (headers.lrh.service_level.get(), headers.grh.unwrap());
            (
                level,
                grh.source,
                grh.destination,
                grh.flow_label,
                grh.traffic_class,
            )
        });
        let expected = [(5, near, far, 0x12345, 0x67), (5, far, near, 0x12345, 0x67)];
        assert_eq!(Vec::from_iter(seen), expected);

        let to = rig.to_far().global(GlobalRoute::new(far));
        let response = rig
            .testbed
            .block_on(client.request(&to, long(Method::GET, 3000)));
        assert_eq!(response.unwrap().data(), pattern(3000));
        assert_eq!(rig.near.along(path.set_hop_limit(1)).unwrap().gid(), None);
    });
}

#[test]
fn a_limited_member_sends_with_its_own_key_and_an_outsider_is_refused() {
    across_chips(|rig| {
        rig.write(&PKeyTable::from_iter([0x8005, 0, 0x7fff].map(PKey::new)));
        let ([client, _server], packets) = (rig.echo_pair(), rig.tap());
        let ask = |to| {
            rig.testbed
                .block_on(client.request(&to, mad(Method::GET, 0)))
        };
        assert_eq!(ask(rig.to_far()).unwrap().from.pkey.get(), 0x7fff);
        let keys = packets.take().into_iter().map(|it| it.0.bth.pkey.get());
        assert_eq!(Vec::from_iter(keys), [0x7fff, 0xffff]);
        for pkey in [0x8006, 0].map(PKey::new) {
            let mut to = rig.to_far();
            to.pkey = pkey;
            assert_eq!(ask(to), Err(Error::NotInPartition(pkey)));
        }
    });
}

#[test]
fn a_port_reaches_itself_by_its_lid_and_with_no_link() {
    across_chips(|rig| {
        let client = rig.near.register(CLASS, Role::Both).unwrap();
        client.set_handler(echo);
        let ask = |to| {
            rig.testbed
                .block_on(client.request(&to, long(Method::GET, 5000)))
        };
        let own = Address::general(rig.near.info().lid);
        assert_eq!(ask(own).unwrap().data(), pattern(5000));
        rig.testbed.node(0).set_link(1, false);
        let response = ask(Address::loopback()).unwrap();
        assert!(response.from.is_loopback() && response.data() == pattern(5000));
    });
}

#[test]
fn address_handles_are_trimmed_at_the_high_water_mark_to_the_latest_used() {
    let mut limits = Limits::default();
    (limits.destinations_high, limits.destinations_low) = (4, 2);
    across_chips_with(&Testbed::builder(), &limits, |rig| {
        let client = rig.near.register(CLASS, Role::Both).unwrap();
        let made_after = |lids: &[u16]| {
            for &lid in lids {
                let delivery = client.send(&Address::general(Lid::new(lid)), mad(Method::SEND, 0));
                rig.testbed.block_on(delivery.unwrap()).unwrap();
            }
            rig.near.counters().destinations_made
        };
        assert_eq!(made_after(&[11, 12, 13, 14, 12, 11]), 4);
        assert_eq!(made_after(&[15, 11, 12]), 5);
        assert_eq!(made_after(&[14]), 6);
        assert_eq!(made_after(&Vec::from_iter(100..600)), 506);
    });
}
