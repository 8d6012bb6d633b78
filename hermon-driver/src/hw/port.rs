//! The port commands. Each takes the port's number as its input modifier.

/// The output of QUERY_PORT.
pub mod query {
    mlx_common::layout! {
        SIZE = 0x100;
        LINK_UP:       0x00[31];
        ETHERNET:      0x00[25];
        INFINIBAND:    0x00[24];
        /// The InfiniBand MTU code.
        MTU:           0x00[19:16];
        SPEEDS:        0x04[27:24];
        WIDTHS:        0x04[11:8];
        LOG_MAX_GIDS:  0x04[7:4];
        LOG_MAX_PKEYS: 0x04[3:0];
        LOG_MAX_VLANS: 0x08[15:12];
        LOG_MAX_MACS:  0x08[11:8];
        /// A count of data lanes.
        MAX_VLS:       0x08[3:0];
        MAC:           0x10{47:0};
    }
}

/// The input of SET_PORT with opcode modifier 0, the InfiniBand form.
pub mod set {
    pub use mlx_common::hw::set_port::*;

    mlx_common::layout! {
        SIZE = 0x100;
        CHANGE_MTU:            0x00[22];
        CHANGE_VLS:            0x00[21];
        CHANGE_PKEYS:          0x00[20];
        CHANGE_GIDS:           0x00[19];
        /// The InfiniBand MTU code.
        MTU:                   0x00[15:12];
        /// A count of data lanes.
        VLS:                   0x00[7:4];
        PKEYS:                 0x28[31:16];
        GIDS:                  0x28[15:0];
    }
}

/// The input of SET_NODE.
pub mod set_node {
    mlx_common::layout! {
        SIZE = 0x40;
        DESCRIPTION: 0x00(64);
    }
}
