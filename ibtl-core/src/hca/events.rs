//! From the driver's event queue to the mailboxes of objects, and from there to handlers.
//!
//! Collecting is apart from delivering, because a verb may have to collect while handlers cannot run.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use ibtl_ci::driver::Event;
use ibtl_ci::{Error, Scheduler, SrqEvent};
use ibtl_wire::Qpn;

use super::{Hca, Mailbox};
use crate::cq::CqEvents;
use crate::qp::QpEvents;

/// The most events, deliveries and disposals in one pass, so that a busy card cannot hold a thread.
const BUDGET: usize = 1024;

/// The objects that events can name, and those with events that wait.
#[derive(Default)]
pub(crate) struct Events {
    pub(crate) cqs: BTreeMap<u32, Arc<CqEvents>>,
    pub(crate) qps: BTreeMap<Qpn, Arc<QpEvents>>,
    pub(crate) srqs: BTreeMap<u32, Arc<Mailbox<SrqEvent>>>,
    pending: VecDeque<Delivery>,
}

type Table<K, V> = fn(&mut Events) -> &mut BTreeMap<K, Arc<V>>;

pub(super) enum Delivery {
    Cq(Arc<CqEvents>),
    Qp(Arc<QpEvents>),
    Srq(Arc<Mailbox<SrqEvent>>),
    Port(u8),
    Failure(Error),
}

impl Hca {
    /// Runs `change` on the tables under their lock. What it removes, it returns, to drop outside.
    fn with_events<R>(&self, change: impl FnOnce(&mut Events) -> R) -> R {
        change(&mut self.0.events.lock(self.scheduler()))
    }

    /// Puts a new object in its table.
    pub(crate) fn list<K: Ord, V>(&self, table: Table<K, V>, number: K, entry: &Arc<V>) {
        // Another thread may have taken an event of the number's past holder, and not yet sorted it.
        drop(self.0.sorting.lock(self.scheduler()));
        let past = self.with_events(|events| table(events).insert(number, Arc::clone(entry)));
        drop(past);
    }

    /// Takes a destroyed object out of its table, unless its number has a new holder already.
    pub(crate) fn unlist<K: Ord, V>(&self, table: Table<K, V>, number: K, entry: &Arc<V>) {
        self.with_events(|events| {
            let table = table(events);
            if table.get(&number).is_some_and(|it| Arc::ptr_eq(it, entry)) {
                table.remove(&number);
            }
        });
    }

    pub(crate) fn run_deferred(&self) {
        self.collect_events();
        for _ in 0..self.with_events(|events| events.pending.len()).min(BUDGET) {
            if let Some(delivery) = self.with_events(|events| events.pending.pop_front()) {
                self.deliver(delivery);
            }
        }
        if self.with_events(|events| !events.pending.is_empty()) {
            self.framework().raise_work();
        }
        self.dispose_at_most(BUDGET);
    }

    /// Moves events from the driver to their mailboxes. It calls no user code, and waits only for
    /// another thread that does the same.
    pub(crate) fn collect_events(&self) {
        if self.check_alive().is_err() {
            return;
        }
        for _ in 0..BUDGET {
            let _sorting = self.0.sorting.lock(self.scheduler());
            let Some(event) = self.adapter().next_event() else {
                return;
            };
            self.sort(event);
        }
        self.framework().raise_work();
    }

    fn sort(&self, event: Event) {
        let scheduler = self.scheduler();
        let find_cq = |number| self.with_events(|events| events.cqs.get(&number).cloned());
        let delivery = match event {
            Event::Completion(number) => find_cq(number)
                .filter(|cq| cq.note_completion(scheduler))
                .map(Delivery::Cq),
            Event::Cq(number, event) => find_cq(number)
                .filter(|cq| cq.note_error(scheduler, event))
                .map(Delivery::Cq),
            Event::Qp(qpn, event) => self
                .with_events(|events| events.qps.get(&qpn).cloned())
                .filter(|qp| qp.note(scheduler, event))
                .map(Delivery::Qp),
            Event::Srq(number, event) => self
                .with_events(|events| events.srqs.get(&number).cloned())
                .filter(|srq| srq.post(scheduler, event))
                .map(Delivery::Srq),
            Event::Port(port, event) => return self.note_port_event(port, event),
            Event::Lost => return self.assume_anything_happened(scheduler),
            Event::Fatal(error) => return self.declare_failed(error),
            _ => None,
        };
        if let Some(delivery) = delivery {
            self.schedule(delivery);
        }
    }

    fn assume_anything_happened(&self, scheduler: &dyn Scheduler) {
        for cq in self.all_cqs() {
            if cq.suspect_completion(scheduler) {
                self.schedule(Delivery::Cq(cq));
            }
        }
        self.distrust_ports();
    }

    pub(super) fn schedule(&self, delivery: Delivery) {
        self.with_events(|events| events.pending.push_back(delivery));
        self.framework().raise_work();
    }

    fn deliver(&self, delivery: Delivery) {
        match delivery {
            Delivery::Cq(cq) => cq.deliver(self.scheduler()),
            Delivery::Qp(qp) => qp.deliver(self.scheduler()),
            Delivery::Srq(mailbox) => mailbox.deliver(self.scheduler()),
            Delivery::Port(port) => self.deliver_port_events(port),
            Delivery::Failure(error) => {
                if let Err(error) = self.stop() {
                    log::error!("a failed adapter could not be stopped: {error}");
                }
                self.framework()
                    .tell_clients(|client| client.failed(self, error));
            }
        }
    }

    /// Makes verbs fail from now on. Deferred work stops the card and tells the clients.
    pub(super) fn declare_failed(&self, error: Error) {
        let mut verdict = self.0.verdict.lock(self.scheduler());
        if verdict.is_none() {
            *verdict = Some(error);
            drop(verdict);
            self.schedule(Delivery::Failure(error));
            log::error!("adapter {}: {error}", self.guid());
        }
    }

    pub(super) fn fail_waiters(&self) {
        self.all_cqs()
            .iter()
            .for_each(|cq| cq.note_adapter_lost(self.scheduler()));
    }

    /// Drops every handler and all private data, which may hold the handles that they belong to.
    pub(super) fn close_mailboxes(&self) {
        // Another thread may have stopped the card, and be about to look for them in vain.
        self.fail_waiters();
        let events = self.with_events(core::mem::take);
        events
            .cqs
            .values()
            .for_each(|cq| cq.close(self.scheduler()));
        events
            .qps
            .values()
            .for_each(|qp| qp.close(self.scheduler()));
        events
            .srqs
            .values()
            .for_each(|srq| srq.close(self.scheduler()));
    }

    fn all_cqs(&self) -> Vec<Arc<CqEvents>> {
        self.with_events(|events| events.cqs.values().cloned().collect())
    }
}
