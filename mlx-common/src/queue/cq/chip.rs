//! What a chip supplies for its completion queues.

use core::time::Duration;

use ibtl_ci::sync::store_shared;
use ibtl_ci::{Completion, Error, Features, Notify};
use ibtl_wire::Qpn;

use crate::device::QueueBuffer;
use crate::hw::{Field, Flag};
use crate::queue::{Geometry, Slot, Slots, SrqChip};

/// The size of a completion entry.
pub const ENTRY_SIZE: usize = 32;
/// Both chips keep an entry's queue pair here,
pub(super) const QPN: Field = Field::new(0x00, 23, 0);
/// and its owner here. The same word says what kind of entry it is, and is called its tag.
pub(super) const OWNER: Flag = Flag::new(0x1c, 7);

/// A ring of completion entries.
pub type Entries = Slots<ENTRY_SIZE>;

/// What an error entry says.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// Whether it is for a send queue.
    pub is_send: bool,
    /// One of [`syndrome`](crate::hw::syndrome).
    pub syndrome: u32,
    /// The vendor's own code.
    pub vendor: u32,
}

/// How a chip writes completion entries, and how it is told that they have been read.
///
/// A `tag` is the last word of its entry. Nothing here may trust an entry.
pub trait CqChip: SrqChip {
    /// What the chip needs to ring a CQ's doorbells.
    type CqHandle: Send;

    /// Whether the owner bit of a written entry is the parity of its lap, and a resize leaves a
    /// marker in the old ring. Otherwise software hands each entry back by setting that bit, and a
    /// resize leaves nothing.
    const COUNTS_LAPS: bool;

    /// Whether it is a successful send.
    fn is_sent(tag: u32) -> bool;

    /// Whether it is a successful receive.
    fn is_received(tag: u32) -> bool;

    /// Whether it ends the old ring of a resized CQ.
    fn is_resize_marker(_tag: u32) -> bool {
        false
    }

    /// What it says, if it is an error entry.
    fn failure(entry: Slot<'_>, tag: u32) -> Option<Failure>;

    /// The completion for a successful receive. Its opcode is that of a receive.
    fn received(entry: Slot<'_>, tag: u32, id: u64, qpn: Qpn) -> Completion;

    /// How many requests past the running count `tail` the one lies that the entry names.
    fn distance(entry: Slot<'_>, tail: u32, queue: Geometry) -> u32;

    /// Whether that distance is 0.
    #[inline(always)]
    fn names(entry: Slot<'_>, tail: u32, queue: Geometry) -> bool {
        Self::distance(entry, tail, queue) == 0
    }

    /// A looser test for a queue pair's own receive queue, of an entry that the short path has left.
    #[inline(always)]
    fn names_receive(entry: Slot<'_>, tail: u32, queue: Geometry) -> bool {
        Self::names(entry, tail, queue)
    }

    /// For an error entry whose own request has been reported: if it also stands for the next, at
    /// the running count `next`, rewrites it as the flush of that one and returns true.
    /// `has_doorbell` says whether that request began a doorbell, as every receive does.
    fn flush_next(_entry: Slot<'_>, _next: u32, _queue: Geometry, _has_doorbell: bool) -> bool {
        false
    }

    /// Tells the card that `count` more entries are free, which makes `consumer` in all.
    fn announce_consumed(&self, cq: &Self::CqHandle, consumer: u32, count: u32);

    /// Asks for one event.
    fn arm_cq(&self, cq: &Self::CqHandle, consumer: u32, notify: Notify);

    /// Notes that the event has come.
    fn cq_event_taken(_cq: &mut Self::CqHandle) {}

    /// Control: gives a CQ to the card.
    fn start_cq(
        &self,
        number: u32,
        ring: &QueueBuffer<Self::Host>,
        geometry: Geometry,
    ) -> Result<Self::CqHandle, Error>;

    /// Control: makes the card go on in `ring`, at the index that it has reached.
    fn move_cq(
        &self,
        number: u32,
        ring: &QueueBuffer<Self::Host>,
        geometry: Geometry,
    ) -> Result<(), Error>;

    /// Control: holds events back.
    fn moderate_cq(&self, _number: u32, _count: u16, _delay: Duration) -> Result<(), Error> {
        Err(Error::Unsupported(Features::CQ_MODERATION))
    }
}

/// Whether the card has written the entry with this tag, on a lap of this parity.
#[inline(always)]
pub(super) fn is_written<C: CqChip>(tag: u32, odd_lap: bool) -> bool {
    (tag ^ OWNER.place(C::COUNTS_LAPS && odd_lap)) & OWNER.mask() == 0
}

#[inline(always)]
pub(super) fn tag(entry: Slot<'_>) -> u32 {
    entry.load(OWNER.offset())
}

/// An empty poll may be reading the tag, with no lock.
#[inline(always)]
pub(super) fn set_tag(entry: Slot<'_>, tag: u32) {
    // SAFETY: `address` checks the bounds and the alignment, and the ring is borrowed.
    unsafe { store_shared(entry.address(OWNER.offset()), tag.to_be()) };
}

#[inline(always)]
pub(super) fn number(entry: Slot<'_>) -> Qpn {
    Qpn::new(entry.get(QPN))
}

/// Whether it is for a receive, successful or not.
pub(super) fn is_receive<C: CqChip>(entry: Slot<'_>) -> bool {
    let tag = tag(entry);
    C::failure(entry, tag).map_or(C::is_received(tag), |failure| !failure.is_send)
}
