//! Making a queue pair, and what it says of itself.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use core::any::Any;

use ibtl_ci::driver::{QpSpec, QueuePair};
use ibtl_ci::sync::{SpinLock, WaitGuard, WaitLock};
use ibtl_ci::{Error, QpAttributes, QpCounters, QpEvent, QpSizes, QpState, Scheduler, Transport};
use ibtl_wire::{Gid, Qpn};

use super::QpEvents;
use super::release::QpNumber;
use crate::handle::{Shared, debug_by_getters};
use crate::work::{Ids, Returned};
use crate::{CqControl, Hca, Pd, SrqControl};

/// The verbs of a queue pair that involve no buffers. They run one at a time on each queue pair, and
/// count against the framework's [flow limit](crate::Framework::set_flow_limit).
#[derive(Clone)]
pub struct QpControl(pub(super) Shared<QpObject>);

pub(super) struct QpObject {
    pub(super) driver: Arc<dyn QueuePair>,
    pub(super) pd: Pd,
    pub(super) transport: Transport,
    /// The state that was last set or read. It is written only under `settings`.
    state: SpinLock<QpState>,
    settings: WaitLock<Settings>,
    pub(super) events: Arc<QpEvents>,
    pub(super) queues: Queues,
    pub(super) number: Shared<QpNumber>,
}

pub(super) struct Settings {
    /// All that has been set since RESET.
    pub(super) attributes: QpAttributes,
    pub(super) groups: BTreeSet<Gid>,
    /// Requests that a reset has taken back, and no caller has been given yet.
    pub(super) returned: Returned,
}

/// The queues that a queue pair keeps alive.
pub(crate) struct Queues {
    send_cq: CqControl,
    receive_cq: CqControl,
    pub(super) srq: Option<SrqControl>,
}

impl Queues {
    pub(crate) fn new(
        send_cq: &CqControl,
        receive_cq: &CqControl,
        srq: Option<&SrqControl>,
    ) -> Self {
        Self {
            send_cq: send_cq.clone(),
            receive_cq: receive_cq.clone(),
            srq: srq.cloned(),
        }
    }

    fn check(&self, hca: &Hca, transport: Transport) -> Result<(), Error> {
        for cq in [&self.send_cq, &self.receive_cq] {
            hca.check_same(cq.hca())?;
            cq.check_health()?;
        }
        let Some(srq) = &self.srq else { return Ok(()) };
        if !matches!(transport, Transport::Rc | Transport::Ud) {
            return Err(Error::WrongTransport {
                what: "a shared receive queue",
                transport,
            });
        }
        hca.check_same(srq.pd().hca())
    }
}

fn check_transport(hca: &Hca, transport: Transport) -> Result<(), Error> {
    match transport {
        Transport::Rc | Transport::Uc | Transport::Ud => Ok(()),
        Transport::Smi { port } | Transport::Gsi { port } => hca.check_port(port),
        _ => Err(Error::UnsupportedTransport(transport)),
    }
}

fn check_sizes(hca: &Hca, sizes: &QpSizes) -> Result<(), Error> {
    let info = hca.info();
    [
        ("the number of sends", sizes.sends, info.max_qp_requests),
        (
            "the number of receives",
            sizes.receives,
            info.max_qp_requests,
        ),
        (
            "the number of send segments",
            sizes.send_segments,
            info.max_send_segments,
        ),
        (
            "the number of receive segments",
            sizes.receive_segments,
            info.max_receive_segments,
        ),
    ]
    .into_iter()
    .try_for_each(|(what, asked, limit)| Error::check_limit(what, asked, limit))
}

