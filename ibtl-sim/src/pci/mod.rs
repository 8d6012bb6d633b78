//! What makes a card a PCI function: its configuration space, and its two kinds of interrupt.

mod config;
mod msix;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::device::Bus;
use config::{ConfigSpace, command};
use msix::VectorTable;

/// What a function shows of itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    /// The sizes of the 64-bit BARs 0, 2 and 4: each a power of two, or 0 if it is absent.
    pub bars: [u64; 3],
    /// PCI Express, and not PCI-X.
    pub express: bool,
    /// At least one.
    pub msix_vectors: u16,
    /// Where the vector table lies in BAR 0.
    pub msix_table: u32,
    /// Where the pending bits lie in BAR 0.
    pub msix_pba: u32,
}

/// One PCI function.
pub(crate) struct Function {
    identity: Identity,
    config: ConfigSpace,
    vectors: VectorTable,
    /// The level last given to the bus.
    intx_line: bool,
    bus: Arc<dyn Bus>,
}

impl Function {
    pub fn new(identity: Identity, bus: Arc<dyn Bus>) -> Self {
        Self {
            config: ConfigSpace::new(&identity),
            vectors: VectorTable::new(&identity),
            identity,
            intx_line: false,
            bus,
        }
    }

    /// Clears the BARs, the command register and MSI-X, and lowers INTx.
    pub fn reset(&mut self) {
        self.config = ConfigSpace::new(&self.identity);
        self.vectors = VectorTable::new(&self.identity);
        self.deliver();
    }

    pub fn read_config(&self, offset: u16, into: &mut [u8]) {
        self.config.read(offset.into(), into);
    }

    pub fn write_config(&mut self, offset: u16, bytes: &[u8]) {
        self.config.write(offset.into(), bytes);
        self.deliver();
    }

    /// The size of what the register `bar` (0 to 5) maps, or 0.
    pub fn bar_size(&self, bar: u8) -> u64 {
        match self.identity.bars.get(usize::from(bar / 2)) {
            Some(&size) if bar.is_multiple_of(2) => size,
            _ => 0,
        }
    }

    pub fn decodes_memory(&self) -> bool {
        self.config.command() & command::MEMORY != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.config.command() & command::BUS_MASTER != 0
    }

    /// Serves a read of BAR 0 if it begins in the vector table or the pending bits.
    pub fn read_msix(&self, offset: u64, into: &mut [u8]) -> bool {
        self.vectors.read(offset, into)
    }

    /// Serves a write to BAR 0 if it begins in the vector table or the pending bits.
    pub fn write_msix(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let claimed = self.vectors.write(offset, bytes);
        if claimed {
            self.deliver();
        }
        claimed
    }

    pub fn msix_enabled(&self) -> bool {
        self.bus
            .msix_enabled()
            .unwrap_or(self.config.msix_enabled())
    }

    /// Sends a vector's message, now or once it is unmasked. Without MSI-X it is lost.
    pub fn signal(&mut self, vector: u16) {
        if vector >= self.identity.msix_vectors || !self.msix_enabled() {
            return;
        }
        if self.bus.msix_enabled().is_some() {
            // A host that keeps the table also keeps the masks.
            self.bus.signal_msix(vector);
        } else {
            self.vectors.set_pending(vector);
            self.deliver();
        }
    }

    /// Sets the function's own INTx condition. The line follows unless the host has disabled it.
    pub fn set_intx(&mut self, asserted: bool) {
        self.config.set_interrupt_status(asserted);
        self.deliver();
    }

    /// Passes on to the bus whatever is no longer masked.
    fn deliver(&mut self) {
        let line = self.config.interrupt_status()
            && self.config.command() & command::INTX_DISABLE == 0
            && !self.msix_enabled();
        if line != self.intx_line {
            self.intx_line = line;
            self.bus.set_intx(line);
        }
        if self.config.msix_enabled() && !self.config.msix_masked() {
            while let Some(vector) = self.vectors.take_unmasked() {
                self.bus.signal_msix(vector);
            }
        }
    }
}
