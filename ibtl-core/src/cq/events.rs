//! What the card's events do to a completion queue.

use alloc::sync::Arc;

use ibtl_ci::driver::CompletionQueue;
use ibtl_ci::sync::atomic::{AtomicU8, Ordering};
use ibtl_ci::{CqEvent, Error, Scheduler};

use crate::Hca;
use crate::framework::Waiters;
use crate::hca::Mailbox;

const HEALTHY: u8 = 0;
const OVERRUN: u8 = 1;
const FAILED: u8 = 2;
const ADAPTER_LOST: u8 = 3;

pub(crate) struct CqEvents {
    driver: Arc<dyn CompletionQueue>,
    /// All that an empty poll reads.
    health: AtomicU8,
    pub(super) completions: Mailbox<()>,
    pub(super) errors: Mailbox<CqEvent>,
    pub(super) waiters: Waiters<()>,
}

/// The `note` methods return whether a delivery must be scheduled.
impl CqEvents {
    pub(super) fn new(driver: Arc<dyn CompletionQueue>) -> Self {
        Self {
            driver,
            health: AtomicU8::new(HEALTHY),
            completions: Mailbox::new(),
            errors: Mailbox::new(),
            waiters: Waiters::new(),
        }
    }

    #[inline]
    pub(super) fn is_healthy(&self) -> bool {
        self.health.load(Ordering::Acquire) == HEALTHY
    }

    /// Why it is not healthy.
    #[cold]
    pub(super) fn failure(&self, hca: &Hca) -> Error {
        match self.health.load(Ordering::Acquire) {
            OVERRUN => Error::CqOverrun,
            FAILED => Error::CqFailed,
            _ => hca.check_alive().err().unwrap_or(Error::AdapterGone),
        }
    }

    pub(crate) fn note_completion(&self, scheduler: &dyn Scheduler) -> bool {
        self.driver.event_taken();
        self.suspect_completion(scheduler)
    }

    /// The card may have raised no event, so the driver must not count one.
    pub(crate) fn suspect_completion(&self, scheduler: &dyn Scheduler) -> bool {
        self.completions.post(scheduler, ())
    }

    pub(crate) fn note_error(&self, scheduler: &dyn Scheduler, event: CqEvent) -> bool {
        let health = if event == CqEvent::Overrun {
            OVERRUN
        } else {
            FAILED
        };
        // The first cause stands.
        let _ = self
            .health
            .compare_exchange(HEALTHY, health, Ordering::AcqRel, Ordering::Acquire);
        self.errors.post(scheduler, event)
    }

    pub(crate) fn note_adapter_lost(&self, scheduler: &dyn Scheduler) {
        self.health.store(ADAPTER_LOST, Ordering::Release);
        self.waiters.wake_through(scheduler, ());
    }

    pub(crate) fn deliver(&self, scheduler: &dyn Scheduler) {
        // First, because a handler may panic, and the event is spent.
        self.waiters.wake_through(scheduler, ());
        self.completions.deliver(scheduler);
        self.errors.deliver(scheduler);
    }

    pub(crate) fn close(&self, scheduler: &dyn Scheduler) {
        self.completions.close(scheduler);
        self.errors.close(scheduler);
    }
}
