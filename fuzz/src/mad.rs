//! Management datagrams.

use std::fmt::Debug;

use ibtl_wire::mad::communication::*;
use ibtl_wire::mad::*;

/// An attribute is the bytes behind its class's headers, and writing it back changes nothing.
fn attribute<A: Attribute + Debug + PartialEq>(mad: &Mad) -> A {
    let attribute: A = mad.attribute();
    let mut pairs = attribute.as_bytes().iter().zip(mad.data());
    assert!(pairs.all(|(ours, theirs)| ours == theirs));
    assert_eq!(mad.clone().set_attribute(&attribute), mad);
    attribute
}

/// In each attribute, each field keeps what is written into it, and overlaps no other.
macro_rules! fields {
    ($mad:ident; $($type:ty: $($get:ident $set:ident),+;)+) => {$({
        let (theirs, mut ours) = (attribute::<$type>($mad), <$type>::default());
        $(
            let mut alone = <$type>::default();
            assert_eq!(alone.$set(theirs.$get()).$get(), theirs.$get(), stringify!($get));
            let mut pairs = alone.as_bytes().iter().zip(ours.as_bytes());
            assert!(pairs.all(|(field, others)| field & others == 0), stringify!($get));
            ours.$set(theirs.$get());
        )+
        let mut pairs = ours.as_bytes().iter().zip(theirs.as_bytes());
        assert!(pairs.all(|(ours, theirs)| ours == &0 || theirs != &0), stringify!($type));
    })+};
}

/// The fields that a peer's datagram has the stack act on.
fn attributes(mad: &Mad) {
    fields! { mad;
        ConnectRequest: local_id set_local_id, service_id set_service_id, guid set_guid, qpn set_qpn,
            responder_depth set_responder_depth, initiator_depth set_initiator_depth, psn set_psn,
            remote_timeout set_remote_timeout, transport set_transport, retry_count set_retry_count,
            local_timeout set_local_timeout, pkey set_pkey, mtu set_mtu, rnr_retry set_rnr_retry,
            max_retries set_max_retries, extended_transport set_extended_transport,
            primary set_primary, alternate set_alternate, private_data set_private_data;
        ConnectReply: remote_id set_remote_id, qpn set_qpn, psn set_psn, ack_delay set_ack_delay,
            responder_depth set_responder_depth, initiator_depth set_initiator_depth, guid set_guid,
            failover set_failover, rnr_retry set_rnr_retry, private_data set_private_data;
        ConnectReject: answered set_answered, reason set_reason, guid set_guid,
            private_data set_private_data;
        ReceiptAcknowledgement: answered set_answered, service_timeout set_service_timeout;
        DisconnectRequest: remote_id set_remote_id, remote_qpn set_remote_qpn;
        LoadAlternatePath: remote_qpn set_remote_qpn, path set_path, private_data set_private_data;
        ServiceRequest: pkey set_pkey, service_id set_service_id, private_data set_private_data;
        ServiceReply: status set_status, qpn set_qpn, qkey set_qkey, private_data set_private_data;
        PathRecord: destination set_destination, source set_source, source_lid set_source_lid,
            destination_lid set_destination_lid, flow_label set_flow_label, hop_limit set_hop_limit,
            traffic_class set_traffic_class, pkey set_pkey, service_level set_service_level,
            mtu set_mtu, rate set_rate, lifetime set_lifetime;
        MulticastMember: group set_group, qkey set_qkey, lid set_lid, mtu set_mtu, rate set_rate,
            service_level set_service_level, flow_label set_flow_label, hop_limit set_hop_limit;
        ClassPortInfo: redirect_gid set_redirect_gid, redirect_lid set_redirect_lid,
            redirect_service_level set_redirect_service_level, redirect_qpn set_redirect_qpn,
            redirect_flow_label set_redirect_flow_label, redirect_qkey set_redirect_qkey;
        PortInfo: lid set_lid, sm_lid set_sm_lid, state set_state, lmc set_lmc,
            neighbor_mtu set_neighbor_mtu, client_reregister set_client_reregister;
        Notice: is_generic set_generic, trap_number set_trap_number, subject_gid set_subject_gid;
    }
    let pkeys = attribute::<PKeyTable>(mad);
    assert_eq!(PKeyTable::from_iter(pkeys.entries()), pkeys);
    let (node, service) = (
        attribute::<NodeRecord>(mad),
        attribute::<ServiceRecord>(mad),
    );
    for text in [node.description().text(), service.name()] {
        assert!(text.len() <= 64 && !text.contains(&0));
    }
}

/// The common header lies where the specification has it, attributes survive a copy, and what is made
/// from a datagram keeps what ties it to its transaction.
pub fn mad(input: &[u8]) {
    let bytes: [u8; Mad::SIZE] = std::array::from_fn(|at| input.get(at).copied().unwrap_or(0));
    let mad = Mad::from_bytes(bytes);
    let identity = |it: &Mad| (it.class(), it.transaction_id(), it.attribute_id());
    let (class, transaction, id) = identity(&mad);
    assert_eq!([class.get(), mad.method().get()], [bytes[1], bytes[3]]);
    assert_eq!(transaction.to_be_bytes(), bytes[8..16]);
    assert_eq!(id.get().to_be_bytes(), bytes[16..18]);
    let end = if mad.class().is_subnet() {
        128
    } else {
        Mad::SIZE
    };
    assert!(bytes[24..end].ends_with(mad.data()));
    attributes(&mad);

    let response = mad.response(Status::BUSY);
    assert_eq!(identity(&response), identity(&mad));
    assert_eq!(
        (response.status(), response.data()),
        (Status::BUSY, mad.data())
    );
    // So two agents cannot trade answers for ever.
    assert_eq!(response.method().response(), None);
    if class.has_rmpp() {
        let ack = mad.to_rmpp(RmppType::ACK);
        assert_eq!((identity(&ack), ack.segment()), (identity(&mad), 0));
        assert!(ack.is_rmpp_active() && ack.data().iter().all(|&it| it == 0));
    }
}
