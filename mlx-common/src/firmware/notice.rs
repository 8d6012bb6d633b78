//! Which events the card is asked for, and what each entry means.

use ibtl_ci::driver::Event;
use ibtl_ci::{CqEvent, PortEvent, QpEvent, SrqEvent};
use ibtl_wire::Qpn;

use crate::hw::eqe::{self, EventType};

/// An [`Event`] in a few bytes, for the backlog.
#[derive(Clone, Copy, Debug)]
pub(super) enum Notice {
    Completion(u32),
    Cq(u32, CqEvent),
    Qp(u32, QpEvent),
    Srq(u32, SrqEvent),
    Port(u8, PortEvent),
}

impl From<Notice> for Event {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Completion(cqn) => Self::Completion(cqn),
            Notice::Cq(cqn, event) => Self::Cq(cqn, event),
            Notice::Qp(qpn, event) => Self::Qp(Qpn::new(qpn), event),
            Notice::Srq(srqn, event) => Self::Srq(srqn, event),
            Notice::Port(port, event) => Self::Port(port, event),
        }
    }
}

const QP_EVENTS: [(EventType, QpEvent); 8] = [
    (EventType::PathMigrated, QpEvent::PathMigrated),
    (EventType::CommunicationEstablished, QpEvent::Established),
    (EventType::SendQueueDrained, QpEvent::SendQueueDrained),
    (EventType::QpCatastrophic, QpEvent::Fatal),
    (EventType::PathMigrationFailed, QpEvent::PathMigrationFailed),
    (EventType::QpInvalidRequest, QpEvent::InvalidRequest),
    (EventType::QpAccessViolation, QpEvent::AccessViolation),
    (EventType::LastWqeReached, QpEvent::LastWqeReached),
];

/// The mask of the events that MAP_EQ routes to the queue. Completions come by each CQ's context.
pub(crate) fn routed_events(srqs: bool) -> u64 {
    use EventType::*;
    let all = (QP_EVENTS.map(|(kind, _)| kind).into_iter()).chain([
        CqError,
        LocalCatastrophic,
        PortChange,
        Command,
        SrqCatastrophic,
        SrqLimit,
    ]);
    all.filter(|kind| srqs || !matches!(kind, LastWqeReached | SrqCatastrophic | SrqLimit))
        .fold(0, |mask, kind| mask | kind.mask())
}

/// What an entry says about a queue or a port.
pub(super) fn notice_of(kind: EventType, entry: &[u8]) -> Option<Notice> {
    let number = eqe::NUMBER.get(entry);
    let port = eqe::PORT.get(entry) as u8;
    Some(match kind {
        EventType::Completion => Notice::Completion(number),
        EventType::CqError => match eqe::CQ_SYNDROME.get(entry) {
            eqe::CQ_OVERRUN => Notice::Cq(number, CqEvent::Overrun),
            _ => Notice::Cq(number, CqEvent::Fatal),
        },
        EventType::SrqLimit => Notice::Srq(number, SrqEvent::LimitReached),
        EventType::SrqCatastrophic => Notice::Srq(number, SrqEvent::Fatal),
        EventType::PortChange => match eqe::SUBTYPE.get(entry) {
            eqe::PORT_ACTIVE => Notice::Port(port, PortEvent::Active),
            eqe::PORT_DOWN => Notice::Port(port, PortEvent::Down),
            _ => return None,
        },
        _ => Notice::Qp(number, QP_EVENTS.iter().find(|row| row.0 == kind)?.1),
    })
}
