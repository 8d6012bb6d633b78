//! Completion entries. Each begins as noise, which stays wherever a field has no meaning.

use ibtl_wire::Qpn;
use ibtl_wire::packet::Opcode;
use mlx_common::hw::wqe::opcode::BIND;
use tavor_driver::hw::cq::{entry as cqe, opcode};

use super::chain::Ticket;
use crate::mlx::board::Board;
use crate::mlx::ring::{Entry, noisy_entry};
use crate::mlx::segment::opcode_of;
use crate::transport::{Failure, Queue, ReceiveCompletion, SendCompletion, Transport, Work};

/// Writes what every entry has. Linux compares the first word whole with a QP's number.
fn identify(entry: &mut Entry, qpn: Qpn, ticket: Ticket, code: u32) {
    for (offset, word) in [
        (cqe::QPN.offset(), qpn.get()),
        (cqe::WQE_ADDRESS.offset(), ticket.wqe),
    ] {
        entry[offset..][..size_of::<u32>()].copy_from_slice(&word.to_be_bytes());
    }
    cqe::OPCODE.set(entry, code);
}

pub(super) fn sent(qpn: Qpn, send: &SendCompletion, entry: &mut Entry) {
    identify(
        entry,
        qpn,
        send.id.into(),
        opcode_of(&send.work).unwrap_or(BIND),
    );
    cqe::IS_SEND.set(entry, true);
    if matches!(
        send.work,
        Work::Read(_) | Work::CompareSwap { .. } | Work::FetchAdd { .. }
    ) {
        cqe::LENGTH.set(entry, send.length);
    }
}

pub(super) fn received(
    qpn: Qpn,
    transport: Transport,
    receive: &ReceiveCompletion,
    entry: &mut Entry,
) {
    // Linux would take noise in the reserved bits of these words for a checksum's verdict.
    entry[..cqe::IMMEDIATE.offset()].fill(0);
    let code = match transport {
        Transport::Gsi => Opcode::UD_SEND_ONLY_IMMEDIATE,
        _ => receive.opcode,
    };
    identify(entry, qpn, receive.id.into(), code.get().into());
    cqe::IS_SEND.set(entry, false);
    cqe::LENGTH.set(entry, receive.length);
    cqe::SOURCE_QPN.set(entry, receive.source_qpn.get());
    cqe::SOURCE_LID.set(entry, receive.source_lid.get().into());
    cqe::SERVICE_LEVEL.set(entry, receive.service_level.get().into());
    cqe::PATH_BITS.set(entry, receive.path_bits.into());
    cqe::GLOBAL.set(entry, receive.has_grh);
    match receive.immediate.filter(|_| transport != Transport::Gsi) {
        Some(immediate) => cqe::IMMEDIATE.set(entry, immediate),
        None => cqe::PKEY_INDEX.set(entry, receive.pkey_index.into()),
    }
}

/// The entry that fails the WQE of `ticket`, and flushes those of `doorbells` more doorbells.
pub(super) fn failed(
    board: &mut Board,
    qpn: Qpn,
    queue: Queue,
    ticket: Ticket,
    doorbells: u32,
    failure: Failure,
) -> Entry {
    let mut entry = noisy_entry(board);
    let code = match queue {
        Queue::Send => opcode::SEND_ERROR,
        Queue::Receive => opcode::RECEIVE_ERROR,
    };
    identify(&mut entry, qpn, ticket, code);
    cqe::SYNDROME.set(&mut entry, failure as u32);
    cqe::VENDOR_SYNDROME.set(&mut entry, 0);
    cqe::DOORBELL_COUNT.set(&mut entry, doorbells.min(cqe::DOORBELL_COUNT.max()));
    entry
}
