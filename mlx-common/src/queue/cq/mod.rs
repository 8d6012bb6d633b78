//! Completion queues.

mod chip;
mod cursor;
mod deliver;
mod hint;
mod members;
mod poll;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::time::Duration;

use ibtl_ci::driver::{CompletionQueue, PdNumber};
use ibtl_ci::sync::atomic::{AtomicUsize, Ordering};
use ibtl_ci::sync::{SpinLock, WaitLock};
use ibtl_ci::{Completion, CqCounters, Error, Notify};
use ibtl_wire::Qpn;

pub use chip::{CqChip, Failure};
use chip::{ENTRY_SIZE, Entries};
use cursor::Cursor;
use hint::Hint;
pub(super) use members::Member;
use members::Members;

use super::srq::flushed;
use super::{Geometry, Srq};
use crate::device::{Number, QueueBuffer, Ringer, Table};
use crate::hw::command::Opcode;

/// What a poll changes.
struct Polled<C: CqChip> {
    cursor: Cursor,
    handle: C::CqHandle,
    members: Members<Srq<C>>,
    counters: CqCounters,
    is_destroyed: bool,
}

/// It shares no cache line with another.
#[repr(align(64))]
pub(super) struct Cq<C: CqChip> {
    hint: Hint,
    polled: SpinLock<Polled<C>>,
    chip: C,
    capacity: AtomicUsize,
    number: Number<C::Host>,
    /// A ring of each size that it has had, since a poll may look at an old one without the lock.
    /// They total less than twice the largest. Control verbs take turns by this lock.
    rings: WaitLock<Vec<(Geometry, QueueBuffer<C::Host>)>>,
}

/// The card keeps one slot spare.
fn geometry_for(entries: usize) -> Geometry {
    Geometry::covering(entries.max(1) + 1, ENTRY_SIZE)
}

/// Finds or makes the ring of a size that is not in use, and prepares it.
fn spare_ring<'a, C: CqChip>(
    chip: &C,
    rings: &'a mut Vec<(Geometry, QueueBuffer<C::Host>)>,
    geometry: Geometry,
) -> Result<(&'a QueueBuffer<C::Host>, Entries), Error> {
    let known = rings.iter().position(|(size, _)| *size == geometry);
    if known.is_none() {
        let device = chip.device();
        rings.try_reserve(1)?;
        let buffer = device.queue_buffer(PdNumber(device.limits().driver_pd), geometry.bytes())?;
        rings.push((geometry, buffer));
    }
    let (_, buffer) = &rings[known.unwrap_or(rings.len() - 1)];
    // SAFETY: a CQ keeps its rings until it drops, and nothing else uses this one.
    let entries = unsafe { Entries::new(buffer.bytes(), 0, geometry) };
    cursor::prepare(&entries);
    Ok((buffer, entries))
}

/// Control: makes a completion queue.
pub fn create_cq<C: CqChip>(chip: &C, entries: usize) -> Result<Arc<dyn CompletionQueue>, Error> {
    let (geometry, mut rings) = (geometry_for(entries), Vec::new());
    let members = Members::new()?;
    let number = chip.device().reserve(Table::Cq)?;
    let (buffer, entries) = spare_ring(chip, &mut rings, geometry)?;
    let handle = chip.start_cq(number.get(), buffer, geometry)?;
    let hint = Hint::default();
    hint.point_at::<C>(&entries, 0);
    Ok(chip.device().enlist(Cq {
        hint,
        polled: SpinLock::new(Polled {
            cursor: Cursor {
                entries,
                index: 0,
                next_ring: None,
            },
            handle,
            members,
            counters: CqCounters::default(),
            is_destroyed: false,
        }),
        chip: chip.clone(),
        capacity: AtomicUsize::new(geometry.count() as usize - 1),
        number,
        rings: WaitLock::new(rings),
    }))
}

impl<C: CqChip> Cq<C> {
    /// Shows the cursor to pollers, and to the card if `freed` entries have been handed back.
    fn publish(&self, polled: &Polled<C>, freed: u32) {
        let cursor = &polled.cursor;
        match cursor.next_ring {
            None => self.hint.point_at::<C>(&cursor.entries, cursor.index),
            Some(_) => self.hint.withdraw(),
        }
        if freed > 0 {
            self.chip
                .announce_consumed(&polled.handle, cursor.index, freed);
        }
    }

    /// Control: lets `join` add a work queue to what completes here of the queue pair `number`.
    pub(super) fn admit(
        &self,
        number: Qpn,
        qpn: Qpn,
        join: impl FnOnce(&mut Member<Srq<C>>),
    ) -> Result<(), Error> {
        let host = self.chip.host();
        let _turn = self.rings.lock(host);
        let growth = self.polled.lock(host).members.growth();
        let mut larger = growth.map(Members::with_places).transpose()?;
        let members = &mut self.polled.lock(host).members;
        if let Some(larger) = &mut larger {
            members.grow(larger);
        }
        join(members.admit(number, qpn));
        Ok(())
    }

    /// Forgets a queue pair that has nothing outstanding.
    pub(super) fn dismiss(&self, number: Qpn) {
        let member = self.polled.lock(self.chip.host()).members.remove(number);
        // It may hold the last reference to DMA memory, which must not drop under a spin lock.
        drop(member);
    }

