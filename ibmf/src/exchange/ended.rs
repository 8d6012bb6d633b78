//! The termination wait: received transfers stay known, in case their last ACK was lost.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use super::key::Key;
use crate::rmpp::Ack;

/// Outlasts all of a sender's repeats. Linux makes its last after 6 s, and we after 11 s.
const WAIT: Duration = Duration::from_secs(15);
/// Beyond this many, the oldest is forgotten early.
const CAPACITY: usize = 256;

pub(super) struct Remains {
    pub last_ack: Ack,
    /// What the sender has granted for the response of a two-sided transfer.
    pub response_window: u32,
}

/// They lapse when they are next looked at, so they need no timer.
#[derive(Default)]
pub(super) struct Ended {
    remains: BTreeMap<Key, Remains>,
    by_age: VecDeque<(Duration, Key)>,
}

impl Ended {
    pub fn insert(&mut self, now: Duration, key: Key, last_ack: Ack) {
        if self.by_age.len() == CAPACITY {
            self.forget_oldest();
        }
        let remains = Remains {
            last_ack,
            response_window: Ack::TURN.window,
        };
        self.remains.insert(key, remains);
        self.by_age.push_back((now.saturating_add(WAIT), key));
    }

    pub fn get(&mut self, now: Duration, key: &Key) -> Option<&mut Remains> {
        while self.by_age.front().is_some_and(|&(end, _)| end <= now) {
            self.forget_oldest();
        }
        self.remains.get_mut(key)
    }

    fn forget_oldest(&mut self) {
        if let Some((_, key)) = self.by_age.pop_front() {
            self.remains.remove(&key);
        }
    }
}
