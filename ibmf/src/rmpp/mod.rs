//! The reliable multi-packet protocol: one direction of one transfer, with no I/O and no clock.

mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use ibtl_wire::mad::{Mad, RmppStatus, RmppType};

pub(crate) use receiver::{Progress, Receiver};
pub(crate) use sender::Sender;

use crate::Error;

/// A receiver's word: all through `segment` has come, and all through `window` may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ack {
    pub segment: u32,
    pub window: u32,
}

impl Ack {
    /// Turns a two-sided transfer round, once its request has been acknowledged.
    pub const TURN: Self = Self {
        segment: 0,
        window: 1,
    };

    /// The datagram that says it, in reply to `cause`.
    pub fn answering(self, cause: &Mad) -> Mad {
        let mut mad = cause.to_rmpp(RmppType::ACK);
        mad.set_method(cause.method().reversed())
            .set_segment(self.segment)
            .set_window_last(self.window);
        mad
    }
}

/// What a datagram is to RMPP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    /// No part of a transfer.
    Plain,
    Data,
    Ack(Ack),
    /// A STOP or an ABORT. However faulty, it is never answered, so two ends cannot trade them.
    Halt(RmppStatus),
    /// Its header breaks a rule.
    Faulty(RmppStatus),
}

impl Packet {
    pub fn of(mad: &Mad) -> Self {
        let (kind, status) = (mad.rmpp_type(), mad.rmpp_status());
        if !mad.class().has_rmpp() || !mad.is_rmpp_active() {
            return Self::Plain;
        }
        let (segment, window) = (mad.segment(), mad.window_last());
        Self::Faulty(match kind {
            RmppType::STOP | RmppType::ABORT => return Self::Halt(status),
            _ if mad.rmpp_version() != Mad::RMPP_VERSION => RmppStatus::BAD_VERSION,
            RmppType::DATA | RmppType::ACK if status != RmppStatus::NORMAL => {
                RmppStatus::BAD_STATUS
            }
            RmppType::DATA if segment == 0 || mad.is_first_segment() != (segment == 1) => {
                RmppStatus::BAD_SEGMENT
            }
            RmppType::DATA => return Self::Data,
            RmppType::ACK if window < segment => RmppStatus::WINDOW_TOO_SMALL,
            RmppType::ACK => return Self::Ack(Ack { segment, window }),
            _ => RmppStatus::BAD_TYPE,
        })
    }
}

/// The STOP or ABORT that tells the peer of `error`, with the method of `headers`.
pub(crate) fn halt(headers: &Mad, error: Error) -> Mad {
    let (kind, status) = match error {
        Error::BadTransfer(status) => (RmppType::ABORT, status),
        _ => (RmppType::STOP, RmppStatus::NO_RESOURCES),
    };
    let mut mad = headers.to_rmpp(kind);
    mad.set_rmpp_status(status);
    mad
}

/// [`halt`], in reply to the peer's datagram `cause`.
pub(crate) fn halt_answering(cause: &Mad, error: Error) -> Mad {
    let mut mad = halt(cause, error);
    mad.set_method(cause.method().reversed());
    mad
}

/// The class's own header, which each segment repeats and the payload lengths count.
fn class_header_len(mad: &Mad) -> usize {
    Mad::RMPP_PAYLOAD - mad.data().len()
}
