//! One queue pair of a port: its transactions, its clients, and those who wait for outcomes.
//!
//! Callers only change the state under a spin lock. The [`pump`], in deferred work, does all I/O.

mod destinations;
mod directed;
mod pump;
mod queue;
mod roster;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::task::{Poll, Waker};
use core::time::Duration;

use ibtl_core::sync::SpinLock;
use ibtl_core::{Cq, Notify, Qp, Timer, Transport};

use queue::Queue;
pub(crate) use queue::{Arrival, Keys};
use roster::Roster;
pub(crate) use roster::Seat;

use crate::client::ClientState;
use crate::counters::Tally;
use crate::exchange::{Exchange, Id, Outcome, Purpose};
use crate::port::Site;
use crate::{Address, Error, Framing, Message, Retry};

pub(crate) struct Channel {
    pub site: Arc<Site>,
    itself: Weak<Self>,
    transport: Transport,
    framing: Framing,
    state: SpinLock<State>,
    /// Runs the pump at once. Anyone sets it.
    kick: Timer,
    /// Runs the pump at the next deadline. Only the pump sets it.
    alarm: Timer,
}

struct State {
    exchange: Exchange,
    waiters: BTreeMap<Id, Waiter>,
    roster: Roster,
    keys: Keys,
    /// The pump takes it out while it runs, because it may wait for firmware.
    queue: Option<Box<Queue>>,
    reopening: pump::Reopening,
    closed: Option<Error>,
}

#[derive(Default)]
struct Waiter {
    waker: Option<Waker>,
    outcome: Option<Outcome>,
}

impl Channel {
    /// Also returns the queue pair, for an owner that changes its keys.
    pub fn open(
        site: &Arc<Site>,
        transport: Transport,
        framing: Framing,
        keys: Keys,
    ) -> Result<(Arc<Self>, Qp), Error> {
        let queue = Box::new(Queue::open(site, transport, keys)?);
        let (qp, cq) = (queue.qp.clone(), queue.cq.clone());
        let (limits, tally) = (site.limits.clone(), Arc::clone(&site.tally));
        let state = SpinLock::new(State {
            exchange: Exchange::new(site.now(), limits, framing == Framing::Rmpp, tally),
            waiters: BTreeMap::new(),
            roster: Roster::default(),
            keys,
            queue: Some(queue),
            reopening: pump::Reopening::default(),
            closed: None,
        });
        let channel = Arc::new_cyclic(|channel| Self {
            itself: Weak::clone(channel),
            site: Arc::clone(site),
            transport,
            framing,
            state,
            kick: site.framework().timer(pump_of(channel)),
            alarm: site.framework().timer(pump_of(channel)),
        });
        channel.serve(&cq)?;
        // Datagrams may have come before the arming.
        channel.kick();
        Ok((channel, qp))
    }

    /// Has the events of `cq` run the pump.
    fn serve(&self, cq: &Cq) -> Result<(), Error> {
        cq.set_completion_handler(pump_of(&self.itself));
        let pump = pump_of(&self.itself);
        cq.set_event_handler(move |_| pump());
        Ok(cq.arm(Notify::Any)?)
    }

    /// Runs `change` under the lock, and then wakes those whose transactions it ended.
    fn with_state<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock(self.site.framework().scheduler());
        let result = change(&mut state);
        let mut wakers = Vec::new();
        while let Some((id, outcome)) = state.exchange.next_outcome() {
            if let Some(waiter) = state.waiters.get_mut(&id) {
                waiter.outcome = Some(outcome);
                wakers.extend(waiter.waker.take());
            }
        }
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    fn kick(&self) {
        self.kick.set_deadline(Duration::ZERO);
    }

    pub fn keys(&self) -> Keys {
        self.with_state(|state| state.keys)
    }

    pub fn set_keys(&self, keys: Keys) {
        self.with_state(|state| state.keys = keys);
    }

    pub fn check_open(&self) -> Result<(), Error> {
        self.with_state(|state| state.closed.map_or(Ok(()), Err))
    }

    pub fn seat(&self, seat: Seat, client: &Weak<ClientState>) -> Result<(), Error> {
        self.check_open()?;
        self.with_state(|state| state.roster.add(seat, client))
    }

    /// Begins a transaction. Its outcome is kept until it is [released](Self::release).
    pub fn begin(
        &self,
        purpose: Purpose,
        to: &Address,
        message: Message,
        retry: Retry,
        tally: &Arc<Tally>,
    ) -> Result<Id, Error> {
        if message.is_raw() != (self.framing == Framing::Raw) {
            return Err(Error::InvalidArgument(
                "raw messages and raw queue pairs go only with each other",
            ));
        }
        if !message.is_raw() && message.mad().class().is_subnet() != self.is_smi() {
            return Err(Error::InvalidArgument(
                "subnet management and QP0 go only with each other",
            ));
        }
        let now = self.site.now();
        let id = self.with_state(|state| {
            state.closed.map_or(Ok(()), Err)?;
            let exchange = &mut state.exchange;
            let id = exchange.begin(now, purpose, to, message, retry, tally)?;
            state.waiters.insert(id, Waiter::default());
            Ok::<_, Error>(id)
        })?;
        self.kick();
        Ok(id)
    }

    pub fn poll(&self, id: Id, waker: &Waker) -> Poll<Outcome> {
        // Cloned and dropped outside the lock, because both run an executor's code.
        let mut waker = Some(waker.clone());
        self.with_state(|state| {
            let waiter = state.waiters.entry(id).or_default();
            core::mem::swap(&mut waiter.waker, &mut waker);
            let outcome = waiter.outcome.take().or(state.closed.map(Err));
            outcome.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Nobody waits for a transaction any more. With `cancel`, it does not go on either.
    pub fn release(&self, id: Id, cancel: bool) {
        let now = self.site.now();
        let _waiter = self.with_state(|state| {
            let waiter = state.waiters.remove(&id);
            if cancel {
                state.exchange.cancel(now, id);
            }
            waiter
        });
        if cancel {
            self.kick();
        }
    }

    /// Fails all who wait, and lets go of the queue pair and the handlers.
    pub fn close(&self, error: Error) {
        let (_queue, clients, wakers) = self.with_state(|state| {
            state.closed.get_or_insert(error);
            let waiters = state.waiters.values_mut();
            let wakers = Vec::from_iter(waiters.filter_map(|waiter| waiter.waker.take()));
            (state.queue.take(), state.roster.take_all(), wakers)
        });
        self.alarm.cancel();
        for client in clients.iter().filter_map(Weak::upgrade) {
            client.replace_handler(None);
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    fn is_smi(&self) -> bool {
        matches!(self.transport, Transport::Smi { .. })
    }
}

fn pump_of(channel: &Weak<Channel>) -> impl Fn() + Send + Sync + use<> {
    let channel = channel.clone();
    move || {
        if let Some(channel) = channel.upgrade() {
            channel.pump();
        }
    }
}
