//! The datagrams of real cards. The expected values are tshark's reading of them.

use std::fs::File;

use ibmf::mad::communication::{ConnectPath, ConnectReply, ConnectRequest, ReadyToUse};
use ibmf::mad::{Attribute, Class, Mad, PathRecord, Selector, SmInfo};
use ibtl_sim::CaptureReader;
use ibtl_wire::Mtu;
use ibtl_wire::packet::Packet;

fn captured(class: Class) -> Vec<Mad> {
    let reader = CaptureReader::new(File::open(ibtl_tests::real_capture()).unwrap());
    let mads = reader.unwrap().filter_map(|record| {
        let record = record.unwrap();
        let packet = Packet::parse(&record.packet).unwrap();
        let is_management = packet.headers().deth?.source.get() <= 1;
        is_management.then(|| Mad::from_bytes(packet.payload().try_into().unwrap()))
    });
    mads.filter(|mad| mad.class() == class).collect()
}

/// Copies fields through their getters and setters.
macro_rules! copy {
    ($from:ident to $to:ident: $($get:ident $set:ident),*) => { $($to.$set($from.$get());)* };
}

/// A new datagram with only the common header of `real`.
fn common_header(real: &Mad) -> Mad {
    let (id, modifier) = (real.attribute_id(), real.attribute_modifier());
    let mut mad = Mad::new(real.class(), real.method(), id, modifier);
    copy!(real to mad: status set_status, transaction_id set_transaction_id);
    mad
}

#[test]
#[ignore = "needs the real capture"]
fn each_sminfo_datagram_is_written_back_byte_for_byte() {
    let all = captured(Class::SUBNET_DIRECTED);
    assert_eq!(all.len(), 6);
    for real in &all {
        assert_eq!(real.attribute_id(), SmInfo::ID);
        let route = &real.initial_path()[1..=real.hop_count().into()];
        let mut mad = common_header(real).directed(route).unwrap();
        copy!(real to mad: is_returning set_returning, hop_pointer set_hop_pointer, m_key set_m_key);
        mad.return_path_mut().copy_from_slice(real.return_path());
        let (read, mut info) = (real.attribute::<SmInfo>(), SmInfo::default());
        copy!(read to info: guid set_guid, sm_key set_sm_key, activity set_activity,
            priority set_priority, state set_state);
        assert_eq!(mad.set_attribute(&info), real);
    }
    let master = all[1].attribute::<SmInfo>();
    let found = (master.guid().get(), master.activity(), master.state());
    assert_eq!(found, (0x0002_c902_0020_b4dd, 0x923a, 3));
}

#[test]
#[ignore = "needs the real capture"]
fn each_path_record_datagram_is_written_back_byte_for_byte() {
    let all = captured(Class::SUBNET_ADMINISTRATION);
    assert_eq!(all.len(), 2);
    for real in &all {
        let mut mad = common_header(real);
        copy!(real to mad: attribute_offset set_attribute_offset, components set_components);
        let (read, mut path) = (real.attribute::<PathRecord>(), PathRecord::default());
        copy!(read to path: source set_source, destination set_destination,
            source_lid set_source_lid, destination_lid set_destination_lid,
            is_reversible set_reversible, path_count set_path_count, pkey set_pkey,
            mtu_selector set_mtu_selector, mtu set_mtu, rate_selector set_rate_selector,
            rate set_rate, lifetime_selector set_lifetime_selector, lifetime set_lifetime);
        assert_eq!(mad.set_attribute(&path), real);
    }
    let ends = PathRecord::SOURCE | PathRecord::DESTINATION;
    assert_eq!(
        all[0].components(),
        ends | PathRecord::TRAFFIC_CLASS | PathRecord::PATH_COUNT | PathRecord::PKEY
    );
    let path = all[1].attribute::<PathRecord>();
    assert_eq!(path.destination().to_string(), "fe80::2:c903:0:1895");
    assert_eq!(
        (path.source_lid().get(), path.destination_lid().get()),
        (4, 2)
    );
    assert_eq!(
        (path.mtu_selector(), path.mtu()),
        (Selector::EXACTLY, Some(Mtu::Bytes2048))
    );
    assert_eq!(
        (path.is_reversible(), path.rate(), path.lifetime()),
        (true, 3, 0x12)
    );
}

fn written_back(read: &ConnectPath) -> ConnectPath {
    let mut path = ConnectPath::default();
    copy!(read to path: local_lid set_local_lid, remote_lid set_remote_lid, local_gid set_local_gid,
        remote_gid set_remote_gid, flow_label set_flow_label, rate set_rate,
        traffic_class set_traffic_class, hop_limit set_hop_limit, service_level set_service_level,
        is_subnet_local set_subnet_local, ack_timeout set_ack_timeout);
    path
}

#[test]
#[ignore = "needs the real capture"]
fn each_connection_datagram_is_written_back_byte_for_byte() {
    let all = captured(Class::COMMUNICATION);
    let count = |id| all.iter().filter(|mad| mad.attribute_id() == id).count();
    assert_eq!(
        (
            [ConnectRequest::ID, ConnectReply::ID, ReadyToUse::ID].map(count),
            all.len()
        ),
        ([3; 3], 9)
    );
    for real in &all {
        let mut mad = common_header(real);
        match real.attribute_id() {
            ConnectRequest::ID => {
                let (read, mut new) = (
                    real.attribute::<ConnectRequest>(),
                    ConnectRequest::default(),
                );
                copy!(read to new: local_id set_local_id, service_id set_service_id, guid set_guid,
                    qpn set_qpn, responder_depth set_responder_depth,
                    initiator_depth set_initiator_depth, remote_timeout set_remote_timeout,
                    transport set_transport, has_flow_control set_flow_control, psn set_psn,
                    local_timeout set_local_timeout, retry_count set_retry_count, pkey set_pkey,
                    mtu set_mtu, rnr_retry set_rnr_retry, max_retries set_max_retries,
                    has_srq set_srq, private_data set_private_data);
                mad.set_attribute(new.set_primary(written_back(&read.primary())));
            }
            ConnectReply::ID => {
                let (read, mut new) = (real.attribute::<ConnectReply>(), ConnectReply::default());
                copy!(read to new: local_id set_local_id, remote_id set_remote_id, qpn set_qpn,
                    psn set_psn, responder_depth set_responder_depth,
                    initiator_depth set_initiator_depth, ack_delay set_ack_delay,
                    failover set_failover, has_flow_control set_flow_control,
                    rnr_retry set_rnr_retry, has_srq set_srq, guid set_guid,
                    private_data set_private_data);
                mad.set_attribute(&new);
            }
            _ => {
                let (read, mut new) = (real.attribute::<ReadyToUse>(), ReadyToUse::default());
                copy!(read to new: local_id set_local_id, remote_id set_remote_id,
                    private_data set_private_data);
                mad.set_attribute(&new);
            }
        }
        assert_eq!(&mad, real);
    }
}
