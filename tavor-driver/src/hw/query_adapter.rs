//! The output of QUERY_ADAPTER.

pub use mlx_common::hw::query_adapter::*;

mlx_common::layout! {
    SIZE = 0x100;
    VENDOR:   0x00[31:0];
    DEVICE:   0x04[31:0];
    REVISION: 0x08[31:0];
}
