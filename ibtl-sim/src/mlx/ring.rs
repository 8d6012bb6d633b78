//! The ring of 32-byte entries that the card fills: an EQ's or a CQ's.

use std::ops::Range;

use mlx_common::hw::eqe;

use super::board::{Board, Halted, LOG_PAGE, split_at_pages};
use super::memory::{Buffer, Memory};
use super::order::{Dates, WORD};
use super::rule::Rule;
use super::silicon::Silicon;
use crate::device::Date;

/// An event or a completion. Both have their owner bit in the same place.
pub(crate) type Entry = [u8; eqe::SIZE];

/// The width of the indices that a driver and the card exchange.
pub(crate) const INDEX_MASK: u32 = 0xff_ffff;

/// The words of a completion between the one that names its QP and the one that names its WQE.
const DETAILS: Range<usize> = 0x04..0x18;

/// What an entry's owner bit means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// It is set while the entry is the card's, and software sets it again after reading.
    HandedBack,
    /// It is the parity of the lap that wrote the entry.
    LapParity,
}

/// An entry for which every bit that is not then set has no meaning.
pub(crate) fn noisy_entry(board: &mut Board) -> Entry {
    let mut entry = [0; eqe::SIZE];
    board.random.fill(&mut entry);
    entry
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub buffer: Buffer,
    /// At most 24.
    pub log_entries: u32,
    pub produced: u32,
    /// What software last published.
    pub consumed: u32,
}

impl Ring {
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    /// The ring's memory and its length.
    pub fn extent(&self) -> (Buffer, u64) {
        (self.buffer, (eqe::SIZE as u64) << self.log_entries)
    }

    /// How many entries lie between `index` and the producer.
    pub fn since<S: Silicon>(&self, index: u32) -> u32 {
        let count = self.produced.wrapping_sub(index);
        match S::OWNERSHIP {
            // The news of an overrun fills the spare slot too.
            Ownership::HandedBack if count == self.entries() => count,
            Ownership::HandedBack => count & (self.entries() - 1),
            Ownership::LapParity => count & INDEX_MASK,
        }
    }

    /// One slot always stays spare.
    pub fn is_full<S: Silicon>(&self) -> bool {
        self.since::<S>(self.consumed) >= self.entries() - 1
    }

    /// Makes every slot from the index `first` on look unwritten, where that is the card's job.
    /// Where it is the driver's, checks both ends.
    pub fn prepare<S: Silicon>(&self, memory: &mut Memory<S>, first: u32) -> Result<(), Halted> {
        if S::OWNERSHIP == Ownership::HandedBack {
            let last = first.wrapping_sub(1);
            if !self.is_handed_back(memory, first)? || !self.is_handed_back(memory, last)? {
                let detail = "a new ring has entries that are not the card's";
                memory.board.report(Rule::Overrun, detail);
            }
            return Ok(());
        }
        let mut blank = [0; eqe::SIZE];
        eqe::OWNER.set(&mut blank, true);
        let pages = [[0; eqe::SIZE], blank].map(|entry| entry.repeat((1 << LOG_PAGE) / eqe::SIZE));
        // Slots from `first` to the end are next written in its lap, the others in the one after.
        let split = self.offset(first);
        let odd_lap = self.is_odd_lap(first);
        let end = self.extent().1;
        for (start, end, owner) in [(split, end, !odd_lap), (0, split, odd_lap)] {
            for (_, _, part) in split_at_pages(start, (end - start) as usize, LOG_PAGE) {
                let bytes = &pages[usize::from(owner)][..part.len()];
                memory.write_buffer(self.buffer, start + part.start as u64, bytes)?;
            }
        }
        Ok(())
    }

    /// Writes the next entry. A driver sees its owner bit at once, and its body after a read
    /// barrier. The caller has seen that there is room.
    pub fn push<S: Silicon>(
        &mut self,
        memory: &mut Memory<S>,
        mut entry: Entry,
    ) -> Result<(), Halted> {
        let offset = self.offset(self.produced);
        let owner = match S::OWNERSHIP {
            Ownership::LapParity => self.is_odd_lap(self.produced),
            Ownership::HandedBack => {
                if !self.is_handed_back(memory, self.produced)? {
                    let detail = "the consumer index passed an entry that was not handed back";
                    return Err(memory.board.crash(Rule::Overrun, detail));
                }
                false
            }
        };
        eqe::OWNER.set(&mut entry, owner);
        // A driver may pass over an entry that names no request, and find it whole at its next look.
        // So every other entry shows its queue and its request at once.
        let owner_word = eqe::OWNER.offset();
        let late = match self.produced % 2 {
            0 => DETAILS,
            _ => 0..owner_word,
        };
        memory.write_buffer_late(
            self.buffer,
            offset + late.start as u64,
            &entry[late.clone()],
        )?;
        for part in [0..late.start, late.end..owner_word, owner_word..eqe::SIZE] {
            if !part.is_empty() {
                memory.write_buffer(self.buffer, offset + part.start as u64, &entry[part])?;
            }
        }
        if S::OWNERSHIP == Ownership::HandedBack {
            // Handing it back restores the old word, so the host must see this one first.
            self.owner_date(memory, self.produced);
        }
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// When the word with the owner bit of an entry last changed.
    pub fn owner_date<S: Silicon>(&self, memory: &mut Memory<S>, index: u32) -> Dates {
        let offset = self.offset(index) + eqe::OWNER.offset() as u64;
        memory.dates(self.buffer, offset, WORD)
    }

    /// When the driver last changed its details. The card's own stores to those get no date.
    pub fn details_date<S: Silicon>(&self, memory: &mut Memory<S>, index: u32) -> Date {
        let dates = memory.dates(self.buffer, self.offset(index), DETAILS.end);
        dates.latest(DETAILS.start, DETAILS.end)
    }

    /// Whether software has made an entry the card's, on a chip where it must.
    fn is_handed_back<S: Silicon>(
        &self,
        memory: &mut Memory<S>,
        index: u32,
    ) -> Result<bool, Halted> {
        let mut entry = [0; eqe::SIZE];
        memory.read_buffer(self.buffer, self.offset(index), &mut entry)?;
        Ok(eqe::OWNER.get(&entry))
    }

    fn offset(&self, index: u32) -> u64 {
        u64::from(index & (self.entries() - 1)) * eqe::SIZE as u64
    }

    fn is_odd_lap(&self, index: u32) -> bool {
        index & self.entries() != 0
    }
}
