//! A card's BARs: where they lie on the bus, and the CPU addresses that stand for them.

use std::ptr::NonNull;

use ibtl_ci::PAGE_SIZE;

use super::memory::Pages;
use crate::fabric::Slot;

/// Both chips have only 64-bit BARs, and each of those takes two registers.
const BARS: [u8; 3] = [0, 2, 4];
const FIRST_BAR_REGISTER: u16 = 0x10;
/// The hole below 4 GiB, where no DMA memory lies, has this much room for each BAR.
const WINDOW: u32 = 512 << 20;
const FIRST_WINDOW: u32 = 2 << 30;

/// Each BAR has memory of its size behind it, so that a driver's pointers are real. This host
/// never touches that memory, so it costs only address space.
pub(super) struct Bars(Vec<(u8, Pages)>);

impl Bars {
    pub fn assign(slot: &mut Slot<'_>) -> Self {
        let assign = |bar: u8| {
            let pages = Pages::new(slot.bar_size(bar).try_into().ok()?)?;
            let register = FIRST_BAR_REGISTER + 4 * u16::from(bar);
            let address = FIRST_WINDOW + u32::from(bar / 2) * WINDOW;
            slot.write_config(register, &address.to_le_bytes());
            slot.write_config(register + 4, &[0; 4]);
            Some((bar, pages))
        };
        Self(BARS.into_iter().filter_map(assign).collect())
    }

    fn get(&self, bar: u8) -> Option<NonNull<[u8]>> {
        let (_, pages) = self.0.iter().find(|(number, _)| *number == bar)?;
        Some(pages.bytes())
    }

    pub fn len(&self, bar: u8) -> u64 {
        self.get(bar).map_or(0, |bytes| bytes.len() as u64)
    }

    pub fn map(&self, bar: u8, offset: u64, len: usize) -> Option<NonNull<u8>> {
        let (bytes, offset) = (self.get(bar)?, usize::try_from(offset).ok()?);
        let fits =
            (offset | len).is_multiple_of(PAGE_SIZE) && offset.checked_add(len)? <= bytes.len();
        // SAFETY: the offset lies inside the BAR's memory.
        fits.then(|| unsafe { bytes.cast::<u8>().add(offset) })
    }

    /// The BAR and offset that a CPU address stands for.
    pub fn locate(&self, address: usize) -> Option<(u8, u64)> {
        self.0.iter().find_map(|(bar, pages)| {
            let offset = address.checked_sub(pages.bytes().addr().get())?;
            (offset < pages.bytes().len()).then_some((*bar, offset as u64))
        })
    }
}