    /// Control: keeps resizes away while `action` runs, so that all entries lie in one ring.
    pub(super) fn while_settled<T>(&self, action: impl FnOnce() -> T) -> T {
        let _turn = self.rings.lock(self.chip.host());
        action()
    }

    /// Removes the entries of a queue pair that the card has reset, and lets `finish` take back its
    /// requests before any poll can. What those entries held of an SRQ goes to `returned`, which has
    /// room for it.
    pub(super) fn purge(
        &self,
        number: Qpn,
        returned: &mut Vec<Completion>,
        finish: impl FnOnce(&mut Member<Srq<C>>, &mut Vec<Completion>),
    ) {
        let polled = &mut *self.polled.lock(self.chip.host());
        let cursor = &mut polled.cursor;
        let Some(member) = polled.members.get(number) else {
            return;
        };
        if let Some(srq) = &member.srq {
            let waiting = (0..cursor.backlog(&self.chip))
                .map(|offset| cursor.entries.start(cursor.index.wrapping_add(offset)));
            waiting
                .filter(|&entry| chip::number(entry) == number && chip::is_receive::<C>(entry))
                .filter_map(|entry| srq.retire(entry))
                .for_each(|id| returned.push(flushed(id, member.qpn, ibtl_ci::Opcode::Receive)));
        }
        self.hint.withdraw();
        let freed = cursor.purge(&self.chip, |entry| chip::number(entry) == number);
        finish(member, returned);
        self.publish(polled, freed);
    }

    fn check_usable(&self, polled: &Polled<C>) -> Result<(), Error> {
        self.chip.device().check_alive()?;
        match polled.is_destroyed {
            true => Err(Error::InvalidArgument(
                "the completion queue has been destroyed",
            )),
            false => Ok(()),
        }
    }
}

impl<C: CqChip> Ringer for Cq<C> {
    fn wait_for_doorbells(&self) {
        drop(self.polled.lock(self.chip.host()));
    }
}

// SAFETY: ids come only from the members' host-side records, each of which gives an id up once, and
// only to an entry that names it or a later send of its queue. `Cursor::written` has the barrier.
// Whether a completion is a receive follows from the record that it came from.
unsafe impl<C: CqChip> CompletionQueue for Cq<C> {
    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    fn counters(&self) -> CqCounters {
        self.polled.lock(self.chip.host()).counters
    }

    fn poll(&self, into: &mut [MaybeUninit<Completion>]) -> usize {
        // SAFETY: `rings` keeps every ring.
        if unsafe { self.hint.says_empty::<C>() } {
            return 0;
        }
        match into {
            [one] => self.poll_one(one),
            _ => self.poll_many(into),
        }
    }

    fn arm(&self, notify: Notify) -> Result<(), Error> {
        let polled = self.polled.lock(self.chip.host());
        self.check_usable(&polled)?;
        self.chip
            .arm_cq(&polled.handle, polled.cursor.index, notify);
        Ok(())
    }

    fn event_taken(&self) {
        C::cq_event_taken(&mut self.polled.lock(self.chip.host()).handle);
    }

    fn resize(&self, entries: usize) -> Result<(), Error> {
        let (chip, host) = (&self.chip, self.chip.host());
        let geometry = geometry_for(entries);
        let capacity = geometry.count() as usize - 1;
        let mut rings = self.rings.lock(host);
        let backlog = {
            let polled = self.polled.lock(host);
            self.check_usable(&polled)?;
            polled.cursor.backlog(chip)
        };
        Error::check_limit("the number of waiting completions", backlog, entries)?;
        if capacity == self.capacity() {
            return Ok(());
        }
        let (buffer, next_ring) = spare_ring(chip, &mut rings, geometry)?;
        {
            let mut polled = self.polled.lock(host);
            polled.cursor.next_ring = Some(next_ring);
            self.hint.withdraw();
        }

        let outcome = chip.move_cq(self.number(), buffer, geometry);
        let mut polled = self.polled.lock(host);
        let mut freed = 0;
        if outcome.is_ok() {
            freed = polled.cursor.follow_card(chip);
            self.capacity.store(capacity, Ordering::Relaxed);
        }
        polled.cursor.next_ring = None;
        self.publish(&polled, freed);
        outcome
    }

    fn moderate(&self, count: u16, delay: Duration) -> Result<(), Error> {
        let _turn = self.rings.lock(self.chip.host());
        self.check_usable(&self.polled.lock(self.chip.host()))?;
        self.chip.moderate_cq(self.number(), count, delay)
    }

    fn destroy(&self) -> Result<(), Error> {
        let host = self.chip.host();
        let rings = self.rings.lock(host);
        let was_destroyed = core::mem::replace(&mut self.polled.lock(host).is_destroyed, true);
        if self.number.is_held() {
            self.chip
                .take_back(Opcode::Hw2SwCq, self.number())
                .inspect_err(|_| self.polled.lock(host).is_destroyed = was_destroyed)?;
        }
        self.chip.device().delist(self);
        self.number.release();
        rings.iter().for_each(|(_, buffer)| buffer.unmap());
        Ok(())
    }
}
