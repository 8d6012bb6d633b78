//! Event queue entries, and the MAP_EQ command that routes events to a queue.

use super::command::codes;

crate::layout! {
    SIZE = 0x20;
    TYPE:           0x00[23:16];
    SUBTYPE:        0x00[7:0];
    /// The CQ, QP or SRQ that the event is about.
    NUMBER:         0x04[23:0];
    COMMAND_TOKEN:  0x04[15:0];
    COMMAND_STATUS: 0x0c[7:0];
    COMMAND_OUTPUT: 0x10{63:0};
    CQ_SYNDROME:    0x0c[7:0];
    PORT:           0x0c[29:28];
    /// Tavor: the entry is the card's. Hermon: the parity of the lap that wrote it.
    OWNER:          0x1c[7];
}

codes! {
    /// The value of [`TYPE`].
    EventType: u8 {
        Completion = 0x00 "completion",
        PathMigrated = 0x01 "path migrated",
        CommunicationEstablished = 0x02 "communication established",
        SendQueueDrained = 0x03 "send queue drained",
        CqError = 0x04 "CQ error",
        QpCatastrophic = 0x05 "QP catastrophic error",
        PathMigrationFailed = 0x07 "path migration failed",
        LocalCatastrophic = 0x08 "local catastrophic error",
        PortChange = 0x09 "port change",
        Command = 0x0a "command completion",
        EccDetected = 0x0e "ECC error",
        EqOverrun = 0x0f "EQ overrun",
        QpInvalidRequest = 0x10 "QP invalid request",
        QpAccessViolation = 0x11 "QP access violation",
        SrqCatastrophic = 0x12 "SRQ catastrophic error",
        LastWqeReached = 0x13 "last WQE reached",
        SrqLimit = 0x14 "SRQ limit reached",
    }
}

impl EventType {
    /// The event's bit in the mask that MAP_EQ takes as its input.
    pub const fn mask(self) -> u64 {
        1 << self.code()
    }
}

/// [`SUBTYPE`] of a port change: the port went down.
pub const PORT_DOWN: u32 = 1;
/// [`SUBTYPE`] of a port change: the port became Active.
pub const PORT_ACTIVE: u32 = 4;

/// [`CQ_SYNDROME`]: the CQ was full.
pub const CQ_OVERRUN: u32 = 1;
/// [`CQ_SYNDROME`]: the card could not write the CQ's buffer.
pub const CQ_ACCESS_VIOLATION: u32 = 2;

/// The input modifier of MAP_EQ.
pub mod map_eq {
    crate::layout! {
        SIZE = 4;
        UNMAP: 0x00[31];
        EQN:   0x00[9:0];
    }
}
