//! The doorbells of a UAR page, and the records in host memory that stand for others.

/// Tells the card that a send queue has new entries.
pub mod send {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x14;

    mlx_common::layout! {
        SIZE = 0x04;
        QPN: 0x00[31:8];
    }
}

/// Arms a CQ. It is one 64-bit store.
pub mod cq {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x20;

    mlx_common::layout! {
        SIZE = 0x08;
        /// Starts at [`FIRST_SEQUENCE`] and steps with each completion event.
        SEQUENCE: 0x00[29:28];
        COMMAND: 0x00[26:24];
        CQN: 0x00[23:0];
        CONSUMER_INDEX: 0x04[23:0];
    }

    /// Asks for an event at the next solicited or failed completion.
    pub const ARM_SOLICITED: u32 = 1;
    /// Asks for an event at the next completion.
    pub const ARM: u32 = 2;
    /// The sequence number of a new CQ.
    pub const FIRST_SEQUENCE: u32 = 1;
}

/// A CQ's record, aligned to its size. The second word repeats the last arming doorbell.
pub mod cq_record {
    mlx_common::layout! {
        SIZE = 0x08;
        CONSUMER_INDEX: 0x00[23:0];
        ARM_SEQUENCE: 0x04[29:28];
        ARM_COMMAND: 0x04[26:24];
        ARM_INDEX: 0x04[23:0];
    }
}

/// The record of a receive queue or an SRQ, aligned to its size.
pub mod receive_record {
    mlx_common::layout! {
        SIZE = 0x04;
        /// The running count of posted receives.
        COUNTER: 0x00[15:0];
    }
}
