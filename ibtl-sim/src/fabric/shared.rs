//! A fabric that several hosts and threads share, on virtual time or on the wall clock.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed},
};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use super::waiters::Waiters;
use super::{CardId, Fabric};
use crate::device::Date;
use crate::lock;

/// The register writes that can wait. Beyond that, the writer delivers them itself.
const POSTED_WRITES: usize = 1 << 16;
/// The same on the wall clock, where a thread can ring faster than a card answers. Each read waits
/// behind them all, so without this push-back such a thread starves every command.
const POSTED_WRITES_OF_THREADS: usize = 64;
/// The most work that one holder of the lock does. A simulation that is slower than the wall clock
/// falls behind it instead of locking everyone out.
const STEPS_PER_TURN: usize = 64;
/// On the wall clock hosts run all the time, so a device that watches their memory looks this often.
const LOOK_PERIOD: Duration = Duration::from_millis(10);
/// On virtual time, how long a wait that no device can end gives other threads to end it.
const DEADLOCK: Duration = Duration::from_secs(10);

/// A register write on its way to a card.
pub(crate) struct PostedWrite {
    pub card: CardId,
    pub bar: u8,
    pub offset: u64,
    pub bytes: ArrayVec<u8, 8>,
    /// The dates of its host's stores that it may overtake.
    pub unordered: Range<Date>,
}

/// A host's interrupt entry. It reads registers, so it runs only once the fabric is unlocked.
pub(crate) trait InterruptLine: Send + Sync {
    fn fire(&self, fabric: &SharedFabric);
}

/// What reaches the fabric without its lock.
#[derive(Default)]
struct Inbox {
    writes: VecDeque<PostedWrite>,
    interrupts: VecDeque<Weak<dyn InterruptLine>>,
    /// The fabric's time and next deadline, as the last holder of its lock left them.
    now: Duration,
    deadline: Option<Duration>,
    /// While the wall clock rules: one moment by both clocks.
    epoch: Option<(Instant, Duration)>,
    /// The fabric has more to do than one turn allows before it reaches the wall clock's time.
    is_behind: bool,
    clock_sleeps: bool,
}

impl Inbox {
    fn wall_time(&self) -> Option<Duration> {
        self.epoch.map(|(wall, fabric)| fabric + wall.elapsed())
    }
}

struct Shared {
    fabric: Mutex<Fabric>,
    /// Held while waiting for `fabric`, so that its holder cannot take it again out of turn.
    turnstile: Mutex<()>,
    inbox: Mutex<Inbox>,
    /// A write or an interrupt has reached the inbox since the devices were last stepped.
    has_mail: AtomicBool,
    changed: Condvar,
    waiters: Waiters,
    wakes: AtomicU64,
    /// [`PostedWrite::unordered`] of the write that was delivered last.
    unordered: Mutex<Range<Date>>,
}

/// A [`Fabric`] behind a lock. Clones are the same fabric.
#[derive(Clone)]
pub struct SharedFabric(Arc<Shared>);

impl SharedFabric {
    /// Shares `fabric`. Its time is virtual: it moves only when someone waits or advances it.
    pub fn new(fabric: Fabric) -> Self {
        let inbox = Inbox {
            writes: VecDeque::with_capacity(POSTED_WRITES),
            now: fabric.now(),
            ..Inbox::default()
        };
        Self(Arc::new(Shared {
            fabric: Mutex::new(fabric),
            turnstile: Mutex::default(),
            inbox: Mutex::new(inbox),
            has_mail: AtomicBool::new(false),
            changed: Condvar::new(),
            waiters: Waiters::default(),
            wakes: AtomicU64::new(0),
            unordered: Mutex::default(),
        }))
    }

