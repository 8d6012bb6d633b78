//! One PCI function: its registers, its memory, its health and its reset.

pub mod config;
mod dma;
mod handlers;
mod registers;
mod reset;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use ibtl_ci::sync::atomic::{AtomicU32, Ordering};
use ibtl_ci::sync::{Signal, SpinLock};
use ibtl_ci::{Error, Host};

pub use dma::Dma;
pub use registers::Registers;
pub(crate) use reset::Claim;

use crate::chip::Family;
use handlers::Handlers;

/// What every read of a card that has left the bus gives.
pub(crate) const ALL_ONES: u32 = u32::MAX;
/// The cause of that failure.
pub const VANISHED: &str = "the card has left the bus";
/// Why a card whose ownership semaphore is taken cannot be used.
pub const OWNED: &str = "another driver owns it";

// The bits of the card's state. With none set, it is running.
const STARTING: u32 = 1 << 0;
const FAILED: u32 = 1 << 1;
const STOPPING: u32 = 1 << 2;
/// The card is known to do no more DMA.
const STOPPED: u32 = 1 << 3;

/// A card, whatever its firmware is doing.
pub struct Card<H: Host> {
    host: Arc<H>,
    family: &'static Family,
    state: AtomicU32,
    handlers: Handlers,
    failure: SpinLock<Option<&'static str>>,
    /// Dropped memory that the card may still be using.
    quarantine: SpinLock<Vec<H::Memory>>,
    /// Raised whenever a command's waiter has something to look at.
    pub(crate) news: Signal,
}

impl<H: Host> Card<H> {
    pub(crate) fn new(host: Arc<H>, family: &'static Family) -> Self {
        Self {
            host,
            family,
            state: AtomicU32::new(STARTING),
            handlers: Handlers::new(),
            failure: SpinLock::new(None),
            quarantine: SpinLock::default(),
            news: Signal::new(),
        }
    }

    /// The kernel's side.
    #[inline]
    pub fn host(&self) -> &H {
        &self.host
    }

    pub(crate) fn share_host(&self) -> Arc<H> {
        self.host.clone()
    }

    pub(crate) fn family(&self) -> &'static Family {
        self.family
    }

    /// Whether the card has failed, or is being shut down.
    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.state.load(Ordering::Acquire) & (FAILED | STOPPING) != 0
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.state.load(Ordering::Acquire) & STOPPING != 0
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.state.load(Ordering::Acquire) & STOPPED != 0
    }

    /// Refuses a verb on a card that is dead.
    #[inline]
    pub(crate) fn check_alive(&self) -> Result<(), Error> {
        if self.is_dead() {
            return Err(self.cause_of_death());
        }
        Ok(())
    }

    #[cold]
    fn cause_of_death(&self) -> Error {
        match self.check_well() {
            Err(failure) if !self.is_stopping() => failure,
            _ => Error::AdapterGone,
        }
    }

    /// Gives the card's first failure, if it has had one.
    pub(crate) fn check_well(&self) -> Result<(), Error> {
        match *self.failure.lock(self.host()) {
            Some(cause) => Err(Error::AdapterFailed { cause }),
            None => Ok(()),
        }
    }

    /// Gives the card up: only a reset makes it fit again. Hold no spin lock.
    pub(crate) fn fail(&self, cause: &'static str) -> Error {
        let cause = *self.failure.lock(self.host()).get_or_insert(cause);
        if self.state.fetch_or(FAILED, Ordering::AcqRel) & FAILED == 0 {
            self.news.raise(self.host());
            log::error!("{}: {cause}", self.family.driver);
        }
        Error::AdapterFailed { cause }
    }

    pub(crate) fn set_running(&self) {
        self.state.fetch_and(!STARTING, Ordering::AcqRel);
    }

    pub(crate) fn set_stopping(&self) {
        self.state.fetch_or(STOPPING, Ordering::AcqRel);
    }

    /// Records that DMA has ended, and frees the memory that was waiting for that.
    fn set_stopped(&self) {
        self.state.fetch_or(STOPPING | STOPPED, Ordering::AcqRel);
        let freed = mem::take(&mut *self.quarantine.lock(self.host()));
        drop(freed);
    }

    /// Frees memory that its owner is done with. Only a running card is known to be done with it
    /// too: otherwise it is kept until the card has stopped.
    fn dispose(&self, memory: H::Memory) {
        let mut quarantine = self.quarantine.lock(self.host());
        let state = self.state.load(Ordering::Acquire);
        if state != 0 && state & STOPPED == 0 {
            quarantine.push(memory);
        }
        // Memory that was not kept is freed after the lock is released: arguments drop last.
    }

    /// Asks `ready` until it has an answer, or gives `None` after `limit`.
    pub(crate) fn poll<T>(
        &self,
        limit: Duration,
        mut ready: impl FnMut() -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        self.wait(limit, poll_interval, &mut ready)
    }

    /// The same, asking again after any news, or after `interval` of the time waited so far.
    pub(crate) fn wait<T>(
        &self,
        limit: Duration,
        interval: impl Fn(Duration) -> Duration,
        mut ready: impl FnMut() -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let start = self.host.now();
        loop {
            // The clock is read first, so that a waiter that was held up looks once more.
            let (seen, now) = (self.news.read(), self.host.now());
            let waited = now.saturating_sub(start);
            match ready()? {
                None if waited < limit => {
                    let deadline = now.saturating_add(interval(waited));
                    self.news.wait(self.host(), seen, deadline);
                }
                answer => return Ok(answer),
            }
        }
    }
}

/// Most commands take microseconds and a few take seconds, so the pause grows with the wait.
pub(crate) fn poll_interval(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_micros(5), Duration::from_millis(10))
}

impl<H: Host> Drop for Card<H> {
    fn drop(&mut self) {
        let kept = mem::take(self.quarantine.get_mut());
        let count = kept.len();
        // This goes first, because a logger may unwind.
        kept.into_iter().for_each(mem::forget);
        if count != 0 {
            log::error!(
                "{}: leaking {count} allocations, because the card could not be stopped",
                self.family.driver,
            );
        }
    }
}
