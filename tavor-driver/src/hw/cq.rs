//! A CQ's context, and its entries.

mlx_common::layout! {
    SIZE = 0x40;
    STATUS:              0x00[31:28];
    /// `START` goes through `LKEY`. Otherwise it is a bus address.
    TRANSLATE:           0x00[18];
    IGNORE_OVERRUN:      0x00[17];
    STATE:               0x00[11:8];
    START:               0x04{63:0};
    LOG_SIZE:            0x0c[28:24];
    UAR:                 0x0c[23:0];
    /// Takes this CQ's error events, whatever MAP_EQ says.
    ERROR_EQ:            0x10[7:0];
    EQ:                  0x14[7:0];
    PD:                  0x18[23:0];
    LKEY:                0x1c[31:0];
    LAST_NOTIFIED_INDEX: 0x20[31:0];
    SOLICITED_INDEX:     0x24[31:0];
    /// Modulo the size.
    CONSUMER_INDEX:      0x28[31:0];
    /// Modulo the size.
    PRODUCER_INDEX:      0x2c[31:0];
    CQN:                 0x30[23:0];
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
    pub const DISARMED: u32 = 0;
    pub const ARMED: u32 = 1;
    pub const ARMED_SOLICITED: u32 = 4;
    /// It has raised its event, and ignores arming until the EQ's doorbell disarms it.
    pub const FIRED: u32 = 10;
}

/// Opcode modifiers of RESIZE_CQ, which Hermon calls MODIFY_CQ.
///
/// Each takes `START`, `LOG_SIZE` and `LKEY` of a new ring whose entries are the card's. Software
/// moves the unread entries.
pub mod modify {
    /// The unread entries belong at the start of the new ring. The command returns their count,
    /// which is the new producer index.
    pub const RESIZE_FROM_START: u8 = 0;
    /// The producer index is kept, modulo both sizes, and the unread entries belong just before it.
    pub const RESIZE_IN_PLACE: u8 = 1;
}

/// A completion entry.
pub mod entry {
    mlx_common::layout! {
        SIZE = 0x20;
        QPN:              0x00[23:0];
        SOURCE_QPN:       0x08[23:0];
        SERVICE_LEVEL:    0x0c[31:28];
        GLOBAL:           0x0c[23];
        PATH_BITS:        0x0c[22:16];
        SOURCE_LID:       0x0c[15:0];
        IMMEDIATE:        0x10[31:0];
        /// On QP0 and QP1.
        PKEY_INDEX:       0x10[31:16];
        /// Errors only: see [`mlx_common::hw::syndrome`].
        SYNDROME:         0x10[31:24];
        /// Errors only.
        VENDOR_SYNDROME:  0x10[23:16];
        /// Errors only. The entry also flushes the WQEs that follow its own, up to the end of their
        /// chain, past as many links with [`DOORBELL`](crate::hw::wqe::link::DOORBELL) as this says.
        DOORBELL_COUNT:   0x10[15:0];
        LENGTH:           0x14[31:0];
        /// The low half of the WQE's address, in units of 64 bytes.
        WQE_ADDRESS:      0x18[31:6];
        WQE_UNITS:        0x18[5:0];
        /// A send's own opcode, the BTH opcode of a receive's last packet, or an error's.
        OPCODE:           0x1c[31:24];
        /// Has no meaning in an error, whose opcode says it.
        IS_SEND:          0x1c[23];
        /// The entry is the card's. Software sets it beforehand, and again once it has read it.
        OWNER:            0x1c[7];
    }
}

/// The opcodes of entries that are not successful sends.
#[allow(missing_docs)]
pub mod opcode {
    /// The bits of a receive's opcode that name the operation. Those above name the transport.
    pub const RECEIVED_MASK: u32 = 0x1f;
    pub const RECEIVED_SEND_LAST: u32 = 0x02;
    pub const RECEIVED_SEND_LAST_IMMEDIATE: u32 = 0x03;
    pub const RECEIVED_SEND_ONLY: u32 = 0x04;
    /// Also what every receive of QP1 shows, with the P_Key index in place of the data.
    pub const RECEIVED_SEND_ONLY_IMMEDIATE: u32 = 0x05;
    pub const RECEIVED_WRITE_LAST_IMMEDIATE: u32 = 0x09;
    pub const RECEIVED_WRITE_ONLY_IMMEDIATE: u32 = 0x0b;
    pub const RECEIVE_ERROR: u32 = 0xfe;
    pub const SEND_ERROR: u32 = 0xff;
}