    /// The fabric, brought up to the present. Do not call a node's verbs while holding it.
    pub fn lock(&self) -> FabricGuard<'_> {
        self.lock_as(false)
    }

    /// Once the fabric is behind the wall clock, only the clock's thread steps it. Others are in
    /// and out at once, and see it at the time that it has reached.
    fn lock_as(&self, is_clock: bool) -> FabricGuard<'_> {
        let turnstile = lock(&self.0.turnstile);
        let mut fabric = lock(&self.0.fabric);
        drop(turnstile);

        let inbox = lock(&self.0.inbox);
        let waiting = inbox.writes.len();
        let present = inbox.wall_time().filter(|_| is_clock || !inbox.is_behind);
        drop(inbox);
        if let Some(present) = present {
            let is_behind = (0..STEPS_PER_TURN).all(|_| fabric.step(present));
            if !is_behind {
                fabric.advance_to(present);
            }
            lock(&self.0.inbox).is_behind = is_behind;
        }
        for _ in 0..waiting {
            let Some(write) = lock(&self.0.inbox).writes.pop_front() else {
                break;
            };
            *lock(&self.0.unordered) = write.unordered;
            let mut slot = fabric.card(write.card);
            slot.write_bar(write.bar, write.offset, &write.bytes);
        }
        FabricGuard {
            fabric,
            shared: &self.0,
        }
    }

    /// Makes its time follow the wall clock, on a thread of its own, until the result is dropped.
    /// Nothing replays in that time.
    ///
    /// # Panics
    /// If it already does.
    pub fn follow_wall_clock(&self) -> WallClock {
        let now = self.lock().now();
        let earlier = lock(&self.0.inbox).epoch.replace((Instant::now(), now));
        assert!(earlier.is_none(), "the wall clock already rules");
        let fabric = self.clone();
        WallClock {
            fabric: self.clone(),
            thread: Some(thread::spawn(move || while fabric.tick() {})),
        }
    }

    /// Does what is due, then sleeps until more is. False once the wall clock no longer rules.
    fn tick(&self) -> bool {
        self.lock_as(true).look_again(LOOK_PERIOD);
        self.deliver_interrupts();
        let mut inbox = lock(&self.0.inbox);
        let Some(present) = inbox.wall_time() else {
            return false;
        };
        let pause = inbox.deadline.unwrap_or(Duration::MAX);
        let pause = pause.saturating_sub(present);
        let has_work = inbox.is_behind || !inbox.writes.is_empty() || !inbox.interrupts.is_empty();
        if !has_work && !pause.is_zero() {
            inbox.clock_sleeps = true;
            let woken = self.0.changed.wait_timeout(inbox, pause);
            woken.unwrap_or_else(PoisonError::into_inner).0.clock_sleeps = false;
        }
        true
    }

    pub(crate) fn follows_wall_clock(&self) -> bool {
        lock(&self.0.inbox).epoch.is_some()
    }

    /// The fabric's time.
    pub fn now(&self) -> Duration {
        let inbox = lock(&self.0.inbox);
        if inbox.epoch.is_none() || inbox.is_behind {
            return inbox.now;
        }
        drop(inbox);
        self.lock().now()
    }

    /// A host's wait. On virtual time the waiter itself steps the devices and takes interrupts.
    pub(crate) fn wait(&self, word: &AtomicU32, seen: u32, deadline: Duration) {
        if self.follows_wall_clock() {
            let limit = deadline.saturating_sub(self.now());
            self.0.waiters.sleep(word, seen, limit);
            return;
        }
        if self.run_until(deadline, || word.load(Acquire) != seen) {
            return;
        }
        if deadline < Duration::MAX {
            self.lock().advance_to(deadline);
        } else {
            let woken = self.0.waiters.sleep(word, seen, DEADLOCK);
            assert!(
                woken,
                "deadlock: a wait has no deadline, and nothing is left to end it"
            );
        }
    }

    pub(crate) fn wake(&self, word: &AtomicU32) {
        self.0.wakes.fetch_add(1, Relaxed);
        self.0.waiters.wake(word);
    }

    /// How many wakes there have been. While it stands still, no host has new work.
    pub(crate) fn wakes(&self) -> u64 {
        self.0.wakes.load(Relaxed)
    }

    /// Waits for `time`, on a word that nobody changes.
    pub(crate) fn wait_out(&self, time: Duration) {
        self.wait(&AtomicU32::new(0), 0, self.now().saturating_add(time));
    }

    /// Steps the devices and takes their interrupts until `is_done`. False if nothing more
    /// happens by `deadline`; the clock then stands at the last thing that did. `is_done` may be
    /// called with the fabric locked.
    pub(crate) fn run_until(&self, deadline: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        self.lock().look_again(Duration::ZERO);
        while !is_done() {
            self.0.has_mail.store(false, Relaxed);
            if self.deliver_interrupts() {
                continue;
            }
            let mut fabric = self.lock();
            for _ in 0..STEPS_PER_TURN {
                if !fabric.step(deadline) {
                    return is_done();
                } else if self.0.has_mail.load(Relaxed) || is_done() {
                    break;
                }
            }
        }
        true
    }

    /// Takes note of a register write, and allocates nothing.
    pub(crate) fn post(&self, write: PostedWrite) {
        let mut inbox = lock(&self.0.inbox);
        inbox.writes.push_back(write);
        self.0.announce_mail(&mut inbox);
        let most = inbox
            .epoch
            .map_or(POSTED_WRITES, |_| POSTED_WRITES_OF_THREADS);
        if inbox.writes.len() >= most {
            drop(inbox);
            drop(self.lock());
        }
    }

    /// A handle for a card's bus, which the fabric owns and which therefore must not own it.
    pub(crate) fn backplane(&self) -> Backplane {
        Backplane(Arc::downgrade(&self.0))
    }

    /// Runs the interrupt entries that cards have asked for, and says whether there were any.
    fn deliver_interrupts(&self) -> bool {
        let waiting = lock(&self.0.inbox).interrupts.len();
        for _ in 0..waiting {
            let line = lock(&self.0.inbox).interrupts.pop_front();
            if let Some(line) = line.as_ref().and_then(Weak::upgrade) {
                line.fire(self);
            }
        }
        waiting > 0
    }
}

