//! Lending one buffer to peers by a work request, through a window or a fast registration.

use alloc::boxed::Box;

use ibtl_ci::sync::atomic::{AtomicBool, Ordering};
use ibtl_ci::{Access, Error, Features, Loan, Operation, RemoteAddress, Segment, driver};
use ibtl_wire::RKey;

use super::owned::check_not_empty;
use super::remote::with_local_right;
use super::{Buffer, check_range, exposed};
use crate::handle::{CardObject, Owned, Shared, debug_by_getters};
use crate::{Hca, Pd, Refused, SendRequest};

/// A key that opens one buffer at a time to peers, with no firmware command: a memory window, or a
/// key for fast registration. Each loan gives it a new value.
#[doc(alias = "ibt_mw_hdl_t", alias = "ibv_mw")]
pub struct LendingKey(Owned<KeyState>);

struct KeyState {
    driver: Box<dyn driver::LendingKey>,
    pd: Pd,
    /// The most pages in a loan. A window has no such limit.
    fast_pages: Option<usize>,
}

impl CardObject for KeyState {
    fn hca(&self) -> &Hca {
        self.pd.hca()
    }

    fn name(&self) -> &'static str {
        "the lending key"
    }

    fn release(&mut self) -> Result<(), Error> {
        self.driver.destroy()
    }
}

impl Pd {
    /// Makes a type 1 memory window.
    #[doc(alias = "ibt_alloc_mw", alias = "ibv_alloc_mw")]
    pub fn create_window(&self) -> Result<LendingKey, Error> {
        self.hca().require(Features::MEMORY_WINDOWS)?;
        let driver = self
            .hca()
            .create(|adapter| adapter.create_window(self.number()))?;
        Ok(LendingKey(Owned::new(KeyState {
            driver,
            pd: self.clone(),
            fast_pages: None,
        })))
    }

    /// Makes a key for fast registration of buffers that touch up to `pages` pages of 4 KiB. A peer
    /// can invalidate it with a send. Tavor lacks [the feature](Features::FAST_REGISTRATION), so code
    /// for either chip uses a [window](Self::create_window).
    #[doc(alias = "ibt_alloc_lkey", alias = "ib_alloc_mr")]
    pub fn create_fast_key(&self, pages: usize) -> Result<LendingKey, Error> {
        let hca = self.hca();
        hca.require(Features::FAST_REGISTRATION)?;
        check_not_empty(pages)?;
        Error::check_limit("the number of pages", pages, hca.info().max_fast_pages)?;
        let driver = hca.create(|adapter| adapter.create_fast_key(self.number(), pages))?;
        Ok(LendingKey(Owned::new(KeyState {
            driver,
            pd: self.clone(),
            fast_pages: Some(pages),
        })))
    }
}

impl LendingKey {
    /// Prepares to open `buffer`, for its present length, with some of the [`Access::REMOTE`] rights.
    /// An empty buffer is refused.
    ///
    /// Posting the request on a connected queue pair opens it, in time for the sends that follow. The
    /// request's own buffer is empty, and has the id of the lent one.
    #[doc(alias = "ibv_bind_mw")]
    #[doc(alias = "IBT_WRC_BIND", alias = "IBT_WRC_FAST_REG_PMR")]
    pub fn lend(
        self,
        buffer: Buffer,
        rights: Access,
    ) -> Result<(Lease, SendRequest), Refused<(Self, Buffer)>> {
        if let Err(error) = self.prepare(&buffer, rights) {
            return Err(Refused::new(error, (self, buffer)));
        }
        let key = self.0.into_inner();
        let rkey = key.driver.advance();
        let ended = AtomicBool::new(false);
        let lease = Lease(Shared::new(LeaseState {
            key,
            buffer,
            rkey,
            rights,
            ended,
        }));
        let request = lease.request(Step::Open);
        Ok((lease, request))
    }

    fn prepare(&self, buffer: &Buffer, rights: Access) -> Result<(), Error> {
        let KeyState {
            driver,
            pd,
            fast_pages,
        } = &*self.0;
        pd.hca().check_alive()?;
        pd.check_same(&buffer.descriptor().pd)?;
        pd.hca().check_remote_rights(rights)?;
        check_not_empty(buffer.len())?;
        Error::check_limit("the number of buffers in a loan", buffer.links().count(), 1)?;
        let Some((limit, mut pages)) = fast_pages.zip(buffer.bus_pages()) else {
            return Ok(());
        };
        Error::check_limit("the number of pages", pages.len(), limit)?;
        // SAFETY: a caller holds the key only while no request refers to it.
        unsafe { driver.load_pages(&mut pages) }
    }

    /// Takes it from the card now.
    #[doc(alias = "ibt_free_mw", alias = "ibv_dealloc_mw")]
    pub fn destroy(self) -> Result<(), Refused<Self>> {
        self.0
            .destroy()
            .map(drop)
            .map_err(|refused| refused.map(Self))
    }

    /// The driver's key, for a [`raw::Loan`](crate::raw::Loan).
    ///
    /// # Safety
    ///
    /// The caller does not destroy it, and closes each loan before using [`lend`](Self::lend).
    pub unsafe fn as_raw(&self) -> &dyn driver::LendingKey {
        &*self.0.driver
    }
}

debug_by_getters!(LendingKey);

