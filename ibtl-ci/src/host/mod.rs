//! What a kernel provides.

mod barrier;
mod memory;
mod scheduler;

use core::ptr::NonNull;

use volatile::VolatilePtr;

pub use memory::{DmaMemory, PAGE_SIZE};
pub use scheduler::Scheduler;

/// How the CPU may treat stores to a mapped range of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caching {
    /// Each access reaches the card, alone and in order.
    Uncached,
    /// Stores may be merged into bursts. An uncached mapping is a correct, slower answer.
    WriteCombining,
}

/// How a card interrupts the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interrupts {
    /// It does not. Waiters and deferred work poll.
    #[default]
    None,
    /// By its interrupt pin.
    Intx,
    /// By one MSI-X message. The driver writes it into the card's table, which a reset clears.
    Msix {
        /// Where the card writes.
        address: u64,
        /// What it writes.
        data: u32,
    },
}

/// One PCI function, and the memory that it can reach.
///
/// Register values pass through unchanged: the driver swaps bytes, the host never does.
///
/// # Safety
///
/// - Configuration accesses and mappings reach one and the same function, which nothing else
///   drives while a driver holds this host. Its BARs are assigned.
/// - The kernel attaches it a second time only after the first attach has failed, or that adapter
///   has been detached. No driver can tell that another is running the same card.
/// - A mapping covers the length that was asked for, is aligned like its offset within a page, and
///   stays valid until the host is dropped.
/// - [`allocate_dma`](Self::allocate_dma) and [`map_dma`](Self::map_dma) give the ranges that they
///   describe, and keep the contract of [`DmaMemory`].
/// - No method unwinds or calls into IBTL.
/// - An overridden access or barrier is at least as strong as its description.
pub unsafe trait Host: Scheduler {
    /// Memory that the card can reach.
    type Memory: DmaMemory;

    /// Reads the 32-bit word of configuration space at `offset`, a multiple of 4 below 256.
    fn read_config(&self, offset: u16) -> u32;

    /// Writes such a word.
    fn write_config(&self, offset: u16, value: u32);

    /// Reads the configuration space of the bridge directly above the function, if the kernel
    /// allows that. A PCI-X Tavor carries its own bridge, which its reset clears too.
    fn read_bridge_config(&self, _offset: u16) -> Option<u32> {
        None
    }

    /// Writes that bridge's configuration space.
    fn write_bridge_config(&self, _offset: u16, _value: u32) {}

    /// The size of memory BAR `bar` (0, 2 or 4), or 0 if there is none.
    fn bar_len(&self, bar: u8) -> u64;

    /// Maps `len` bytes of a BAR from `offset`. Both are whole pages inside the BAR. A page may be
    /// asked for more than once, and nothing is ever unmapped. This may wait.
    fn map_bar(&self, bar: u8, offset: u64, len: usize, caching: Caching) -> Option<NonNull<u8>>;

    /// Allocates exactly `len` bytes, a whole number of pages, that start on a page. They may hold
    /// anything, and need not be contiguous on the bus. A length that cannot be had, however large,
    /// gives `None`. Where DMA is not coherent, they are uncached. This may wait.
    fn allocate_dma(&self, len: usize) -> Option<Self::Memory>;

    /// Lets the card reach memory that the kernel already has. Dropping the result ends that, and
    /// frees nothing. The result's bytes are `memory` itself, never a copy. It is called only if
    /// [`can_map_dma`](Self::can_map_dma), and may wait.
    ///
    /// # Safety
    ///
    /// `memory` is not empty, and stays valid for reads and writes while the result lives.
    unsafe fn map_dma(&self, _memory: NonNull<[u8]>) -> Option<Self::Memory> {
        None
    }

    /// Whether it has [`map_dma`](Self::map_dma). That needs coherent DMA: the card and the CPU agree
    /// on ordinary cached memory with no cache maintenance.
    fn can_map_dma(&self) -> bool {
        false
    }

    /// How the card is to interrupt. The answer never changes. The card stays silent until the kernel
    /// enables its interrupts.
    fn interrupts(&self) -> Interrupts {
        Interrupts::None
    }

    /// Reads a register. Like all register accesses, it happens under spin locks and in interrupts.
    ///
    /// # Safety
    ///
    /// `at` is aligned, and inside a mapping that this host made.
    #[inline]
    unsafe fn read_register(&self, at: NonNull<u32>) -> u32 {
        // SAFETY: the caller vouches for the address.
        unsafe { VolatilePtr::new(at) }.read()
    }

    /// Writes a register. Only a [`doorbell_barrier`](Self::doorbell_barrier) orders it after
    /// stores to memory.
    ///
    /// # Safety
    ///
    /// As for [`read_register`](Self::read_register), and what the card does in return is sound.
    #[inline]
    unsafe fn write_register(&self, at: NonNull<u32>, value: u32) {
        // SAFETY: the caller vouches for the address.
        unsafe { VolatilePtr::new(at) }.write(value);
    }

    /// Rings a 32-bit doorbell: a register write on the data path, under a spin lock.
    ///
    /// # Safety
    ///
    /// As for [`write_register`](Self::write_register).
    #[inline]
    unsafe fn ring32(&self, at: NonNull<u32>, value: u32) {
        // SAFETY: the contracts are the same.
        unsafe { self.write_register(at, value) }
    }

    /// Rings a 64-bit doorbell with one store. A 32-bit CPU makes two, the lower address first, and
    /// there the driver keeps the page's other doorbells from coming between them.
    ///
    /// # Safety
    ///
    /// As for [`write_register`](Self::write_register).
    #[inline]
    unsafe fn ring64(&self, at: NonNull<u64>, value: u64) {
        if cfg!(target_pointer_width = "64") {
            // SAFETY: the caller vouches for the address.
            unsafe { VolatilePtr::new(at) }.write(value);
        } else {
            let [a, b, c, d, e, f, g, h] = value.to_ne_bytes();
            // SAFETY: both halves lie inside the register that the caller vouches for.
            unsafe {
                self.ring32(at.cast(), u32::from_ne_bytes([a, b, c, d]));
                self.ring32(at.cast::<u32>().add(1), u32::from_ne_bytes([e, f, g, h]));
            }
        }
    }

    /// Copies a 64-byte block to a write-combining mapping, in rising order.
    ///
    /// # Safety
    ///
    /// As for [`write_register`](Self::write_register), for the whole block.
    #[inline]
    unsafe fn write_block(&self, at: NonNull<u64>, block: &[u64; 8]) {
        for (index, &word) in block.iter().enumerate() {
            // SAFETY: the word lies inside the block that the caller vouches for.
            unsafe { self.ring64(at.add(index), word) }
        }
    }

    /// The card sees earlier stores to DMA memory before later ones.
    #[inline]
    fn dma_write_barrier(&self) {
        barrier::dma_write();
    }

    /// Earlier loads, from DMA memory or from a register, finish before later loads and stores.
    #[inline]
    fn dma_read_barrier(&self) {
        barrier::dma_read();
    }

    /// The card sees earlier stores to DMA memory before a later write to an uncached register.
    /// After a doorbell, it also sends that doorbell ahead of those of a lock's next holder.
    /// It is called in interrupts too.
    #[inline]
    fn doorbell_barrier(&self) {
        barrier::doorbell();
    }

    /// Earlier stores, write-combined ones included, leave the CPU before later ones.
    #[inline]
    fn write_combining_barrier(&self) {
        barrier::write_combining();
    }
}
