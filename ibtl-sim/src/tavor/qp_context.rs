//! What is Tavor's own in a QP's context.

use mlx_common::hw::qp::mailbox::{CONTEXT, OPTIONAL};
use mlx_common::queue::ContextLayout;
use tavor_driver::hw::qp::{self, optional, path};

use super::ddr::Tables;
use super::part::GIDS;
use crate::mlx::qp_context;
use crate::mlx::silicon::Mailbox;
use crate::mlx::transition::{QpContext, field};
use crate::transport::QpAttributes;

const LAYOUT: ContextLayout = mlx_common::context_of!(qp);

pub(super) fn decode(tables: &Tables, mailbox: &Mailbox) -> QpContext {
    let mut decoded = qp_context::decode(&LAYOUT, mailbox, GIDS, |bytes, path| {
        path.port = path::PORT.get(bytes) as u8;
    });
    for (own, shared) in [
        (optional::PORT, field::PORT),
        (optional::RNR_RETRY, field::RNR_RETRY),
    ] {
        if OPTIONAL.get(mailbox) & own != 0 {
            decoded.mask |= shared;
        }
    }
    let context = CONTEXT.of(mailbox);
    // The transport engine keeps one count for both paths.
    decoded.attributes.rnr_retry = path::RNR_RETRY.get(qp::PRIMARY_PATH.of(context)) as u8;
    decoded.responder_slots = tables.slots_available(qp::RESPONDER_SLOTS.get(context));
    decoded
}

pub(super) fn encode(state: u32, attributes: &QpAttributes, mailbox: &mut Mailbox) {
    qp_context::encode(&LAYOUT, state, attributes, mailbox, |path, bytes| {
        path::PORT.set(bytes, path.port.into());
        path::RNR_RETRY.set(bytes, attributes.rnr_retry.into());
    });
}
