//! What safe and raw completion queues share.

use alloc::sync::Arc;
use core::time::Duration;

use ibtl_ci::driver::CompletionQueue;
use ibtl_ci::sync::WaitLock;
use ibtl_ci::{CqCounters, CqEvent, Error, Features, Notify};

use super::CqEvents;
use crate::handle::{CardObject, Shared, debug_by_getters};
use crate::{Hca, Refused};

/// The verbs of a completion queue other than polling.
#[derive(Clone)]
pub struct CqControl(Shared<CqState>);

struct CqState {
    driver: Arc<dyn CompletionQueue>,
    events: Arc<CqEvents>,
    hca: Hca,
    resizing: WaitLock<()>,
}

impl CardObject for CqState {
    fn hca(&self) -> &Hca {
        &self.hca
    }

    fn name(&self) -> &'static str {
        "the completion queue"
    }

    fn release(&mut self) -> Result<(), Error> {
        self.driver.destroy()?;
        let number = self.driver.number();
        self.hca.unlist(|all| &mut all.cqs, number, &self.events);
        self.events.close(self.hca.scheduler());
        Ok(())
    }
}

impl CqControl {
    pub(crate) fn new(hca: &Hca, entries: usize) -> Result<Self, Error> {
        check_entries(hca, entries)?;
        // SAFETY: `Shared` keeps it until it has been released, and queue pairs hold a handle.
        let driver = hca.create(|adapter| unsafe { adapter.create_cq(entries) })?;
        let events = Arc::new(CqEvents::new(Arc::clone(&driver)));
        hca.list(|all| &mut all.cqs, driver.number(), &events);
        let resizing = WaitLock::new(());
        let cq = Self(Shared::new(CqState {
            driver,
            events,
            hca: hca.clone(),
            resizing,
        }));
        // A stop that came before it was listed would never reach its waiters.
        hca.check_alive().map(|()| cq)
    }

    /// Its adapter.
    pub fn hca(&self) -> &Hca {
        &self.0.hca
    }

    /// How many entries it holds.
    #[doc(alias = "ibt_query_cq")]
    pub fn capacity(&self) -> usize {
        self.0.driver.capacity()
    }

    /// Its running totals.
    pub fn counters(&self) -> CqCounters {
        self.0.driver.counters()
    }

    /// Asks for one call of the completion handler. A completion that came before this may cause
    /// none, so arm first, and then poll until the queue is empty.
    #[doc(alias = "ibt_enable_cq_notify", alias = "ibv_req_notify_cq")]
    pub fn arm(&self, notify: Notify) -> Result<(), Error> {
        self.check_health()?;
        self.0.driver.arm(notify)
    }

    /// Sets what deferred work calls when the armed queue has a completion.
    ///
    /// A handler that holds a handle to its own queue keeps that queue alive until
    /// [`clear_handlers`](Self::clear_handlers) or a detach.
    #[doc(alias = "ibt_set_cq_handler", alias = "ibv_get_cq_event")]
    pub fn set_completion_handler(&self, handler: impl Fn() + Send + Sync + 'static) {
        let handler = Arc::new(move |()| handler());
        self.0
            .events
            .completions
            .set_handler(self.hca().scheduler(), Some(handler));
    }

    /// Sets what deferred work calls when the queue fails.
    pub fn set_event_handler(&self, handler: impl Fn(CqEvent) + Send + Sync + 'static) {
        self.0
            .events
            .errors
            .set_handler(self.hca().scheduler(), Some(Arc::new(handler)));
    }

    /// Drops both handlers. A call that another thread has begun may still finish.
    pub fn clear_handlers(&self) {
        self.0
            .events
            .completions
            .set_handler(self.hca().scheduler(), None);
        self.0
            .events
            .errors
            .set_handler(self.hca().scheduler(), None);
    }

    /// Changes the capacity to at least `entries`, and keeps the completions that wait, in order. If
    /// they would not fit, it fails and changes nothing.
    #[doc(alias = "ibt_resize_cq", alias = "ibv_resize_cq")]
    pub fn resize(&self, entries: usize) -> Result<(), Error> {
        self.hca().require(Features::CQ_RESIZE)?;
        check_entries(self.hca(), entries)?;
        self.check_health()?;
        let _resizing = self.0.resizing.lock(self.hca().scheduler());
        self.hca().control(|_| self.0.driver.resize(entries))
    }

    /// Holds an event back until `count` completions have come, or `delay` after the first. Zeros
    /// turn that off.
    #[doc(alias = "ibt_modify_cq", alias = "ibv_modify_cq")]
    pub fn moderate(&self, count: u16, delay: Duration) -> Result<(), Error> {
        self.hca().require(Features::CQ_MODERATION)?;
        self.hca().control(|_| self.0.driver.moderate(count, delay))
    }

    #[inline]
    pub(crate) fn check_health(&self) -> Result<(), Error> {
        if self.0.events.is_healthy() {
            Ok(())
        } else {
            Err(self.0.events.failure(&self.0.hca))
        }
    }

    pub(crate) fn driver(&self) -> &Arc<dyn CompletionQueue> {
        &self.0.driver
    }

    pub(super) fn events(&self) -> &CqEvents {
        &self.0.events
    }

    pub(crate) fn destroy_now(self) -> Result<(), Refused<Self>> {
        self.0
            .destroy()
            .map(drop)
            .map_err(|refused| refused.map(Self))
    }
}

fn check_entries(hca: &Hca, entries: usize) -> Result<(), Error> {
    if entries == 0 {
        return Err(Error::InvalidArgument(
            "a completion queue needs at least one entry",
        ));
    }
    Error::check_limit(
        "the number of CQ entries",
        entries,
        hca.info().max_cq_entries,
    )
}

debug_by_getters!(CqControl, capacity);
