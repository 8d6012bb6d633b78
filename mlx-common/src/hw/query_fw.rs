//! The part of QUERY_FW's output that is the same on both chips.

crate::layout! {
    SIZE = 0x100;
    MAJOR:              0x00[15:0];
    SUBMINOR:           0x04[31:16];
    MINOR:              0x04[15:0];
    INTERFACE_REVISION: 0x08[15:0];
    /// How many commands may be in flight.
    LOG_MAX_COMMANDS:   0x0c[7:0];
    /// The catastrophic error buffer. Tavor: a bus address. Hermon: an offset in a BAR.
    ERROR_BUFFER:       0x30{63:0};
    ERROR_BUFFER_WORDS: 0x38[31:0];
}

/// The first word of the catastrophic error buffer, which reads 0 while the card is well.
pub mod error_buffer {
    crate::layout! {
        SIZE = 4;
        /// 0 is an internal error.
        CAUSE: 0x00[31:24];
    }

    /// [`CAUSE`]: on the host's bus.
    pub const BUS_ERROR: u32 = 3;
    /// [`CAUSE`]: in the card's own memory.
    pub const MEMORY_ERROR: u32 = 4;
    /// [`CAUSE`]: inside the chip.
    pub const PARITY_ERROR: u32 = 5;
}
