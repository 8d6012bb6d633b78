//! Shared receive queues.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;

use ibtl_ci::driver::{BufferPointer, SharedReceiveQueue};
use ibtl_ci::{Error, Features, PostError, ReceiveRequest, SrqEvent};

use crate::handle::{CardObject, Shared, debug_by_getters, deref_to_control};
use crate::hca::Mailbox;
use crate::work::post::{Post, post_all, post_one};
use crate::work::{Ids, Returned};
use crate::{Buffer, Completion, Hca, Pd, Refused};

/// Receive buffers that many queue pairs draw on. Each comes back through the completion queue of
/// the pair that took it. Clones refer to the same one.
#[derive(Clone, Debug)]
#[doc(alias = "ibt_srq_hdl_t", alias = "ibv_srq")]
pub struct Srq(SrqControl);

deref_to_control!(Srq => SrqControl);

impl Pd {
    /// Makes a shared receive queue for at least `requests` chains of up to `segments` buffers.
    #[doc(alias = "ibt_alloc_srq", alias = "ibv_create_srq")]
    pub fn create_srq(&self, requests: usize, segments: usize) -> Result<Srq, Error> {
        SrqControl::new(self, requests, segments, Ids::Buffers).map(Srq)
    }
}

impl Srq {
    /// Offers a buffer, for its whole capacity.
    #[inline]
    #[doc(alias = "ibt_post_srq", alias = "ibv_post_srq_recv")]
    pub fn post_receive(&self, buffer: Buffer) -> Result<(), Refused<Buffer>> {
        post_one(self, buffer)
    }

    /// Offers buffers from the front of `buffers`. A refused one, and those behind it, stay there.
    #[inline]
    pub fn post_receives(&self, buffers: &mut Vec<Buffer>) -> Result<(), Error> {
        post_all(self, buffers)
    }

    /// Frees it now, and returns its buffers as flushed. It is refused while a queue pair uses it, or
    /// another handle exists.
    #[doc(alias = "ibt_free_srq", alias = "ibv_destroy_srq")]
    pub fn destroy(self) -> Result<Vec<Completion>, Refused<Self>> {
        self.0
            .destroy_now()
            .map(Returned::into_safe)
            .map_err(|refused| refused.map(Self))
    }
}

impl Post<Buffer> for Srq {
    #[inline]
    fn domain(&self) -> &Pd {
        self.pd()
    }

    #[inline]
    unsafe fn post_in_place(&self, requests: &[BufferPointer]) -> usize {
        // SAFETY: the caller gives the buffers up until their ids come back.
        unsafe {
            self.driver()
                .post_receive_buffers(requests, self.pd().identity())
        }
    }

    #[inline]
    unsafe fn post(&self, request: &ReceiveRequest<'_>) -> Result<(), PostError> {
        // SAFETY: the caller gives up the buffers, and what they hold, until their id comes back.
        unsafe { self.driver().post_receives(slice::from_ref(request)) }
    }
}

/// The verbs of a shared receive queue other than posting.
#[derive(Clone)]
pub struct SrqControl(Shared<SrqState>);

struct SrqState {
    driver: Arc<dyn SharedReceiveQueue>,
    mailbox: Arc<Mailbox<SrqEvent>>,
    returned: Returned,
    pd: Pd,
}

impl CardObject for SrqState {
    fn hca(&self) -> &Hca {
        self.pd.hca()
    }

    fn name(&self) -> &'static str {
        "the shared receive queue"
    }

    fn release(&mut self) -> Result<(), Error> {
        let hca = self.pd.hca();
        self.driver.destroy(self.returned.list())?;
        hca.unlist(|all| &mut all.srqs, self.driver.number(), &self.mailbox);
        self.mailbox.close(hca.scheduler());
        Ok(())
    }
}

impl SrqControl {
    pub(crate) fn new(pd: &Pd, requests: usize, segments: usize, ids: Ids) -> Result<Self, Error> {
        let hca = pd.hca();
        hca.require(Features::SRQ)?;
        if requests == 0 || segments == 0 {
            return Err(Error::InvalidArgument(
                "a shared receive queue cannot be empty",
            ));
        }
        Error::check_limit(
            "the number of receives",
            requests,
            hca.info().max_srq_requests,
        )?;
        Error::check_limit(
            "the number of segments",
            segments,
            hca.info().max_srq_segments,
        )?;
        // SAFETY: `Shared` keeps it until it has been released, and queue pairs hold a handle.
        let driver =
            hca.create(|hca| unsafe { hca.create_srq(pd.number(), requests, segments) })?;
        let mailbox = Arc::new(Mailbox::new());
        hca.list(|all| &mut all.srqs, driver.number(), &mailbox);
        let returned = Returned::new(ids);
        Ok(Self(Shared::new(SrqState {
            driver,
            mailbox,
            returned,
            pd: pd.clone(),
        })))
    }

    /// The domain of its buffers.
    #[inline]
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// How many requests it holds.
    #[doc(alias = "ibt_query_srq", alias = "ibv_query_srq")]
    pub fn capacity(&self) -> usize {
        self.0.driver.capacity()
    }

    /// Asks for one [`SrqEvent::LimitReached`] when fewer than `limit` requests are left. 0 disarms it.
    #[doc(alias = "ibt_modify_srq", alias = "ibv_modify_srq")]
    pub fn arm_limit(&self, limit: usize) -> Result<(), Error> {
        Error::check_limit("the SRQ limit", limit, self.capacity())?;
        self.pd().hca().control(|_| self.0.driver.arm_limit(limit))
    }

    /// Sets what deferred work calls with its events. A handler that holds a handle to its own queue
    /// keeps that queue alive until [`clear_event_handler`](Self::clear_event_handler) or a detach.
    pub fn set_event_handler(&self, handler: impl Fn(SrqEvent) + Send + Sync + 'static) {
        self.0
            .mailbox
            .set_handler(self.pd().hca().scheduler(), Some(Arc::new(handler)));
    }

    /// Drops the handler.
    pub fn clear_event_handler(&self) {
        self.0
            .mailbox
            .set_handler(self.pd().hca().scheduler(), None);
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Arc<dyn SharedReceiveQueue> {
        &self.0.driver
    }

    pub(crate) fn destroy_now(self) -> Result<Returned, Refused<Self>> {
        self.0
            .destroy()
            .map(|state| state.returned)
            .map_err(|refused| refused.map(Self))
    }
}

debug_by_getters!(SrqControl, capacity);
