//! What both chips show on PCI.

/// Mellanox's vendor id.
pub const VENDOR_MELLANOX: u16 = 0x15b3;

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
/// Two words of configuration space that are a gateway to the registers: reading or restoring them
/// has side effects.
pub const CONFIG_GATEWAY: [u16; 2] = [0x58, 0x5c];
