//! Moving buffers into a driver's queues.
//!
//! A buffer is forgotten exactly when the driver has accepted its id. From that moment another thread
//! may poll it and free it, so nothing here looks at it again.

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::slice;

use arrayvec::ArrayVec;
use ibtl_ci::{Destination, Error, Payload, PostError, ReceiveRequest, Segment};

use super::SendRequest;
use crate::memory::Attachment;
use crate::{Buffer, Pd, Refused};

/// Requests in one call to the driver. The array is on a kernel's stack.
const BATCH: usize = 32;
/// Buffers in one chain. Neither chip takes as many.
const MAX_CHAIN: usize = 64;

/// Something that a queue takes.
pub(crate) trait Work {
    type Raw<'a>: Copy
    where
        Self: 'a;

    /// The driver's form of it, if it is one buffer of the domain `pd` with nothing more to check.
    fn as_plain(&self, pd: usize) -> Option<Self::Raw<'_>>;

    /// Checks any other, and gives `post` its driver's form.
    fn post_other(&self, pd: &Pd, post: &impl Post<Self>) -> Result<(), Error>;
}

/// A driver's post for `W`, on a queue of the safe API.
pub(crate) trait Post<W: Work + ?Sized> {
    /// # Safety
    ///
    /// The caller forgets each buffer that this accepts. They are all of the queue's domain.
    unsafe fn post(&self, requests: &[W::Raw<'_>]) -> Result<(), PostError>;
}

#[inline]
pub(crate) fn post_one<W: Work>(pd: &Pd, queue: &impl Post<W>, work: W) -> Result<(), Refused<W>> {
    let work = core::mem::ManuallyDrop::new(work);
    let result = match work.as_plain(pd.identity()) {
        // SAFETY: the buffer is of this domain, and is dropped only if it is refused.
        Some(raw) => unsafe { queue.post(&[raw]) }.map_err(|refused| refused.error),
        None => work.post_other(pd, queue),
    };
    result.map_err(|error| Refused::new(error, core::mem::ManuallyDrop::into_inner(work)))
}

/// Posts from the front of `batch`, and leaves in it the first that is refused and those behind.
#[inline]
pub(crate) fn post_all<W: Work>(
    pd: &Pd,
    queue: &impl Post<W>,
    batch: &mut Vec<W>,
) -> Result<(), Error> {
    let (start, len) = (batch.as_mut_ptr(), batch.len());
    // SAFETY: the vector gives up its elements first, so that an unwind leaks rather than frees.
    let mut rest = unsafe {
        batch.set_len(0);
        slice::from_raw_parts(start, len)
    };
    while !rest.is_empty() {
        match post_front(pd, queue, rest) {
            Ok(posted) => rest = &rest[posted..],
            Err(PostError { posted, error }) => {
                let kept = rest.len() - posted;
                // SAFETY: the last `kept` elements were not accepted, so they are still ours.
                unsafe {
                    start.copy_from(start.add(len - kept), kept);
                    batch.set_len(kept);
                }
                return Err(error);
            }
        }
    }
    Ok(())
}

/// Posts a run of plain requests, or one other, and says how many.
#[inline]
fn post_front<W: Work>(pd: &Pd, queue: &impl Post<W>, batch: &[W]) -> Result<usize, PostError> {
    let mut raw = [const { MaybeUninit::uninit() }; BATCH];
    let mut count = 0;
    for (work, slot) in batch.iter().zip(&mut raw) {
        let Some(plain) = work.as_plain(pd.identity()) else {
            break;
        };
        slot.write(plain);
        count += 1;
    }
    if count == 0 {
        let posted = batch[0].post_other(pd, queue);
        return posted
            .map(|()| 1)
            .map_err(|error| PostError { posted: 0, error });
    }
    // SAFETY: `count` slots are initialised, with buffers of this domain that `post_all` forgets.
    unsafe { queue.post(raw[..count].assume_init_ref()) }.map(|()| count)
}

/// One segment for each buffer of a chain, after checking that each is of `pd`.
fn segments(
    pd: &Pd,
    head: &Buffer,
    whole: bool,
    into: &mut ArrayVec<Segment, MAX_CHAIN>,
) -> Result<(), Error> {
    for link in head.descriptor().chain() {
        pd.check_same(&link.pd)?;
        into.try_push(if whole { link.whole } else { link.used })
            .map_err(|_| Error::TooManySegments {
                given: head.links().count(),
                limit: MAX_CHAIN,
            })?;
    }
    Ok(())
}

impl Work for Buffer {
    type Raw<'a> = ReceiveRequest<'a>;

    #[inline]
    fn as_plain(&self, pd: usize) -> Option<ReceiveRequest<'_>> {
        let descriptor = self.descriptor();
        let segments = slice::from_ref(&descriptor.whole);
        (descriptor.pd_identity == pd && descriptor.next.is_none()).then_some(ReceiveRequest {
            id: self.request_id(),
            segments,
        })
    }

    #[inline(never)]
    fn post_other(&self, pd: &Pd, queue: &impl Post<Self>) -> Result<(), Error> {
        let mut list = ArrayVec::new();
        segments(pd, self, true, &mut list)?;
        let request = ReceiveRequest {
            id: self.request_id(),
            segments: &list,
        };
        // SAFETY: the chain is of this domain, and our caller forgets it on success.
        unsafe { queue.post(&[request]) }.map_err(|refused| refused.error)
    }
}

impl SendRequest {
    #[inline]
    fn raw<'a>(&self, segments: &'a [Segment]) -> ibtl_ci::SendRequest<'a> {
        let mut raw = ibtl_ci::SendRequest::new(self.buffer.request_id(), self.operation, segments);
        raw.flags = self.flags;
        raw
    }
}