impl Shared {
    fn announce_mail(&self, inbox: &mut Inbox) {
        self.has_mail.store(true, Relaxed);
        self.rouse(inbox);
    }

    fn rouse(&self, inbox: &mut Inbox) {
        if std::mem::take(&mut inbox.clock_sleeps) {
            self.changed.notify_one();
        }
    }
}

/// What a card's bus may do while the fabric is locked.
pub(crate) struct Backplane(Weak<Shared>);

impl Backplane {
    pub fn raise(&self, line: Weak<dyn InterruptLine>) {
        if let Some(shared) = self.0.upgrade() {
            let mut inbox = lock(&shared.inbox);
            inbox.interrupts.push_back(line);
            shared.announce_mail(&mut inbox);
        }
    }

    pub fn unordered(&self) -> Option<Range<Date>> {
        Some(lock(&self.0.upgrade()?.unordered).clone())
    }
}

/// The lock on a [`Fabric`], from [`Testbed::fabric`](crate::Testbed::fabric).
pub struct FabricGuard<'a> {
    fabric: MutexGuard<'a, Fabric>,
    shared: &'a Shared,
}

impl std::fmt::Debug for FabricGuard<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FabricGuard").finish_non_exhaustive()
    }
}

impl Deref for FabricGuard<'_> {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        &self.fabric
    }
}

impl DerefMut for FabricGuard<'_> {
    fn deref_mut(&mut self) -> &mut Fabric {
        &mut self.fabric
    }
}

impl Drop for FabricGuard<'_> {
    fn drop(&mut self) {
        let mut inbox = lock(&self.shared.inbox);
        inbox.now = self.fabric.now();
        let deadline = self.fabric.next_deadline();
        if std::mem::replace(&mut inbox.deadline, deadline) != deadline || inbox.is_behind {
            self.shared.rouse(&mut inbox);
        }
    }
}

/// The thread that keeps a [`SharedFabric`] in step with the wall clock. Dropping it returns the
/// fabric to virtual time.
#[must_use = "the fabric returns to virtual time when this is dropped"]
pub struct WallClock {
    fabric: SharedFabric,
    thread: Option<JoinHandle<()>>,
}

impl Drop for WallClock {
    fn drop(&mut self) {
        let mut inbox = lock(&self.fabric.0.inbox);
        inbox.epoch = None;
        self.fabric.0.rouse(&mut inbox);
        drop(inbox);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_that_comes_straight_back_goes_behind_the_one_who_waits() {
        let shared = SharedFabric::new(Fabric::new(0));
        for round in (1..=20).map(Duration::from_secs) {
            let held = shared.lock();
            thread::scope(|scope| {
                scope.spawn(|| shared.lock().advance_to(round));
                while shared.0.turnstile.try_lock().is_ok() {
                    thread::yield_now();
                }
                drop(held);
                assert_eq!(shared.lock().now(), round);
            });
        }
    }
}
