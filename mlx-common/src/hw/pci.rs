//! What both chips show on PCI.

/// Mellanox's vendor id.
pub const VENDOR_MELLANOX: u16 = 0x15b3;
/// Topspin, whose cards carry the same device ids as Mellanox's.
pub const VENDOR_TOPSPIN: u16 = 0x1867;

/// The BAR of the control registers.
pub const REGISTER_BAR: u8 = 0;
/// The length of that BAR.
pub const REGISTER_BAR_SIZE: usize = 1 << 20;
/// The BAR of the user access regions (UARs): pages of doorbells.
pub const UAR_BAR: u8 = 2;

/// The page that UARs, mailboxes and context memory are counted in, as a power of two.
pub const PAGE_SHIFT: u32 = 12;
/// That page, in bytes.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;

/// The register that resets the chip.
pub const RESET: usize = 0xf_0010;
/// What is written to [`RESET`], big-endian like every register.
pub const RESET_VALUE: u32 = 1;

/// What a PCI device is, for a driver that refuses it.
pub const fn describe(vendor: u16, device: u16) -> &'static str {
    match (vendor, device) {
        (0xffff, _) => "no device answers",
        (VENDOR_MELLANOX | VENDOR_TOPSPIN, _) => match device {
            0x5a44 | 0x6278 => "an InfiniHost, which the tavor driver takes",
            0x5a46 => "the bridge inside an InfiniHost",
            0x6282 | 0x6274 | 0x5e8c => "a memory-free InfiniHost III",
            0x6340 | 0x634a | 0x6354 | 0x6732 | 0x673c | 0x6746 | 0x1003 | 0x1007 => {
                "a ConnectX, which the hermon driver takes"
            }
            0x1002 | 0x1004 => "a ConnectX virtual function",
            _ => "another Mellanox device",
        },
        _ => "not a Mellanox device",
    }
}
