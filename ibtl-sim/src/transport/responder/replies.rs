//! What an RC responder still has to say, in order, and what it keeps to say again.

use std::collections::VecDeque;

use ibtl_wire::Psn;
use ibtl_wire::packet::{
    Aeth, Bth, Credits, Headers, Nak, Opcode, Operation, Position, RnrTimer, Service, Syndrome,
};

use crate::transport::qp::Context;
use crate::transport::route::Payload;
use crate::transport::{Access, Piece, Segment};

/// The most reads and atomics that either chip serves at once.
const MAX_DEPTH: u32 = 128;

#[derive(Clone, Copy)]
enum Data {
    /// Memory is read as each packet leaves, and again for a duplicate.
    Read(Segment),
    /// A duplicate gets the saved result, because executing it again would change memory again.
    Atomic(u64),
}

/// The response to a read or an atomic.
#[derive(Clone, Copy)]
struct Reply {
    data: Data,
    first: Psn,
    packets: u32,
    sent: u32,
    msn: u32,
    is_replay: bool,
}

impl Reply {
    fn end(&self) -> Psn {
        self.first.after(self.packets)
    }
}

#[derive(Clone, Copy)]
enum Verdict {
    Ack,
    Gap,
    NotReady(RnrTimer),
}

#[derive(Default)]
pub(super) struct Replies {
    /// How many messages have been accepted.
    msn: u32,
    /// The latest reads and atomics, as many as the responder's depth.
    saved: VecDeque<Reply>,
    queue: VecDeque<Reply>,
    /// The ACK or NAK that follows the queue. A newer one stands for it, and replaces it.
    verdict: Option<(Psn, Verdict)>,
}

fn depth(context: &Context<'_>) -> usize {
    context.attributes.responder_depth.clamp(1, MAX_DEPTH) as usize
}

impl Replies {
    /// Whether the peer may have one more read or atomic outstanding.
    pub(super) fn has_room(&self, context: &Context<'_>) -> bool {
        self.queue.iter().filter(|reply| !reply.is_replay).count() < depth(context)
    }

    /// Notes a packet of a send or a write.
    pub(super) fn accept(&mut self, bth: &Bth, ends_message: bool) {
        self.msn = self.msn.wrapping_add(ends_message.into());
        if bth.ack_request || ends_message || self.verdict.is_some() {
            self.verdict = Some((bth.psn, Verdict::Ack));
        }
    }

    pub(super) fn accept_read(&mut self, context: &Context<'_>, psn: Psn, source: Segment) {
        self.accept_data(
            context,
            psn,
            context.packets(source.length),
            Data::Read(source),
        );
    }

    pub(super) fn accept_atomic(&mut self, context: &Context<'_>, psn: Psn, original: u64) {
        self.accept_data(context, psn, 1, Data::Atomic(original));
    }

    fn accept_data(&mut self, context: &Context<'_>, first: Psn, packets: u32, data: Data) {
        self.msn = self.msn.wrapping_add(1);
        let reply = Reply {
            data,
            first,
            packets,
            sent: 0,
            msn: self.msn,
            is_replay: false,
        };
        // A requester within its depth has all of the reply whose place this one takes.
        while self.saved.len() >= depth(context) {
            let oldest = self.saved.pop_front().map(|oldest| oldest.msn);
            self.queue
                .retain(|queued| Some(queued.msn) != oldest || !queued.is_replay);
        }
        self.saved.push_back(reply);
        self.queue.push_back(reply);
        self.verdict = None;
    }

    pub(super) fn report_gap(&mut self, expected: Psn) {
        self.verdict = Some((expected, Verdict::Gap));
    }

    pub(super) fn report_not_ready(&mut self, psn: Psn, timer: RnrTimer) {
        self.verdict = Some((psn, Verdict::NotReady(timer)));
    }

