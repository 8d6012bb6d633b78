//! Shared receive queues.
//!
//! Their requests complete in any order, so free slots form a list. The card follows a copy of it
//! in the slots' headers, and the driver trusts only its own.

use alloc::sync::Arc;
use alloc::vec::Vec;

use ibtl_ci::driver::{BufferPointer, PdNumber, SharedReceiveQueue};
use ibtl_ci::sync::SpinLock;
use ibtl_ci::{Completion, Error, Opcode, PostError, ReceiveRequest, Status};
use ibtl_wire::Qpn;

use super::form::Receiving;
use super::{Geometry, QueueChip, Slot, Slots, scatter};
use crate::device::{Number, QueueBuffer, Ringer, Table};
use crate::firmware::Command;
use crate::hw::command;
use crate::hw::wqe::{UNIT, data};

/// On both chips a slot starts with one unit of header.
const HEADER: usize = UNIT;

/// How a chip links and announces the entries of a shared receive queue.
pub trait SrqChip: QueueChip {
    /// What the chip keeps for one queue.
    type SrqHandle: Send;

    /// The smallest stride, of at least 32.
    const MIN_SRQ_STRIDE: usize;
    /// The most receives that one doorbell announces.
    const RECEIVES_PER_DOORBELL: usize;

    /// Control: gives a queue to the card.
    fn start_srq(
        &self,
        number: u32,
        pd: PdNumber,
        buffer: &QueueBuffer<Self::Host>,
        geometry: Geometry,
    ) -> Result<Self::SrqHandle, Error>;

    /// Makes the card go from slot `from` to slot `to`.
    fn link_srq(slots: &Slots<32>, from: u32, to: u32);

    /// Finishes a slot whose scatter list has been written.
    fn place_in_srq(&self, _srq: &mut Self::SrqHandle, _slots: &Slots<32>, _slot: u32) {}

    /// Announces `count` entries from the slot `first`.
    ///
    /// # Safety
    ///
    /// They are whole, and the card may write the memory that they name.
    unsafe fn announce_srq(&self, srq: &mut Self::SrqHandle, first: u32, count: u32);

    /// The slot that a completion entry names. It may be out of range.
    fn srq_slot(entry: Slot<'_>, geometry: Geometry) -> u32;
}

#[derive(Clone, Copy)]
enum Use {
    Free { next: u32 },
    Posted { id: u64 },
}

struct Pool<C: SrqChip> {
    /// Gone once the queue has been destroyed.
    handle: Option<C::SrqHandle>,
    slots: Slots<32>,
    uses: Vec<Use>,
    /// The ends of the free list. Its last slot stays free, because its link is not yet known.
    head: u32,
    tail: u32,
}

/// It shares no cache line with another.
#[repr(align(64))]
pub(super) struct Srq<C: SrqChip> {
    chip: C,
    geometry: Geometry,
    max_segments: usize,
    pool: SpinLock<Pool<C>>,
    number: Number<C::Host>,
    buffer: QueueBuffer<C::Host>,
}

/// Control: makes a shared receive queue.
pub fn create_srq<C: SrqChip>(
    chip: &C,
    pd: PdNumber,
    requests: usize,
    segments: usize,
) -> Result<Arc<dyn SharedReceiveQueue>, Error> {
    let device = chip.device();
    let stride = (HEADER + segments.max(1) * data::SIZE).max(C::MIN_SRQ_STRIDE);
    let geometry = Geometry::covering(requests.max(1) + 1, stride);
    let mut uses = Vec::new();
    uses.try_reserve_exact(geometry.count() as usize)?;
    let number = device.reserve(Table::Srq)?;
    let buffer = device.queue_buffer(pd, geometry.bytes())?;
    // SAFETY: the buffer is new, and lives beside the slots.
    let slots = unsafe { Slots::new(buffer.bytes(), 0, geometry) };
    for slot in 0..geometry.count() {
        let next = geometry.wrap(slot + 1);
        uses.push(Use::Free { next });
        C::link_srq(&slots, slot, next);
        for offset in (HEADER..geometry.stride()).step_by(data::SIZE) {
            scatter::end(slots.whole(slot), offset);
        }
    }
    let handle = chip.start_srq(number.get(), pd, &buffer, geometry)?;
    Ok(device.enlist(Srq {
        chip: chip.clone(),
        geometry,
        max_segments: segments.max(1),
        pool: SpinLock::new(Pool {
            handle: Some(handle),
            slots,
            uses,
            head: 0,
            tail: geometry.count() - 1,
        }),
        number,
        buffer,
    }))
}

impl<C: SrqChip> Srq<C> {
    /// Frees the slot that a completion entry names, if it is posted, and gives its request's id.
    pub(super) fn retire(&self, entry: Slot<'_>) -> Option<u64> {
        let slot = C::srq_slot(entry, self.geometry);
        let pool = &mut *self.pool.lock(self.chip.host());
        let Use::Posted { id } = *pool.uses.get(slot as usize)? else {
            return None;
        };
        pool.uses[slot as usize] = Use::Free { next: slot };
        pool.uses[pool.tail as usize] = Use::Free { next: slot };
        C::link_srq(&pool.slots, pool.tail, slot);
        pool.tail = slot;
        Some(id)
    }

