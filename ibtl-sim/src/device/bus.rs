//! What a card may ask of its host.

use std::ops::Range;

/// What a card reaches outside itself: its host's memory and interrupt controller.
///
/// The card calls these while the fabric is borrowed, so they must not call back into it.
pub trait Bus: Send + Sync {
    /// Fills `into` from the host's memory at the bus address `address`.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault>;

    /// Stores `bytes` at `address`. Stores become visible in the order of the calls.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), DmaFault>;

    /// Whether the host has enabled MSI-X, if it keeps that state outside the card, as a
    /// hypervisor does. With `None`, the card's own capability and vector table decide.
    fn msix_enabled(&self) -> Option<bool> {
        None
    }

    /// Sends the message of an MSI-X vector.
    fn signal_msix(&self, vector: u16);

    /// Raises or lowers the INTx line.
    fn set_intx(&self, asserted: bool);

    /// The dates of the stores that the register write now being handled may overtake: from the
    /// last barrier that orders memory before it, up to the write. `None` if barriers cannot be seen.
    #[doc(hidden)]
    fn unordered(&self) -> Option<Range<Date>> {
        None
    }

    /// Whether [`date_stores`](Self::date_stores) tells anything.
    #[doc(hidden)]
    fn dates_stores(&self) -> bool {
        false
    }

    /// Fills in when each 32-bit word from `address` on last changed, where that is known. The host
    /// watches only what it has lately been asked about.
    #[doc(hidden)]
    fn date_stores(&self, _address: u64, _dates: &mut [Date]) {}

    /// A store that the CPU need not see before its next read barrier, even if it sees later ones.
    #[doc(hidden)]
    fn write_late(&self, address: u64, bytes: &[u8]) -> Result<(), DmaFault> {
        self.write(address, bytes)
    }
}

/// A host's count of its write barriers and register writes, from 1. Zero stands for long ago.
pub(crate) type Date = u64;

/// A DMA that reached no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory is mapped at bus address {address:#x}")]
pub struct DmaFault {
    address: u64,
}

impl DmaFault {
    /// A fault at the bus address `address`.
    pub const fn new(address: u64) -> Self {
        Self { address }
    }

    /// The bus address.
    pub const fn address(self) -> u64 {
        self.address
    }
}
