//! The ring of 32-byte entries that the card fills: an EQ's or a CQ's.

use mlx_common::hw::eqe;

use super::board::{Board, Halted, LOG_PAGE, split_at_pages};
use super::memory::{Buffer, Memory};
use super::rule::Rule;
use super::silicon::Silicon;

/// An event or a completion. Both have their owner bit in the same place.
pub(crate) type Entry = [u8; eqe::SIZE];

/// The width of the indices that a driver and the card exchange.
pub(crate) const INDEX_MASK: u32 = 0xff_ffff;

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
        let mask = match S::OWNERSHIP {
            Ownership::HandedBack => self.entries() - 1,
            Ownership::LapParity => INDEX_MASK,
        };
        self.produced.wrapping_sub(index) & mask
    }

    /// One slot always stays spare.
    pub fn is_full<S: Silicon>(&self) -> bool {
        self.since::<S>(self.consumed) >= self.entries() - 1
    }

    /// Makes every slot from the index `first` on look unwritten, where that is the card's job.
    pub fn prepare<S: Silicon>(&self, memory: &mut Memory<S>, first: u32) -> Result<(), Halted> {
        if S::OWNERSHIP == Ownership::HandedBack {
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

    /// Writes the next entry, its owner bit last. The caller has seen that there is room.
    pub fn push<S: Silicon>(
        &mut self,
        memory: &mut Memory<S>,
        mut entry: Entry,
    ) -> Result<(), Halted> {
        let offset = self.offset(self.produced);
        let owner = match S::OWNERSHIP {
            Ownership::LapParity => self.is_odd_lap(self.produced),
            Ownership::HandedBack => {
                let mut old = [0; eqe::SIZE];
                memory.read_buffer(self.buffer, offset, &mut old)?;
                if !eqe::OWNER.get(&old) {
                    let detail = "the consumer index passed an entry that was not handed back";
                    return Err(memory.board.crash(Rule::Overrun, detail));
                }
                false
            }
        };
        eqe::OWNER.set(&mut entry, owner);
        let (body, last) = entry.split_at(eqe::OWNER.offset());
        memory.write_buffer(self.buffer, offset, body)?;
        memory.write_buffer(self.buffer, offset + body.len() as u64, last)?;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    fn offset(&self, index: u32) -> u64 {
        u64::from(index & (self.entries() - 1)) * eqe::SIZE as u64
    }

    fn is_odd_lap(&self, index: u32) -> bool {
        index & self.entries() != 0
    }
}
