//! What a packet is: its transport service, its operation and its place in a message.

use core::fmt;

/// The transport services that these formats cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
}

/// What the message that a packet belongs to does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Data for a posted receive.
    Send,
    /// Data for a region.
    Write,
    /// A request for a region's data.
    ReadRequest,
    /// That data.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    /// The value that an atomic request found.
    AtomicAcknowledge,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// It starts the message, and more follow.
    First,
    /// It neither starts nor ends it.
    Middle,
    /// It ends a message of several packets.
    Last,
    /// It is the whole message.
    Only,
}

impl Position {
    /// The place of a packet that does or does not start and end its message.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// Whether the packet starts its message.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends its message.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// The extra word that a message's final packet may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    /// Immediate data.
    Immediate,
    /// A key to invalidate.
    Invalidate,
}

type Meaning = (Operation, Position, Option<Trailer>);

/// The meaning of an opcode's low five bits, which is the same for every service.
const MEANINGS: [Option<Meaning>; 24] = {
    use {Operation::*, Position::*, Trailer::*};
    [
        Some((Send, First, None)),
        Some((Send, Middle, None)),
        Some((Send, Last, None)),
        Some((Send, Last, Some(Immediate))),
        Some((Send, Only, None)),
        Some((Send, Only, Some(Immediate))),
        Some((Write, First, None)),
        Some((Write, Middle, None)),
        Some((Write, Last, None)),
        Some((Write, Last, Some(Immediate))),
        Some((Write, Only, None)),
        Some((Write, Only, Some(Immediate))),
        Some((ReadRequest, Only, None)),
        Some((ReadResponse, First, None)),
        Some((ReadResponse, Middle, None)),
        Some((ReadResponse, Last, None)),
        Some((ReadResponse, Only, None)),
        Some((Acknowledge, Only, None)),
        Some((AtomicAcknowledge, Only, None)),
        Some((CompareSwap, Only, None)),
        Some((FetchAdd, Only, None)),
        None,
        Some((Send, Last, Some(Invalidate))),
        Some((Send, Only, Some(Invalidate))),
    ]
};

/// The first byte of the base transport header. Any value can arrive, so most questions about it
/// answer `None` for one that RC, UC and UD do not define.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode(u8);

impl Opcode {
    /// An ACK or a NAK.
    pub const RC_ACKNOWLEDGE: Self = Self(0x11);
    /// A datagram.
    pub const UD_SEND_ONLY: Self = Self(0x64);
    /// A datagram with immediate data.
    pub const UD_SEND_ONLY_IMMEDIATE: Self = Self(0x65);
    const SERVICE_MASK: u8 = 0xe0;

    /// Wraps a byte.
    pub const fn new(value: u8) -> Self {
        Self(value)
    }

    /// The byte.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// The opcode with this meaning, if the service has one.
    pub fn of(
        service: Service,
        operation: Operation,
        position: Position,
        trailer: Option<Trailer>,
    ) -> Option<Self> {
        let meaning = Some((operation, position, trailer));
        let index = MEANINGS.iter().position(|known| *known == meaning)?;
        let opcode = Self(service as u8 | index as u8);
        opcode.meaning().map(|_| opcode)
    }

    /// The transport service.
    pub fn service(self) -> Option<Service> {
        [Service::Rc, Service::Uc, Service::Ud]
            .into_iter()
            .find(|&service| service as u8 == self.0 & Self::SERVICE_MASK)
    }

    /// What the message does.
    pub fn operation(self) -> Option<Operation> {
        Some(self.meaning()?.0)
    }

    /// The packet's place in the message.
    pub fn position(self) -> Option<Position> {
        Some(self.meaning()?.1)
    }

    /// The extra word that the packet carries.
    pub fn trailer(self) -> Option<Trailer> {
        self.meaning()?.2
    }

    fn meaning(self) -> Option<Meaning> {
        let meaning = (*MEANINGS.get(usize::from(self.0 & !Self::SERVICE_MASK))?)?;
        match (self.service()?, meaning) {
            (Service::Rc, _)
            | (
                Service::Uc,
                (Operation::Send | Operation::Write, _, None | Some(Trailer::Immediate)),
            )
            | (Service::Ud, (Operation::Send, Position::Only, None | Some(Trailer::Immediate))) => {
                Some(meaning)
            }
            _ => None,
        }
    }

    /// Which extended headers follow the base one.
    pub(super) fn extensions(self) -> Extensions {
        use Operation::*;
        let Some((operation, position, trailer)) = self.meaning() else {
            return Extensions::default();
        };
        Extensions {
            deth: self.service() == Some(Service::Ud),
            reth: matches!(operation, Write | ReadRequest) && position.starts(),
            atomic: matches!(operation, CompareSwap | FetchAdd),
            aeth: matches!(operation, ReadResponse | Acknowledge | AtomicAcknowledge)
                && position != Position::Middle,
            original: operation == AtomicAcknowledge,
            immediate: trailer == Some(Trailer::Immediate),
            invalidate: trailer == Some(Trailer::Invalidate),
        }
    }
}

/// The extended headers of one opcode, in the order of the wire.
#[derive(Default)]
pub(super) struct Extensions {
    pub deth: bool,
    pub reth: bool,
    pub atomic: bool,
    pub aeth: bool,
    pub original: bool,
    pub immediate: bool,
    pub invalidate: bool,
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(service), Some((operation, position, trailer))) =
            (self.service(), self.meaning())
        else {
            return write!(f, "opcode {:#04x}", self.0);
        };
        f.write_str(match service {
            Service::Rc => "RC",
            Service::Uc => "UC",
            Service::Ud => "UD",
        })?;
        write!(f, " {operation:?}")?;
        if matches!(
            operation,
            Operation::Send | Operation::Write | Operation::ReadResponse
        ) {
            write!(f, " {position:?}")?;
        }
        trailer.map_or(Ok(()), |trailer| write!(f, " with {trailer:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opcodes_have_their_standard_numbers() {
        use {Operation::*, Position::*, Service::*, Trailer::*};
        let number = |s, o, p, t| Opcode::of(s, o, p, t).map(Opcode::get);
        assert_eq!(number(Rc, Write, Last, Some(Immediate)), Some(0x09));
        assert_eq!(number(Rc, ReadResponse, Only, None), Some(0x10));
        assert_eq!(number(Rc, FetchAdd, Only, None), Some(0x14));
        assert_eq!(number(Rc, Send, Only, Some(Invalidate)), Some(0x17));
        assert_eq!(number(Uc, Write, Only, Some(Immediate)), Some(0x2b));
        assert_eq!(number(Ud, Send, Only, Some(Immediate)), Some(0x65));
        assert_eq!(number(Uc, ReadRequest, Only, None), None);
        assert_eq!(number(Ud, Send, First, None), None);
    }

    #[test]
    fn rc_has_23_opcodes_uc_12_and_ud_2() {
        let count = |service| {
            (0..=u8::MAX)
                .map(Opcode::new)
                .filter(|opcode| opcode.operation().is_some() && opcode.service() == Some(service))
                .count()
        };
        assert_eq!(
            [Service::Rc, Service::Uc, Service::Ud].map(count),
            [23, 12, 2]
        );
    }
}
