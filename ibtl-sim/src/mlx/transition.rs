//! Which fields of a context each QP transition takes.

use ibtl_wire::Mtu;
use mlx_common::hw::command::Opcode;
use mlx_common::hw::qp::{DRAINED_EVENT, migration, state};

use super::command::Command;
use crate::transport::{Migration, QpAttributes, QpState, Transition, Transport};

/// The fields of a context. Those that both chips' masks have alike keep their bits.
pub(crate) mod field {
    pub(crate) use mlx_common::hw::qp::optional::{
        ACK_TIMEOUT, ALTERNATE_PATH, INITIATOR_DEPTH, MIGRATION, MIN_RNR_TIMER, PKEY_INDEX,
        PRIMARY_PATH, QKEY, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, RESPONDER_DEPTH, RETRY_COUNT,
    };

    pub(crate) const PORT: u32 = 1 << 24;
    pub(crate) const RNR_RETRY: u32 = 1 << 25;
    pub(crate) const MTU: u32 = 1 << 26;
    pub(crate) const REMOTE_QPN: u32 = 1 << 27;
    pub(crate) const RECEIVE_PSN: u32 = 1 << 28;
    pub(crate) const SEND_PSN: u32 = 1 << 29;

    pub(crate) const RIGHTS: u32 = REMOTE_READ | REMOTE_WRITE | REMOTE_ATOMIC;
    pub(crate) const RETRIES: u32 = ACK_TIMEOUT | RETRY_COUNT | RNR_RETRY;
    /// The bits of a mailbox's mask that mean the same on both chips.
    pub(crate) const SHARED: u32 = RIGHTS
        | ACK_TIMEOUT
        | ALTERNATE_PATH
        | INITIATOR_DEPTH
        | MIGRATION
        | MIN_RNR_TIMER
        | PKEY_INDEX
        | PRIMARY_PATH
        | QKEY
        | RESPONDER_DEPTH
        | RETRY_COUNT;
}

/// The mailbox of a transition.
pub(crate) struct QpContext {
    /// The optional [`field`]s that the driver asks to set.
    pub mask: u32,
    /// The hardware's code.
    pub transport: u32,
    pub pd: u32,
    pub uar: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
    /// The key that stands for all bus addresses, if the QP may use one.
    pub reserved_key: Option<u32>,
    /// `None` for a code that names no MTU.
    pub mtu: Option<Mtu>,
    /// The deepest responder queue that the driver has provided memory for.
    pub responder_slots: u32,
    /// The rest. Its transport, its MTU and its use of an SRQ are not read.
    pub attributes: QpAttributes,
}

pub(super) fn of(command: &Command) -> Option<Transition> {
    Some(match command.opcode {
        Opcode::Rst2InitQp => Transition::ResetToInit,
        Opcode::Init2InitQp => Transition::InitToInit,
        Opcode::Init2RtrQp => Transition::InitToRtr,
        Opcode::Rtr2RtsQp => Transition::RtrToRts,
        Opcode::Rts2RtsQp => Transition::RtsToRts,
        Opcode::SqErr2RtsQp => Transition::SqeToRts,
        Opcode::Rts2SqdQp => Transition::RtsToSqd {
            notify: command.input_modifier & DRAINED_EVENT != 0,
        },
        Opcode::Sqd2SqdQp => Transition::SqdToSqd,
        Opcode::Sqd2RtsQp => Transition::SqdToRts,
        Opcode::ToErrQp => Transition::ToError,
        Opcode::ToRstQp => Transition::ToReset,
        _ => return None,
    })
}

