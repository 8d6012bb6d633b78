//! A doorbell record: words in host memory that the card reads in place of a doorbell.

use ibtl_ci::{Error, Host};
use mlx_common::device::{self, Device};
use mlx_common::queue::{Geometry, Slot, Slots};

use crate::hw::doorbell::{cq_record, receive_record};

pub(crate) struct Record<H: Host> {
    words: Slots<{ cq_record::SIZE }>,
    memory: device::Slot<H>,
}

impl<H: Host> Record<H> {
    /// Control: a zeroed record.
    pub(crate) fn new(device: &alloc::sync::Arc<Device<H>>) -> Result<Self, Error> {
        let memory = device.slot()?;
        // SAFETY: the memory is new, and lives beside the words.
        let words =
            unsafe { Slots::new(memory.bytes(), 0, Geometry::covering(1, cq_record::SIZE)) };
        Ok(Self { words, memory })
    }

    pub(crate) fn bus_address(&self) -> u64 {
        self.memory.bus_address()
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> Slot<'_> {
        self.words.start(0)
    }

    /// Tells the card that `count` receives have been posted in all.
    #[inline(always)]
    pub(crate) fn announce_receives(&self, host: &H, count: u32) {
        // The card may fetch an entry as soon as the count covers it.
        host.dma_write_barrier();
        self.words().put(receive_record::COUNTER, count);
    }
}
