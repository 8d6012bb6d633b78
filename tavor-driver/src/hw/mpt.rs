//! An MPT entry: one region or window.
//!
//! [`KEY`] is the key as work requests and packets carry it. Its low bits, as many as the table's
//! size takes, are the entry's index, and the others are the driver's tag.

pub use mlx_common::hw::mpt::*;

mlx_common::layout! {
    SIZE = 0x40;
    /// As log2 less 12.
    LOG_PAGE_SIZE: 0x04[4:0];
    /// A region: the most windows that may be bound to it, or 0 for any number.
    WINDOW_LIMIT:  0x28[31:0];
    /// Where its first MTT entry lies in the card's memory.
    MTT_ADDRESS:   0x2c{63:6};
}
