//! The send side of a queue pair: which request starts, and which of its packets goes next.
//!
//! Packets are counted by a sequence number that never wraps, whose low 24 bits are the PSN. A read
//! takes one number for each packet of its response.

mod message;
mod response;

use std::collections::VecDeque;
use std::time::Duration;

use ibtl_wire::Psn;
use ibtl_wire::packet::Service;

use super::qp::{Context, Turn};
use super::{Failure, Queue, SendCompletion, SendRequest, Work};
use message::Message;

/// How many packets may be unacknowledged.
const WINDOW: u64 = 128;
/// A long message asks for an acknowledgement this often, so that the window keeps moving.
const ACK_INTERVAL: u64 = 32;

fn psn(sequence: u64) -> Psn {
    Psn::new(sequence as u32)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timer {
    Off,
    /// A response is due by then.
    Response(Duration),
    /// The responder had no receive, and nothing is sent until then.
    ReceiverNotReady(Duration),
}

pub(super) struct Requester {
    /// A request that was taken from the queue, and cannot start yet.
    waiting: Option<SendRequest>,
    /// The requests that have sequence numbers and have not completed, oldest first.
    started: VecDeque<Message>,
    /// How many of those are reads and atomics.
    fetching: u32,
    /// The oldest packet that is not acknowledged.
    acknowledged: u64,
    /// The next packet to send. Going back is moving it to `acknowledged`.
    cursor: u64,
    /// The first packet that was never sent.
    unsent: u64,
    /// The packets before this one have been asked to be acknowledged.
    awaited: u64,
    timer: Timer,
    /// The retries of each kind since the last progress.
    retries: u8,
    rnr_retries: u8,
    /// It has gone back, and has seen no progress since. Responses to the earlier attempt may still
    /// arrive, and tell nothing new.
    recovering: bool,
    credits: Credits,
}

/// End-to-end flow control, counted in messages that consume a receive.
#[derive(Default)]
struct Credits {
    started: u64,
    completed: u64,
    /// How many the responder is known to have receives for, if it counts them.
    limit: Option<u64>,
    /// A send past the limit tries its first packet alone. Nothing follows until it is accepted.
    probe: Option<u64>,
}

impl Requester {
    pub(super) fn new(first: Psn) -> Self {
        let first = first.get().into();
        Self {
            waiting: None,
            started: VecDeque::new(),
            fetching: 0,
            acknowledged: first,
            cursor: first,
            unsent: first,
            awaited: first,
            timer: Timer::Off,
            retries: 0,
            rnr_retries: 0,
            recovering: false,
            credits: Credits::default(),
        }
    }

    pub(super) fn next_psn(&self) -> Psn {
        psn(self.unsent)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.started.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        match self.timer {
            Timer::Off => None,
            Timer::Response(deadline) | Timer::ReceiverNotReady(deadline) => Some(deadline),
        }
    }

    /// Fails the oldest request with `first`, and flushes the rest of the queue.
    pub(super) fn flush(&mut self, context: &mut Context<'_>, first: Failure) {
        let started = self.started.iter().map(|message| &message.request);
        let taken: Vec<_> = started
            .chain(&self.waiting)
            .map(|request| request.id)
            .collect();
        *self = Self::new(self.next_psn());
        context
            .adapter
            .flush(context.qpn, Queue::Send, &taken, first);
    }

    /// Sends one packet or runs one local request. An error is the oldest request's.
    pub(super) fn take_turn(
        &mut self,
        context: &mut Context<'_>,
        may_start: bool,
    ) -> Result<Turn, Failure> {
        let is_probing = self
            .credits
            .probe
            .is_some_and(|probe| probe >= self.acknowledged);
        if matches!(self.timer, Timer::ReceiverNotReady(_))
            || is_probing
            || self.cursor - self.acknowledged >= WINDOW
        {
            return Ok(Turn::Idle);
        }
        let index = self
            .started
            .partition_point(|message| message.end <= self.cursor);
        if index < self.started.len() {
            self.send(context, index)
        } else if may_start {
            self.start(context)
        } else {
            Ok(Turn::Idle)
        }
    }

    /// Completions keep their order, so a request fails only once it is the oldest. Until then it
    /// is tried again with each response.
    fn fail_in_order(index: usize, failure: Failure) -> Result<Turn, Failure> {
        if index == 0 {
            Err(failure)
        } else {
            Ok(Turn::Idle)
        }
    }

    fn start(&mut self, context: &mut Context<'_>) -> Result<Turn, Failure> {
        if self.waiting.is_none() {
            self.waiting = context.adapter.next_send(context.qpn);
        }
        let Some(request) = &self.waiting else {
            return Ok(Turn::Idle);
        };
        let index = self.started.len();
        let must_wait = match request.work {
            // An earlier request may have to be sent again, from memory that this one revokes.
            Work::Local => index > 0,
            _ if request.fence => self.fetching > 0,
            work => work.fetches() && self.fetching >= context.attributes.initiator_depth.max(1),
        };
        if must_wait {
            return Ok(Turn::Idle);
        }
        if request.work == Work::Local {
            context.adapter.run_local(context.qpn, request.id)?;
            complete(context, request, 0);
            self.waiting = None;
            return Ok(Turn::Worked);
        }

        let length = match message::validate(context, request) {
            Ok(length) => length,
            Err(failure) => return Self::fail_in_order(index, failure),
        };
        if let Some(request) = self.waiting.take() {
            self.fetching += u32::from(request.work.fetches());
            self.credits.started += u64::from(request.work.consumes_receive());
            let message = Message::new(context, request, length, self.cursor, self.credits.started);
            self.started.push_back(message);
        }
        self.send(context, index)
    }

    fn send(&mut self, context: &mut Context<'_>, index: usize) -> Result<Turn, Failure> {
        let (message, sequence) = (&self.started[index], self.cursor);
        let is_reliable = context.service() == Service::Rc;
        let next = if message.request.work.fetches() {
            message.end
        } else {
            sequence + 1
        };
        let is_probe = sequence == message.first
            && matches!(
                message.request.work,
                Work::Send { .. } | Work::SendInvalidate(_)
            )
            && self
                .credits
                .limit
                .is_some_and(|limit| message.receives_needed > limit);
        // Asking on the first packet of a retry shows progress even if all the rest is lost.
        let starts_retry = sequence == self.acknowledged && sequence < self.unsent;
        let ack_request = is_reliable
            && (next == message.end
                || (next - message.first).is_multiple_of(ACK_INTERVAL)
                || is_probe
                || starts_retry);

        let packet = match message.packet(context, sequence, ack_request) {
            Ok(packet) => packet,
            Err(failure) => return Self::fail_in_order(index, failure),
        };
        *context.retransmissions += u64::from(sequence < self.unsent);
        self.cursor = next;
        self.unsent = self.unsent.max(next);
        if is_probe {
            self.credits.probe = Some(sequence);
        }
        if ack_request {
            self.awaited = next;
            if self.timer == Timer::Off {
                self.restart_timer(context);
            }
        }
        if !is_reliable {
            self.advance(context, next);
        }
        Ok(Turn::Packet(packet))
    }

    /// Takes every packet before `sequence` as done, and completes the requests that they end.
    fn advance(&mut self, context: &mut Context<'_>, sequence: u64) {
        if sequence <= self.acknowledged {
            return;
        }
        self.acknowledged = sequence;
        self.cursor = self.cursor.max(sequence);
        (self.retries, self.rnr_retries, self.recovering) = (0, 0, false);
        self.restart_timer(context);
        while let Some(Message {
            request, length, ..
        }) = self.started.pop_front_if(|message| message.end <= sequence)
        {
            self.fetching -= u32::from(request.work.fetches());
            self.credits.completed += u64::from(request.work.consumes_receive());
            complete(context, &request, length);
        }
    }

    fn restart_timer(&mut self, context: &Context<'_>) {
        const UNIT: Duration = Duration::from_nanos(4096);
        let exponent = context.attributes.path.ack_timeout % 32;
        self.timer = if exponent != 0 && self.acknowledged < self.awaited {
            Timer::Response(context.now + UNIT * (1 << exponent))
        } else {
            Timer::Off
        };
    }
}

fn complete(context: &mut Context<'_>, request: &SendRequest, length: u32) {
    let SendRequest {
        id, work, signaled, ..
    } = *request;
    let completion = SendCompletion {
        id,
        work,
        signaled,
        length,
    };
    context.adapter.complete_send(context.qpn, completion);
}
