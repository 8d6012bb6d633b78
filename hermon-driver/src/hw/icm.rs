//! Host pages lent to the card: the entries that MAP_FA, MAP_ICM_AUX and MAP_ICM take, as many as
//! the input modifier says.
//!
//! UNMAP_ICM takes an ICM address as its input and a count of 4 KiB pages as its modifier.
//! SET_ICM_SIZE takes a length in bytes, and returns the count of auxiliary pages that it needs.

mlx_common::layout! {
    SIZE = 0x10;
    /// MAP_ICM only.
    ICM_ADDRESS: 0x00{63:12};
    /// Aligned to the entry's length.
    BUS_ADDRESS: 0x08{63:12};
    /// Of 4 KiB each.
    LOG_PAGES:   0x0c[5:0];
}

/// The four tables of control MPTs (cMPTs), in the order in which they follow their base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmptTable {
    /// For QPs' buffers.
    Qp,
    /// For SRQs' buffers.
    Srq,
    /// For CQs' buffers.
    Cq,
    /// For EQs' buffers.
    Eq,
}

impl CmptTable {
    /// The entries that each table spans, whatever the count of its objects.
    pub const ENTRIES: u64 = 1 << 24;

    /// The table's distance from the base of all four.
    pub const fn offset(self, entry_size: u64) -> u64 {
        self as u64 * Self::ENTRIES * entry_size
    }
}
