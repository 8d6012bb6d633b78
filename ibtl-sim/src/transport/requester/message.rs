//! One send request: whether it is valid, and what each of its packets holds.

use ibtl_wire::packet::{AtomicEth, Opcode, Operation, Position, Reth, Trailer};

use super::psn;
use crate::transport::datagram::MAX_RAW_LEN;
use crate::transport::memory::total_length;
use crate::transport::qp::Context;
use crate::transport::route::Payload;
use crate::transport::{Access, Failure, Piece, Remote, SendRequest, Transport, Work};

impl Work {
    /// Whether its response carries data, which no plain acknowledgement can stand for.
    pub(super) fn fetches(self) -> bool {
        matches!(
            self,
            Self::Read(_) | Self::CompareSwap { .. } | Self::FetchAdd { .. }
        )
    }

    pub(super) fn consumes_receive(self) -> bool {
        matches!(
            self,
            Self::Send { .. }
                | Self::SendInvalidate(_)
                | Self::Write {
                    immediate: Some(_),
                    ..
                }
        )
    }

    fn suits(self, transport: Transport) -> bool {
        match self {
            Self::Send { .. } | Self::Write { .. } => {
                matches!(transport, Transport::Rc | Transport::Uc)
            }
            Self::Datagram { .. } => transport == Transport::Ud,
            Self::Raw(_) => matches!(transport, Transport::Smi | Transport::Gsi),
            _ => transport == Transport::Rc,
        }
    }
}

/// Checks a request before any of it is sent, and gives its length.
pub(super) fn validate(context: &mut Context<'_>, request: &SendRequest) -> Result<u32, Failure> {
    let lengths = match request.work {
        Work::Invalid(failure) => return Err(failure),
        work if !work.suits(context.attributes.transport) => return Err(Failure::LocalQpOperation),
        Work::CompareSwap { .. } | Work::FetchAdd { .. } => 8..=8,
        Work::Datagram { .. } => 0..=context.mtu().min(context.attributes.max_message),
        Work::Raw(_) => 0..=MAX_RAW_LEN,
        _ => 0..=context.attributes.max_message.min(1 << 31),
    };
    let length = u32::try_from(total_length(&request.data)).ok();
    let length = length
        .filter(|length| lengths.contains(length))
        .ok_or(Failure::LocalLength)?;

    for piece in &request.data {
        match (piece, request.work.fetches()) {
            (Piece::Memory(segment), false) => context
                .check(*segment, Access::LocalRead)
                .map_err(|_| Failure::LocalProtection)?,
            (Piece::Inline(bytes), true) if !bytes.is_empty() => {
                return Err(Failure::LocalQpOperation);
            }
            // A real card finds a bad place for a response only when it comes, so an atomic with a
            // wrong local key still changes the peer's memory.
            _ => {}
        }
    }
    Ok(length)
}

/// A request that has started.
pub(super) struct Message {
    pub request: SendRequest,
    pub length: u32,
    /// Its sequence numbers are `first..end`.
    pub first: u64,
    pub end: u64,
    /// How many receives the connection has consumed once this message is through.
    pub receives_needed: u64,
}

impl Message {
    pub(super) fn new(
        context: &Context<'_>,
        request: SendRequest,
        length: u32,
        first: u64,
        receives_needed: u64,
    ) -> Self {
        let packets = match request.work {
            Work::Raw(_) => 1,
            _ => context.packets(length),
        };
        Self {
            request,
            length,
            first,
            end: first + u64::from(packets),
            receives_needed,
        }
    }

    /// The offset and the length of the bytes that belong to one sequence number.
    pub(super) fn part(&self, context: &Context<'_>, sequence: u64) -> (u32, u32) {
        let offset = (sequence - self.first) as u32 * context.mtu();
        (offset, context.mtu().min(self.length - offset))
    }

    /// The packet with this sequence number. A read asks for what is left from there on.
    pub(super) fn packet(
        &self,
        context: &mut Context<'_>,
        sequence: u64,
        ack_request: bool,
    ) -> Result<Vec<u8>, Failure> {
        let request = &self.request;
        let atomic = |Remote { address, rkey }, swap_or_add, compare| {
            Some(AtomicEth {
                address,
                rkey,
                swap_or_add,
                compare,
            })
        };
        let (mut target, mut operands, mut immediate, mut invalidate) = (None, None, None, None);
        let operation = match request.work {
            Work::Datagram { to, immediate } => {
                return context.datagram(request, self.length, to, immediate, psn(sequence));
            }
            Work::Raw(route) => return context.raw(request, self.length, route),
            Work::Local | Work::Invalid(_) => return Err(Failure::LocalQpOperation),
            Work::Send { immediate: data } => {
                immediate = data;
                Operation::Send
            }
            Work::SendInvalidate(key) => {
                invalidate = Some(key);
                Operation::Send
            }
            Work::Write {
                remote,
                immediate: data,
            } => {
                (target, immediate) = (Some(remote), data);
                Operation::Write
            }
            Work::Read(remote) => {
                target = Some(remote);
                Operation::ReadRequest
            }
            Work::CompareSwap {
                remote,
                compare,
                swap,
            } => {
                operands = atomic(remote, swap, compare);
                Operation::CompareSwap
            }
            Work::FetchAdd { remote, add } => {
                operands = atomic(remote, add, 0);
                Operation::FetchAdd
            }
        };

        let (offset, length) = self.part(context, sequence);
        let (position, length) = match request.work.fetches() {
            true => (Position::Only, 0),
            false => (
                Position::new(sequence == self.first, sequence + 1 == self.end),
                length,
            ),
        };
        let trailer = immediate
            .map(|_| Trailer::Immediate)
            .or(invalidate.map(|_| Trailer::Invalidate));
        let opcode = Opcode::of(
            context.service(),
            operation,
            position,
            trailer.filter(|_| position.ends()),
        );
        let mut headers = context.headers(opcode.ok_or(Failure::LocalQpOperation)?, psn(sequence));
        headers.bth.ack_request = ack_request;
        headers.bth.solicited =
            request.solicited && request.work.consumes_receive() && position.ends();
        headers.reth = target.map(|Remote { address, rkey }| Reth {
            address: address.wrapping_add(offset.into()),
            rkey,
            length: self.length - offset,
        });
        (headers.atomic, headers.immediate, headers.invalidate) = (operands, immediate, invalidate);
        let payload = Payload {
            list: &request.data,
            offset,
            length,
            access: Access::LocalRead,
        };
        context
            .build(&headers, payload)
            .map_err(|_| Failure::LocalProtection)
    }
}
