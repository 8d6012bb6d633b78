//! An event queue's context and doorbell.

use super::pci::PAGE_SIZE;

mlx_common::layout! {
    SIZE = 0x40;
    STATUS:         0x00[31:28];
    IGNORE_OVERRUN: 0x00[17];
    STATE:          0x00[11:8];
    /// Where the ring starts in its first page, in bytes.
    PAGE_OFFSET:    0x08[11:0];
    LOG_ENTRIES:    0x0c[28:24];
    PERIOD:         0x10[31:16];
    MAX_COUNT:      0x10[15:0];
    /// The MSI-X vector; 0 with INTx.
    VECTOR:         0x14[9:0];
    /// As log2 less 12.
    LOG_PAGE_SIZE:  0x18[29:24];
    /// A byte offset in the MTT table.
    MTT_OFFSET:     0x18{39:3};
    CONSUMER:       0x28[23:0];
    PRODUCER:       0x2c[23:0];
}

/// [`STATUS`]: an entry found the ring full.
pub const STATUS_OVERRUN: u32 = 9;
/// [`STATUS`]: the ring could not be written.
pub const STATUS_WRITE_FAILED: u32 = 10;

/// [`STATE`]: the next entry interrupts.
pub const STATE_ARMED: u32 = 9;
/// [`STATE`]: silent until the doorbell arms it.
pub const STATE_FIRED: u32 = 10;
/// [`STATE`]: every entry interrupts.
pub const STATE_ALWAYS_ARMED: u32 = 11;

/// The 32-bit doorbell.
pub mod doorbell {
    mlx_common::layout! {
        SIZE = 4;
        ARM:      0x00[31];
        CONSUMER: 0x00[23:0];
    }

    /// How many EQs' doorbells share a UAR page.
    pub const PER_PAGE: u32 = 4;
    /// Where the first lies in its page.
    pub const FIRST: usize = 0x800;
    /// The distance from one to the next.
    pub const STRIDE: usize = 8;
}

/// Where the doorbell of EQ `eqn` lies in the UAR BAR.
pub const fn doorbell_offset(eqn: u32) -> usize {
    (eqn / doorbell::PER_PAGE) as usize * PAGE_SIZE
        + doorbell::FIRST
        + (eqn % doorbell::PER_PAGE) as usize * doorbell::STRIDE
}
