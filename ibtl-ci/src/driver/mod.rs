//! The channel interface: what a driver implements, and only the transport layer calls.
//!
//! # Who checks what
//!
//! The transport layer checks control verbs before a driver sees them: features, ports, table
//! indices, the limits in [`AdapterInfo`], QP transitions and their attributes, and that all the
//! objects in a call belong to this adapter. It runs one control verb at a time on each queue pair.
//! The driver checks each work request, and whatever the card writes.
//!
//! A driver refuses a variant that it does not know. A flag or a field that a later version adds comes
//! with a bit in [`Features`](crate::Features), and keeps its default unless the driver has that bit.
//!
//! # Waiting
//!
//! A method that says "control" may wait for firmware, with a time limit, and is called with no spin
//! lock held. The others never wait, and posting and polling never allocate. Any of them may run at
//! the same time as any other, `destroy` and [`Adapter::shut_down`] included.
//!
//! # Lifetimes
//!
//! Objects are destroyed before those that they use. An object is dropped only after its `destroy`
//! or the adapter's `shut_down` has succeeded; until then the card may use its memory. Dropping never
//! waits, nor does that of an adapter whose `shut_down` has been tried. After `shut_down`, `destroy` succeeds without the card and other verbs give
//! [`Error::AdapterGone`]. A failed `destroy` changes nothing, and can be tried again.

mod buffer;
mod memory;
mod queue;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ptr::NonNull;

use ibtl_wire::mad::{Mad, PortCapabilities};
use ibtl_wire::{Gid, PKey, Qpn};

#[doc(hidden)]
pub use crate::completion::Ending;
#[doc(hidden)]
pub use buffer::{BufferHead, BufferPointer, BufferSend, Extras};
pub use memory::{LendingKey, Region, RegionSpec};
pub use queue::{AddressHandle, CompletionQueue, QpSpec, QueuePair, SharedReceiveQueue};

use crate::{
    AdapterCounters, AdapterInfo, AddressVector, CqEvent, DmaMemory, Error, MadSender, PortEvent,
    PortInfo, QpEvent, SrqEvent,
};

/// The number of a protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdNumber(pub u32);

/// An entry of the card's event queue. Its numbers come from the card, and may name nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The armed completion queue with this number has a completion.
    Completion(u32),
    /// For the completion queue with this number.
    Cq(u32, CqEvent),
    /// For the queue pair with this [`hardware_number`](QueuePair::hardware_number).
    Qp(Qpn, QpEvent),
    /// For the shared receive queue with this number.
    Srq(u32, SrqEvent),
    /// For this port.
    Port(u8, PortEvent),
    /// Events were lost, so any armed queue may have completions and any port may have changed.
    /// None of them was one that [`CompletionQueue::event_taken`] has to count.
    Lost,
    /// The card has failed, vanished or let a command time out. It is reported once. Verbs fail from
    /// then on, and only [`Adapter::shut_down`] proves that DMA has stopped.
    Fatal(Error),
}

