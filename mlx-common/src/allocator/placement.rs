//! Where the context tables lie in the card's address space.

use core::cmp::Reverse;

/// Places tables of the given `sizes`, each a power of two, from `start` on, so that each is aligned
/// to its size. Returns their addresses and the end of the last, or `None` past 64 bits.
pub fn place_tables<const N: usize>(start: u64, sizes: [u64; N]) -> Option<([u64; N], u64)> {
    // Largest first leaves no gap after the first.
    let mut order: [usize; N] = core::array::from_fn(|table| table);
    order.sort_unstable_by_key(|&table| (Reverse(sizes[table]), table));
    let mut addresses = [0; N];
    let mut end = start;
    for table in order {
        addresses[table] = end.checked_next_multiple_of(sizes[table])?;
        end = addresses[table].checked_add(sizes[table])?;
    }
    Some((addresses, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_aligned_to_their_size_and_packed() {
        let placed = place_tables(0x10, [0x10, 0x100, 0x40, 0x100]);
        assert_eq!(placed, Some(([0x340, 0x100, 0x300, 0x200], 0x350)));
        assert_eq!(place_tables(u64::MAX - 8, [0x10]), None);
    }
}
