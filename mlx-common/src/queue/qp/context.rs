//! A queue pair's attributes, to and from its context.

use ibtl_ci::{
    Access, AckTimeout, AddressVector, AlternatePath, Error, Migration, Modify, QpAttributes,
    QpState, RnrTimer, Transport,
};
use ibtl_wire::{Mtu, Psn, QKey, Qpn, ServiceLevel};

use super::management::MAX_MESSAGE;
use super::{QpChip, Transition};
use crate::hw::qp::{mailbox, migration, optional, state, transport};
use crate::hw::{Field, Flag};
use crate::queue::address::{read_route, write_route};

/// Declares [`ContextLayout`], and the macro that fills it from a chip's constants of those names.
macro_rules! context_layout {
    ($($name:ident: $kind:ty,)*) => {
        /// Where a chip keeps the fields that both contexts have. [`context_of!`](crate::context_of)
        /// makes one.
        #[allow(missing_docs, non_snake_case, reason = "they are named as in the layouts")]
        pub struct ContextLayout {
            $(pub $name: $kind,)*
            pub PRIMARY_PATH: usize,
            pub ALTERNATE_PATH: usize,
            pub PKEY_INDEX: Field,
            pub ACK_TIMEOUT: Field,
        }

        /// The [`ContextLayout`](crate::queue::ContextLayout) of a chip's `hw::qp` module.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! context_of {
            ($chip:ident) => {
                $crate::queue::ContextLayout {
                    $($name: $chip::$name,)*
                    PRIMARY_PATH: $chip::PRIMARY_PATH.offset(),
                    ALTERNATE_PATH: $chip::ALTERNATE_PATH.offset(),
                    PKEY_INDEX: $chip::path::PKEY_INDEX,
                    ACK_TIMEOUT: $chip::path::ACK_TIMEOUT,
                }
            };
        }
    };
}

context_layout! {
    STATE: Field, TRANSPORT: Field, MIGRATION: Field, PD: Field, UAR: Field,
    MTU: Field, LOG_MAX_MESSAGE: Field, LOCAL_QPN: Field, REMOTE_QPN: Field, QKEY: Field,
    SEND_CQ: Field, RECEIVE_CQ: Field, HAS_SRQ: Flag, SRQ: Field, NO_CREDITS: Flag,
    NEXT_SEND_PSN: Field, NEXT_RECEIVE_PSN: Field, RETRY_COUNT: Field, MIN_RNR_TIMER: Field,
    LOG_INITIATOR_DEPTH: Field, LOG_RESPONDER_DEPTH: Field,
    REMOTE_READ: Flag, REMOTE_WRITE: Flag, REMOTE_ATOMIC: Flag,
}

/// The state codes.
const STATES: [(QpState, u32); 8] = [
    (QpState::Reset, state::RESET),
    (QpState::Init, state::INIT),
    (QpState::Rtr, state::RTR),
    (QpState::Rts, state::RTS),
    (QpState::SendQueueError, state::SQ_ERROR),
    (QpState::SendQueueDrained, state::SQ_DRAINED),
    (QpState::Error, state::ERROR),
    (QpState::SendQueueDraining, state::SQ_DRAINING),
];

const MIGRATIONS: [(Migration, u32); 3] = [
    (Migration::Armed, migration::ARMED),
    (Migration::Rearm, migration::REARM),
    (Migration::Migrated, migration::MIGRATED),
];

const RIGHTS: u32 = optional::REMOTE_READ | optional::REMOTE_WRITE | optional::REMOTE_ATOMIC;

/// The optional fields that a change of each attribute sets, on both chips.
const OPTIONAL: [(Modify, u32); 11] = [
    (Modify::PKEY_INDEX, optional::PKEY_INDEX),
    (Modify::QKEY, optional::QKEY),
    (Modify::ACCESS, RIGHTS),
    (Modify::PATH, optional::PRIMARY_PATH),
    (Modify::RESPONDER_DEPTH, optional::RESPONDER_DEPTH | RIGHTS),
    (Modify::INITIATOR_DEPTH, optional::INITIATOR_DEPTH),
    (Modify::RNR_TIMER, optional::MIN_RNR_TIMER),
    (Modify::ACK_TIMEOUT, optional::ACK_TIMEOUT),
    (Modify::RETRY_COUNT, optional::RETRY_COUNT),
    (Modify::ALTERNATE_PATH, optional::ALTERNATE_PATH),
    (Modify::MIGRATION, optional::MIGRATION),
];

