//! The memory of a queue.

use alloc::sync::Arc;
use core::ops::Range;
use core::ptr::NonNull;

use ibtl_ci::driver::PdNumber;
use ibtl_ci::sync::SpinLock;
use ibtl_ci::{Error, Host};

use super::Device;
use crate::card::Dma;
use crate::hw::mtt;
use crate::memory::Key;

/// How the card finds a buffer's pages.
enum Translation<H: Host> {
    Mtts(Range<u32>),
    Key(Key<H>),
}

/// Whole 4 KiB pages that start out zeroed, and that the card reaches in its own way: Hermon by
/// their MTTs, Tavor by a key. They stay valid for the CPU until the drop.
pub struct QueueBuffer<H: Host> {
    device: Arc<Device<H>>,
    memory: Arc<Dma<H>>,
    translation: SpinLock<Option<Translation<H>>>,
    mtt_offset: u64,
    lkey: u32,
}

impl<H: Host> Device<H> {
    /// Control: makes a buffer of at least `len` bytes for a queue in `pd`.
    pub fn queue_buffer(
        self: &Arc<Self>,
        pd: PdNumber,
        len: usize,
    ) -> Result<QueueBuffer<H>, Error> {
        self.check_alive()?;
        let memory = Arc::new(Dma::zeroed(self.card(), len)?);
        let (mtt_offset, lkey, translation) = if self.card().family().queues_take_keys {
            let key = self.buffer_key(pd, &memory)?;
            (0, key.get(), Translation::Key(key))
        } else {
            let run = self.take_mtts(memory.pages().len(), memory.pages())?;
            (mtt::offset_of(run.start), 0, Translation::Mtts(run))
        };
        Ok(QueueBuffer {
            device: self.clone(),
            memory,
            translation: SpinLock::new(Some(translation)),
            mtt_offset,
            lkey,
        })
    }
}

impl<H: Host> QueueBuffer<H> {
    /// Where the CPU finds it.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.memory.at(0, 0)
    }

    /// All of it, for the CPU.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.memory.at(0, 0), self.memory.size())
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    pub(crate) fn memory(&self) -> &Arc<Dma<H>> {
        &self.memory
    }

    /// Hermon: the byte offset of its first page's entry in the MTT table.
    pub fn mtt_offset(&self) -> u64 {
        self.mtt_offset
    }

    /// Tavor: the key under which its first byte has the address 0.
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Control: takes the pages from the card ahead of the drop. The card must not hold the queue.
    /// A second call does nothing.
    pub fn unmap(&self) {
        self.drop_translation();
        self.device.tidy();
    }

    fn drop_translation(&self) {
        let translation = self.translation.lock(self.device.host()).take();
        match translation {
            Some(Translation::Mtts(run)) => self.device.free_mtts(run),
            Some(Translation::Key(key)) => drop(key),
            None => {}
        }
    }
}

impl<H: Host> Drop for QueueBuffer<H> {
    fn drop(&mut self) {
        self.drop_translation();
    }
}
