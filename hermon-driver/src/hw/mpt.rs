//! A data MPT entry: one region or window.

pub use mlx_common::hw::mpt::*;

mlx_common::layout! {
    SIZE = 0x40;
    /// A type 2 window: the QP that it is bound through.
    QPN:                 0x04[31:8];
    /// A type 2 window.
    BOUND_TO_QP:         0x04[7];
    /// A fast registration may grant remote rights.
    REMOTE_ACCESS:       0x0c[28];
    FAST_REGISTRATION:   0x0c[27];
    INVALIDATION:        0x0c[25];
    REMOTE_INVALIDATION: 0x0c[24];
    /// `FIRST_BYTE_OFFSET` holds, in place of the low bits of `START`.
    HAS_FIRST_BYTE:      0x28[23];
    /// Bit 64 of the length.
    LENGTH_64:           0x28[22];
    /// A byte offset in the MTT table.
    MTT_OFFSET:          0x2c{39:0};
    /// How many entries a fast registration may fill.
    MTT_COUNT:           0x34[31:0];
    LOG_PAGE_SIZE:       0x38[20:0];
    FIRST_BYTE_OFFSET:   0x3c[20:0];
}

/// The bits of a key's tag.
pub const KEY_ROTATION: u32 = 8;

/// A key as [`KEY`] holds it: the tag on top of the index.
pub const fn key_to_entry(key: u32) -> u32 {
    key.rotate_right(KEY_ROTATION)
}

/// A key as work requests and packets carry it: the index on top of the tag.
pub const fn key_from_entry(entry: u32) -> u32 {
    entry.rotate_left(KEY_ROTATION)
}
