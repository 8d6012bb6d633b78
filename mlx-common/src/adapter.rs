//! The channel interface, for either chip.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use ibtl_ci::driver::{
    Adapter, AddressHandle, CompletionQueue, Event, LendingKey, PdNumber, QpSpec, QueuePair,
    Region, RegionSpec, SharedReceiveQueue,
};
use ibtl_ci::sync::WaitLock;
use ibtl_ci::sync::atomic::{AtomicUsize, Ordering};
use ibtl_ci::{
    AdapterCounters, AdapterInfo, AddressVector, DmaMemory, Error, Features, Host, Interrupts,
    MadSender, PortInfo, Resource,
};
use ibtl_wire::mad::{Mad, PortCapabilities};
use ibtl_wire::{Gid, PKey, Qpn};

use crate::device::Device;
use crate::lifecycle::{Footing, Parts};
use crate::multicast::Groups;
use crate::queue::{self, QpChip};

/// A card that is attached.
pub(crate) struct Driver<H: Host, Q> {
    device: Arc<Device<H>>,
    queues: Q,
    info: AdapterInfo,
    groups: WaitLock<Groups>,
    footing: WaitLock<Footing<H>>,
    /// Asked of the host once, because the interrupt entry needs it.
    shares_intx: bool,
    interrupts: AtomicUsize,
}

impl<H: Host, Q> Driver<H, Q> {
    pub fn new(parts: Parts<H>, queues: Q, footing: Footing<H>) -> Self {
        let device = parts.device;
        let mut info = device.info().clone();
        info.guid = parts.guid;
        Self {
            queues,
            info,
            groups: WaitLock::new(parts.groups),
            footing: WaitLock::new(footing),
            shares_intx: device.host().interrupts() == Interrupts::Intx,
            interrupts: AtomicUsize::new(0),
            device,
        }
    }

    /// Makes an object, and takes back from the card what a failure leaves behind.
    fn create<T>(
        &self,
        make: impl FnOnce(&Arc<Device<H>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.device.check_alive()?;
        // A logger may unwind, which must not free what the card now holds.
        let made = ManuallyDrop::new(make(&self.device));
        self.device.tidy();
        ManuallyDrop::into_inner(made)
    }

    fn dma(&self, get: impl FnOnce(&H) -> Option<H::Memory>) -> Result<Box<dyn DmaMemory>, Error> {
        self.device.check_alive()?;
        let memory = get(self.device.host()).ok_or(Error::Exhausted(Resource::DmaMemory))?;
        Ok(Box::new(memory))
    }
}

// SAFETY: the card is given the addresses of `Dma`, which outlives its use by the card, and through
// MPT entries those of regions and loans, with the rights that the caller names. `shut_down` succeeds
// only after the firmware has closed or the card has been reset.
unsafe impl<H: Host, Q: QpChip<Host = H>> Adapter for Driver<H, Q> {
    fn info(&self) -> &AdapterInfo {
        &self.info
    }

    fn counters(&self) -> AdapterCounters {
        let mut counters = self.device.firmware.counters();
        counters.interrupts = self.interrupts.load(Ordering::Relaxed) as u64;
        counters
    }

    fn enable_interrupts(&self) -> Result<bool, Error> {
        // The lock keeps this from undoing a teardown's masking.
        let _footing = self.footing.lock(self.device.host());
        self.device.check_alive()?;
        let enabled = self.device.card().unmask_interrupt()?;
        if enabled {
            self.device.firmware.use_interrupts();
        }
        Ok(enabled)
    }

    fn interrupt(&self) -> bool {
        let card = self.device.card();
        if !card.visit(|| !self.shares_intx || self.device.chip.acknowledge_intx()) {
            return false;
        }
        self.interrupts.fetch_add(1, Ordering::Relaxed);
        card.news.raise(card.host());
        true
    }

    fn next_event(&self) -> Option<Event> {
        self.device.firmware.next_event()
    }

    fn shut_down(&self) -> Result<(), Error> {
        let mut footing = self.footing.lock(self.device.host());
        footing.shut_down(&self.device)
    }

    fn query_port(&self, port: u8) -> Result<PortInfo, Error> {
        self.device.query_port(port)
    }

