//! The port commands. Each takes the port's number as its input modifier.

/// The input of INIT_IB, which Hermon calls INIT_PORT. No value may exceed the device's limit.
pub mod init {
    mlx_common::layout! {
        SIZE = 0x100;
        CHANGE_SYSTEM_GUID: 0x00[18];
        CHANGE_NODE_GUID:   0x00[17];
        CHANGE_PORT_GUID:   0x00[16];
        /// The InfiniBand MTU code.
        MTU:                0x00[15:12];
        WIDTHS:             0x00[11:8];
        /// As PortInfo's VLCap codes it.
        VLS:                0x00[7:4];
        GIDS:               0x04[15:0];
        PKEYS:              0x08[15:0];
        PORT_GUID:          0x10{63:0};
        NODE_GUID:          0x18{63:0};
        SYSTEM_GUID:        0x20{63:0};
    }
}

/// The input of SET_IB, which Hermon calls SET_PORT.
pub mod set {
    pub use mlx_common::hw::set_port::*;

    mlx_common::layout! {
        SIZE = 0x40;
        CHANGE_SYSTEM_GUID:    0x00[18];
        SYSTEM_GUID:           0x08{63:0};
    }
}

/// Opcode modifiers of CONF_SPECIAL_QP. Its input modifier is the even number of port 1's QP, which
/// port 2's follows, or 0 to give the pair up.
pub mod special {
    /// QP0.
    pub const SMI: u8 = 0;
    /// QP1.
    pub const GSI: u8 = 1;
}
