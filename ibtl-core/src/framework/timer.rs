//! Handlers and futures that wait for the kernel's clock.

use alloc::sync::Arc;
use alloc::task::Wake;
use core::future::poll_fn;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;

use ibtl_ci::Error;
use ibtl_ci::sync::SpinLock;

use super::Framework;
use super::waiters::Place;
use crate::handle::debug_by_getters;

/// Has deferred work call a handler at a deadline. Dropping it cancels that; a call that another
/// thread has begun may still finish.
#[must_use = "dropping it cancels the timer"]
pub struct Timer {
    framework: Framework,
    handler: Waker,
    alarm: SpinLock<Option<Alarm>>,
}

/// One deadline among the framework's. Dropping it withdraws that.
struct Alarm {
    framework: Framework,
    place: Place<Duration>,
}

struct Handler<F>(F);

impl<F: Fn()> Wake for Handler<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

impl Framework {
    /// Makes a timer that is not set.
    pub fn timer(&self, handler: impl Fn() + Send + Sync + 'static) -> Timer {
        let handler = Waker::from(Arc::new(Handler(handler)));
        Timer {
            framework: self.clone(),
            handler,
            alarm: SpinLock::new(None),
        }
    }

    /// The earliest deadline of a timer or a sleep.
    #[doc(hidden)]
    pub fn next_timer(&self) -> Option<Duration> {
        self.0.timers.first_key(self.scheduler())
    }

    /// Finishes `time` after its first poll. Deferred work wakes it.
    pub async fn sleep(&self, time: Duration) {
        let deadline = self.now().saturating_add(time);
        let mut alarm = None;
        poll_fn(|context| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            alarm.replace(self.alarm(deadline, context.waker()));
            Poll::Pending
        })
        .await;
    }

    /// Runs `future` for at most `time`, and then drops it.
    pub async fn timeout<F: Future>(&self, time: Duration, future: F) -> Result<F::Output, Error> {
        let mut future = pin!(future);
        let mut limit = pin!(self.sleep(time));
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => limit
                .as_mut()
                .poll(context)
                .map(|()| Err(Error::TimedOut { what: "the wait" })),
        })
        .await
    }

    fn alarm(&self, deadline: Duration, waker: &Waker) -> Alarm {
        let place = self
            .0
            .timers
            .insert(self.scheduler(), deadline, waker.clone());
        if self.0.timers.first_key(self.scheduler()) == Some(deadline) {
            // The kernel sleeps until the deadline that it was last given.
            self.raise_work();
        }
        Alarm {
            framework: self.clone(),
            place,
        }
    }
}

impl Timer {
    /// Asks for one call once [`Framework::now`] reaches `deadline`, in place of any earlier request.
    /// It never waits.
    pub fn set_deadline(&self, deadline: Duration) {
        let alarm = self.framework.alarm(deadline, &self.handler);
        let mut slot = self.alarm.lock(self.framework.scheduler());
        // If another call has overtaken this one, this alarm may be spent already, and that one not.
        let serial = |alarm: &Alarm| alarm.place.1;
        let earlier = match slot.as_ref().map(serial) > Some(serial(&alarm)) {
            true => Some(alarm),
            false => slot.replace(alarm),
        };
        drop(slot);
        drop(earlier);
    }

    /// Withdraws the request.
    pub fn cancel(&self) {
        let earlier = self.alarm.lock(self.framework.scheduler()).take();
        drop(earlier);
    }
}

debug_by_getters!(Timer);

impl Drop for Alarm {
    fn drop(&mut self) {
        self.framework
            .0
            .timers
            .remove(self.framework.scheduler(), self.place);
    }
}
