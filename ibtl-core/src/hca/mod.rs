//! An attached adapter.

mod disposal;
mod events;
mod mailbox;
mod port;

use alloc::boxed::Box;
use alloc::sync::Arc;

use ibtl_ci::driver::Adapter;
use ibtl_ci::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use ibtl_ci::sync::{SpinLock, WaitLock};
use ibtl_ci::{AdapterCounters, AdapterInfo, Error, Features, Scheduler};
use ibtl_wire::Guid;

pub(crate) use mailbox::Mailbox;

use crate::Framework;
use crate::handle::debug_by_getters;

/// An attached host channel adapter. Clones refer to the same one.
#[derive(Clone)]
#[doc(alias = "ibt_hca_hdl_t", alias = "ibv_context")]
pub struct Hca(Arc<HcaState>);

struct HcaState {
    framework: Framework,
    adapter: Box<dyn Adapter>,
    ports: Box<[port::Port]>,
    events: SpinLock<events::Events>,
    /// Held from the taking of an event until its object has been found.
    sorting: WaitLock<()>,
    disposal: disposal::Disposal,
    /// What verbs answer, once the adapter has failed or been detached.
    verdict: SpinLock<Option<Error>>,
    /// The card does no more DMA.
    stopped: AtomicBool,
    stopping: WaitLock<()>,
    has_interrupts: AtomicBool,
    /// Freed queue pairs whose numbers a connection still holds.
    numbers_in_timewait: AtomicUsize,
}

impl Hca {
    pub(crate) fn new(framework: Framework, adapter: Box<dyn Adapter>) -> Result<Self, Error> {
        let ports = (1..=adapter.info().ports).map(|port| port::Port::read(&*adapter, port));
        let ports = ports.collect::<Result<_, _>>().inspect_err(|_| {
            if let Err(error) = adapter.shut_down() {
                log::error!("an adapter that could not be attached did not stop: {error}");
            }
        })?;
        Ok(Self(Arc::new(HcaState {
            framework,
            adapter,
            ports,
            events: SpinLock::default(),
            sorting: WaitLock::new(()),
            disposal: disposal::Disposal::new(),
            verdict: SpinLock::new(None),
            stopped: AtomicBool::new(false),
            stopping: WaitLock::new(()),
            has_interrupts: AtomicBool::new(false),
            numbers_in_timewait: AtomicUsize::new(0),
        })))
    }

    /// The framework that it is attached to.
    pub fn framework(&self) -> &Framework {
        &self.0.framework
    }

    /// Its identity, features and limits.
    #[doc(alias = "ibt_query_hca", alias = "ibv_query_device")]
    pub fn info(&self) -> &AdapterInfo {
        self.0.adapter.info()
    }

    /// The node's GUID.
    pub fn guid(&self) -> Guid {
        self.info().guid
    }

    /// Its running totals.
    pub fn counters(&self) -> AdapterCounters {
        self.0.adapter.counters()
    }

    /// Unmasks the interrupt that its host named, and says whether there is one. Call it once the
    /// kernel's handler calls [`interrupt`](Self::interrupt). Until then, everything polls.
    pub fn enable_interrupts(&self) -> Result<bool, Error> {
        let enabled = self.control(|adapter| adapter.enable_interrupts())?;
        self.0.has_interrupts.store(enabled, Ordering::Release);
        Ok(enabled)
    }

    /// The interrupt entry: it acknowledges the card and wakes waiters, and takes no lock. It returns
    /// false if the interrupt was surely another device's.
    pub fn interrupt(&self) -> bool {
        let claimed = self.0.adapter.interrupt();
        if claimed {
            self.framework().raise_work();
        }
        claimed
    }

    /// Tells the clients, stops the card and drops all handlers. Handles that are still alive then
    /// answer [`Error::AdapterGone`]; resetting or destroying a queue still returns its buffers.
    /// What they leave when they drop is freed by deferred work, or by calling this again.
    ///
    /// It is refused while a freed queue pair's number is in timewait. If the card cannot be stopped,
    /// its memory is kept, and a later call tries again.
    #[doc(
        alias = "ibc_detach",
        alias = "ibt_close_hca",
        alias = "ibv_close_device"
    )]
    pub fn detach(&self) -> Result<(), Error> {
        self.check_timewait()?;
        self.framework().dismiss(self, || self.check_timewait())?;
        *self.0.verdict.lock(self.scheduler()) = Some(Error::AdapterGone);
        let stopped = self.stop();
        self.close_mailboxes();
        stopped
    }

    fn check_timewait(&self) -> Result<(), Error> {
        self.dispose_dropped();
        let waiting = self.0.numbers_in_timewait.load(Ordering::Acquire) != 0;
        if waiting && self.check_alive().is_ok() {
            return Err(Error::InUse("a queue pair's number in timewait"));
        }
        Ok(())
    }

    /// Ends all DMA, fails those who wait for the card, and frees what was waiting for that.
    fn stop(&self) -> Result<(), Error> {
        if self.is_stopped() {
            return Ok(());
        }
        let stopping = self.0.stopping.lock(self.scheduler());
        let result = self.0.adapter.shut_down();
        self.0.stopped.fetch_or(result.is_ok(), Ordering::AcqRel);
        drop(stopping);
        self.fail_waiters();
        result.inspect(|()| self.dispose_after_stop())
    }

    /// Fails if the adapter has failed or been detached.
    pub(crate) fn check_alive(&self) -> Result<(), Error> {
        self.0.verdict.lock(self.scheduler()).map_or(Ok(()), Err)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::Acquire)
    }

    /// Runs a control verb of the driver.
    pub(crate) fn control<R>(
        &self,
        verb: impl FnOnce(&dyn Adapter) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.check_alive()?;
        let result = verb(self.adapter());
        // Its wait may have set events aside, for which no interrupt will come.
        self.framework().raise_work();
        result
    }

    /// Runs a verb that makes an object, after freeing the room that dropped ones take.
    pub(crate) fn create<R>(
        &self,
        verb: impl FnOnce(&dyn Adapter) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.dispose_dropped();
        self.control(verb)
    }

    /// Runs a QP verb of the driver within the flow limit. Calls must not nest.
    pub(crate) fn gated<R>(&self, verb: impl FnOnce() -> R) -> R {
        // A stopped adapter has no firmware to spare.
        let _pass = (!self.is_stopped()).then(|| self.framework().enter_flow_gate());
        verb()
    }

    pub(crate) fn require(&self, features: Features) -> Result<(), Error> {
        let missing = features - self.info().features;
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::Unsupported(missing))
        }
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<(), Error> {
        if self == other {
            Ok(())
        } else {
            Err(Error::WrongAdapter)
        }
    }

    pub(crate) fn adapter(&self) -> &dyn Adapter {
        &*self.0.adapter
    }

    pub(crate) fn scheduler(&self) -> &dyn Scheduler {
        self.framework().scheduler()
    }

    pub(crate) fn has_interrupts(&self) -> bool {
        self.0.has_interrupts.load(Ordering::Acquire)
    }

    pub(crate) fn numbers_in_timewait(&self) -> &AtomicUsize {
        &self.0.numbers_in_timewait
    }
}

impl PartialEq for Hca {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Hca {}

debug_by_getters!(Hca, guid);
