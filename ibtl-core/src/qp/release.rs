//! Taking a queue pair back from the card: reset, recycle and destroy.

use alloc::sync::Arc;
use core::time::Duration;

use ibtl_ci::driver::QueuePair;
use ibtl_ci::sync::SpinLock;
use ibtl_ci::sync::atomic::{AtomicBool, Ordering};
use ibtl_ci::{Error, QpAttributes, QpState};

use super::ConnectionState::{self, Closing, Open, Opening};
use super::QpControl;
use super::control::{QpObject, Settings};
use crate::framework::POLL_INTERVAL;
use crate::handle::CardObject;
use crate::work::Returned;
use crate::{Hca, Refused};

const LAST_WQE_LIMIT: Duration = Duration::from_secs(1);

/// A queue pair's number, which its connection can keep after the queue pair has gone.
pub(super) struct QpNumber {
    hca: Hca,
    driver: Arc<dyn QueuePair>,
    pub(super) connection: SpinLock<ConnectionState>,
    /// It outlived its queue pair in a connection's hands, and holds the adapter open.
    in_timewait: AtomicBool,
}

impl QpNumber {
    pub(super) fn new(hca: &Hca, driver: &Arc<dyn QueuePair>) -> Self {
        Self {
            hca: hca.clone(),
            driver: Arc::clone(driver),
            connection: SpinLock::new(ConnectionState::Idle),
            in_timewait: AtomicBool::new(false),
        }
    }
}

impl CardObject for QpNumber {
    fn hca(&self) -> &Hca {
        &self.hca
    }

    fn name(&self) -> &'static str {
        "the queue pair's number"
    }

    fn release(&mut self) -> Result<(), Error> {
        self.hca.gated(|| self.driver.release_number())?;
        if self.in_timewait.load(Ordering::Acquire) {
            self.hca
                .numbers_in_timewait()
                .fetch_sub(1, Ordering::AcqRel);
        }
        Ok(())
    }
}

impl CardObject for QpObject {
    fn hca(&self) -> &Hca {
        self.pd.hca()
    }

    fn name(&self) -> &'static str {
        "the queue pair"
    }

    fn release(&mut self) -> Result<(), Error> {
        let hca = self.pd.hca();
        let mut settings = self.settings();
        self.reset(&mut settings)?;
        self.leave_all_groups(&mut settings)?;
        drop(settings);
        hca.gated(|| self.driver.destroy())?;
        hca.unlist(
            |all| &mut all.qps,
            self.driver.hardware_number(),
            &self.events,
        );
        self.events.close(hca.scheduler());
        if self.number.get_mut().is_none() {
            self.number.in_timewait.store(true, Ordering::Release);
            hca.numbers_in_timewait().fetch_add(1, Ordering::AcqRel);
        }
        Ok(())
    }
}

impl QpObject {
    /// Moves the outstanding requests into `settings.returned`.
    fn reset(&self, settings: &mut Settings) -> Result<(), Error> {
        let hca = self.hca();
        if self.queues.srq.is_some() && self.state() != QpState::Reset && hca.check_alive().is_ok()
        {
            self.modify(settings, QpState::Error, &QpAttributes::new())?;
            self.await_last_wqe();
        }
        hca.gated(|| self.driver.reset(settings.returned.list()))?;
        self.cache_state(QpState::Reset);
        settings.attributes = QpAttributes::new();
        // Events of its past life must not count for the next.
        hca.collect_events();
        self.events.last_wqe_reached.store(false, Ordering::Release);
        Ok(())
    }

    /// Waits until each request that it took from its shared queue has a completion entry. One that
    /// has none would stay out of use until that queue is destroyed.
    fn await_last_wqe(&self) {
        let (hca, scheduler) = (self.hca(), self.scheduler());
        let signal = hca.framework().work_signal();
        let deadline = scheduler.now().saturating_add(LAST_WQE_LIMIT);
        loop {
            let seen = signal.read();
            hca.collect_events();
            if self.events.last_wqe_reached.load(Ordering::Acquire) || hca.check_alive().is_err() {
                return;
            }
            if scheduler.now() >= deadline {
                return log::warn!("queue pair {}: no Last WQE Reached came", self.driver.qpn());
            }
            signal.wait(
                scheduler,
                seen,
                scheduler.now().saturating_add(POLL_INTERVAL),
            );
        }
    }
}

impl QpControl {
    pub(crate) fn reset_now(&self) -> Result<Returned, Error> {
        self.hca().releasing(|| {
            let mut settings = self.0.settings();
            self.0
                .reset(&mut settings)
                .map(|()| settings.returned.take())
        })
    }

    pub(crate) fn recycle_now(&self, attributes: &QpAttributes) -> Result<Returned, Error> {
        let qp = &*self.0;
        qp.number.refuse_in("recycle", &[Opening, Open, Closing])?;
        let settings = &mut qp.settings();
        qp.require_state(settings, &[QpState::Error])?;
        qp.check_advance(QpState::Reset, qp.initial_state(), attributes)?;
        qp.reset(settings)?;
        if let Err(error) = qp.advance(settings, qp.initial_state(), attributes) {
            if let Err(error) = qp.modify(settings, QpState::Error, &QpAttributes::new()) {
                log::warn!(
                    "queue pair {} could not be put back in ERROR: {error}",
                    self.qpn()
                );
            }
            return Err(error);
        }
        self.reuse()?;
        Ok(settings.returned.take())
    }

    pub(crate) fn destroy_now(self) -> Result<Returned, Refused<Self>> {
        // No manager can close a connection through an adapter that is gone.
        if self.hca().check_alive().is_ok()
            && let Err(error) = self.0.number.refuse_in("destroy", &[Opening, Open])
        {
            return Err(Refused::new(error, self));
        }
        let hca = self.hca().clone();
        let qp = self.0.destroy().map_err(|refused| refused.map(Self))?;
        let returned = qp.settings().returned.take();
        // Its number goes too, unless a connection holds it.
        drop(qp);
        hca.dispose_dropped();
        Ok(returned)
    }
}
