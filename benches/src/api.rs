//! The calls that are timed, through the safe API and through the raw one.
//!
//! Request `id` goes to queue pair `id % qps`. The loops return whether every call did as expected.

use std::collections::VecDeque;
use std::ops::Range;

use ibtl_core::raw::{self, Operation, Payload, RawCq, RawQp, ReceiveRequest, Segment};
use ibtl_core::{Buffer, Completion, Cq, Error, Opcode, Qp, Qpn, SendRequest, Source, Status};

use crate::card::Expected;
use crate::{Direction, ROUND_OPS};

pub(crate) const MESSAGE_BYTES: usize = 64;
pub(crate) const MAX_BATCH: usize = 64;
/// Few more than a round takes, and an odd number, so that each lap of a ring looks different.
pub(crate) const BUFFERS: usize = ROUND_OPS + 3;

/// All that a completion says.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub id: u64,
    pub status: Status,
    pub opcode: Opcode,
    pub qpn: Qpn,
    pub len: Option<u32>,
    pub source: Option<Source>,
    pub pkey_index: Option<u16>,
}

macro_rules! outcome {
    ($completion:expr) => {
        Outcome {
            id: $completion.id(),
            status: $completion.status(),
            opcode: $completion.opcode(),
            qpn: $completion.qpn(),
            len: $completion.byte_len(),
            source: $completion.source(),
            pkey_index: $completion.pkey_index(),
        }
    };
}

/// How a round posts.
#[derive(Clone, Copy)]
pub(crate) struct Posting {
    pub direction: Direction,
    pub batch: usize,
    pub inline: bool,
}

pub(crate) trait Api {
    /// Readies the buffers for the requests `ids`.
    fn prepare(&mut self, ids: Range<u64>);

    fn post(&mut self, ids: Range<u64>, how: Posting) -> bool;

    /// Leaves nothing of the last round where the next completions go.
    fn scribble(&mut self);

    /// Polls `calls` times for `batch`, and expects `expected` from each.
    fn poll(&mut self, calls: usize, batch: usize, expected: usize) -> bool;

    /// Shows each completion that has been polled to `check`, and forgets it.
    fn drain(&mut self, check: &mut dyn FnMut(Outcome));
}

/// The message of each request, by its id.
#[derive(Clone)]
pub(crate) struct Messages(Vec<(Segment, [u8; MESSAGE_BYTES])>);

impl Messages {
    /// Fills the buffers.
    pub fn of(buffers: &mut [Buffer]) -> Self {
        let messages = buffers.iter_mut().enumerate().map(|(index, buffer)| {
            let bytes = std::array::from_fn(|at| ((index * MESSAGE_BYTES + at) % 251) as u8);
            buffer.copy_from_slice(&bytes);
            (buffer.segment(), bytes)
        });
        Self(messages.collect())
    }

    pub fn expected(&self, id: u64, inline: bool) -> Expected<'_> {
        let (segment, bytes) = &self.0[(id % BUFFERS as u64) as usize];
        Expected {
            segment: *segment,
            inline: inline.then_some(bytes),
        }
    }
}

fn scribble<T>(completions: &mut Vec<T>) {
    let spare = completions.spare_capacity_mut();
    // SAFETY: the spare capacity may hold any bytes.
    unsafe { spare.as_mut_ptr().write_bytes(0xff, spare.len()) };
}

#[inline(always)]
fn repeat(calls: usize, expected: usize, mut poll: impl FnMut() -> Result<usize, Error>) -> bool {
    (0..calls).all(|_| poll().is_ok_and(|count| count == expected))
}

/// The first id of each batch, with its queue pair. Their number is a power of two.
#[inline(always)]
fn batches<Q>(ids: Range<u64>, batch: usize, qps: &[Q]) -> impl Iterator<Item = (u64, &Q)> {
    ids.step_by(batch)
        .map(|id| (id, &qps[id as usize & (qps.len() - 1)]))
}

pub(crate) struct Safe {
    cq: Cq,
    qps: Vec<Qp>,
    /// In the order of the ids that they will have.
    idle: VecDeque<Buffer>,
    ready: Vec<Buffer>,
    sends: Vec<SendRequest>,
    receives: Vec<Buffer>,
    completions: Vec<Completion>,
}

impl Safe {
    pub fn new(cq: Cq, qps: Vec<Qp>, buffers: Vec<Buffer>, first_id: u64) -> Self {
        let mut idle = VecDeque::from(buffers);
        idle.rotate_left((first_id % BUFFERS as u64) as usize);
        Self {
            cq,
            qps,
            idle,
            ready: Vec::with_capacity(ROUND_OPS),
            sends: Vec::with_capacity(MAX_BATCH),
            receives: Vec::with_capacity(MAX_BATCH),
            // An empty poll still asks for room.
            completions: Vec::with_capacity(ROUND_OPS + 1),
        }
    }
}

impl Api for Safe {
    fn prepare(&mut self, ids: Range<u64>) {
        self.ready.extend(self.idle.drain(..ids.count()));
        self.ready.reverse();
    }

