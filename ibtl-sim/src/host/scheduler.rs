//! The host's clock and its waits.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ibtl_ci::Scheduler;

use super::SimHost;

thread_local! {
    static SPIN_LOCKS: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn holds_spin_lock() -> bool {
    SPIN_LOCKS.get() > 0
}

// SAFETY: this is the clock by which the card runs, and it never goes back. IBTL is called only
// for interrupts. A wait unwinds only when a model has failed or nothing can ever end it; memory
// that is freed then is out of the card's reach, because each DMA is checked.
unsafe impl Scheduler for SimHost {
    fn now(&self) -> Duration {
        self.fabric.now()
    }

    fn wait(&self, word: &AtomicU32, seen: u32, deadline: Duration) {
        self.memory.forbid_spin_locks("a thread waits");
        self.fabric.wait(word, seen, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        self.fabric.wake(word);
    }

    fn current_thread(&self) -> usize {
        SPIN_LOCKS.with(|own| std::ptr::from_ref(own).addr())
    }

    fn disable_preemption(&self) {
        SPIN_LOCKS.set(SPIN_LOCKS.get() + 1);
    }

    fn enable_preemption(&self) {
        SPIN_LOCKS.set(SPIN_LOCKS.get().saturating_sub(1));
    }
}