    fn read_pkeys(&self, port: u8, table: &mut [PKey]) -> Result<(), Error> {
        self.device.read_pkeys(port, table)
    }

    fn read_gids(&self, port: u8, table: &mut [Gid]) -> Result<(), Error> {
        self.device.read_gids(port, table)
    }

    fn change_port_capabilities(
        &self,
        port: u8,
        set: PortCapabilities,
        clear: PortCapabilities,
    ) -> Result<(), Error> {
        self.device.change_port_capabilities(port, set, clear)
    }

    fn process_mad(
        &self,
        port: u8,
        sender: Option<&MadSender>,
        mad: &mut Mad,
    ) -> Result<bool, Error> {
        self.device.process_mad(port, sender, mad)
    }

    fn allocate_dma(&self, len: usize) -> Result<Box<dyn DmaMemory>, Error> {
        self.dma(|host| host.allocate_dma(len))
    }

    unsafe fn map_dma(&self, memory: NonNull<[u8]>) -> Result<Box<dyn DmaMemory>, Error> {
        // SAFETY: the caller keeps the host's contract.
        self.dma(|host| unsafe { host.map_dma(memory) })
    }

    fn allocate_pd(&self) -> Result<PdNumber, Error> {
        self.device.check_alive()?;
        let number = self.device.pools.lock(self.device.host()).pds.take();
        (number.map(PdNumber)).ok_or(Error::Exhausted(Resource::ProtectionDomains))
    }

    unsafe fn free_pd(&self, pd: PdNumber) {
        let mut pools = self.device.pools.lock(self.device.host());
        pools.pds.give_back(pd.0);
    }

    unsafe fn register(&self, spec: &RegionSpec<'_>) -> Result<Box<dyn Region>, Error> {
        Ok(Box::new(self.create(|device| device.register(spec))?))
    }

    fn create_window(&self, pd: PdNumber) -> Result<Box<dyn LendingKey>, Error> {
        Ok(Box::new(self.create(|device| device.create_window(pd))?))
    }

    fn create_fast_key(&self, pd: PdNumber, pages: usize) -> Result<Box<dyn LendingKey>, Error> {
        if !self.info().features.contains(Features::FAST_REGISTRATION) {
            return Err(Error::Unsupported(Features::FAST_REGISTRATION));
        }
        let key = self.create(|device| device.create_fast_key(pd, pages))?;
        Ok(Box::new(key))
    }

    fn create_address(
        &self,
        pd: PdNumber,
        port: u8,
        vector: &AddressVector,
    ) -> Result<Box<dyn AddressHandle>, Error> {
        self.create(|device| device.chip.create_address(device, pd, port, vector))
    }

    unsafe fn create_cq(&self, entries: usize) -> Result<Arc<dyn CompletionQueue>, Error> {
        self.create(|_| queue::create_cq(&self.queues, entries))
    }

    unsafe fn create_srq(
        &self,
        pd: PdNumber,
        requests: usize,
        segments: usize,
    ) -> Result<Arc<dyn SharedReceiveQueue>, Error> {
        self.create(|_| queue::create_srq(&self.queues, pd, requests, segments))
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_>) -> Result<Arc<dyn QueuePair>, Error> {
        self.create(|_| queue::create_qp(&self.queues, spec))
    }

    fn attach_multicast(&self, group: Gid, qpn: Qpn) -> Result<(), Error> {
        let mut groups = self.groups.lock(self.device.host());
        groups.attach(&self.device, group, qpn)
    }

    fn detach_multicast(&self, group: Gid, qpn: Qpn) -> Result<(), Error> {
        let mut groups = self.groups.lock(self.device.host());
        match groups.detach(&self.device, group, qpn) {
            // A card that has stopped is in no group.
            Err(_) if self.device.is_stopped() => Ok(()),
            result => result,
        }
    }
}

impl<H: Host, Q> Drop for Driver<H, Q> {
    fn drop(&mut self) {
        // After a shut-down that failed, this is the drop of a user's handle, which may not wait.
        let footing = self.footing.get_mut();
        if !footing.has_been_tried()
            && let Err(error) = footing.shut_down(&self.device)
        {
            log::error!("{}: the card could not be stopped: {error}", self.info.name);
        }
    }
}
