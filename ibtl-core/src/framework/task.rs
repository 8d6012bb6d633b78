//! Futures that deferred work runs, so that upkeep needs no executor.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::task::Wake;
use core::pin::Pin;
use core::task::{Context, Waker};
use core::time::Duration;

use ibtl_ci::sync::SpinLock;

use super::{Framework, Timer};

/// A future that deferred work polls, from [`Framework::spawn`]. Dropping this drops the future, at
/// the latest when a poll that has begun ends.
#[must_use = "dropping it ends the task"]
pub struct Task(#[expect(dead_code, reason = "it is only kept")] Arc<State>);

struct State {
    framework: Framework,
    /// Empty while it is polled, and once it has ended.
    future: SpinLock<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    timer: Arc<Timer>,
    waker: Waker,
}

/// It never holds the task, or the future could be dropped inside a wake, under the waker's locks.
struct Nudge(Weak<Timer>);

impl Framework {
    /// Has the next deferred work begin `future`, so that a kernel with no executor can serve in the
    /// background. The future is polled as a handler is called, so it must not use
    /// [`block_on`](Self::block_on).
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) -> Task {
        let state = Arc::new_cyclic(|state: &Weak<State>| {
            let state = state.clone();
            let timer =
                Arc::new(self.timer(move || state.upgrade().iter().for_each(|it| it.poll())));
            State {
                framework: self.clone(),
                future: SpinLock::new(Some(Box::pin(future))),
                waker: Waker::from(Arc::new(Nudge(Arc::downgrade(&timer)))),
                timer,
            }
        });
        state.timer.set_deadline(Duration::ZERO);
        Task(state)
    }
}

impl State {
    fn poll(&self) {
        let slot = || self.future.lock(self.framework.scheduler());
        let Some(mut future) = slot().take() else {
            return;
        };
        let progress = future.as_mut().poll(&mut Context::from_waker(&self.waker));
        if progress.is_pending() {
            *slot() = Some(future);
        }
    }
}

impl Wake for Nudge {
    fn wake(self: Arc<Self>) {
        if let Some(timer) = self.0.upgrade() {
            timer.set_deadline(Duration::ZERO);
        }
    }
}

impl core::fmt::Debug for Task {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
