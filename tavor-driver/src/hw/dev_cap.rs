//! The output of QUERY_DEV_LIM, which Hermon calls QUERY_DEV_CAP.

pub use mlx_common::hw::dev_cap::*;

mlx_common::layout! {
    SIZE = 0x100;
    LOG_MAX_EQS:             0x1c[2:0];
    LOG_MAX_REGION_SIZE:     0x20[23:16];
    LOG_MAX_ADDRESS_VECTORS: 0x24[5:0];
    /// The InfiniBand MTU code.
    MTU:                     0x34[15:12];
    WIDTHS:                  0x34[11:8];
    /// As PortInfo's VLCap codes it.
    MAX_VLS:                 0x34[7:4];
    LOG_MAX_GIDS:            0x38[3:0];
    LOG_MAX_PKEYS:           0x3c[3:0];
    /// Of a send or a receive.
    MAX_SEGMENTS:            0x50[23:16];
    /// Of a send or a receive, in bytes.
    MAX_WQE_SIZE:            0x50[15:0];
    /// Each QP also has an entry in the table of extended contexts.
    EXTENDED_ENTRY_SIZE:     0x84[15:0];
    /// Each UAR page has an entry in the scratch table.
    UAR_SCRATCH_ENTRY_SIZE:  0x8c[15:0];
}