fn code_of<T: PartialEq>(table: &[(T, u32)], value: &T) -> u32 {
    let row = table.iter().find(|(known, _)| known == value);
    row.map_or(0, |&(_, code)| code)
}

fn meaning_of<T: Copy>(table: &[(T, u32)], code: u32) -> Option<T> {
    let row = table.iter().find(|&&(_, known)| known == code);
    row.map(|&(value, _)| value)
}

/// The mailbox of a transition. It is whole, and the card takes only what applies.
pub(super) fn encode<C: QpChip>(
    chip: &C,
    memory: &C::QpMemory,
    transition: &Transition<'_>,
    attributes: &QpAttributes,
) -> [u8; mailbox::SIZE] {
    let mut bytes = [0; mailbox::SIZE];
    let context = mailbox::CONTEXT.of_mut(&mut bytes);
    write_identity(chip, context, transition);
    write_attributes::<C>(context, transition, attributes);
    write_paths(chip, context, transition, attributes);
    let own = chip.finish_context(context, memory, transition, attributes);
    let changed = OPTIONAL
        .iter()
        .filter(|(change, _)| transition.changed.contains(*change));
    mailbox::OPTIONAL.set(&mut bytes, changed.fold(own, |all, (_, bits)| all | bits));
    bytes
}

fn write_identity<C: QpChip>(chip: &C, context: &mut [u8], transition: &Transition<'_>) {
    let (at, qp) = (&C::CONTEXT, transition.qp);
    let service = match qp.transport {
        Transport::Rc => transport::RC,
        Transport::Uc => transport::UC,
        Transport::Ud => transport::UD,
        _ => transport::MLX,
    };
    at.STATE.set(context, code_of(&STATES, &transition.to));
    at.TRANSPORT.set(context, service);
    at.PD.set(context, qp.pd.0);
    at.UAR.set(context, chip.device().uar().index);
    at.LOCAL_QPN.set(context, qp.number.get());
    at.SEND_CQ.set(context, qp.send_cq);
    at.RECEIVE_CQ.set(context, qp.receive_cq);
    at.HAS_SRQ.set(context, qp.srq.is_some());
    at.NO_CREDITS.set(context, qp.srq.is_some());
    at.SRQ.set(context, qp.srq.unwrap_or(0));

    let info = chip.device().info();
    let port_mtu = match info.features.contains(ibtl_ci::Features::MTU_4096) {
        true => Mtu::Bytes4096,
        false => Mtu::Bytes2048,
    };
    at.MTU.set(context, port_mtu.code().into());
    let log_max_message = match qp.transport {
        Transport::Rc | Transport::Uc => info.max_message.max(1).ilog2(),
        Transport::Ud => port_mtu.bytes().ilog2(),
        _ => MAX_MESSAGE.bytes().ilog2(),
    };
    at.LOG_MAX_MESSAGE.set(context, log_max_message);
}

fn write_attributes<C: QpChip>(
    context: &mut [u8],
    transition: &Transition<'_>,
    given: &QpAttributes,
) {
    let at = &C::CONTEXT;
    // The card moves this state by itself, so an earlier setting must not come back.
    let migration = given.only(transition.changed).migration;
    let migration = code_of(&MIGRATIONS, &migration.unwrap_or(Migration::Migrated));
    let round_up = |depth: u8| u32::from(depth).next_power_of_two().ilog2();
    for (field, value) in [
        (at.MIGRATION, Some(migration)),
        (at.MTU, given.mtu.map(|mtu| mtu.code().into())),
        (at.QKEY, given.qkey.map(QKey::get)),
        (at.REMOTE_QPN, given.remote_qpn.map(Qpn::get)),
        (at.NEXT_SEND_PSN, given.send_psn.map(Psn::get)),
        (at.NEXT_RECEIVE_PSN, given.receive_psn.map(Psn::get)),
        (at.RETRY_COUNT, given.retry_count.map(u32::from)),
        (
            at.MIN_RNR_TIMER,
            given.rnr_timer.map(|timer| timer.code().into()),
        ),
        (
            at.LOG_INITIATOR_DEPTH,
            given.initiator_depth.map(|depth| depth.max(1).ilog2()),
        ),
        (at.LOG_RESPONDER_DEPTH, given.responder_depth.map(round_up)),
    ] {
        if let Some(value) = value {
            field.set(context, value);
        }
    }
    // A depth's logarithm cannot say 0, so the rights that need a depth go instead.
    let serves = transition.qp.transport == Transport::Rc && given.responder_depth != Some(0);
    let allows = |right| given.access.unwrap_or_default().contains(right);
    at.REMOTE_WRITE.set(context, allows(Access::REMOTE_WRITE));
    at.REMOTE_READ
        .set(context, serves && allows(Access::REMOTE_READ));
    at.REMOTE_ATOMIC
        .set(context, serves && allows(Access::REMOTE_ATOMIC));
}

