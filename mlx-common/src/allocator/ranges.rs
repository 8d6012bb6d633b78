//! Runs of MTT entries.

use core::ops::Range;

use buddy_system_allocator::FrameAllocator;

/// The fewest entries in a run: 64 bytes, which is Tavor's alignment, and keeps the entries that
/// Hermon's firmware writes off the cache lines that the driver writes.
const SEGMENT: u32 = 8;
/// Runs of up to 2^31 entries, in segments.
const ORDERS: usize = 29;

/// Hands out runs of a table's entries, each a power of two long and aligned to its length.
pub struct RangePool(FrameAllocator<ORDERS>);

impl RangePool {
    /// A pool of the whole segments inside `entries`.
    pub fn new(entries: Range<u32>) -> Self {
        let end = (entries.end / SEGMENT) as usize;
        let mut segments = FrameAllocator::new();
        segments.add_frame(segments_of(entries.start).min(end), end);
        Self(segments)
    }

    /// Takes `count` entries, which must not be 0, if there is such a run.
    pub fn take(&mut self, count: u32) -> Option<Range<u32>> {
        let start = self.0.alloc(segments_of(count))? as u32 * SEGMENT;
        Some(start..start + count)
    }

    /// Puts back a run that was taken.
    pub fn give_back(&mut self, run: Range<u32>) {
        let count = segments_of(run.end - run.start);
        self.0.dealloc(segments_of(run.start), count);
    }
}

fn segments_of(entries: u32) -> usize {
    entries.div_ceil(SEGMENT) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_avoid_the_reserved_entries_and_join_when_freed() {
        let mut pool = RangePool::new(3..64);
        let runs = [1, 9, 32].map(|count| pool.take(count).unwrap());
        assert_eq!(runs, [8..9, 16..25, 32..64]);
        assert_eq!(pool.take(1), None);

        let mut pool = RangePool::new(0..64);
        let halves = [32, 32].map(|count| pool.take(count).unwrap());
        halves.into_iter().for_each(|run| pool.give_back(run));
        assert_eq!(pool.take(64), Some(0..64));
    }

    #[test]
    fn a_run_longer_than_any_table_is_refused() {
        assert_eq!(RangePool::new(0..1 << 31).take(u32::MAX), None);
    }
}
