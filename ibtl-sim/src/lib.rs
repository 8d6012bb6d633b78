//! Simulated InfiniBand adapters, switches and links, for testing with no card.

// What all parts share.
mod device;
mod random;

// The cards: PCI, what both chips share, each chip, and their transport engine.
mod mlx;

// Subnet management and forwarding.

// Links, the host and the testbed.

pub use device::{Bus, CardFault, Chip, DmaFault, Violation};
