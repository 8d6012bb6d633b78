//! The guest's memory, as far as its emulator has shared it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use ibtl_sim::DmaFault;
use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

/// Each holds a file descriptor, which all guests draw from one allowance. QEMU needs about ten.
const MAX_MAPPINGS: usize = 64;

struct Mapping {
    region: MmapRegion,
    writable: bool,
}

/// Copies of up to a word go through this, so that they are one access if the guest's side is
/// aligned. The guest may be storing a counter at that moment.
#[derive(Default)]
#[repr(align(8))]
struct Word([u8; 8]);

/// Mappings by their first bus address. They do not overlap.
#[derive(Default)]
pub(super) struct GuestMemory(BTreeMap<u64, Mapping>);

impl GuestMemory {
    /// Makes `size` bytes of `file`, from `offset`, reachable at `address`.
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        (file, offset): (File, u64),
        writable: bool,
    ) -> io::Result<()> {
        let end = address.checked_add(size).ok_or(ErrorKind::InvalidInput)?;
        // Touching a mapping beyond the end of its file would kill the whole process.
        if offset.saturating_add(size) > file.metadata()?.len() {
            return Err(ErrorKind::InvalidInput.into());
        }
        let below = self.0.range(..end).next_back();
        if below.is_some_and(|(start, below)| start + below.region.size() as u64 > address) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if self.0.len() == MAX_MAPPINGS {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let size = size.try_into().map_err(io::Error::other)?;
        let region = MmapRegion::from_file(FileOffset::new(file, offset), size);
        let region = region.map_err(io::Error::other)?;
        self.0.insert(address, Mapping { region, writable });
        Ok(())
    }

    /// Removes every mapping that touches `addresses`.
    pub fn unmap(&mut self, addresses: Range<u64>) {
        self.0.retain(|&start, mapping| {
            start >= addresses.end || start + mapping.region.size() as u64 <= addresses.start
        });
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        self.for_each_part(address, into.len(), false, |memory, range| {
            let (into, mut word) = (&mut into[range], Word::default());
            if let Some(word) = word.0.get_mut(..into.len()) {
                memory.copy_to(word);
                into.copy_from_slice(word);
            } else {
                memory.copy_to(into);
            }
        })?;
        fence(Ordering::Acquire);
        Ok(())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), DmaFault> {
        fence(Ordering::Release);
        self.for_each_part(address, bytes.len(), true, |memory, range| {
            let (bytes, mut word) = (&bytes[range], Word::default());
            if let Some(word) = word.0.get_mut(..bytes.len()) {
                word.copy_from_slice(bytes);
                memory.copy_from(word);
            } else {
                memory.copy_from(bytes);
            }
        })
    }

    /// Visits the part of an access that lies in each mapping, with its place in the access.
    fn for_each_part(
        &self,
        address: u64,
        length: usize,
        writes: bool,
        mut visit: impl FnMut(VolatileSlice<'_>, Range<usize>),
    ) -> Result<(), DmaFault> {
        let mut done = 0;
        while done < length {
            // No mapping passes the end of the address space, so this cannot overflow.
            let next = address + done as u64;
            let part = self.part_at(next, length - done, writes);
            let part = part.ok_or(DmaFault::new(next))?;
            let end = done + part.len();
            visit(part, done..end);
            done = end;
        }
        Ok(())
    }

    fn part_at(&self, address: u64, most: usize, writes: bool) -> Option<VolatileSlice<'_>> {
        let (start, mapping) = self.0.range(..=address).next_back()?;
        let offset = usize::try_from(address - start).ok()?;
        let length = mapping.region.size().checked_sub(offset)?.min(most);
        let part = mapping.region.get_slice(offset, length).ok();
        part.filter(|_| length > 0 && (mapping.writable || !writes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn page() -> (File, u64) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(PAGE).unwrap();
        (file, 0)
    }

    fn two_pages() -> GuestMemory {
        let mut memory = GuestMemory::default();
        memory.map(PAGE, PAGE, page(), true).unwrap();
        memory.map(2 * PAGE, PAGE, page(), true).unwrap();
        memory
    }

    #[test]
    fn an_access_may_span_neighbouring_mappings() {
        let (memory, mut read) = (two_pages(), [0; 14]);
        memory.write(2 * PAGE - 3, b"across a seam").unwrap();
        memory.read(2 * PAGE - 4, &mut read).unwrap();
        assert_eq!(&read, b"\0across a seam");
    }

    #[test]
    fn a_fault_names_the_first_address_that_is_missing() {
        let mut memory = two_pages();
        memory.unmap(PAGE..2 * PAGE);
        for (address, missing) in [(PAGE, PAGE), (3 * PAGE - 2, 3 * PAGE), (u64::MAX, u64::MAX)] {
            assert_eq!(memory.write(address, &[0; 4]), Err(DmaFault::new(missing)));
        }
    }

    #[test]
    fn read_only_memory_refuses_writes() {
        let mut memory = GuestMemory::default();
        memory.map(0, PAGE, page(), false).unwrap();
        assert_eq!(memory.read(0, &mut [0]), Ok(()));
        assert_eq!(memory.write(0, &[0]), Err(DmaFault::new(0)));
    }

    #[test]
    fn mappings_that_overlap_wrap_or_outrun_their_file_are_refused() {
        let mut memory = two_pages();
        let mut refusal = |address, size| memory.map(address, size, page(), true).unwrap_err();
        assert_eq!(refusal(1, PAGE).kind(), ErrorKind::AlreadyExists);
        assert_eq!(refusal(u64::MAX, PAGE).kind(), ErrorKind::InvalidInput);
        assert_eq!(refusal(8 * PAGE, 2 * PAGE).kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn the_number_of_mappings_is_limited() {
        let mut memory = GuestMemory::default();
        let taken = (0..100).filter(|n| memory.map(n * PAGE, PAGE, page(), true).is_ok());
        assert_eq!(taken.count(), MAX_MAPPINGS);
    }
}
