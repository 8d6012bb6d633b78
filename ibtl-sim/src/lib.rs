//! Simulated InfiniBand adapters, switches and links, for testing with no card.

// What all parts share.
mod device;
mod random;

// The cards: PCI, what both chips share, each chip, and their transport engine.
mod hermon;
mod mlx;
mod pci;
mod tavor;
mod transport;

// Subnet management and forwarding.
mod agent;
mod switch;

// Links, the host and the testbed.
mod fabric;
mod host;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device::{Bus, CardFault, Chip, DmaFault, Violation};
pub use fabric::{
    CaptureError, CaptureReader, Captured, CardId, Counters, Fabric, FabricGuard, Faults, PortId,
    SharedFabric, Slot, SwitchId, WallClock,
};
pub use host::{Signalling, SimHost, SimMemory};

/// Ignores poison: a failed test still tears its testbed down, and a second panic would abort it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
