//! Where one object's events wait for its handler.

use alloc::sync::Arc;

use arrayvec::ArrayVec;
use ibtl_ci::Scheduler;
use ibtl_ci::sync::SpinLock;

/// The most kinds of event that any object has.
const KINDS: usize = 8;

type Handler<E> = Arc<dyn Fn(E) + Send + Sync>;

/// Holds the latest event of each kind, in order, so that no storm of events can grow it.
pub(crate) struct Mailbox<E>(SpinLock<Contents<E>>);

struct Contents<E> {
    events: ArrayVec<E, KINDS>,
    handler: Option<Handler<E>>,
    closed: bool,
}

impl<E: Copy + PartialEq> Mailbox<E> {
    pub(crate) fn new() -> Self {
        Self(SpinLock::new(Contents {
            events: ArrayVec::new(),
            handler: None,
            closed: false,
        }))
    }

    /// Adds an event, and returns true if it is the only one, so that delivery must be scheduled.
    pub(crate) fn post(&self, scheduler: &dyn Scheduler, event: E) -> bool {
        let mut contents = self.0.lock(scheduler);
        let was_empty = contents.events.is_empty();
        contents.events.retain(|waiting| *waiting != event);
        !contents.closed && contents.events.try_push(event).is_ok() && was_empty
    }

    pub(crate) fn take(&self, scheduler: &dyn Scheduler) -> ArrayVec<E, KINDS> {
        self.0.lock(scheduler).events.take()
    }

    /// Gives the waiting events to the handler, with no lock held.
    pub(crate) fn deliver(&self, scheduler: &dyn Scheduler) {
        for event in self.take(scheduler) {
            // Read again for each event, because a handler may remove itself.
            let handler = self.0.lock(scheduler).handler.clone();
            if let Some(handler) = handler {
                handler(event);
            }
        }
    }

    /// Replaces the handler. A closed mailbox keeps none, so that no cycle outlives a detach.
    pub(crate) fn set_handler(&self, scheduler: &dyn Scheduler, mut handler: Option<Handler<E>>) {
        let mut contents = self.0.lock(scheduler);
        if !contents.closed || handler.is_none() {
            core::mem::swap(&mut contents.handler, &mut handler);
        }
        drop(contents);
    }

    pub(crate) fn close(&self, scheduler: &dyn Scheduler) {
        self.0.lock(scheduler).closed = true;
        self.set_handler(scheduler, None);
    }
}
