//! The codes of a QP context, and the mailbox of a transition.

/// The states.
#[allow(missing_docs)]
pub mod state {
    pub const RESET: u32 = 0;
    pub const INIT: u32 = 1;
    pub const RTR: u32 = 2;
    pub const RTS: u32 = 3;
    pub const SQ_ERROR: u32 = 4;
    pub const SQ_DRAINED: u32 = 5;
    pub const ERROR: u32 = 6;
    pub const SQ_DRAINING: u32 = 7;
}

/// The transports.
#[allow(missing_docs)]
pub mod transport {
    pub const RC: u32 = 0;
    pub const UC: u32 = 1;
    pub const UD: u32 = 3;
    /// Software builds the headers: QP0 and QP1.
    pub const MLX: u32 = 7;
}

/// The states of path migration.
#[allow(missing_docs)]
pub mod migration {
    pub const ARMED: u32 = 0;
    pub const REARM: u32 = 1;
    pub const MIGRATED: u32 = 3;
}

/// The mailbox of a transition or a query.
pub mod mailbox {
    crate::layout! {
        SIZE = 0x200;
        /// The [`optional`](super::optional) fields that this transition sets.
        OPTIONAL: 0x00[31:0];
        CONTEXT: 0x08(0xf8);
    }
}

/// Bits of the mask of optional fields. Bits 11, 13 and 15 differ between the chips.
#[allow(missing_docs)]
pub mod optional {
    pub const ALTERNATE_PATH: u32 = 1 << 0;
    pub const REMOTE_READ: u32 = 1 << 1;
    pub const REMOTE_ATOMIC: u32 = 1 << 2;
    pub const REMOTE_WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const MIN_RNR_TIMER: u32 = 1 << 6;
    pub const PRIMARY_PATH: u32 = 1 << 7;
    pub const INITIATOR_DEPTH: u32 = 1 << 8;
    pub const RESPONDER_DEPTH: u32 = 1 << 9;
    pub const MIGRATION: u32 = 1 << 10;
    pub const RETRY_COUNT: u32 = 1 << 12;
    pub const ACK_TIMEOUT: u32 = 1 << 14;
    pub const SCHEDULE_QUEUE: u32 = 1 << 16;
}

/// In the input modifier of RTS2SQD: raise an event once the send queue has drained.
pub const DRAINED_EVENT: u32 = 1 << 31;
/// The opcode modifier of 2RST that goes there directly, with no flush.
pub const RESET_DIRECTLY: u8 = 2;
/// In the opcode modifier of 2RST: write no context out. Tavor alone needs to be told.
pub const RESET_WITHOUT_OUTPUT: u8 = 1;
