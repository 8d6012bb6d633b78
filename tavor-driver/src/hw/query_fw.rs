//! The output of QUERY_FW.

pub use mlx_common::hw::query_fw::*;

mlx_common::layout! {
    SIZE = 0x100;
    /// Commands may also be posted through a doorbell page.
    COMMAND_DOORBELLS: 0x10[0];
    /// Where the firmware's own part of the card's memory begins. The driver's tables lie below.
    AREA_START:        0x20{63:0};
    /// Its last byte.
    AREA_END:          0x28{63:0};
}
