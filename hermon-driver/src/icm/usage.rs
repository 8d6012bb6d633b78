//! Which chunks of ICM are needed, and which can go.

use alloc::collections::{BTreeSet, TryReserveError};
use alloc::vec::Vec;

use super::layout::Area;

/// One table's chunks in use, the pinned ones aside.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    busy: usize,
    /// An unused chunk that stays mapped while others are busy. Numbers are handed out in turn, so
    /// without it each short-lived object would map and unmap the same chunk.
    spare: Option<usize>,
}

#[derive(Debug)]
pub struct Usage {
    users: Vec<u32>,
    loads: [Load; Area::COUNT],
    /// Chunks to unmap, unless they have gained a user since.
    idle: BTreeSet<usize>,
}

impl Usage {
    pub fn new(chunks: usize) -> Result<Self, TryReserveError> {
        let mut users = Vec::new();
        users.try_reserve_exact(chunks)?;
        users.resize(chunks, 0);
        Ok(Self {
            users,
            loads: Default::default(),
            idle: BTreeSet::new(),
        })
    }

    /// Makes the users so far permanent.
    pub fn pin(&mut self) {
        self.loads = Default::default();
    }

    pub fn add_user(&mut self, table: usize, chunk: usize) {
        self.users[chunk] += 1;
        if self.users[chunk] == 1 {
            let load = &mut self.loads[table];
            load.busy += 1;
            load.spare.take_if(|spare| *spare == chunk);
        }
    }

    pub fn remove_user(&mut self, table: usize, chunk: usize) {
        self.users[chunk] -= 1;
        if self.users[chunk] == 0 {
            let load = &mut self.loads[table];
            load.busy -= 1;
            self.idle.extend(load.spare.replace(chunk));
            self.idle.extend(load.spare.take_if(|_| load.busy == 0));
        }
    }

    pub fn next_idle(&mut self) -> Option<usize> {
        self.idle.pop_first()
    }

    pub fn is_unused(&self, chunk: usize) -> bool {
        self.users[chunk] == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_spare_chunk_stays_until_its_table_is_empty() {
        let mut usage = Usage::new(4).unwrap();
        usage.add_user(0, 0);
        usage.pin();
        (0..4).for_each(|chunk| usage.add_user(0, chunk));
        let mut freed_by = |chunk| {
            usage.remove_user(0, chunk);
            Vec::from_iter(core::iter::from_fn(|| usage.next_idle()))
        };
        assert_eq!(freed_by(0), []);
        assert_eq!(freed_by(3), []);
        assert_eq!(freed_by(2), [3]);
        assert_eq!(freed_by(1), [1, 2]);
    }
}
