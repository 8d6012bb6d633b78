//! The receive side of a queue pair: which packet is next, and what a refusal leads to.

mod execute;
mod inbox;
mod replies;

use ibtl_wire::Psn;
use ibtl_wire::packet::{Grh, Nak, Packet, Service};

use super::qp::Context;
use super::{Failure, QpEvent, Transport, Violation};
use execute::Incoming;
use inbox::Inbox;
use replies::Replies;

/// Why a packet in sequence was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    /// No receive is posted.
    NotReady,
    /// The packet is malformed, or asks for more than the connection allows.
    Invalid,
    /// Its key, range or rights are wrong.
    Access,
    /// The receive that it was to fill is at fault.
    Receive(Failure),
}

impl Refusal {
    /// On RC: the NAK, the status of the receive in use, and the event if none is in use.
    fn consequences(self) -> (Nak, Failure, QpEvent) {
        match self {
            Self::Access => (
                Nak::RemoteAccess,
                Failure::LocalAccess,
                QpEvent::AccessViolation,
            ),
            Self::Invalid | Self::NotReady => (
                Nak::InvalidRequest,
                Failure::RemoteInvalidRequest,
                QpEvent::InvalidRequest,
            ),
            Self::Receive(failure @ Failure::LocalLength) => {
                (Nak::InvalidRequest, failure, QpEvent::InvalidRequest)
            }
            Self::Receive(failure) => (Nak::RemoteOperation, failure, QpEvent::InvalidRequest),
        }
    }
}

pub(super) struct Responder {
    expected: Psn,
    /// The message whose first packet has arrived, and whose last has not.
    incoming: Option<Incoming>,
    inbox: Inbox,
    replies: Replies,
    /// A NAK has named the expected packet. Later ones are dropped in silence until it comes.
    nak_sent: bool,
    /// A refusal that ends the connection, once the replies before it and its own NAK are out.
    fatal: Option<(Psn, Refusal)>,
}

impl Responder {
    pub(super) fn new(expected: Psn) -> Self {
        Self {
            expected,
            incoming: None,
            inbox: Inbox::default(),
            replies: Replies::default(),
            nak_sent: false,
            fatal: None,
        }
    }

    pub(super) fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// Fails the receive in use with `first`, and flushes the rest of the queue.
    pub(super) fn flush(&mut self, context: &mut Context<'_>, first: Failure) {
        self.inbox.flush(context, first);
        *self = Self::new(self.expected);
    }

    /// Takes a request of the queue pair's service. An error is that of the receive in use.
    pub(super) fn receive(
        &mut self,
        context: &mut Context<'_>,
        port: u8,
        packet: &Packet<'_>,
    ) -> Result<(), Failure> {
        let outcome = match context.service() {
            Service::Rc => {
                self.receive_reliable(context, packet);
                Ok(())
            }
            Service::Uc => self.receive_unreliable(context, packet),
            _ => self.receive_datagram(context, port, packet),
        };
        match outcome {
            Err(Refusal::Receive(failure)) if failure != Failure::LocalLength => Err(failure),
            // An unreliable service drops what a sender can cause, and keeps the receive.
            _ => Ok(()),
        }
    }

    fn receive_reliable(&mut self, context: &mut Context<'_>, packet: &Packet<'_>) {
        let psn = packet.headers().bth.psn;
        if self.fatal.is_some() {
            return;
        }
        if psn.precedes(self.expected) {
            return self
                .replies
                .answer_duplicate(context, packet.headers(), self.expected);
        }
        if psn != self.expected {
            if !std::mem::replace(&mut self.nak_sent, true) {
                self.replies.report_gap(self.expected);
            }
            return;
        }
        self.nak_sent = false;
        match self.execute(context, packet) {
            Ok(()) => {}
            Err(Refusal::NotReady) => {
                self.nak_sent = true;
                self.replies
                    .report_not_ready(psn, context.attributes.min_rnr_timer);
            }
            Err(refusal) => self.fatal = Some((psn, refusal)),
        }
    }

    /// A gap or a refusal loses the message, and the next first packet starts afresh.
    fn receive_unreliable(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let bth = packet.headers().bth;
        if bth.psn != self.expected
            || bth
                .opcode
                .position()
                .is_some_and(|position| position.starts())
        {
            self.incoming = None;
            self.expected = bth.psn;
        }
        self.execute(context, packet)
            .inspect_err(|_| self.incoming = None)
    }

    fn receive_datagram(
        &mut self,
        context: &mut Context<'_>,
        port: u8,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let pkey_index = context
            .admit_datagram(port, packet)
            .ok_or(Refusal::Invalid)?;
        self.inbox.claim(context).inspect_err(|_| {
            if context.attributes.transport == Transport::Smi {
                context.adapter.count_violation(
                    port,
                    Violation::ManagementDropped,
                    packet.headers(),
                );
            }
        })?;
        let length = self
            .inbox
            .store(context, Grh::LEN as u32, packet.payload())?;
        if let Some(grh) = packet.grh_bytes() {
            self.inbox.store(context, 0, grh)?;
        }
        self.inbox
            .complete(context, packet.headers(), length, pkey_index);
        Ok(())
    }

    /// The next RC response. An error with it ends the connection, and is that of the receive in use.
    pub(super) fn next_reply(
        &mut self,
        context: &mut Context<'_>,
    ) -> Option<(Vec<u8>, Result<(), Failure>)> {
        let (psn, refusal) = match self.replies.next_data(context) {
            Some(Ok(packet)) => return Some((packet, Ok(()))),
            Some(Err(psn)) => (psn, Refusal::Access),
            None if self.fatal.is_none() => {
                return Some((self.replies.next_verdict(context)?, Ok(())));
            }
            None => self.fatal?,
        };
        let (nak, failure, event) = refusal.consequences();
        let is_reported = self.inbox.is_claimed() && self.fatal == Some((psn, refusal));
        if !is_reported {
            context.adapter.raise(context.qpn, event);
        }
        let failure = if is_reported {
            failure
        } else {
            Failure::Flushed
        };
        Some((self.replies.refuse(context, psn, nak), Err(failure)))
    }
}
