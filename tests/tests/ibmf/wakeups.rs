//! Any thread rouses a pump or a task by setting its timer.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ibtl_ci::Scheduler;
use ibtl_core::Framework;

/// Runs other threads' work in the middle of the next wake, as a kernel that preempts there would.
#[derive(Default)]
struct Preempting(Mutex<Option<Box<dyn FnOnce() + Send>>>);

// SAFETY: the clock never goes back, and there is one thread.
unsafe impl Scheduler for Preempting {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn wake(&self, _: &AtomicU32) {
        let others = self.0.lock().unwrap().take();
        others.into_iter().for_each(|work| work());
    }
}

#[test]
fn a_call_that_was_preempted_does_not_withdraw_a_later_one() {
    let (scheduler, calls) = (Arc::<Preempting>::default(), Arc::<AtomicU32>::default());
    let (framework, counter) = (Framework::new(scheduler.clone()), calls.clone());
    let timer = Arc::new(framework.timer(move || _ = counter.fetch_add(1, Ordering::Relaxed)));
    let (worker, rival) = (framework.clone(), timer.clone());
    *scheduler.0.lock().unwrap() = Some(Box::new(move || {
        worker.run_deferred();
        rival.set_deadline(Duration::ZERO);
    }));
    timer.set_deadline(Duration::ZERO);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
    framework.run_deferred();
    assert_eq!(calls.load(Ordering::Relaxed), 2);
}
