//! Taking turns at work that calls the user's code, which may come back for the same turn.

use ibtl_ci::Scheduler;
use ibtl_ci::sync::{Gate, Pass, SpinLock};

/// A sleeping lock that its holder may take again. It guards no data.
pub(crate) struct Turn {
    gate: Gate,
    holder: SpinLock<Option<usize>>,
}

pub(crate) struct TurnGuard<'a> {
    turn: &'a Turn,
    scheduler: &'a dyn Scheduler,
    _pass: Pass<'a, dyn Scheduler>,
}

impl Turn {
    pub(crate) fn new() -> Self {
        Self {
            gate: Gate::new(1),
            holder: SpinLock::new(None),
        }
    }

    pub(crate) fn is_the_callers(&self, scheduler: &dyn Scheduler) -> bool {
        let caller = scheduler.current_thread();
        *self.holder.lock(scheduler) == Some(caller)
    }

    /// Waits for the turn. It gives no guard if the caller has the turn already.
    pub(crate) fn take<'a>(&'a self, scheduler: &'a dyn Scheduler) -> Option<TurnGuard<'a>> {
        if self.is_the_callers(scheduler) {
            return None;
        }
        let (pass, caller) = (self.gate.enter(scheduler), scheduler.current_thread());
        *self.holder.lock(scheduler) = Some(caller);
        Some(TurnGuard {
            turn: self,
            scheduler,
            _pass: pass,
        })
    }
}

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        *self.turn.holder.lock(self.scheduler) = None;
    }
}
