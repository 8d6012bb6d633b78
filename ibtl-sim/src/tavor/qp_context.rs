//! The format of a QP's context.

use ibtl_wire::packet::RnrTimer;
use ibtl_wire::{Mtu, Psn, QKey, Qpn};
use mlx_common::hw::qp::mailbox::{CONTEXT, OPTIONAL};
use tavor_driver::hw::qp::{self, optional, path};

use super::ddr::Tables;
use super::part::GIDS;
use crate::mlx::segment;
use crate::mlx::silicon::Mailbox;
use crate::mlx::transition::{QpContext, field, migration_code, migration_of};
use crate::transport::{Path, QpAttributes, RemoteRights, Transport};

pub(super) fn decode(tables: &Tables, mailbox: &Mailbox) -> QpContext {
    let (context, asked) = (CONTEXT.of(mailbox), OPTIONAL.get(mailbox));
    let mut mask = asked & field::SHARED;
    for (own, shared) in [
        (optional::PORT, field::PORT),
        (optional::RNR_RETRY, field::RNR_RETRY),
    ] {
        if asked & own != 0 {
            mask |= shared;
        }
    }
    let primary = qp::PRIMARY_PATH.of(context);
    let attributes = QpAttributes {
        path: decode_path(primary),
        alternate: decode_path(qp::ALTERNATE_PATH.of(context)),
        migration: migration_of(qp::MIGRATION.get(context)),
        max_message: 1 << qp::LOG_MAX_MESSAGE.get(context),
        remote_qpn: Qpn::new(qp::REMOTE_QPN.get(context)),
        qkey: QKey::new(qp::QKEY.get(context)),
        rights: RemoteRights {
            read: qp::REMOTE_READ.get(context),
            write: qp::REMOTE_WRITE.get(context),
            atomic: qp::REMOTE_ATOMIC.get(context),
        },
        initiator_depth: 1 << qp::LOG_INITIATOR_DEPTH.get(context),
        responder_depth: 1 << qp::LOG_RESPONDER_DEPTH.get(context),
        retry_count: qp::RETRY_COUNT.get(context) as u8,
        rnr_retry: path::RNR_RETRY.get(primary) as u8,
        min_rnr_timer: RnrTimer::new(qp::MIN_RNR_TIMER.get(context) as u8),
        send_psn: Psn::new(qp::NEXT_SEND_PSN.get(context)),
        receive_psn: Psn::new(qp::NEXT_RECEIVE_PSN.get(context)),
        ..QpAttributes::new(Transport::Rc)
    };
    QpContext {
        mask,
        transport: qp::TRANSPORT.get(context),
        pd: qp::PD.get(context),
        uar: qp::UAR.get(context),
        send_cq: qp::SEND_CQ.get(context),
        receive_cq: qp::RECEIVE_CQ.get(context),
        srq: qp::HAS_SRQ.get(context).then(|| qp::SRQ.get(context)),
        reserved_key: None,
        mtu: Mtu::from_code(qp::MTU.get(context) as u8),
        responder_slots: tables.slots_available(qp::RESPONDER_SLOTS.get(context)),
        attributes,
    }
}

fn decode_path(bytes: &[u8]) -> Path {
    Path {
        port: path::PORT.get(bytes) as u8,
        pkey_index: path::PKEY_INDEX.get(bytes) as u16,
        address: segment::address(bytes, GIDS),
        ack_timeout: path::ACK_TIMEOUT.get(bytes) as u8,
    }
}

pub(super) fn encode(state: u32, attributes: &QpAttributes, mailbox: &mut Mailbox) {
    let context = CONTEXT.of_mut(mailbox);
    for (field, value) in [
        (qp::STATE, state),
        (qp::MIGRATION, migration_code(attributes.migration)),
        (qp::MTU, attributes.mtu.code().into()),
        (qp::LOG_MAX_MESSAGE, attributes.max_message.ilog2()),
        (qp::REMOTE_QPN, attributes.remote_qpn.get()),
        (qp::QKEY, attributes.qkey.get()),
        (qp::LOG_INITIATOR_DEPTH, attributes.initiator_depth.ilog2()),
        (qp::LOG_RESPONDER_DEPTH, attributes.responder_depth.ilog2()),
        (qp::RETRY_COUNT, attributes.retry_count.into()),
        (qp::MIN_RNR_TIMER, attributes.min_rnr_timer.code().into()),
        (qp::NEXT_SEND_PSN, attributes.send_psn.get()),
        (qp::NEXT_RECEIVE_PSN, attributes.receive_psn.get()),
    ] {
        field.set(context, value);
    }
    qp::REMOTE_READ.set(context, attributes.rights.read);
    qp::REMOTE_WRITE.set(context, attributes.rights.write);
    qp::REMOTE_ATOMIC.set(context, attributes.rights.atomic);
    for (place, path) in [
        (qp::PRIMARY_PATH, &attributes.path),
        (qp::ALTERNATE_PATH, &attributes.alternate),
    ] {
        let bytes = place.of_mut(context);
        segment::encode_address(&path.address, bytes);
        path::PORT.set(bytes, path.port.into());
        path::PKEY_INDEX.set(bytes, path.pkey_index.into());
        path::ACK_TIMEOUT.set(bytes, path.ack_timeout.into());
        path::RNR_RETRY.set(bytes, attributes.rnr_retry.into());
    }
}