impl QpControl {
    pub(crate) fn new(
        pd: &Pd,
        transport: Transport,
        mut sizes: QpSizes,
        queues: Queues,
        ids: Ids,
    ) -> Result<Self, Error> {
        let hca = pd.hca();
        check_transport(hca, transport)?;
        queues.check(hca, transport)?;
        if queues.srq.is_some() {
            (sizes.receives, sizes.receive_segments) = (0, 0);
        }
        check_sizes(hca, &sizes)?;
        let (send_cq, receive_cq) = (queues.send_cq.driver(), queues.receive_cq.driver());
        let mut spec = QpSpec::new(pd.number(), transport, sizes, send_cq, receive_cq);
        spec.srq = queues.srq.as_ref().map(SrqControl::driver);
        // SAFETY: `Shared` keeps it, and so its queues and domain, until it has been released.
        let driver = hca.create(|adapter| hca.gated(|| unsafe { adapter.create_qp(&spec) }))?;
        let events = Arc::new(QpEvents::new());
        hca.list(|all| &mut all.qps, driver.hardware_number(), &events);
        let settings = Settings {
            attributes: QpAttributes::new(),
            groups: BTreeSet::new(),
            returned: Returned::new(ids),
        };
        Ok(Self(Shared::new(QpObject {
            number: Shared::new(QpNumber::new(hca, &driver)),
            driver,
            pd: pd.clone(),
            transport,
            state: SpinLock::new(QpState::Reset),
            settings: WaitLock::new(settings),
            events,
            queues,
        })))
    }

    /// Its number: 0 or 1 for a special queue pair.
    pub fn qpn(&self) -> Qpn {
        self.0.driver.qpn()
    }

    /// Its transport.
    pub fn transport(&self) -> Transport {
        self.0.transport
    }

    /// Whether it receives from a shared receive queue.
    pub fn has_srq(&self) -> bool {
        self.0.queues.srq.is_some()
    }

    /// Its protection domain.
    #[inline]
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// Its adapter.
    #[doc(alias = "ibt_qp_to_hca_guid")]
    pub fn hca(&self) -> &Hca {
        self.pd().hca()
    }

    /// The state that was last set or read. The card may since have drained it or failed it;
    /// [`query`](Self::query) asks.
    pub fn state(&self) -> QpState {
        self.0.state()
    }

    /// How much it really holds.
    #[doc(alias = "ibt_query_queues")]
    pub fn sizes(&self) -> QpSizes {
        self.0.driver.sizes()
    }

    /// Its running totals.
    pub fn counters(&self) -> QpCounters {
        self.0.driver.counters()
    }

    /// Keeps a value of the caller's with it, until it is freed or its adapter detached. It is
    /// dropped where an [adopted owner](Hca::adopt) would be.
    #[doc(alias = "ibt_set_qp_private")]
    pub fn set_private(&self, private: Option<Arc<dyn Any + Send + Sync>>) {
        self.0.events.replace_private(self.0.scheduler(), private);
    }

    /// That value, if it is a `T`.
    #[doc(alias = "ibt_get_qp_private")]
    pub fn private<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let private = self.0.events.private.lock(self.0.scheduler()).clone();
        private?.downcast().ok()
    }

    /// Sets what deferred work calls with its events. A handler that holds a handle to its own queue
    /// pair keeps that alive until [`clear_event_handler`](Self::clear_event_handler) or a detach.
    pub fn set_event_handler(&self, handler: impl Fn(QpEvent) + Send + Sync + 'static) {
        self.0
            .events
            .mailbox
            .set_handler(self.0.scheduler(), Some(Arc::new(handler)));
    }

    /// Drops the handler.
    pub fn clear_event_handler(&self) {
        self.0.events.mailbox.set_handler(self.0.scheduler(), None);
    }

    #[inline]
    pub(crate) fn driver(&self) -> &dyn QueuePair {
        &*self.0.driver
    }
}

debug_by_getters!(QpControl, qpn, transport, state);

impl QpObject {
    pub(super) fn scheduler(&self) -> &dyn Scheduler {
        self.pd.hca().scheduler()
    }

    /// Waits until no other control verb runs on it.
    pub(super) fn settings(&self) -> WaitGuard<'_, Settings, dyn Scheduler> {
        self.settings.lock(self.scheduler())
    }

    pub(super) fn state(&self) -> QpState {
        *self.state.lock(self.scheduler())
    }

    pub(super) fn cache_state(&self, state: QpState) {
        *self.state.lock(self.scheduler()) = state;
    }

    /// Runs one of the driver's control verbs, within the flow limit.
    pub(super) fn control<R>(&self, verb: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        let hca = self.pd.hca();
        hca.control(|_| hca.gated(verb))
    }

    pub(super) fn require_transport(&self, what: &'static str, fits: bool) -> Result<(), Error> {
        if fits {
            Ok(())
        } else {
            Err(Error::WrongTransport {
                what,
                transport: self.transport,
            })
        }
    }
}
