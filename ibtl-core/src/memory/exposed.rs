//! Copies in and out of memory that a peer may write at any moment.

use core::ptr::NonNull;

const WORD: usize = size_of::<usize>();

/// How many of `len` bytes from `at` come before the first aligned word.
fn unaligned_lead(at: NonNull<u8>, len: usize) -> usize {
    (at.addr().get().wrapping_neg() % WORD).min(len)
}

/// Reads each byte exactly once, so that what the caller checks is what it uses.
///
/// # Safety
///
/// `from` is valid for `into.len()` bytes, which no other thread writes.
pub(super) unsafe fn copy_out(mut from: NonNull<u8>, into: &mut [u8]) {
    let (lead, rest) = into.split_at_mut(unaligned_lead(from, into.len()));
    let (words, tail) = rest.as_chunks_mut::<WORD>();
    // SAFETY: `from` walks the range that the caller vouches for, and is aligned for each word.
    unsafe {
        for byte in lead {
            (*byte, from) = (from.read_volatile(), from.add(1));
        }
        for word in words {
            (*word, from) = (
                from.cast::<usize>().read_volatile().to_ne_bytes(),
                from.add(WORD),
            );
        }
        for byte in tail {
            (*byte, from) = (from.read_volatile(), from.add(1));
        }
    }
}

/// # Safety
///
/// `into` is valid for `from.len()` bytes, which no other thread uses.
pub(super) unsafe fn copy_in(from: &[u8], mut into: NonNull<u8>) {
    let (lead, rest) = from.split_at(unaligned_lead(into, from.len()));
    let (words, tail) = rest.as_chunks::<WORD>();
    // SAFETY: `into` walks the range that the caller vouches for, and is aligned for each word.
    unsafe {
        for &byte in lead {
            into.write_volatile(byte);
            into = into.add(1);
        }
        for &word in words {
            into.cast().write_volatile(usize::from_ne_bytes(word));
            into = into.add(WORD);
        }
        for &byte in tail {
            into.write_volatile(byte);
            into = into.add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alignment_and_length_moves_just_its_bytes() {
        let pattern: [u8; 32] = core::array::from_fn(|index| index as u8 + 1);
        for (start, len) in (0..16).flat_map(|start| (0..32).map(move |len| (start, len))) {
            let (mut shared, mut back) = ([0u8; 48], [0u8; 32]);
            let at = NonNull::from(&mut shared[start..]).cast();
            // SAFETY: at least 32 bytes follow `at`.
            unsafe {
                copy_in(&pattern[..len], at);
                copy_out(at, &mut back[..len]);
            }
            let mut expected = [0u8; 48];
            expected[start..start + len].copy_from_slice(&pattern[..len]);
            assert_eq!((shared, &back[..len]), (expected, &pattern[..len]));
        }
    }
}
