//! Small pieces of DMA memory: doorbell records and address vectors.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ptr::NonNull;

use ibtl_ci::{Error, Host, PAGE_SIZE};

use super::Device;
use crate::card::Dma;

/// A cache line, so that queues on different CPUs do not contend for their records.
const SLOT_SIZE: usize = 64;

/// The free slots. They do not keep their page: it is freed with its last live slot, and what is
/// left of it here is dropped before another page is allocated.
pub(super) type FreeSlots<H> = Vec<(Weak<Dma<H>>, usize)>;

/// 64 aligned bytes that the card can reach, and that start out zeroed.
pub struct Slot<H: Host> {
    device: Arc<Device<H>>,
    page: Arc<Dma<H>>,
    offset: usize,
}

impl<H: Host> Device<H> {
    /// Control: takes a slot.
    pub fn slot(self: &Arc<Self>) -> Result<Slot<H>, Error> {
        self.check_alive()?;
        let free = core::iter::from_fn(|| self.slots.lock(self.host()).pop())
            .find_map(|(page, offset)| Some((page.upgrade()?, offset)));
        let (page, offset) = match free {
            Some(slot) => slot,
            None => {
                let page = Arc::new(Dma::zeroed(self.card(), PAGE_SIZE)?);
                let rest = (SLOT_SIZE..PAGE_SIZE).step_by(SLOT_SIZE);
                let rest = rest.map(|offset| (Arc::downgrade(&page), offset));
                self.slots.lock(self.host()).extend(rest);
                (page, 0)
            }
        };
        page.clear(offset, SLOT_SIZE);
        Ok(Slot {
            device: self.clone(),
            page,
            offset,
        })
    }
}

impl<H: Host> Slot<H> {
    /// Where the CPU finds it.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.page.at(self.offset, SLOT_SIZE), SLOT_SIZE)
    }

    /// Where the card finds it.
    pub fn bus_address(&self) -> u64 {
        self.page.bus_address(self.offset)
    }
}

impl<H: Host> Drop for Slot<H> {
    fn drop(&mut self) {
        let free = (Arc::downgrade(&self.page), self.offset);
        self.device.slots.lock(self.device.host()).push(free);
    }
}