/// The fields that a transition takes: those that it must, and those of `mask` that it may.
pub(super) fn fields(transition: Transition, transport: Transport, mask: u32) -> u32 {
    use field::*;
    const LIVE: u32 = RIGHTS | QKEY | MIN_RNR_TIMER | ALTERNATE_PATH | MIGRATION;
    const CONNECTION: u32 = PRIMARY_PATH | REMOTE_QPN | RECEIVE_PSN;
    const DEPTHS: u32 = INITIATOR_DEPTH | RESPONDER_DEPTH;
    const RELIABILITY: u32 = RETRIES | DEPTHS | MIN_RNR_TIMER;

    let (required, optional) = match transition {
        Transition::ResetToInit => (PKEY_INDEX | PORT | QKEY | RIGHTS, 0),
        Transition::InitToInit => (0, PKEY_INDEX | PORT | QKEY | RIGHTS),
        Transition::InitToRtr => (
            MTU | CONNECTION | RESPONDER_DEPTH | MIN_RNR_TIMER,
            PKEY_INDEX | PORT | LIVE,
        ),
        Transition::RtrToRts => (SEND_PSN | RETRIES | INITIATOR_DEPTH, LIVE),
        Transition::RtsToRts => (0, LIVE),
        Transition::SqeToRts => (0, RIGHTS | QKEY),
        Transition::SqdToSqd | Transition::SqdToRts => {
            (0, LIVE | PKEY_INDEX | PORT | PRIMARY_PATH | RELIABILITY)
        }
        Transition::RtsToSqd { .. } | Transition::ToError | Transition::ToReset => (0, 0),
    };
    let foreign = match transport {
        Transport::Rc => QKEY,
        Transport::Uc => QKEY | RELIABILITY | REMOTE_READ | REMOTE_ATOMIC,
        Transport::Ud => CONNECTION | RELIABILITY | RIGHTS | ALTERNATE_PATH | MIGRATION,
        // A special QP's number decides its port.
        Transport::Smi | Transport::Gsi => !(PKEY_INDEX | QKEY | MTU | SEND_PSN),
    };
    (required | (optional & mask)) & !foreign
}

/// Copies the named fields, but for the MTU.
pub(super) fn overlay(to: &mut QpAttributes, from: &QpAttributes, fields: u32) {
    macro_rules! copy {
        ($($field:ident => $($part:ident).+,)*) => {
            $(if fields & field::$field != 0 { to.$($part).+ = from.$($part).+; })*
        };
    }
    copy! {
        PORT => path.port,
        PKEY_INDEX => path.pkey_index,
        PRIMARY_PATH => path.address,
        ACK_TIMEOUT => path.ack_timeout,
        ALTERNATE_PATH => alternate,
        MIGRATION => migration,
        MTU => max_message,
        REMOTE_QPN => remote_qpn,
        QKEY => qkey,
        REMOTE_READ => rights.read,
        REMOTE_WRITE => rights.write,
        REMOTE_ATOMIC => rights.atomic,
        INITIATOR_DEPTH => initiator_depth,
        RESPONDER_DEPTH => responder_depth,
        RETRY_COUNT => retry_count,
        RNR_RETRY => rnr_retry,
        MIN_RNR_TIMER => min_rnr_timer,
        SEND_PSN => send_psn,
        RECEIVE_PSN => receive_psn,
    }
}

pub(super) const fn state_code(of: QpState) -> u32 {
    match of {
        QpState::Reset => state::RESET,
        QpState::Init => state::INIT,
        QpState::Rtr => state::RTR,
        QpState::Rts => state::RTS,
        QpState::Draining => state::SQ_DRAINING,
        QpState::Sqd => state::SQ_DRAINED,
        QpState::Sqe => state::SQ_ERROR,
        QpState::Error => state::ERROR,
    }
}

/// The unassigned code counts as migrated.
pub(super) const fn migration_of(code: u32) -> Migration {
    match code {
        migration::ARMED => Migration::Armed,
        migration::REARM => Migration::Rearm,
        _ => Migration::Migrated,
    }
}

pub(super) const fn migration_code(of: Migration) -> u32 {
    match of {
        Migration::Armed => migration::ARMED,
        Migration::Rearm => migration::REARM,
        Migration::Migrated => migration::MIGRATED,
    }
}
