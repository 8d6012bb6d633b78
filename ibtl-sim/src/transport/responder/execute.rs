//! Executing the packet of a connection that is next in sequence.

use ibtl_wire::packet::{AtomicEth, Headers, Operation, Packet, Position, Reth, Service};

use super::{Refusal, Responder};
use crate::transport::qp::Context;
use crate::transport::{Access, Piece, Segment};

/// A send or a write under way.
#[derive(Clone, Copy)]
pub(super) struct Incoming {
    /// Where a write goes. A send goes to the receive in use.
    target: Option<Segment>,
    received: u32,
}

impl From<Reth> for Segment {
    fn from(
        Reth {
            address,
            rkey,
            length,
        }: Reth,
    ) -> Self {
        Self {
            key: rkey.get(),
            address,
            length,
        }
    }
}

fn require(condition: bool) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(Refusal::Invalid)
}

impl Responder {
    /// Executes a packet and moves past it. After `NotReady`, the same packet can be tried again.
    pub(super) fn execute(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let (headers, length) = (packet.headers(), packet.payload().len() as u32);
        let opcode = headers.bth.opcode;
        let (operation, position) = opcode
            .operation()
            .zip(opcode.position())
            .ok_or(Refusal::Invalid)?;
        require(position.starts() == self.incoming.is_none())?;
        require(match (operation, position) {
            (Operation::Send | Operation::Write, Position::First | Position::Middle) => {
                length == context.mtu()
            }
            (Operation::Send | Operation::Write, Position::Last) => {
                (1..=context.mtu()).contains(&length)
            }
            (Operation::Send | Operation::Write, Position::Only) => length <= context.mtu(),
            _ => length == 0,
        })?;

        if let Some(operands) = headers.atomic {
            return self.atomic(context, operation, operands);
        }
        if let (Operation::ReadRequest, Some(reth)) = (operation, headers.reth) {
            return self.read(context, reth.into());
        }
        let fresh = Incoming {
            target: headers.reth.map(Segment::from),
            received: 0,
        };
        let incoming = self.incoming.unwrap_or(fresh);
        require(incoming.target.is_some() == (operation == Operation::Write))?;
        let received = match incoming.target {
            Some(target) => self.write(context, packet, position, target, incoming.received)?,
            None => self.send(context, packet, incoming.received)?,
        };
        self.incoming = (!position.ends()).then_some(Incoming {
            received,
            ..incoming
        });
        self.accept(context, headers, position, received);
        Ok(())
    }

    fn accept(
        &mut self,
        context: &mut Context<'_>,
        headers: &Headers,
        position: Position,
        received: u32,
    ) {
        let is_send = headers.bth.opcode.operation() == Some(Operation::Send);
        if position.ends() && (is_send || headers.immediate.is_some()) {
            let pkey_index = context.attributes.path.pkey_index;
            self.inbox.complete(context, headers, received, pkey_index);
        }
        if context.service() == Service::Rc {
            self.replies.accept(&headers.bth, position.ends());
        }
        self.expected = self.expected.after(1);
    }

    fn send(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        offset: u32,
    ) -> Result<u32, Refusal> {
        self.inbox.claim(context)?;
        let received = self.inbox.store(context, offset, packet.payload())?;
        if let Some(key) = packet.headers().invalidate {
            context
                .adapter
                .invalidate(context.qpn, key)
                .map_err(|_| Refusal::Invalid)?;
        }
        Ok(received)
    }

    fn write(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        position: Position,
        target: Segment,
        offset: u32,
    ) -> Result<u32, Refusal> {
        require(context.attributes.rights.write)?;
        let (length, left) = (packet.payload().len() as u32, target.length - offset);
        require(if position.ends() {
            length == left
        } else {
            length < left
        })?;
        if packet.headers().immediate.is_some() {
            self.inbox.claim(context)?;
        }
        // A write that would overrun its region must change none of it.
        if position == Position::First {
            context
                .check(target, Access::RemoteWrite)
                .map_err(|_| Refusal::Access)?;
        }
        context
            .scatter(
                &[Piece::Memory(target)],
                offset,
                Access::RemoteWrite,
                packet.payload(),
            )
            .map_err(|_| Refusal::Access)?;
        Ok(offset + length)
    }

    fn read(&mut self, context: &mut Context<'_>, source: Segment) -> Result<(), Refusal> {
        require(
            context.attributes.rights.read
                && source.length <= 1 << 31
                && self.replies.has_room(context),
        )?;
        context
            .check(source, Access::RemoteRead)
            .map_err(|_| Refusal::Access)?;
        self.replies.accept_read(context, self.expected, source);
        self.expected = self.expected.after(context.packets(source.length));
        Ok(())
    }

    fn atomic(
        &mut self,
        context: &mut Context<'_>,
        operation: Operation,
        operands: AtomicEth,
    ) -> Result<(), Refusal> {
        let AtomicEth {
            address,
            rkey,
            swap_or_add,
            compare,
        } = operands;
        require(
            context.attributes.rights.atomic
                && address.is_multiple_of(8)
                && self.replies.has_room(context),
        )?;
        let word = [Piece::Memory(Segment {
            key: rkey.get(),
            address,
            length: 8,
        })];
        let mut stored = [0; 8];
        context
            .gather(&word, 0, Access::RemoteAtomic, &mut stored)
            .map_err(|_| Refusal::Access)?;
        let original = u64::from_be_bytes(context.host_order(stored));
        let new = match operation {
            Operation::FetchAdd => Some(original.wrapping_add(swap_or_add)),
            _ => (original == compare).then_some(swap_or_add),
        };
        if let Some(new) = new {
            let stored = context.host_order(new.to_be_bytes());
            context
                .scatter(&word, 0, Access::RemoteAtomic, &stored)
                .map_err(|_| Refusal::Access)?;
        }
        self.replies.accept_atomic(context, self.expected, original);
        self.expected = self.expected.after(1);
        Ok(())
    }
}
