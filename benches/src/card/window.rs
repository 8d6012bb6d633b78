//! Memory that the rig shares with a driver.

use std::ptr::NonNull;

/// A range of DMA memory or of a doorbell page.
#[derive(Clone, Copy, Debug)]
pub struct Window(NonNull<[u8]>);

impl Window {
    /// # Safety
    ///
    /// Whenever the result is used, the memory is valid and nothing else is using it.
    pub(crate) unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        Self(bytes)
    }

    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len());
        // SAFETY: the part lies inside the range.
        Self(NonNull::slice_from_raw_parts(
            unsafe { self.0.cast().add(offset) },
            len,
        ))
    }

    pub(crate) fn read<const N: usize>(self, offset: usize) -> [u8; N] {
        // SAFETY: `part` has checked the bounds.
        unsafe { self.part(offset, N).0.cast().read() }
    }

    pub(crate) fn write<const N: usize>(self, offset: usize, bytes: [u8; N]) {
        // SAFETY: `part` has checked the bounds.
        unsafe { self.part(offset, N).0.cast().write(bytes) }
    }

    /// Reads a doorbell and clears it, so that a stale value never passes.
    pub(crate) fn take<const N: usize>(self, offset: usize) -> [u8; N] {
        let bytes = self.read(offset);
        self.write(offset, [0; N]);
        bytes
    }

    /// Pushes it out of the caches, on x86-64.
    pub(crate) fn flush(self) {
        #[cfg(target_arch = "x86_64")]
        for offset in (0..self.len()).step_by(64) {
            // SAFETY: the address is mapped.
            unsafe { std::arch::x86_64::_mm_clflush(self.part(offset, 1).0.as_ptr().cast()) };
        }
    }
}
