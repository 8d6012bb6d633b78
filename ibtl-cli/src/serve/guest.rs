//! A guest as its card sees it: memory and an interrupt controller.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ibtl_sim::{Bus, DmaFault};

use super::interrupts::Interrupts;
use super::memory::GuestMemory;
use super::{Event, EventKind, Observer};

/// What a connection has lent to the card.
#[derive(Default)]
pub(super) struct Resources {
    pub memory: GuestMemory,
    pub interrupts: Interrupts,
}

/// Outlives each connection, as the card does.
pub(super) struct Guest {
    adapter: String,
    observer: Observer,
    resources: Mutex<Resources>,
}

impl Guest {
    pub fn new(adapter: String, observer: Observer) -> Self {
        Self {
            adapter,
            observer,
            resources: Mutex::default(),
        }
    }

    pub fn resources(&self) -> MutexGuard<'_, Resources> {
        let resources = self.resources.lock();
        resources.unwrap_or_else(PoisonError::into_inner)
    }

    pub fn report(&self, kind: EventKind) {
        let adapter = self.adapter.clone();
        (self.observer)(Event { adapter, kind });
    }
}

impl Bus for Guest {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        let done = self.resources().memory.read(address, into);
        done.inspect_err(|&fault| self.report(EventKind::WildAddress(fault)))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), DmaFault> {
        let done = self.resources().memory.write(address, bytes);
        done.inspect_err(|&fault| self.report(EventKind::WildAddress(fault)))
    }

    fn msix_enabled(&self) -> Option<bool> {
        Some(self.resources().interrupts.msix_enabled())
    }

    fn signal_msix(&self, vector: u16) {
        self.resources().interrupts.signal_msix(vector);
    }

    fn set_intx(&self, asserted: bool) {
        self.resources().interrupts.set_intx(asserted);
    }
}