/// One card, brought up by its driver. Dropping it without a `shut_down` resets the card.
///
/// # Safety
///
/// The card reaches only the memory of its driver and of live regions and lent keys, within their
/// rights. Each object that it returns keeps its own trait's contract.
#[doc(alias = "ibc_operations_t")]
pub unsafe trait Adapter: Send + Sync + 'static {
    /// Its identity and limits.
    fn info(&self) -> &AdapterInfo;

    /// Its totals.
    fn counters(&self) -> AdapterCounters;

    /// Control: unmasks the card's interrupt, and says whether the host has given it one. Until
    /// then, command waiters poll.
    fn enable_interrupts(&self) -> Result<bool, Error>;

    /// Acknowledges an interrupt and wakes command waiters. It takes no lock. It returns false if
    /// the interrupt was surely not this card's.
    fn interrupt(&self) -> bool;

    /// The next event, oldest first, those that command waiters set aside included. When there is
    /// none, it has checked the card's health and armed the event queue. Once a queue's number is free
    /// for another, it gives no event of that queue.
    fn next_event(&self) -> Option<Event>;

    /// Control: stops the card and frees the driver's memory. If objects are left, or a command
    /// fails, it resets the card. Success means that all DMA has stopped; it may be called again.
    fn shut_down(&self) -> Result<(), Error>;

    /// Control: a port's present state.
    fn query_port(&self, port: u8) -> Result<PortInfo, Error>;

    /// Control: reads a port's P_Key table, of [`AdapterInfo::pkeys`] entries.
    fn read_pkeys(&self, port: u8, table: &mut [PKey]) -> Result<(), Error>;

    /// Control: reads a port's GID table, of [`AdapterInfo::gids`] entries.
    fn read_gids(&self, port: u8, table: &mut [Gid]) -> Result<(), Error>;

    /// Control: sets and clears bits of a port's capability mask.
    fn change_port_capabilities(
        &self,
        port: u8,
        set: PortCapabilities,
        clear: PortCapabilities,
    ) -> Result<(), Error>;

    /// Control: gives a datagram to the firmware's agents and replaces it with their answer, or
    /// returns false if they drop it. With no sender it is local, and skips the key checks. The
    /// driver keeps what QP0 and QP1 need of the port's tables up to date with a Set.
    fn process_mad(
        &self,
        port: u8,
        sender: Option<&MadSender>,
        mad: &mut Mad,
    ) -> Result<bool, Error>;

    /// Control: the host's [`allocate_dma`](crate::Host::allocate_dma), uncleared.
    fn allocate_dma(&self, len: usize) -> Result<Box<dyn DmaMemory>, Error>;

    /// Control: the host's [`map_dma`](crate::Host::map_dma).
    ///
    /// # Safety
    ///
    /// As for that method.
    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<Box<dyn DmaMemory>, Error>;

    /// Takes the number of a protection domain.
    fn allocate_pd(&self) -> Result<PdNumber, Error>;

    /// Gives one back.
    ///
    /// # Safety
    ///
    /// It came from this adapter, and nothing is left in it.
    unsafe fn free_pd(&self, pd: PdNumber);

    /// Control: registers memory.
    ///
    /// # Safety
    ///
    /// The card may use the pages, within the rights given, for the region's
    /// [lifetime](self#lifetimes). An error means that it cannot, unless that is
    /// [`Error::AdapterFailed`], [`Error::TimedOut`] or [`Error::AdapterGone`].
    unsafe fn register(&self, spec: &RegionSpec<'_>) -> Result<Box<dyn Region>, Error>;

    /// Control: makes an unbound type 1 window.
    fn create_window(&self, pd: PdNumber) -> Result<Box<dyn LendingKey>, Error>;

    /// Control: makes a free key for fast registrations of up to `pages` pages.
    fn create_fast_key(&self, _pd: PdNumber, _pages: usize) -> Result<Box<dyn LendingKey>, Error> {
        Err(Error::Unsupported(crate::Features::FAST_REGISTRATION))
    }

    /// Control: makes a handle for datagrams that leave `port`. A global route has its source set.
    fn create_address(
        &self,
        pd: PdNumber,
        port: u8,
        vector: &AddressVector,
    ) -> Result<Box<dyn AddressHandle>, Error>;

    /// Control: makes a completion queue of at least `entries`, not armed.
    ///
    /// # Safety
    ///
    /// The caller keeps to the rules for [lifetimes](self#lifetimes).
    unsafe fn create_cq(&self, entries: usize) -> Result<Arc<dyn CompletionQueue>, Error>;

    /// Control: makes a shared receive queue for at least `requests` of `segments` each.
    ///
    /// # Safety
    ///
    /// The caller keeps to the rules for [lifetimes](self#lifetimes).
    unsafe fn create_srq(
        &self,
        pd: PdNumber,
        requests: usize,
        segments: usize,
    ) -> Result<Arc<dyn SharedReceiveQueue>, Error>;

    /// Control: makes a queue pair in RESET. A special one that exists gives [`Error::InUse`].
    ///
    /// # Safety
    ///
    /// The caller keeps to the rules for [lifetimes](self#lifetimes).
    unsafe fn create_qp(&self, spec: &QpSpec<'_>) -> Result<Arc<dyn QueuePair>, Error>;

    /// Control: adds a UD queue pair to a group that it is not in.
    fn attach_multicast(&self, group: Gid, qpn: Qpn) -> Result<(), Error>;

    /// Control: takes a queue pair out of a group that it is in.
    fn detach_multicast(&self, group: Gid, qpn: Qpn) -> Result<(), Error>;
}
