//! The numbers of one table's entries, reused as late as possible.

use alloc::collections::{TryReserveError, VecDeque};
use core::ops::Range;

use crate::hw::mpt::is_usable_key;

/// Hands out the number that has been free the longest, so that a late packet or a stale key finds
/// nothing.
#[derive(Debug)]
pub struct NumberPool {
    free: VecDeque<u32>,
    /// What a number gains each time that it is freed.
    generation: u32,
}

impl NumberPool {
    /// A pool of `numbers`, which come back unchanged.
    pub fn new(numbers: Range<u32>) -> Result<Self, TryReserveError> {
        let mut free = VecDeque::new();
        free.try_reserve_exact(numbers.len())?;
        free.extend(numbers);
        Ok(Self {
            free,
            generation: 0,
        })
    }

    /// A pool of keys for the entries `indices` of a table of `size`, a power of two. The bits above
    /// the index count the entry's uses, so no key repeats until all 32 bits have wrapped.
    pub fn of_keys(indices: Range<u32>, size: u32) -> Result<Self, TryReserveError> {
        Ok(Self {
            generation: size,
            ..Self::new(indices)?
        })
    }

    /// Takes a number, if one is left.
    pub fn take(&mut self) -> Option<u32> {
        self.free.pop_front()
    }

    /// Takes a key that is usable on the wire, where it is rotated left by `rotation`.
    pub fn take_key(&mut self, rotation: u32) -> Option<u32> {
        let mut key = self.take()?;
        while !is_usable_key(key.rotate_left(rotation)) {
            key = key.wrapping_add(self.generation);
        }
        Some(key)
    }

    /// Puts back a number that was taken. It never allocates.
    pub fn give_back(&mut self, number: u32) {
        self.free.push_back(number.wrapping_add(self.generation));
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_freed_number_comes_back_last() {
        let mut pool = NumberPool::new(5..8).unwrap();
        let first = pool.take().unwrap();
        pool.give_back(first);
        let rest = [pool.take(), pool.take(), pool.take(), pool.take()];
        assert_eq!(rest, [Some(6), Some(7), Some(5), None]);
    }

    #[test]
    fn keys_keep_their_index_and_do_not_repeat() {
        let mut pool = NumberPool::of_keys(0..2, 16).unwrap();
        let mut seen = BTreeSet::new();
        for round in 0..1000 {
            let key = pool.take_key(0).unwrap();
            assert_eq!(key % 16, round % 2);
            assert!(key != 0 && key != 0x100 && seen.insert(key));
            pool.give_back(key);
        }
    }

    #[test]
    fn the_terminator_is_judged_as_the_wire_sees_it() {
        let mut pool = NumberPool::of_keys(1..2, 16).unwrap();
        assert_eq!(pool.take_key(8), Some(17));
    }
}
