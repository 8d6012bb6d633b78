//! The one entry through which events, handlers, timers and disposal run.

use alloc::sync::Arc;
use alloc::task::Wake;
use alloc::vec::Vec;
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use ibtl_ci::Error;
use ibtl_ci::sync::SpinLock;
use ibtl_ci::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::Framework;
use super::turn::TurnGuard;
use crate::Hca;

/// How often the events of an adapter with no interrupt are looked for.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// How often the others are asked, because a catastrophic error raises no interrupt.
const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Runner {
    run: SpinLock<Option<Run>>,
    /// The work signal as the latest run began.
    served: AtomicU32,
    /// Stopped adapters that have dropped objects to free. They may be attached no more.
    littered: SpinLock<Vec<Hca>>,
}

struct Run {
    thread: usize,
    /// Another thread was turned away, and counts on being woken when this run ends.
    wanted: bool,
    /// A handler waits for another thread to finish its calls to clients.
    awaits_announcer: bool,
}

/// Ends a run, even if a handler unwinds.
struct Running<'a>(&'a Framework);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let run = self.0.0.deferred.run.lock(self.0.scheduler()).take();
        if run.is_some_and(|run| run.wanted) {
            self.0.raise_work();
        }
    }
}

impl Framework {
    /// Drains events, calls handlers, wakes futures and frees what was dropped. Call it where waiting
    /// is allowed: again by the deadline that it returns, and whenever [`has_work`](Self::has_work).
    ///
    /// Each call does a bounded amount. If one is already running, it does nothing and returns no
    /// deadline.
    ///
    /// ```no_run
    /// # fn worker(framework: &ibtl_core::Framework) {
    /// loop {
    ///     let deadline = framework.run_deferred();
    ///     framework.wait_for_work(deadline);
    /// }
    /// # }
    /// ```
    pub fn run_deferred(&self) -> Option<Duration> {
        let _running = self.begin_run()?;
        self.0
            .deferred
            .served
            .store(self.0.work.read(), Ordering::Release);
        self.served_adapters()
            .iter()
            .for_each(|hca| hca.run_deferred());
        let littered = self.0.deferred.littered.lock(self.scheduler()).clone();
        littered.iter().for_each(Hca::dispose_dropped);
        self.0.timers.wake_through(self.scheduler(), self.now());
        self.next_deadline()
    }

    /// Says whether a stopped adapter has dropped objects for deferred work to free.
    pub(crate) fn set_littered(&self, hca: &Hca, is_littered: bool) {
        let mut littered = self.0.deferred.littered.lock(self.scheduler());
        littered.retain(|other| other != hca);
        littered.extend(is_littered.then(|| hca.clone()));
    }

    /// When deferred work is next due, if nothing calls for it sooner.
    fn next_deadline(&self) -> Option<Duration> {
        let adapters = self.served_adapters();
        let alive = adapters.iter().filter(|hca| hca.check_alive().is_ok());
        let intervals = alive.map(|hca| {
            if hca.has_interrupts() {
                HEALTH_INTERVAL
            } else {
                POLL_INTERVAL
            }
        });
        let next_poll = intervals
            .min()
            .map(|interval| self.now().saturating_add(interval));
        next_poll
            .into_iter()
            .chain(self.0.timers.first_key(self.scheduler()))
            .min()
    }

    fn begin_run(&self) -> Option<Running<'_>> {
        let thread = self.scheduler().current_thread();
        let mut run = self.0.deferred.run.lock(self.scheduler());
        if let Some(run) = &mut *run {
            run.wanted |= run.thread != thread;
            return None;
        }
        *run = Some(Run {
            thread,
            wanted: false,
            awaits_announcer: false,
        });
        Some(Running(self))
    }

    /// Waits for the turn to tell clients of an adapter's coming or going.
    pub(super) fn begin_announcing(&self) -> Option<TurnGuard<'_>> {
        let thread = self.scheduler().current_thread();
        let note_waiting = |is_waiting| {
            let mut run = self.0.deferred.run.lock(self.scheduler());
            let own_run = run.as_mut().filter(|run| run.thread == thread);
            own_run
                .map(|run| run.awaits_announcer = is_waiting)
                .is_some()
        };
        if note_waiting(true) {
            // The announcer may be in `block_on`, waiting for this very run.
            self.raise_work();
        }
        let turn = self.0.announcing.take(self.scheduler());
        note_waiting(false);
        turn
    }

    /// Whether deferred work cannot go on until the caller returns.
    fn is_holding_up_the_run(&self) -> bool {
        self.0.announcing.is_the_callers(self.scheduler()) && {
            let run = self.0.deferred.run.lock(self.scheduler());
            run.as_ref().is_some_and(|run| run.awaits_announcer)
        }
    }

    /// Whether an interrupt, a drop or a new timer has come since the latest
    /// [`run_deferred`](Self::run_deferred) began.
    pub fn has_work(&self) -> bool {
        self.0.work.read() != self.0.deferred.served.load(Ordering::Acquire)
    }

    /// Sleeps until there is work or `deadline` has come. It may return early.
    pub fn wait_for_work(&self, deadline: Option<Duration>) {
        self.wait_since(self.0.work.read(), deadline);
    }

    /// Sleeps until the work signal moves from `seen`, unless the caller could run work now.
    fn wait_since(&self, seen: u32, deadline: Option<Duration>) {
        let mut run = self.0.deferred.run.lock(self.scheduler());
        match &mut *run {
            Some(run) => run.wanted = true,
            None if self.has_work() => return,
            None => {}
        }
        let is_idle = run.is_none();
        drop(run);
        // A later run than the caller's may have given its deadline to a thread that has left.
        let due = is_idle.then(|| self.next_deadline()).flatten();
        let deadline = deadline.into_iter().chain(due).min();
        self.0
            .work
            .wait(self.scheduler(), seen, deadline.unwrap_or(Duration::MAX));
    }

    /// Runs `future` to its end, and deferred work while it waits. It serves kernels with no executor.
    ///
    /// Inside a handler it is refused, since what the future waits for could never run. Inside
    /// [`Client::attached`](crate::Client::attached) or `detaching`, it gives up with [`Error::InUse`]
    /// if a handler on another thread attaches, detaches or adds a client, and so waits for that call.
    pub fn block_on<F: Future>(&self, future: F) -> Result<F::Output, Error> {
        let thread = self.scheduler().current_thread();
        let run = self
            .0
            .deferred
            .run
            .lock(self.scheduler())
            .as_ref()
            .map(|run| run.thread);
        if run == Some(thread) {
            return Err(Error::InsideHandler);
        }
        let task = Arc::new(Task {
            framework: self.clone(),
            woken: AtomicBool::new(true),
        });
        let waker = Waker::from(Arc::clone(&task));
        let mut future = pin!(future);
        loop {
            if task.woken.swap(false, Ordering::AcqRel)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Ok(output);
            }
            let seen = self.0.work.read();
            let deadline = self.run_deferred();
            if task.woken.load(Ordering::Acquire) {
                continue;
            }
            if self.is_holding_up_the_run() {
                return Err(Error::InUse("deferred work"));
            }
            self.wait_since(seen, deadline);
        }
    }
}

/// The waker of one `block_on`.
struct Task {
    framework: Framework,
    woken: AtomicBool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.framework.raise_work();
    }
}
