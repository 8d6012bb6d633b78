//! Hermon on PCI: its ids and its fixed registers.

pub use mlx_common::hw::pci::*;

/// ConnectX-3.
pub const DEVICE_CONNECTX3: u16 = 0x1003;

/// The physical functions that can run InfiniBand, under [`VENDOR_MELLANOX`].
pub const DEVICES: [(u16, &str); 8] = [
    (0x6340, "MT25408 ConnectX SDR"),
    (0x634a, "MT25418 ConnectX DDR"),
    (0x6354, "MT25428 ConnectX QDR"),
    (0x6732, "MT26418 ConnectX DDR PCIe 2.0"),
    (0x673c, "MT26428 ConnectX QDR PCIe 2.0"),
    (0x6746, "MT26438 ConnectX-2"),
    (DEVICE_CONNECTX3, "MT27500 ConnectX-3"),
    (0x1007, "MT27520 ConnectX-3 Pro"),
];

/// Says which driver has the card: a read that gives 0 takes it, and writing 0 frees it.
pub const OWNER_SEMAPHORE: usize = 0x8_069c;
/// Keeps a reset apart from a flash update: a read that gives 0 takes it, and the reset frees it.
pub const RESET_SEMAPHORE: usize = 0xf_03fc;

/// The first UAR page that QPs and CQs may use. Those below hold the EQs' doorbells.
pub const FIRST_QUEUE_UAR: u32 = 128;
