//! The open transactions, indexed so that no step looks at more than one.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use ibtl_wire::Lid;

use super::key::Key;
use super::transaction::Transaction;
use crate::{Error, Limits};

/// Names a transaction within its queue pair. None is used twice.
pub(crate) type Id = u64;

struct Entry {
    transaction: Transaction,
    /// Where it stands in each index.
    key: Option<Key>,
    deadline: Duration,
    turn: Option<u64>,
}

#[derive(Default)]
pub(super) struct Table {
    entries: BTreeMap<Id, Box<Entry>>,
    by_key: BTreeMap<Key, Id>,
    by_deadline: BTreeSet<(Duration, Id)>,
    /// Those with a datagram to send, in the order in which they came to have one.
    by_turn: BTreeMap<u64, Id>,
    /// How many transfers each peer has opened, and all of them together.
    by_peer: BTreeMap<Lid, usize>,
    transfers: usize,
    /// The source of ids and of turns. 0 is never given out.
    serial: u64,
}

impl Table {
    pub fn insert(&mut self, transaction: Transaction, limits: &Limits) -> Result<Id, Error> {
        let key = transaction.key();
        if key.is_some_and(|key| self.by_key.contains_key(&key)) {
            return Err(Error::AlreadyAnswering);
        }
        if let Some(peer) = key.and_then(|key| key.opened_by()) {
            let open = self.by_peer.get(&peer).copied().unwrap_or(0);
            if self.transfers >= limits.transfers || open >= limits.transfers_per_peer {
                return Err(Error::TooMany("open transfers"));
            }
            self.by_peer.insert(peer, open + 1);
            self.transfers += 1;
        } else if self.entries.len() - self.transfers >= limits.transactions {
            return Err(Error::TooMany("open transactions"));
        }
        let id = self.next_serial();
        let entry = Entry {
            transaction,
            key: None,
            deadline: Duration::MAX,
            turn: None,
        };
        self.entries.insert(id, Box::new(entry));
        self.reindex(id);
        Ok(id)
    }

    /// [`reindex`](Self::reindex) it after a change.
    pub fn get(&mut self, id: Id) -> Option<&mut Transaction> {
        Some(&mut self.entries.get_mut(&id)?.transaction)
    }

    pub fn reindex(&mut self, id: Id) {
        let Some(entry) = self.entries.get_mut(&id) else {
            return;
        };
        let (key, deadline) = (entry.transaction.key(), entry.transaction.deadline());
        if entry.key != key {
            if let Some(old) = core::mem::replace(&mut entry.key, key) {
                self.by_key.remove(&old);
            }
            self.by_key.extend(key.map(|key| (key, id)));
        }
        if entry.deadline != deadline {
            self.by_deadline.remove(&(entry.deadline, id));
            self.by_deadline.insert((deadline, id));
            entry.deadline = deadline;
        }
        if entry.turn.is_none() && entry.transaction.has_datagram() {
            self.serial += 1;
            entry.turn = Some(self.serial);
            self.by_turn.insert(self.serial, id);
        }
    }

    pub fn remove(&mut self, id: Id) {
        let Some(entry) = self.entries.remove(&id) else {
            return;
        };
        self.by_deadline.remove(&(entry.deadline, id));
        if let Some(turn) = entry.turn {
            self.by_turn.remove(&turn);
        }
        let Some(key) = entry.key else { return };
        self.by_key.remove(&key);
        if let Some(peer) = key.opened_by() {
            self.transfers -= 1;
            if let Some(open @ 2..) = self.by_peer.remove(&peer) {
                self.by_peer.insert(peer, open - 1);
            }
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn find(&self, key: &Key) -> Option<Id> {
        self.by_key.get(key).copied()
    }

    pub fn earliest(&self) -> Option<(Duration, Id)> {
        self.by_deadline.first().copied()
    }

    /// The next whose turn it is to send. It may no longer want to.
    pub fn take_turn_before(&mut self, turn: u64) -> Option<Id> {
        let first = self.by_turn.first_entry();
        let id = first.filter(|first| *first.key() < turn)?.remove();
        self.entries.get_mut(&id)?.turn = None;
        Some(id)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let indexed = self.by_key.len() + self.by_deadline.len() + self.by_turn.len();
        self.entries.len() + indexed + self.by_peer.len() + self.transfers == 0
    }
}
