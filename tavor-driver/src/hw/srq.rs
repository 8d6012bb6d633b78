//! A shared receive queue's context. Its entries are those of any receive queue.

mlx_common::layout! {
    SIZE = 0x20;
    /// The high half of the address of every WQE.
    WQE_BASE:  0x00[31:0];
    /// The size of every WQE. A shorter scatter list ends with
    /// [`END_LKEY`](mlx_common::hw::wqe::data::END_LKEY).
    WQE_UNITS: 0x04[5:0];
    STATE:     0x08[31:28];
    PD:        0x08[23:0];
    LKEY:      0x0c[31:0];
    UAR:       0x10[23:0];
    LIMIT:     0x14[31:16];
    /// How many receives wait in the queue.
    WQE_COUNT: 0x14[15:0];
}

/// Values of [`STATE`].
#[allow(missing_docs)]
pub mod state {
    pub const HARDWARE: u32 = 0;
    pub const ERROR: u32 = 1;
    pub const SOFTWARE: u32 = 0xf;
}
