//! Tavor on PCI: its ids and its fixed registers.

pub use mlx_common::hw::pci::*;

/// The MT23108, on PCI-X.
pub const DEVICE_TAVOR: u16 = 0x5a44;
/// The bridge inside the MT23108. A reset clears its configuration too.
pub const DEVICE_TAVOR_BRIDGE: u16 = 0x5a46;
/// The MT25208, on PCI Express, with firmware that acts as Tavor.
pub const DEVICE_ARBEL_AS_TAVOR: u16 = 0x6278;

/// The devices that have this interface, under either vendor.
pub const DEVICES: [(u16, &str); 2] = [
    (DEVICE_TAVOR, "MT23108 InfiniHost"),
    (
        DEVICE_ARBEL_AS_TAVOR,
        "MT25208 InfiniHost III Ex in Tavor mode",
    ),
];

/// The BAR of the card's own memory. It is absent when that memory is hidden.
pub const DDR_BAR: u8 = 4;

/// The event cause register: 64 bits, in which bit `n` says that EQ `n` has interrupted.
pub const EVENT_CAUSE: usize = 0x8_0700;
/// The bits written here are cleared in [`EVENT_CAUSE`]. Either half may be written alone.
pub const CLEAR_EVENT_CAUSE: usize = 0x8_0708;
/// Lowers INTx: 64 bits, of which QUERY_ADAPTER names the one to write.
pub const CLEAR_INTERRUPT: usize = 0xf_00d8;
