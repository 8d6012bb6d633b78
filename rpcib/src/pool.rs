//! What the connections of one side share: inline buffers, a completion queue, and the credits that
//! stand for room in both.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::task::Waker;

use ibtl_core::{Buffer, Completion, Cq, Notify, Qp, QpSizes, Resource, Transport};

use crate::credit::Ledger;
use crate::site::Site;
use crate::{Error, PoolSize};

/// The RDMA reads that a server has outstanding on a connection, if both adapters allow it.
pub(crate) const READ_DEPTH: u8 = 4;

/// Two buffers for each credit of the ledger: one to receive into, and one to send from.
pub(crate) struct Pool {
    pub ledger: Ledger,
    buffers: Vec<Buffer>,
}

impl Pool {
    pub fn new(site: &Site, size: PoolSize) -> Result<Self, Error> {
        let count = size.credits.saturating_mul(2);
        Ok(Self {
            ledger: Ledger::new(size, site.limits.credits_per_connection),
            buffers: site.pd.buffers(count, site.limits.inline_size)?,
        })
    }

    /// A buffer at its full length. The holder of a credit finds one, unless a failed card kept some.
    pub fn take(&mut self, id: usize) -> Result<Buffer, Error> {
        let buffer = self.buffers.pop();
        let mut buffer = buffer.ok_or(ibtl_core::Error::Exhausted(Resource::DmaMemory))?;
        buffer.set_len(buffer.capacity())?;
        Ok(buffer.with_id(id as u64))
    }

    pub fn put(&mut self, buffer: Buffer) {
        self.buffers.push(buffer);
    }

    /// Posts a buffer for the next message to the connection `link`.
    pub fn post_receive(&mut self, qp: &Qp, link: usize) -> Result<(), Error> {
        qp.post_receive(self.take(link)?).map_err(|refused| {
            self.put(refused.value);
            refused.error.into()
        })
    }
}

/// The clients of an adapter, or its servers.
pub(crate) trait Side: Send + Sync + 'static {
    /// The most requests that one call has on a send queue at once.
    const SENDS_PER_CALL: usize;

    fn site(&self) -> &Arc<Site>;

    fn cq(&self) -> &Cq;

    fn complete(&self, completion: Completion);

    /// Ends every connection.
    fn fail(&self, error: ibtl_core::Error);

    /// Its completions can no longer be trusted or had, so it takes no more, and makes way for a new one.
    fn give_up(&self, error: ibtl_core::Error) {
        log::warn!(
            "adapter {}: RPC connections end: {error}",
            self.cq().hca().guid()
        );
        self.cq().clear_handlers();
        self.site().ask_for_renewal();
        self.fail(error);
    }

    /// A queue with room for all that the credits of a pool allow, so that it cannot overrun.
    fn create_cq(site: &Site, size: PoolSize) -> Result<Cq, Error> {
        let entries = size.credits.saturating_mul(Self::SENDS_PER_CALL + 1);
        Ok(site.pd.hca().create_cq(entries)?)
    }

    fn create_qp(&self) -> Result<Qp, Error> {
        let site = self.site();
        let credits = site.limits.credits_per_connection;
        let sizes = QpSizes::new(credits * Self::SENDS_PER_CALL, credits);
        Ok(site
            .pd
            .create_qp(Transport::Rc, sizes, self.cq(), self.cq())?)
    }

    /// Has deferred work bring it the completions.
    fn start(self: Arc<Self>) -> Result<Arc<Self>, Error> {
        let handler = |side: Weak<Self>| {
            move || {
                if let Some(side) = side.upgrade() {
                    side.drain().unwrap_or_else(|error| side.give_up(error));
                }
            }
        };
        self.cq()
            .set_completion_handler(handler(Arc::downgrade(&self)));
        let on_failure = handler(Arc::downgrade(&self));
        self.cq().set_event_handler(move |_| on_failure());
        self.cq().arm(Notify::Any)?;
        Ok(self)
    }

    /// What came before the arming is at most one queue's worth, and what comes later raises another
    /// event. So a flood cannot keep deferred work here.
    fn drain(&self) -> Result<(), ibtl_core::Error> {
        self.cq().arm(Notify::Any)?;
        for _ in 0..self.cq().capacity() {
            match self.cq().poll_one()? {
                Some(completion) => self.complete(completion),
                None => break,
            }
        }
        Ok(())
    }

    /// Takes every posted buffer back from a connection that has ended.
    fn recall(&self, qp: &Qp) {
        match qp.hca().insist(|| qp.reset()) {
            Ok(completions) => completions.into_iter().for_each(|it| self.complete(it)),
            // Its requests could still complete, when their ids mean something else.
            Err(error) => self.give_up(error),
        }
    }
}

/// Keeps `waker` in `place`, with no clone if it is there already.
pub(crate) fn register(place: &mut Option<Waker>, waker: &Waker) {
    place.get_or_insert_with(|| waker.clone()).clone_from(waker);
}