/// A buffer that is lent to peers. It gives copies, never a reference.
///
/// To get the buffer back, post [`close`](Self::close) and then [`reclaim`](Self::reclaim) it; or
/// [`revoke`](Self::revoke) it, which works whatever has become of the queue pair. Dropping it revokes
/// it too. All of these first need its earlier request to have come back, and that completion to have
/// been consumed or dropped.
///
/// ```
/// # use ibtl_core::{Access, SendRequest, Transport};
/// # use ibtl_sim::{Chip, Testbed};
/// # let testbed = Testbed::new([Chip::Tavor, Chip::Hermon])?;
/// let [owner, peer] = testbed.pair(Transport::Rc)?;
/// let window = owner.pd.create_window()?;
/// let (mut lease, open) = window.lend(owner.pd.buffer(5)?, Access::REMOTE_WRITE)?;
/// owner.qp.post_send(open)?;
/// testbed.block_on(owner.cq.next())?.into_result()?;
///
/// let mut greeting = peer.pd.buffer(5)?;
/// greeting.copy_from_slice(b"hello");
/// peer.qp.post_send(SendRequest::write(greeting, lease.remote()))?;
/// testbed.block_on(peer.cq.next())?.into_result()?;
///
/// owner.qp.post_send(lease.close()?)?;
/// testbed.block_on(owner.cq.next())?.into_result()?;
/// let (window, buffer) = lease.reclaim()?;
/// assert_eq!(&buffer[..], b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lease(Shared<LeaseState>);

struct LeaseState {
    key: KeyState,
    buffer: Buffer,
    rkey: RKey,
    rights: Access,
    /// The card has completed a request that closes the loan.
    ended: AtomicBool,
}

impl CardObject for LeaseState {
    fn hca(&self) -> &Hca {
        self.key.hca()
    }

    fn name(&self) -> &'static str {
        "the lease"
    }

    fn release(&mut self) -> Result<(), Error> {
        self.key.release()
    }
}

#[expect(clippy::len_without_is_empty, reason = "it is never empty")]
impl Lease {
    /// What a peer needs in order to reach its first byte.
    pub fn remote(&self) -> RemoteAddress {
        RemoteAddress {
            address: self.0.buffer.segment().address,
            key: self.0.rkey,
        }
    }

    /// Its length.
    pub fn len(&self) -> usize {
        self.0.buffer.segment().len as usize
    }

    /// Copies bytes out, from `offset`. A peer's write that is under way may show in part.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        check_range(offset, into.len(), self.len())?;
        // SAFETY: the range lies in the buffer, and the CPU writes there only through `&mut self`.
        unsafe { exposed::copy_out(self.0.buffer.start().add(offset), into) };
        Ok(())
    }

    /// Copies bytes in, at `offset`.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Error> {
        check_range(offset, from.len(), self.len())?;
        // SAFETY: the range lies in the buffer, and the lease's requests never touch its bytes.
        unsafe { exposed::copy_in(from, self.0.buffer.start().add(offset)) };
        Ok(())
    }

    /// The request that closes the loan: a local invalidation, or the window's unbinding.
    #[doc(alias = "IBT_WRC_LOCAL_INVALIDATE", alias = "IBV_WR_LOCAL_INV")]
    pub fn close(&mut self) -> Result<SendRequest, Error> {
        // If the opening request were still about, it could run after this one.
        let state = self.0.get_mut().ok_or(Error::InUse("the lease"))?;
        let step = match state.key.fast_pages {
            Some(_) => Step::Invalidate,
            None => Step::Unbind(state.key.driver.advance()),
        };
        Ok(self.request(step))
    }

    /// Returns the key and the buffer, once [`close`](Self::close) has succeeded. It never waits.
    pub fn reclaim(self) -> Result<(LendingKey, Buffer), Refused<Self>> {
        if !self.0.ended.load(Ordering::Acquire) {
            return Err(Refused::new(Error::InUse("the lease"), self));
        }
        let state = self
            .0
            .into_owned()
            .map_err(|refused| refused.map(Self))?
            .into_inner();
        Ok((LendingKey(Owned::new(state.key)), state.buffer))
    }

    /// Destroys the key by a firmware command, and returns the buffer.
    pub fn revoke(self) -> Result<Buffer, Refused<Self>> {
        self.0
            .destroy()
            .map(|state| state.buffer)
            .map_err(|refused| refused.map(Self))
    }

    fn request(&self, step: Step) -> SendRequest {
        let ticket = Buffer::empty(&self.0.key.pd).with_id(self.0.buffer.id());
        SendRequest::for_loan(
            ticket,
            LoanRequest {
                lease: self.0.clone(),
                step,
            },
        )
    }
}

debug_by_getters!(Lease, remote, len);

/// A request's hold on a lease. While it exists, the buffer cannot be taken back.
pub(crate) struct LoanRequest {
    lease: Shared<LeaseState>,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Open,
    Invalidate,
    Unbind(RKey),
}

impl LoanRequest {
    pub(crate) fn loan(&self) -> Loan<'_> {
        let LeaseState {
            key,
            buffer,
            rkey,
            rights,
            ..
        } = &*self.lease;
        let (key, range) = (&*key.driver, buffer.segment());
        match self.step {
            Step::Unbind(rkey) => {
                Loan::new(key, rkey, Segment { len: 0, ..range }, Access::empty())
            }
            Step::Open | Step::Invalidate => {
                Loan::new(key, *rkey, range, with_local_right(*rights))
            }
        }
    }

    pub(crate) fn operation<'a>(&self, loan: &'a Loan<'a>) -> Operation<'a> {
        match (self.step, self.lease.key.fast_pages) {
            (Step::Invalidate, _) => Operation::Invalidate(loan.rkey),
            (_, Some(_)) => Operation::FastRegister(loan),
            (_, None) => Operation::Bind(loan),
        }
    }

    /// Records that the card has carried the request out.
    pub(crate) fn succeeded(&self) {
        self.lease
            .ended
            .store(!matches!(self.step, Step::Open), Ordering::Release);
    }
}
