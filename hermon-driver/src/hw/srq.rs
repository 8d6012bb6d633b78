//! A shared receive queue's context, and the header of its entries.

mlx_common::layout! {
    SIZE = 0x30;
    STATE: 0x00[31:28];
    LOG_SIZE: 0x00[27:24];
    SRQN: 0x00[23:0];
    /// In 16-byte units.
    LOG_STRIDE: 0x04[26:24];
    /// Where the buffer starts in its first page, in units of 64 bytes.
    PAGE_OFFSET: 0x08[31:26];
    /// In units of 4 KiB.
    LOG_PAGE_SIZE: 0x10[29:24];
    /// A byte offset into the MTT table.
    MTT_OFFSET: 0x10{39:3};
    PD: 0x18[23:0];
    LIMIT: 0x1c[31:16];
    /// How many receives wait in the queue.
    WQE_COUNT: 0x1c[15:0];
    WQE_COUNTER: 0x20[15:0];
    /// The bus address of the [receive record](super::doorbell::receive_record).
    RECORD: 0x28{63:2};
}

/// Values of [`STATE`].
#[allow(missing_docs)]
pub mod state {
    pub const HARDWARE: u32 = 0;
    pub const ERROR: u32 = 1;
    pub const SOFTWARE: u32 = 0xf;
}

/// What precedes an entry's scatter list. The card starts at slot 0 and follows these.
pub mod link {
    mlx_common::layout! {
        SIZE = 0x10;
        NEXT_SLOT: 0x00[15:0];
    }
}
