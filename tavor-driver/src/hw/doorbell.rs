//! The doorbells of a UAR page. Each is one 64-bit store, or its high half and then its low half
//! with no other doorbell of that page in between.

/// The most WQEs that one send or receive doorbell may announce.
pub const MAX_WQES: u32 = 256;

/// Announces a chain of sends by its first WQE.
pub mod send {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x10;

    mlx_common::layout! {
        SIZE = 0x08;
        /// The low half of the WQE's address, in units of 64 bytes.
        WQE_ADDRESS: 0x00[31:6];
        FENCE:       0x00[5];
        OPCODE:      0x00[4:0];
        QPN:         0x04[31:8];
        WQE_UNITS:   0x04[5:0];
    }
}

/// Announces receives by the first of them and their count.
pub mod receive {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x18;

    mlx_common::layout! {
        SIZE = 0x08;
        /// The low half of the WQE's address, in units of 64 bytes.
        WQE_ADDRESS: 0x00[31:6];
        /// Zero says that `QPN` names an SRQ, whose context has the size.
        WQE_UNITS:   0x00[5:0];
        QPN:         0x04[31:8];
        /// Zero means [`MAX_WQES`](super::MAX_WQES).
        COUNT:       0x04[7:0];
    }
}

/// Moves a CQ's consumer index, or arms it.
pub mod cq {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x20;

    mlx_common::layout! {
        SIZE = 0x08;
        COMMAND:   0x00[31:24];
        CQN:       0x00[23:0];
        PARAMETER: 0x04[31:0];
    }

    /// Moves the consumer index on by one more than the parameter.
    pub const ADVANCE: u32 = 1;
    /// Asks for an event at the next completion.
    pub const ARM: u32 = 2;
    /// Asks for an event at the next solicited or failed completion.
    pub const ARM_SOLICITED: u32 = 3;
    /// Sets the consumer index to the parameter.
    pub const SET_CONSUMER: u32 = 4;
    /// The parameter of either arming command.
    pub const ARM_PARAMETER: u32 = u32::MAX;
}

/// Moves an EQ's consumer index, arms it, or disarms a CQ whose event it held.
pub mod eq {
    /// Its place in a UAR page.
    pub const OFFSET: usize = 0x28;

    mlx_common::layout! {
        SIZE = 0x08;
        COMMAND:   0x00[31:24];
        EQN:       0x00[5:0];
        PARAMETER: 0x04[31:0];
    }

    /// Moves the consumer index on by one.
    pub const ADVANCE: u32 = 1;
    /// Asks for one interrupt.
    pub const ARM: u32 = 2;
    /// Lets the CQ that the parameter names be armed again.
    pub const DISARM_CQ: u32 = 3;
    /// Sets the consumer index to the parameter, which is modulo the size.
    pub const SET_CONSUMER: u32 = 4;
    /// Asks for an interrupt at every entry.
    pub const ALWAYS_ARM: u32 = 5;
}
