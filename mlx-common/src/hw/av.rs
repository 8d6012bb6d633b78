//! An address vector: where a datagram goes.
//!
//! Words 1 to 7 also describe a path in a QP context, but for the service level on Hermon.

crate::layout! {
    SIZE = 0x20;
    /// Hermon only.
    FORCE_LOOPBACK: 0x00[31];
    /// From 1.
    PORT: 0x00[25:24];
    PD: 0x00[23:0];
    GLOBAL: 0x04[23];
    SOURCE_PATH_BITS: 0x04[22:16];
    DESTINATION_LID: 0x04[15:0];
    /// Some drivers count across the ports, so the card takes it modulo the table's length.
    GID_INDEX: 0x08[22:16];
    /// Tavor only: the largest message is 256 bytes shifted left by this.
    MESSAGE_SIZE: 0x08[13:12];
    /// Zero is the link's full rate. The other codes are the chip's own.
    RATE: 0x08[11:8];
    HOP_LIMIT: 0x08[7:0];
    SERVICE_LEVEL: 0x0c[31:28];
    TRAFFIC_CLASS: 0x0c[27:20];
    FLOW_LABEL: 0x0c[19:0];
    DESTINATION_GID: 0x10(16);
}

/// What stands in place of the GID when there is no global route.
pub const NO_GID: [u8; 16] = 2u128.to_be_bytes();
