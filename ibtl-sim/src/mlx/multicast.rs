//! The multicast table: buckets, then the overflow entries that software chains to them.

use std::collections::HashMap;

use ibtl_wire::{Gid, Qpn};
use mlx_common::hw::command::{MAILBOX_SIZE, Status};
use mlx_common::hw::multicast::{self as entry, member};

use super::board::Board;
use super::rule::Rule;

/// No source reveals the chips' hash. This one uses few buckets, so that drivers meet collisions.
const USED_BUCKETS: u32 = 4;

/// How an entry says where its members end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Format {
    /// Tavor: at the first that is not marked valid.
    ValidBits,
    /// Hermon: by a count in the header.
    #[default]
    Count,
}

/// The table as INIT_HCA describes it. The default has no entries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Geometry {
    /// Buckets and overflow entries together.
    pub entries: u32,
    pub buckets: u32,
    /// In bytes.
    pub entry_size: usize,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub qpn: Qpn,
    pub blocks_loopback: bool,
}

#[derive(Default)]
pub(crate) struct Groups {
    geometry: Geometry,
    /// Those never written read as zeros.
    entries: HashMap<u32, Box<[u8]>>,
}

impl Groups {
    pub fn new(board: &mut Board, geometry: Geometry) -> Result<Self, Status> {
        let holds_members = (2 * entry::SIZE..=MAILBOX_SIZE).contains(&geometry.entry_size);
        if !holds_members
            || !geometry.buckets.is_power_of_two()
            || geometry.buckets > geometry.entries
        {
            let detail = format_args!("no multicast table can be {geometry:?}");
            return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
        }
        let entries = HashMap::new();
        Ok(Self { geometry, entries })
    }

    /// The bytes that READ_MCG and WRITE_MCG move.
    pub fn entry_size(&self) -> usize {
        self.geometry.entry_size
    }

    /// MGID_HASH. The buckets in use are the last ones, next to the overflow entries.
    pub fn hash(&self, group: Gid) -> u32 {
        let sum: u32 = group.to_bytes().into_iter().map(u32::from).sum();
        self.geometry.buckets.saturating_sub(1 + sum % USED_BUCKETS)
    }

    /// READ_MCG.
    pub fn read(&self, board: &mut Board, index: u32) -> Result<Vec<u8>, Status> {
        self.check_index(board, index)?;
        let stored = self.entries.get(&index);
        Ok(stored.map_or_else(|| vec![0; self.entry_size()], |bytes| bytes.to_vec()))
    }

    /// WRITE_MCG. `bytes` has the [entry's size](Self::entry_size).
    pub fn write(&mut self, board: &mut Board, index: u32, bytes: &[u8]) -> Result<(), Status> {
        self.check_index(board, index)?;
        let Geometry {
            entries,
            buckets,
            format,
            ..
        } = self.geometry;
        let (next, count) = (entry::NEXT.get(bytes), entry::MEMBER_COUNT.get(bytes));
        if next != 0 && (next == index || !(buckets..entries).contains(&next)) {
            let detail = format_args!(
                "multicast entry {index} links to {next}, which is not another overflow entry"
            );
            return Err(board.refuse(Rule::CommandParameter, Status::BadParameter, detail));
        }
        if format == Format::Count && count as usize > member_words(bytes).len() {
            let detail = format_args!("multicast entry {index} has no room for {count} members");
            return Err(board.refuse(Rule::CommandParameter, Status::BadParameter, detail));
        }
        self.entries.insert(index, bytes.into());
        Ok(())
    }

    fn check_index(&self, board: &mut Board, index: u32) -> Result<(), Status> {
        if index >= self.geometry.entries {
            let detail = format_args!("the multicast table has no entry {index}");
            return Err(board.refuse(Rule::CommandParameter, Status::BadIndex, detail));
        }
        Ok(())
    }

    /// The members of the first entry for `group` in its bucket's chain.
    pub fn members(&self, group: Gid) -> Vec<Member> {
        let first = self.entries.get(&self.hash(group));
        let chain = std::iter::successors(first, |bytes| match entry::NEXT.get(bytes) {
            0 => None,
            next => self.entries.get(&next),
        });
        // A chain that is longer than the table is a loop.
        let mut chain = chain.take(self.entries.len());
        let Some(bytes) = chain.find(|bytes| entry::MGID.get(bytes) == group.to_bytes()) else {
            return Vec::new();
        };
        let (words, format) = (member_words(bytes), self.geometry.format);
        let count = match format {
            Format::ValidBits => words
                .iter()
                .take_while(|word| member::VALID.get(*word))
                .count(),
            Format::Count => entry::MEMBER_COUNT.get(bytes) as usize,
        };
        let members = words[..count].iter().map(|word| Member {
            qpn: Qpn::new(member::QPN.get(word)),
            blocks_loopback: format == Format::Count && member::BLOCK_LOOPBACK.get(word),
        });
        members.collect()
    }
}

fn member_words(entry: &[u8]) -> &[[u8; member::SIZE]] {
    entry[entry::SIZE..].as_chunks().0
}
