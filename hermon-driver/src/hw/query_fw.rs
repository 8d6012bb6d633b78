//! The output of QUERY_FW.

pub use mlx_common::hw::query_fw::*;

mlx_common::layout! {
    SIZE = 0x100;
    /// How many 4 KiB pages MAP_FA must lend.
    FIRMWARE_PAGES:      0x00[31:16];
    /// Where the 64-bit register that lowers INTx lies in its BAR.
    CLEAR_INTERRUPT:     0x20{63:0};
    /// Half the BAR's number.
    CLEAR_INTERRUPT_BAR: 0x28[31:30];
    /// Half the BAR's number.
    ERROR_BUFFER_BAR:    0x3c[31:30];
}

/// The [`INTERFACE_REVISION`] that has QUERY_PORT, and INIT_PORT with no mailbox.
pub const REVISION: u32 = 3;
