//! Turns completion entries into completions, by matching each with an outstanding request.

use core::mem::MaybeUninit;

use ibtl_ci::{Completion, CqCounters, Opcode, Status};

use super::chip::{CqChip, ENTRY_SIZE, Failure, number, tag};
use super::members::{Member, Members};
use crate::hw::syndrome;
use crate::queue::requests::Consumer;
use crate::queue::slots::Run;
use crate::queue::{Slot, Srq};

/// Delivers the common entries at the start of `entries`, and returns their count.
///
/// A common entry is a success for the oldest request of a queue pair's own queue. Adjacent ones
/// for the same queue share a look-up.
#[inline(always)]
pub(super) fn common<C: CqChip>(
    members: &mut Members<Srq<C>>,
    entries: Run<'_, ENTRY_SIZE>,
    into: &mut [MaybeUninit<Completion>],
) -> usize {
    let entries = entries.take(into.len());
    let into = &mut into[..entries.len()];
    let mut done = 0;
    while let Some(first) = entries.get(done) {
        let (before, wanted) = (done, number(first));
        let Some(member) = members.get(wanted) else {
            break;
        };
        let qpn = member.qpn;
        let mut batch = Batch {
            entries,
            into,
            done: &mut done,
        };
        if C::is_received(tag(first)) {
            batch.take::<C, _>(&mut member.receives, |entry, tag, id| {
                (number(entry) == wanted && C::is_received(tag))
                    .then(|| C::received(entry, tag, id, qpn))
            });
        } else {
            batch.take::<C, _>(&mut member.sends, |entry, tag, send| {
                (number(entry) == wanted && C::is_sent(tag))
                    .then(|| Completion::sent(send.id, qpn, send.opcode, send.len))
            });
        }
        if done == before {
            break;
        }
    }
    done
}

/// Entries and as many places for their completions, of which `done` are used.
struct Batch<'a> {
    entries: Run<'a, ENTRY_SIZE>,
    into: &'a mut [MaybeUninit<Completion>],
    done: &'a mut usize,
}

impl Batch<'_> {
    /// Goes on while each entry names the oldest of `requests`, and `complete` takes it.
    #[inline(always)]
    fn take<C: CqChip, T: Copy>(
        &mut self,
        requests: &mut Option<Consumer<T>>,
        complete: impl Fn(Slot<'_>, u32, T) -> Option<Completion>,
    ) {
        let Some(requests) = requests else { return };
        let queue = requests.geometry();
        requests.retire_while(|tail, request| {
            if let Some(entry) = self.entries.get(*self.done)
                && C::distance(entry, tail, queue) == 0
                && let Some(completion) = complete(entry, tag(entry), request)
            {
                self.into[*self.done].write(completion);
                *self.done += 1;
                return true;
            }
            false
        });
    }
}

/// What one look at an entry gave.
pub(super) enum Step {
    /// The entry's last completion.
    Last(Completion),
    /// A completion, and the entry has more to give.
    More(Completion),
    /// It names no outstanding request.
    Discard,
}

/// Takes one completion from an entry of any kind.
#[inline]
pub(super) fn step<C: CqChip>(
    members: &mut Members<Srq<C>>,
    entry: Slot<'_>,
    counters: &mut CqCounters,
) -> Step {
    let tag = tag(entry);
    let step = members.get(number(entry)).and_then(|member| {
        let failure = C::failure(entry, tag);
        match failure {
            Some(Failure { is_send: true, .. }) => send(member, entry, failure),
            None if C::is_sent(tag) => send(member, entry, None),
            None if !C::is_received(tag) => None,
            _ => receive(member, entry, tag, failure),
        }
    });
    match &step {
        Some(Step::Last(completion) | Step::More(completion)) => {
            counters.errors += u64::from(!completion.is_success());
        }
        _ => counters.discarded += 1,
    }
    step.unwrap_or(Step::Discard)
}

fn send<C: CqChip>(
    member: &mut Member<Srq<C>>,
    entry: Slot<'_>,
    failure: Option<Failure>,
) -> Option<Step> {
    let (qpn, sends) = (member.qpn, member.sends.as_mut()?);
    let distance = C::distance(entry, sends.tail(), sends.geometry());
    sends.peek(distance)?;
    let oldest = sends.pop()?;
    let (id, opcode) = (oldest.id, oldest.opcode);
    if distance > 0 {
        return Some(Step::More(Completion::passed(id, qpn, opcode)));
    }
    let Some(failure) = failure else {
        return Some(Step::Last(Completion::sent(id, qpn, opcode, oldest.len)));
    };
    let completion = Completion::failed(id, qpn, opcode, failure.status(), failure.vendor as u8);
    let next = sends.peek(0).map(|next| next.has_doorbell);
    Some(after_failure::<C, _>(entry, completion, sends, next))
}

fn receive<C: CqChip>(
    member: &mut Member<Srq<C>>,
    entry: Slot<'_>,
    tag: u32,
    failure: Option<Failure>,
) -> Option<Step> {
    let qpn = member.qpn;
    let complete = |id| match failure {
        None => C::received(entry, tag, id, qpn),
        Some(why) => Completion::failed(id, qpn, Opcode::Receive, why.status(), why.vendor as u8),
    };
    if let Some(srq) = &member.srq {
        return Some(Step::Last(complete(srq.retire(entry)?)));
    }
    let receives = member.receives.as_mut()?;
    if C::distance(entry, receives.tail(), receives.geometry()) != 0 {
        return None;
    }
    let completion = complete(receives.pop()?);
    let next = failure.and(receives.peek(0)).map(|_| true);
    Some(after_failure::<C, _>(entry, completion, receives, next))
}

/// `next` is given if a request follows the failed one, and says whether it began a doorbell.
fn after_failure<C: CqChip, T: Copy>(
    entry: Slot<'_>,
    completion: Completion,
    queue: &Consumer<T>,
    next: Option<bool>,
) -> Step {
    match next {
        Some(has_doorbell)
            if C::flush_next(entry, queue.tail(), queue.geometry(), has_doorbell) =>
        {
            Step::More(completion)
        }
        _ => Step::Last(completion),
    }
}

impl Failure {
    fn status(self) -> Status {
        match self.syndrome {
            syndrome::LOCAL_LENGTH => Status::LocalLength,
            syndrome::LOCAL_QP_OPERATION => Status::LocalOperation,
            syndrome::LOCAL_PROTECTION => Status::LocalProtection,
            syndrome::FLUSHED => Status::Flushed,
            syndrome::WINDOW_BIND => Status::Bind,
            syndrome::BAD_RESPONSE => Status::BadResponse,
            syndrome::LOCAL_ACCESS => Status::LocalAccess,
            syndrome::REMOTE_INVALID_REQUEST => Status::RemoteInvalidRequest,
            syndrome::REMOTE_ACCESS => Status::RemoteAccess,
            syndrome::REMOTE_OPERATION => Status::RemoteOperation,
            syndrome::RETRY_EXCEEDED => Status::RetryExceeded,
            syndrome::RNR_RETRY_EXCEEDED => Status::RnrRetryExceeded,
            _ => Status::Unknown,
        }
    }
}