impl Work for SendRequest {
    type Raw<'a> = ibtl_ci::SendRequest<'a>;

    #[inline]
    fn as_plain(&self, pd: usize) -> Option<Self::Raw<'_>> {
        let descriptor = self.buffer.descriptor();
        (self.plain && descriptor.pd_identity == pd && descriptor.next.is_none())
            .then(|| self.raw(slice::from_ref(&descriptor.used)))
    }

    #[inline(never)]
    fn post_other(&self, pd: &Pd, queue: &impl Post<Self>) -> Result<(), Error> {
        let mut list = ArrayVec::new();
        segments(pd, &self.buffer, false, &mut list)?;
        let (destination, loan, part);
        let mut raw = self.raw(&list);
        if self.inline {
            Error::check_limit("the number of buffers in an inline request", list.len(), 1)?;
            raw.payload = Payload::Inline(&self.buffer);
        }
        match &self.buffer.descriptor().attachment {
            Some(Attachment::Route(route)) => {
                pd.check_same(route.address.pd())?;
                pd.hca().check_pkey_index(route.pkey_index)?;
                let to = route.address.destination(route.qpn, route.qkey);
                destination = Destination {
                    pkey_index: route.pkey_index,
                    ..to
                };
                raw.destination = Some(&destination);
            }
            // The lease is of the same domain as its ticket.
            Some(Attachment::Loan(request)) => {
                loan = request.loan();
                raw.operation = request.operation(&loan);
                raw.payload = Payload::Segments(&[]);
            }
            Some(Attachment::Part(range)) => {
                Error::check_limit("the number of buffers that a part is of", list.len(), 1)?;
                let bytes = self.buffer.get(range.clone());
                let bytes =
                    bytes.ok_or(Error::InvalidArgument("the part is outside the buffer"))?;
                part = [Segment {
                    address: list[0].address + range.start as u64,
                    len: bytes.len() as u32,
                    ..list[0]
                }];
                raw.payload = match self.inline {
                    true => Payload::Inline(bytes),
                    false => Payload::Segments(&part),
                };
            }
            None => {}
        }
        // SAFETY: the chain and its attachment are of this domain, and our caller forgets them on
        // success.
        unsafe { queue.post(&[raw]) }.map_err(|refused| refused.error)
    }
}
