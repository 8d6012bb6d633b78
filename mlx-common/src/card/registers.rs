//! Mapped ranges of a BAR.

use alloc::sync::Arc;
use core::ptr::NonNull;

use ibtl_ci::{Caching, Error, Host, PAGE_SIZE, Resource};

use super::Card;

/// A range of big-endian registers.
pub struct Registers<H> {
    /// Keeps the mapping valid.
    host: Arc<H>,
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: the pointer is to device memory, which any CPU may access through the host.
unsafe impl<H: Host> Send for Registers<H> {}
// SAFETY: as above.
unsafe impl<H: Host> Sync for Registers<H> {}

impl<H: Host> Card<H> {
    /// Maps `len` bytes of uncached registers.
    pub fn map(&self, bar: u8, offset: u64, len: usize) -> Result<Registers<H>, Error> {
        self.map_as(Caching::Uncached, bar, offset, len)
    }

    /// Maps `len` bytes of a BAR. The place often comes from the firmware, so it is checked.
    pub(crate) fn map_as(
        &self,
        caching: Caching,
        bar: u8,
        offset: u64,
        len: usize,
    ) -> Result<Registers<H>, Error> {
        let skipped = (offset % PAGE_SIZE as u64) as usize;
        let start = offset - skipped as u64;
        let mapped = (skipped + len).next_multiple_of(PAGE_SIZE);
        let inside = matches!(bar, 0 | 2 | 4)
            && (start.checked_add(mapped as u64)).is_some_and(|end| end <= self.host.bar_len(bar));
        if !inside || !skipped.is_multiple_of(size_of::<u32>()) {
            return Err(Error::UnusableDevice {
                cause: "a register lies outside its BAR",
            });
        }
        let page = (self.host.map_bar(bar, start, mapped, caching))
            .ok_or(Error::Exhausted(Resource::RegisterMappings))?;
        Ok(Registers {
            host: self.host.clone(),
            // SAFETY: the mapping is longer than what is skipped.
            base: unsafe { page.add(skipped) },
            len,
        })
    }
}

impl<H: Host> Registers<H> {
    #[inline(always)]
    pub(crate) fn host(&self) -> &H {
        &self.host
    }

    #[inline(always)]
    pub(crate) fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The address of a register, which must be inside the range and aligned.
    pub fn at<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.len);
        // SAFETY: the offset lies inside the mapping.
        let register = unsafe { self.base.add(offset) }.cast::<T>();
        assert!(register.is_aligned());
        register
    }

    /// Reads a word.
    pub fn read(&self, offset: usize) -> u32 {
        // SAFETY: `at` has checked the address, and this host made the mapping.
        u32::from_be(unsafe { self.host.read_register(self.at(offset)) })
    }

    /// Writes a word.
    pub fn write(&self, offset: usize, value: u32) {
        // SAFETY: `at` has checked the address, and this host made the mapping. Only the drivers
        // call this, and they give the card no memory but their own.
        unsafe { self.host.write_register(self.at(offset), value.to_be()) };
    }

    /// Rings a 32-bit doorbell, after all earlier stores to DMA memory. Hold a spin lock.
    pub fn ring32(&self, offset: usize, value: u32) {
        self.host.doorbell_barrier();
        // SAFETY: as for `write`.
        unsafe { self.host.ring32(self.at(offset), value.to_be()) };
        self.host.doorbell_barrier();
    }

    /// Rings a 64-bit doorbell, after all earlier stores to DMA memory. Hold the spin lock of the
    /// page's doorbells.
    pub fn ring64(&self, offset: usize, doorbell: [u8; 8]) {
        let value = u64::from_ne_bytes(doorbell);
        self.host.doorbell_barrier();
        // SAFETY: as for `write`.
        unsafe { self.host.ring64(self.at(offset), value) };
        self.host.doorbell_barrier();
    }
}
