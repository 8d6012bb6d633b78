//! A CQ's context, and its entries.

mlx_common::layout! {
    SIZE = 0x40;
    STATUS: 0x00[31:28];
    /// Every entry is written to the first slot.
    COLLAPSED: 0x00[18];
    IGNORE_OVERRUN: 0x00[17];
    STATE: 0x00[11:8];
    /// Where the ring starts in its first page, in units of 32 bytes.
    PAGE_OFFSET: 0x08[11:5];
    LOG_SIZE: 0x0c[28:24];
    UAR: 0x0c[23:0];
    /// In microseconds.
    MODERATION_PERIOD: 0x10[31:16];
    MODERATION_COUNT: 0x10[15:0];
    EQ: 0x14[8:0];
    /// In units of 4 KiB.
    LOG_PAGE_SIZE: 0x18[29:24];
    /// A byte offset into the MTT table.
    MTT_OFFSET: 0x18{39:3};
    LAST_NOTIFIED_INDEX: 0x20[23:0];
    SOLICITED_INDEX: 0x24[23:0];
    CONSUMER_INDEX: 0x28[23:0];
    PRODUCER_INDEX: 0x2c[23:0];
    /// The bus address of the [CQ record](super::doorbell::cq_record).
    RECORD: 0x38{63:3};
}

/// Values of [`STATUS`].
#[allow(missing_docs)]
pub mod status {
    pub const OK: u32 = 0;
    pub const OVERRUN: u32 = 9;
    pub const WRITE_FAILED: u32 = 10;
}

/// Values of [`STATE`].
#[allow(missing_docs)]
pub mod state {
    pub const ARMED_SOLICITED: u32 = 6;
    pub const ARMED: u32 = 9;
    pub const FIRED: u32 = 10;
}

/// Opcode modifiers of MODIFY_CQ.
pub mod modify {
    /// Takes the size, the page size and the MTT offset.
    pub const RESIZE: u8 = 0;
    /// Takes the period and the count.
    pub const MODERATE: u8 = 1;
}

/// A completion entry.
pub mod entry {
    mlx_common::layout! {
        SIZE = 0x20;
        QPN: 0x00[23:0];
        /// Or the key that was invalidated.
        IMMEDIATE: 0x04[31:0];
        /// When there is no immediate data.
        PKEY_INDEX: 0x04[6:0];
        GLOBAL: 0x08[31];
        PATH_BITS: 0x08[30:24];
        SOURCE_QPN: 0x08[23:0];
        SERVICE_LEVEL: 0x0c[31:28];
        SOURCE_LID: 0x0c[15:0];
        LENGTH: 0x14[31:0];
        /// The work queue's running count; for an SRQ, the slot.
        WQE_COUNTER: 0x18[31:16];
        /// Errors only.
        VENDOR_SYNDROME: 0x18[15:8];
        /// Errors only: see [`mlx_common::hw::syndrome`].
        SYNDROME: 0x18[7:0];
        /// The entry is valid when this is the parity of the consumer's lap.
        OWNER: 0x1c[7];
        IS_SEND: 0x1c[6];
        /// A send's own opcode, or one of [`opcode`](super::opcode).
        OPCODE: 0x1c[4:0];
    }
}

/// The opcodes of entries that are not successful sends.
#[allow(missing_docs)]
pub mod opcode {
    pub const RECEIVED_WRITE_IMMEDIATE: u32 = 0x00;
    pub const RECEIVED_SEND: u32 = 0x01;
    pub const RECEIVED_SEND_IMMEDIATE: u32 = 0x02;
    pub const RECEIVED_SEND_INVALIDATE: u32 = 0x03;
    /// The last entry in the old ring of a resized CQ.
    pub const RESIZED: u32 = 0x16;
    pub const ERROR: u32 = 0x1e;
}
