//! The mailbox of MOD_STAT_CFG, which sets or reads the firmware's static configuration.

mlx_common::layout! {
    SIZE = 0x100;
    CHANGE_PAGE_SIZE: 0x00[8];
    /// The smallest page that the driver maps, as log2 less 12.
    PAGE_SIZE:        0x00[7:0];
    GUID_HIGH:        0x14[31:0];
    GUID_LOW:         0x1c[31:0];
}

/// The opcode modifier that sets.
pub const SET: u8 = 0;
/// The opcode modifier that reads one port's configuration.
pub const QUERY: u8 = 2;

/// The input modifier of [`QUERY`].
pub mod modifier {
    mlx_common::layout! {
        SIZE = 4;
        PORT: 0x00[15:8];
    }
}
