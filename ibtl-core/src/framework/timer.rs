//! Futures that wait for the kernel's clock.

use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use core::time::Duration;

use ibtl_ci::Error;

use super::Framework;

impl Framework {
    /// Finishes `time` after its first poll. Deferred work wakes it.
    pub async fn sleep(&self, time: Duration) {
        let deadline = self.now().saturating_add(time);
        let timers = &self.0.timers;
        let mut waiter = None;
        poll_fn(|context| {
            if self.now() >= deadline {
                return Poll::Ready(());
            }
            let sooner = timers
                .first_key(self.scheduler())
                .is_none_or(|first| deadline < first);
            waiter.replace(timers.add(self.scheduler(), deadline, context.waker()));
            if sooner {
                // The kernel sleeps until the deadline that it was last given.
                self.raise_work();
            }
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
}
