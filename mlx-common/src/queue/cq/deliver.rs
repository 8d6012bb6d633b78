//! Turns completion entries into completions, by matching each with an outstanding request.

use core::mem::MaybeUninit;

use ibtl_ci::{Completion, CqCounters, Opcode, Status};

use super::chip::{CqChip, ENTRY_SIZE, Failure, QPN, number, tag};
use super::members::{Finder, Member, Members};
use crate::hw::syndrome;
use crate::queue::requests::Consumer;
use crate::queue::slots::Run;
use crate::queue::{Slot, Srq};

type Places = [MaybeUninit<Completion>];

/// Delivers the common entries at the start of `entries`, and returns their count.
///
/// A common entry is a success for the oldest request of a queue pair's own queue.
#[inline(always)]
pub(super) fn common<C: CqChip>(
    members: &mut Members<Srq<C>>,
    entries: Run<'_, ENTRY_SIZE>,
    into: &mut Places,
) -> usize {
    if let ([place], Some([entry])) = (&mut *into, entries.first()) {
        return single::<C>(&mut members.finder(), entry, place).into();
    }
    let mut done = 0;
    if let Some([first, second]) = entries.first()
        && number(first) == number(second)
        && let Some(member) = members.get(number(first))
    {
        done = series::<C>(member, C::is_received(tag(first)), entries, into);
    }
    if done < entries.len() {
        if members.outgrows_cache() {
            prefetch::<C>(members, entries.skip(done));
        }
        done += mixture::<C>(members, entries.skip(done), &mut into[done..]);
    }
    done
}

/// Delivers one entry, if it is a common one.
#[inline(always)]
fn single<C: CqChip>(
    members: &mut Finder<'_, Srq<C>>,
    entry: Slot<'_>,
    place: &mut MaybeUninit<Completion>,
) -> bool {
    let Some(member) = members.get(number(entry)) else {
        return false;
    };
    let (qpn, tag) = (member.qpn, tag(entry));
    if C::is_received(tag) {
        named::<C, _>(
            &mut member.receives,
            entry,
            #[inline(always)]
            |id| _ = place.write(C::received(entry, tag, id, qpn)),
        )
    } else {
        C::is_sent(tag)
            && named::<C, _>(
                &mut member.sends,
                entry,
                #[inline(always)]
                |send| _ = place.write(Completion::ended(send.id, qpn, send.ending)),
            )
    }
}

/// Retires the oldest of `requests` and gives it to `take`, if `entry` names it.
#[inline(always)]
fn named<C: CqChip, T: Copy>(
    requests: &mut Option<Consumer<T>>,
    entry: Slot<'_>,
    take: impl FnOnce(T),
) -> bool {
    let Some(requests) = requests else {
        return false;
    };
    let queue = requests.geometry();
    requests.pop_if(
        #[inline(always)]
        |tail| C::names(entry, tail, queue),
        take,
    )
}

/// Starts to fetch what delivering `entries` will touch, so that their misses overlap.
#[inline(never)]
fn prefetch<C: CqChip>(members: &mut Members<Srq<C>>, entries: Run<'_, ENTRY_SIZE>) {
    let mut members = members.finder();
    entries
        .iter()
        .for_each(|entry| members.prefetch(number(entry)));
    for entry in entries.iter() {
        match members.get(number(entry)) {
            Some(member) if C::is_received(tag(entry)) => {
                member.receives.iter().for_each(Consumer::prefetch)
            }
            Some(member) => member.sends.iter().for_each(Consumer::prefetch),
            None => {}
        }
    }
}

// The next two are out of line so that their loops have the registers to themselves.

/// For entries whose work queues vary.
#[inline(never)]
fn mixture<C: CqChip>(
    members: &mut Members<Srq<C>>,
    entries: Run<'_, ENTRY_SIZE>,
    into: &mut Places,
) -> usize {
    let entries = entries.take(into.len());
    let into = &mut into[..entries.len()];
    let (mut members, mut done) = (members.finder(), 0);
    while let Some(entry) = entries.get(done)
        && single::<C>(&mut members, entry, &mut into[done])
    {
        done += 1;
    }
    done
}

/// For adjacent entries of one work queue, which share a look-up and an update of its tail.
#[inline(never)]
fn series<C: CqChip>(
    member: &mut Member<Srq<C>>,
    is_receive: bool,
    entries: Run<'_, ENTRY_SIZE>,
    into: &mut Places,
) -> usize {
    let (wanted, qpn) = (member.number(), member.qpn);
    if is_receive {
        of_queue::<C, _>(
            &mut member.receives,
            entries,
            into,
            #[inline(always)]
            |entry, id, place| {
                let tag = tag(entry);
                entry.holds(QPN, wanted) && C::is_received(tag) && {
                    place.write(C::received(entry, tag, id, qpn));
                    true
                }
            },
        )
    } else {
        of_queue::<C, _>(
            &mut member.sends,
            entries,
            into,
            #[inline(always)]
            |entry, send, place| {
                entry.holds(QPN, wanted) && C::is_sent(tag(entry)) && {
                    place.write(Completion::ended(send.id, qpn, send.ending));
                    true
                }
            },
        )
    }
}

/// Goes on while each entry names the oldest of `requests`, and `complete` takes it.
#[inline(always)]
fn of_queue<C: CqChip, T: Copy>(
    requests: &mut Option<Consumer<T>>,
    entries: Run<'_, ENTRY_SIZE>,
    into: &mut Places,
    complete: impl Fn(Slot<'_>, T, &mut MaybeUninit<Completion>) -> bool,
) -> usize {
    let Some(requests) = requests else { return 0 };
    let (queue, limit) = (requests.geometry(), entries.len().min(into.len()));
    requests.retire(
        limit,
        #[inline(always)]
        |tail, done, request| {
            let (Some(entry), Some(place)) = (entries.get(done), into.get_mut(done)) else {
                return false;
            };
            C::names(entry, tail, queue) && complete(entry, request, place)
        },
    )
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
    let (id, opcode) = (oldest.id, oldest.ending.opcode());
    if distance > 0 {
        return Some(Step::More(Completion::passed(id, qpn, opcode)));
    }
    let Some(failure) = failure else {
        return Some(Step::Last(Completion::ended(id, qpn, oldest.ending)));
    };
    let completion = Completion::failed(id, qpn, opcode, failure.status(), failure.vendor);
    let next = sends.peek(0).map(|next| next.ending.is_marked());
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
        Some(why) => Completion::failed(id, qpn, Opcode::Receive, why.status(), why.vendor),
    };
    if let Some(srq) = &member.srq {
        return Some(Step::Last(complete(srq.retire(entry)?)));
    }
    let receives = member.receives.as_mut()?;
    if !C::names_receive(entry, receives.tail(), receives.geometry()) {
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
