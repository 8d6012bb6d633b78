//! Posting a batch to either work queue: one lock, and one doorbell where the chip allows.

use ibtl_ci::sync::{SpinGuard, SpinLock};
use ibtl_ci::{Error, PostError, QpState};

use crate::queue::QueueChip;

/// The producer's side of a work queue.
///
/// The unsafe methods need what [`QueuePair::post_sends`](ibtl_ci::driver::QueuePair::post_sends)
/// needs.
pub(super) trait Poster<C> {
    type Request<'a>;

    const PER_DOORBELL: usize;
    /// The first state in which it takes requests.
    const NEEDS: QpState;

    /// The running count of the next request.
    fn head(&self) -> u32;

    /// Places a request of the commonest kind if there is room, or does nothing and returns false.
    unsafe fn place_common(
        &mut self,
        chip: &C,
        request: &Self::Request<'_>,
        is_first: bool,
    ) -> bool;

    /// Places any request, or says why not.
    unsafe fn place(
        &mut self,
        chip: &C,
        request: &Self::Request<'_>,
        is_first: bool,
    ) -> Result<(), Error>;

    /// Rings for `count` requests from the running count `first`.
    unsafe fn announce(&mut self, chip: &C, first: u32, count: u32);
}

pub(super) struct Guarded<P> {
    /// The state that keeps it from taking requests, if one does.
    pub closed_in: Option<QpState>,
    pub poster: P,
    pub accepted: u64,
}

/// A work queue behind its lock.
pub(super) struct WorkQueue<P>(SpinLock<Guarded<P>>);

impl<P> WorkQueue<P> {
    pub(super) fn new(poster: P) -> Self {
        Self(SpinLock::new(Guarded {
            closed_in: Some(QpState::Reset),
            poster,
            accepted: 0,
        }))
    }

    #[inline(always)]
    pub(super) fn lock<'a, C: QueueChip>(
        &'a self,
        chip: &'a C,
    ) -> SpinGuard<'a, Guarded<P>, C::Host> {
        self.0.lock(chip.host())
    }

    /// # Safety
    ///
    /// As for [`Poster`].
    #[inline(always)]
    pub(super) unsafe fn post<C: QueueChip>(
        &self,
        chip: &C,
        requests: &[P::Request<'_>],
    ) -> Result<(), PostError>
    where
        P: Poster<C>,
    {
        // SAFETY: the contracts are the same.
        unsafe {
            match requests {
                [one] => self.post_one(chip, one),
                _ => self.post_many(chip, requests),
            }
        }
    }

    #[inline(never)]
    unsafe fn post_one<C: QueueChip>(
        &self,
        chip: &C,
        request: &P::Request<'_>,
    ) -> Result<(), PostError>
    where
        P: Poster<C>,
    {
        // SAFETY: the contracts are the same.
        unsafe { self.post_locked(chip, core::slice::from_ref(request)) }
    }

    #[inline(never)]
    unsafe fn post_many<C: QueueChip>(
        &self,
        chip: &C,
        requests: &[P::Request<'_>],
    ) -> Result<(), PostError>
    where
        P: Poster<C>,
    {
        // SAFETY: the contracts are the same.
        unsafe { self.post_locked(chip, requests) }
    }

    /// Serves a batch of common requests itself, and leaves every other case to `post_the_rest`.
    #[inline(always)]
    unsafe fn post_locked<C: QueueChip>(
        &self,
        chip: &C,
        requests: &[P::Request<'_>],
    ) -> Result<(), PostError>
    where
        P: Poster<C>,
    {
        let queue = &mut *self.lock(chip);
        let (first, mut placed) = (queue.poster.head(), 0);
        if queue.closed_in.is_none()
            && chip.device().is_alive()
            && let [request, rest @ ..] = requests
            && rest.len() < P::PER_DOORBELL
            // SAFETY: the caller vouches for the requests.
            && unsafe { queue.poster.place_common(chip, request, true) }
        {
            placed = 1;
            while placed <= rest.len()
                // SAFETY: as above.
                && unsafe { queue.poster.place_common(chip, &requests[placed], false) }
            {
                placed += 1;
            }
            if placed == requests.len() {
                queue.accepted += placed as u64;
                // SAFETY: as above.
                unsafe { queue.poster.announce(chip, first, placed as u32) };
                return Ok(());
            }
        }
        // SAFETY: as above.
        unsafe { queue.post_the_rest(chip, requests, placed) }
    }
}

impl<P> Guarded<P> {
    /// Goes on after `posted` requests, which have been placed but not announced.
    #[cold]
    #[inline(never)]
    unsafe fn post_the_rest<C: QueueChip>(
        &mut self,
        chip: &C,
        requests: &[P::Request<'_>],
        mut posted: usize,
    ) -> Result<(), PostError>
    where
        P: Poster<C>,
    {
        let mut outcome = chip.device().check_alive().and(match self.closed_in {
            Some(is) => Err(Error::WrongState {
                is,
                needs: P::NEEDS,
            }),
            None => Ok(()),
        });
        let mut unannounced = posted;
        loop {
            while outcome.is_ok()
                && unannounced < P::PER_DOORBELL
                && let Some(request) = requests.get(posted)
            {
                // SAFETY: the caller vouches for the requests.
                outcome = unsafe { self.poster.place(chip, request, unannounced == 0) };
                posted += usize::from(outcome.is_ok());
                unannounced += usize::from(outcome.is_ok());
            }
            if unannounced == 0 {
                self.accepted += posted as u64;
                return outcome.map_err(|error| PostError { posted, error });
            }
            let count = core::mem::take(&mut unannounced) as u32;
            let first = self.poster.head().wrapping_sub(count);
            // SAFETY: as above.
            unsafe { self.poster.announce(chip, first, count) };
        }
    }
}
