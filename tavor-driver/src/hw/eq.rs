//! An event queue's context. Its doorbell is [`doorbell::eq`](super::doorbell::eq).

mlx_common::layout! {
    SIZE = 0x40;
    STATUS:         0x00[31:28];
    /// [`OWNER_HARDWARE`] in SW2HW_EQ.
    OWNER:          0x00[27:24];
    /// `START` goes through `LKEY`. Otherwise it is a bus address.
    TRANSLATE:      0x00[18];
    IGNORE_OVERRUN: 0x00[17];
    STATE:          0x00[9:8];
    START:          0x04{63:0};
    LOG_ENTRIES:    0x0c[28:24];
    UAR:            0x0c[23:0];
    PD:             0x10[23:0];
    /// QUERY_ADAPTER's INTA pin, or [`MSIX`] plus a vector.
    INTERRUPT:      0x14[7:0];
    LOST_EVENTS:    0x18[31:0];
    LKEY:           0x1c[31:0];
    /// Modulo the size.
    CONSUMER:       0x28[31:0];
    /// Modulo the size.
    PRODUCER:       0x2c[31:0];
}

/// [`OWNER`]: the card's.
pub const OWNER_HARDWARE: u32 = 1;

/// In [`INTERRUPT`]: the other bits are an MSI-X vector.
pub const MSIX: u32 = 0x80;

/// [`STATUS`]: an entry found the ring full.
pub const STATUS_OVERRUN: u32 = 9;
/// [`STATUS`]: the ring could not be written.
pub const STATUS_WRITE_FAILED: u32 = 10;

/// [`STATE`]: the next entry interrupts.
pub const STATE_ARMED: u32 = 1;
/// [`STATE`]: silent until the doorbell arms it.
pub const STATE_FIRED: u32 = 2;
/// [`STATE`]: every entry interrupts.
pub const STATE_ALWAYS_ARMED: u32 = 3;
