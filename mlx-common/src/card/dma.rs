//! Memory that the driver shares with the card.

use alloc::sync::Arc;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use ibtl_ci::{DmaMemory, Error, Host, PAGE_SIZE, Resource};

use super::Card;

/// Whole pages that start out zeroed.
///
/// Dropping it frees it at once only on a running card. While the card starts, stops or has failed,
/// the memory is kept until DMA has ended, so an error path needs to do nothing but drop it.
pub struct Dma<H: Host> {
    memory: ManuallyDrop<H::Memory>,
    card: Arc<Card<H>>,
}

impl<H: Host> Dma<H> {
    /// Allocates at least `len` bytes, and at least a page.
    pub fn zeroed(card: &Arc<Card<H>>, len: usize) -> Result<Self, Error> {
        let memory = (len.max(1).checked_next_multiple_of(PAGE_SIZE))
            .and_then(|len| card.host().allocate_dma(len))
            .ok_or(Error::Exhausted(Resource::DmaMemory))?;
        let dma = Self {
            memory: ManuallyDrop::new(memory),
            card: card.clone(),
        };
        dma.clear(0, dma.size());
        Ok(dma)
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.memory.bytes().len()
    }

    /// Where the CPU finds the `len` bytes from `offset`, which must lie inside.
    pub fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.size() && len <= self.size() - offset);
        // SAFETY: the offset lies inside the allocation.
        unsafe { self.memory.bytes().cast::<u8>().add(offset) }
    }

    /// Where the card finds the byte at `offset`.
    pub fn bus_address(&self, offset: usize) -> u64 {
        self.memory.bus_address(offset)
    }

    /// The bus address of each page.
    pub fn pages(&self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.size() / PAGE_SIZE).map(|page| self.bus_address(page * PAGE_SIZE))
    }

    /// Copies bytes in. Nobody else may be using that range.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.at(offset, bytes.len());
        // SAFETY: the range is inside the allocation, which no reference points into.
        unsafe { to.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len()) };
    }

    /// Copies bytes out. Nobody may be writing that range.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let (from, len) = (self.at(offset, into.len()), into.len());
        // SAFETY: the range is inside the allocation, and has been initialised since it was zeroed.
        unsafe { from.copy_to_nonoverlapping(NonNull::from(into).cast(), len) };
    }

    /// Zeroes a range that nobody else is using.
    pub fn clear(&self, offset: usize, len: usize) {
        // SAFETY: the range is inside the allocation, which no reference points into.
        unsafe { self.at(offset, len).write_bytes(0, len) };
    }

    /// Reads an aligned big-endian word that the card may be writing.
    pub fn load(&self, offset: usize) -> u32 {
        // SAFETY: the word is aligned, and inside the allocation.
        u32::from_be(unsafe { self.word(offset).read_volatile() })
    }

    /// Writes an aligned big-endian word that the card may be reading.
    pub fn store(&self, offset: usize, value: u32) {
        // SAFETY: the word is aligned, and inside the allocation.
        unsafe { self.word(offset).write_volatile(value.to_be()) };
    }

    fn word(&self, offset: usize) -> NonNull<u32> {
        assert!(offset.is_multiple_of(size_of::<u32>()));
        self.at(offset, size_of::<u32>()).cast()
    }
}

impl<H: Host> Drop for Dma<H> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let memory = unsafe { ManuallyDrop::take(&mut self.memory) };
        self.card.dispose(memory);
    }
}