    /// Answers a request that was executed before, and does not execute it again.
    pub(super) fn answer_duplicate(
        &mut self,
        context: &Context<'_>,
        headers: &Headers,
        expected: Psn,
    ) {
        let Bth {
            opcode,
            psn,
            ack_request,
            ..
        } = headers.bth;
        if let Some(Operation::Send | Operation::Write) = opcode.operation() {
            if ack_request || opcode.position().is_some_and(Position::ends) {
                // An ACK that passed a later read would tell the requester that its data was lost.
                let next_data = self.saved.iter().find(|saved| psn.precedes(saved.first));
                let end = next_data.map_or(expected, |saved| saved.first);
                self.verdict
                    .take_if(|(_, verdict)| matches!(verdict, Verdict::Ack));
                self.verdict.get_or_insert((end.before(1), Verdict::Ack));
            }
            return;
        }
        let Some(saved) = self
            .saved
            .iter()
            .rfind(|saved| psn.since(saved.first) < saved.packets)
        else {
            return;
        };
        let left = saved.end().since(psn);
        let data = match (saved.data, headers.reth, headers.atomic) {
            (Data::Read(_), Some(reth), _) if context.packets(reth.length) == left => {
                Data::Read(reth.into())
            }
            (Data::Atomic(_), _, Some(_)) => saved.data,
            _ => return,
        };
        // The requester has gone back, and will ask again for all that follows.
        let replay = Reply {
            data,
            first: psn,
            packets: left,
            is_replay: true,
            ..*saved
        };
        self.queue
            .retain(|queued| (queued.msn.wrapping_sub(replay.msn) as i32) < 0);
        self.queue.push_back(replay);
        self.verdict
            .take_if(|(_, verdict)| matches!(verdict, Verdict::Ack));
    }

    /// The next packet of a read's or an atomic's response, or the PSN of one that is now denied.
    pub(super) fn next_data(&mut self, context: &mut Context<'_>) -> Option<Result<Vec<u8>, Psn>> {
        let queued = self.queue.front_mut()?;
        let reply = *queued;
        queued.sent += 1;
        let (psn, position) = (
            reply.first.after(reply.sent),
            Position::new(reply.sent == 0, queued.sent == reply.packets),
        );
        if position.ends() {
            self.queue.pop_front();
        }
        let operation = match reply.data {
            Data::Read(_) => Operation::ReadResponse,
            Data::Atomic(_) => Operation::AtomicAcknowledge,
        };
        let mut headers = context.headers(Opcode::of(Service::Rc, operation, position, None)?, psn);
        if position != Position::Middle {
            headers.aeth = Some(Aeth {
                syndrome: acknowledgement(context),
                msn: reply.msn,
            });
        }
        Some(match reply.data {
            Data::Read(source) => {
                let offset = reply.sent * context.mtu();
                let length = context.mtu().min(source.length - offset);
                let payload = Payload {
                    list: &[Piece::Memory(source)],
                    offset,
                    length,
                    access: Access::RemoteRead,
                };
                context.build(&headers, payload).map_err(|_| psn)
            }
            Data::Atomic(original) => {
                headers.original = Some(original);
                Ok(headers.build(&[]))
            }
        })
    }

    /// The ACK or NAK that is due.
    pub(super) fn next_verdict(&mut self, context: &mut Context<'_>) -> Option<Vec<u8>> {
        let (psn, verdict) = self.verdict.take()?;
        let syndrome = match verdict {
            Verdict::Ack => acknowledgement(context),
            Verdict::Gap => Syndrome::Nak(Nak::Sequence),
            Verdict::NotReady(timer) => Syndrome::ReceiverNotReady(timer),
        };
        Some(self.acknowledge(context, psn, syndrome))
    }

    /// The NAK that ends the connection.
    pub(super) fn refuse(&self, context: &Context<'_>, psn: Psn, nak: Nak) -> Vec<u8> {
        self.acknowledge(context, psn, Syndrome::Nak(nak))
    }

    fn acknowledge(&self, context: &Context<'_>, psn: Psn, syndrome: Syndrome) -> Vec<u8> {
        let mut headers = context.headers(Opcode::RC_ACKNOWLEDGE, psn);
        headers.aeth = Some(Aeth {
            syndrome,
            msn: self.msn,
        });
        headers.build(&[])
    }
}

/// An ACK with the credits of this moment.
fn acknowledgement(context: &mut Context<'_>) -> Syndrome {
    Syndrome::Ack(match context.attributes.uses_srq {
        true => Credits::UNLIMITED,
        false => Credits::at_most(context.adapter.receives_posted(context.qpn)),
    })
}
