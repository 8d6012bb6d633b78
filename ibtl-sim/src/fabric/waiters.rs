//! Real threads asleep on a word, as on a futex.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// Words share buckets by address, so that a wake rouses few threads that it does not concern.
const BUCKETS: usize = 31;

#[derive(Default)]
struct Bucket {
    sleepers: Mutex<usize>,
    woken: Condvar,
}

#[derive(Default)]
pub(super) struct Waiters([Bucket; BUCKETS]);

impl Waiters {
    fn bucket(&self, word: &AtomicU32) -> &Bucket {
        &self.0[word.as_ptr().addr() % BUCKETS]
    }

    /// Sleeps if `word` holds `seen`. False if all of `limit` went by.
    pub fn sleep(&self, word: &AtomicU32, seen: u32, limit: Duration) -> bool {
        let bucket = self.bucket(word);
        let mut sleepers = lock(&bucket.sleepers);
        if word.load(Ordering::SeqCst) != seen {
            return true;
        }
        *sleepers += 1;
        let outcome = bucket.woken.wait_timeout(sleepers, limit);
        let (mut sleepers, wait) = outcome.unwrap_or_else(PoisonError::into_inner);
        *sleepers -= 1;
        !wait.timed_out()
    }

    pub fn wake(&self, word: &AtomicU32) {
        let bucket = self.bucket(word);
        if *lock(&bucket.sleepers) > 0 {
            bucket.woken.notify_all();
        }
    }
}