fn write_paths<C: QpChip>(
    chip: &C,
    context: &mut [u8],
    transition: &Transition<'_>,
    given: &QpAttributes,
) {
    let at = &C::CONTEXT;
    let mut write =
        |offset: usize, port, pkey_index: u16, way: Option<&AddressVector>, timeout: AckTimeout| {
            let path = &mut context[offset..];
            if let Some(way) = way {
                write_route(chip, path, way);
            }
            C::write_port(
                path,
                port,
                way.map_or(ServiceLevel::default(), |way| way.service_level),
            );
            at.PKEY_INDEX.set(path, pkey_index.into());
            at.ACK_TIMEOUT.set(path, timeout.code().into());
        };
    let port = transition
        .qp
        .transport
        .special_port()
        .or(given.port)
        .unwrap_or(1);
    let timeout = given.ack_timeout.unwrap_or(AckTimeout::NEVER);
    write(
        at.PRIMARY_PATH,
        port,
        given.pkey_index.unwrap_or(0),
        given.path.as_ref(),
        timeout,
    );
    if let Some(other) = &given.alternate_path {
        write(
            at.ALTERNATE_PATH,
            other.port,
            other.pkey_index,
            Some(&other.path),
            other.ack_timeout,
        );
    }
}

/// The state in a queried context, and the attributes that `transport` has.
pub(super) fn decode<C: QpChip>(
    context: &[u8],
    transport: Transport,
) -> Result<(QpState, QpAttributes), Error> {
    let at = &C::CONTEXT;
    let state = meaning_of(&STATES, at.STATE.get(context)).ok_or(Error::UnusableDevice {
        cause: "it reports a queue pair state that does not exist",
    })?;
    let [primary, alternate] = [at.PRIMARY_PATH, at.ALTERNATE_PATH].map(|offset| {
        let path = &context[offset..];
        let (port, level) = C::read_port(path);
        let mut way = AlternatePath::new(port, read_route::<C>(path, level));
        way.pkey_index = at.PKEY_INDEX.get(path) as u16;
        way.ack_timeout = AckTimeout::from_code(at.ACK_TIMEOUT.get(path) as u8);
        way
    });
    let mut found = QpAttributes::new()
        .port(transport.special_port().unwrap_or(primary.port))
        .pkey_index(primary.pkey_index)
        .send_psn(Psn::new(at.NEXT_SEND_PSN.get(context)));
    if !transport.is_connected() {
        return Ok((state, found.qkey(QKey::new(at.QKEY.get(context)))));
    }

    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, at.REMOTE_READ.get(context));
    access.set(Access::REMOTE_WRITE, at.REMOTE_WRITE.get(context));
    access.set(Access::REMOTE_ATOMIC, at.REMOTE_ATOMIC.get(context));
    found = found
        .access(access)
        .path(primary.path)
        .remote_qpn(Qpn::new(at.REMOTE_QPN.get(context)))
        .receive_psn(Psn::new(at.NEXT_RECEIVE_PSN.get(context)));
    found.mtu = Mtu::from_code(at.MTU.get(context) as u8);
    found.migration = meaning_of(&MIGRATIONS, at.MIGRATION.get(context));
    found.alternate_path = alternate.path.lid.is_unicast().then_some(alternate);
    if transport == Transport::Rc {
        found = found
            .initiator_depth(1 << at.LOG_INITIATOR_DEPTH.get(context))
            .responder_depth(1 << at.LOG_RESPONDER_DEPTH.get(context))
            .rnr_timer(RnrTimer::from_code(at.MIN_RNR_TIMER.get(context) as u8))
            .ack_timeout(primary.ack_timeout)
            .retry_count(at.RETRY_COUNT.get(context) as u8)
            .rnr_retry(C::read_rnr_retry(context));
    }
    Ok((state, found))
}
