//! Memory that a card can reach.

use core::ptr::NonNull;

/// The unit in which cards map memory, whatever the CPU's own page size.
pub const PAGE_SIZE: usize = 4096;

/// A range of memory that is contiguous for the CPU, and page by page for the card. Dropping it
/// takes it from the card, and never happens under one of IBTL's spin locks or in an interrupt.
///
/// # Safety
///
/// Until it is dropped, even if the value moves:
///
/// - [`bytes`](Self::bytes) gives the same range, valid for reads and writes, that nothing but its
///   holder and the card uses;
/// - [`bus_address`](Self::bus_address) gives the same answers, each with the same offset within a
///   page as the CPU's address, and the card reaches that whole page there;
/// - the card and the CPU see each other's stores with no more than the host's barriers.
pub unsafe trait DmaMemory: Send + Sync + 'static {
    /// Where the CPU finds it.
    fn bytes(&self) -> NonNull<[u8]>;

    /// Where the card finds the byte at `offset`, which is inside the range.
    fn bus_address(&self, offset: usize) -> u64;
}