    fn scribble(&mut self) {
        scribble(&mut self.completions);
    }

    fn post(&mut self, ids: Range<u64>, how: Posting) -> bool {
        let Self {
            ready,
            sends,
            receives,
            ..
        } = self;
        let mut buffer = |id| ready.pop().expect("a round has its buffers").with_id(id);
        let mut batches = batches(ids, how.batch, &self.qps);
        let of = |first| first..first + how.batch as u64;
        match (how.direction, how.batch) {
            (Direction::Send, 1) if how.inline => {
                batches.all(|(id, qp)| qp.post_send(SendRequest::send(buffer(id)).inline()).is_ok())
            }
            (Direction::Send, 1) => {
                batches.all(|(id, qp)| qp.post_send(SendRequest::send(buffer(id))).is_ok())
            }
            (Direction::Receive, 1) => batches.all(|(id, qp)| qp.post_receive(buffer(id)).is_ok()),
            (Direction::Send, _) => batches.all(|(first, qp)| {
                sends.extend(of(first).map(|id| SendRequest::send(buffer(id))));
                qp.post_sends(sends).is_ok()
            }),
            (Direction::Receive, _) => batches.all(|(first, qp)| {
                receives.extend(of(first).map(&mut buffer));
                qp.post_receives(receives).is_ok()
            }),
        }
    }

    fn poll(&mut self, calls: usize, batch: usize, expected: usize) -> bool {
        repeat(calls, expected, || {
            self.cq.poll(&mut self.completions, batch)
        })
    }

    fn drain(&mut self, check: &mut dyn FnMut(Outcome)) {
        for completion in self.completions.drain(..) {
            check(outcome!(completion));
            let mut buffer = completion.into_buffer();
            buffer.set_len(MESSAGE_BYTES).expect("that is its capacity");
            self.idle.push_back(buffer);
        }
    }
}

pub(crate) struct Raw {
    cq: RawCq,
    qps: Vec<RawQp>,
    messages: Messages,
    /// Those of the round, in order.
    segments: Vec<Segment>,
    payloads: Vec<[u8; MESSAGE_BYTES]>,
    completions: Vec<raw::Completion>,
    _buffers: Vec<Buffer>,
}

impl Raw {
    pub fn new(cq: RawCq, qps: Vec<RawQp>, buffers: Vec<Buffer>, messages: Messages) -> Self {
        Self {
            cq,
            qps,
            messages,
            segments: Vec::with_capacity(ROUND_OPS),
            payloads: Vec::with_capacity(ROUND_OPS),
            completions: Vec::with_capacity(ROUND_OPS + 1),
            _buffers: buffers,
        }
    }
}

impl Api for Raw {
    fn prepare(&mut self, ids: Range<u64>) {
        let messages = ids.map(|id| self.messages.0[(id % BUFFERS as u64) as usize]);
        self.segments.clear();
        self.payloads.clear();
        messages.for_each(|(segment, bytes)| {
            self.segments.push(segment);
            self.payloads.push(bytes);
        });
    }

    fn scribble(&mut self) {
        scribble(&mut self.completions);
    }

    /// The requests are reused: setting each one's id and memory is timed.
    fn post(&mut self, ids: Range<u64>, how: Posting) -> bool {
        let mut batches = batches(ids, how.batch, &self.qps);
        let mut segments = self.segments.as_chunks::<1>().0.iter();
        if how.direction == Direction::Receive {
            let mut requests = [ReceiveRequest {
                id: 0,
                segments: &[],
            }; MAX_BATCH];
            let requests = &mut requests[..how.batch];
            return batches.all(|(first, qp)| {
                for ((request, id), segments) in requests.iter_mut().zip(first..).zip(&mut segments)
                {
                    *request = ReceiveRequest { id, segments };
                }
                // SAFETY: no card runs them, and the buffers outlive the queue pairs.
                unsafe { qp.post_receives(requests) }.is_ok()
            });
        }
        let mut requests = [raw::SendRequest::new(0, Operation::Send, &[]); MAX_BATCH];
        let requests = &mut requests[..how.batch];
        let mut payloads = self.payloads.iter();
        batches.all(|(first, qp)| {
            if how.inline {
                for ((request, id), bytes) in requests.iter_mut().zip(first..).zip(&mut payloads) {
                    (request.id, request.payload) = (id, Payload::Inline(bytes));
                }
            } else {
                for ((request, id), segments) in requests.iter_mut().zip(first..).zip(&mut segments)
                {
                    (request.id, request.payload) = (id, Payload::Segments(segments));
                }
            }
            // SAFETY: no card runs them, and the buffers outlive the queue pairs.
            unsafe { qp.post_sends(requests) }.is_ok()
        })
    }

    fn poll(&mut self, calls: usize, batch: usize, expected: usize) -> bool {
        repeat(calls, expected, || {
            self.cq.poll(&mut self.completions, batch)
        })
    }

    fn drain(&mut self, check: &mut dyn FnMut(Outcome)) {
        self.completions
            .drain(..)
            .for_each(|completion| check(outcome!(completion)));
    }
}