    /// # Safety
    ///
    /// As for [`SharedReceiveQueue::post_receives`].
    unsafe fn post<R: Receiving>(&self, requests: &[R], context: R::Context) -> R::Answer {
        let pool = &mut *self.pool.lock(self.chip.host());
        let mut posted = 0;
        let outcome = self.chip.device().check_alive().and_then(|()| {
            requests
                .chunks(C::RECEIVES_PER_DOORBELL)
                .try_for_each(|chain| {
                    let (first, before) = (pool.head, posted);
                    let outcome = chain.iter().try_for_each(|request| {
                        // SAFETY: the caller vouches for the request.
                        unsafe { request.with_raw(context, |raw| self.place(pool, raw)) }
                            .map(|()| posted += 1)
                    });
                    if let (Some(handle), count @ 1..) = (&mut pool.handle, posted - before) {
                        // SAFETY: they have been placed, and the caller vouches for their memory.
                        unsafe { self.chip.announce_srq(handle, first, count as u32) };
                    }
                    outcome
                })
        });
        R::answer(outcome.map_err(|error| PostError { posted, error }), posted)
    }

    fn place(&self, pool: &mut Pool<C>, request: &ReceiveRequest<'_>) -> Result<(), Error> {
        let handle = pool.handle.as_mut().ok_or(DESTROYED)?;
        let next = match pool.uses[pool.head as usize] {
            Use::Free { next } if pool.head != pool.tail => next,
            _ => return Err(Error::QueueFull),
        };
        let slot = pool.slots.whole(pool.head);
        let end = scatter::write_list(slot, HEADER, request.segments, self.max_segments)?;
        if end < self.geometry.stride() {
            scatter::end(slot, end);
        }
        self.chip.place_in_srq(handle, &pool.slots, pool.head);
        pool.uses[pool.head as usize] = Use::Posted { id: request.id };
        pool.head = next;
        Ok(())
    }
}

impl<C: SrqChip> Ringer for Srq<C> {
    fn wait_for_doorbells(&self) {
        drop(self.pool.lock(self.chip.host()));
    }
}

const DESTROYED: Error = Error::InvalidArgument("the shared receive queue has been destroyed");

// SAFETY: an id is kept in `uses` from its post until `retire` or `destroy` replaces it, under one
// lock. A refused request is never announced.
unsafe impl<C: SrqChip> SharedReceiveQueue for Srq<C> {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self) -> usize {
        self.geometry.count() as usize - 1
    }

    unsafe fn post_receives(&self, requests: &[ReceiveRequest<'_>]) -> Result<(), PostError> {
        // SAFETY: the contracts are the same.
        unsafe { self.post(requests, ()) }
    }

    unsafe fn post_receive_buffers(&self, buffers: &[BufferPointer], domain: usize) -> usize {
        // SAFETY: the contracts are the same.
        unsafe { self.post(buffers, domain) }
    }

    fn arm_limit(&self, limit: usize) -> Result<(), Error> {
        Error::check_limit("the limit", limit, self.capacity())?;
        let arm = Command::new(command::Opcode::ArmSrq).modifier(self.number());
        self.chip.device().run(arm.value(limit as u64)).map(drop)
    }

    fn destroy(&self, returned: &mut Vec<Completion>) -> Result<(), Error> {
        let host = self.chip.host();
        returned.try_reserve(self.capacity())?;
        // Without its handle it takes no posts, so none rings for a queue that the card has lost.
        let handle = self.pool.lock(host).handle.take();
        if self.number.is_held()
            && let Err(error) = self
                .chip
                .take_back(command::Opcode::Hw2SwSrq, self.number())
        {
            self.pool.lock(host).handle = handle;
            return Err(error);
        }
        self.chip.device().delist(self);
        self.number.release();
        self.buffer.unmap();
        for slot_use in &mut self.pool.lock(host).uses {
            if let Use::Posted { id } = core::mem::replace(slot_use, Use::Free { next: 0 }) {
                returned.push(flushed(id, Qpn::default(), Opcode::Receive));
            }
        }
        Ok(())
    }
}

/// The completion of a request that software takes back.
pub(super) fn flushed(id: u64, qpn: Qpn, opcode: Opcode) -> Completion {
    Completion::failed(id, qpn, opcode, Status::Flushed, 0)
}
