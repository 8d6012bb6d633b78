//! Moving datagrams between the card, the transactions, the port's agents and the clients.
//!
//! Only deferred work runs this, so it never runs twice at once, and it may wait for firmware.

use alloc::boxed::Box;
use core::time::Duration;

use ibtl_core::{Notify, Transport};
use ibtl_wire::Lid;
use ibtl_wire::mad::{Class, Mad};

use super::directed::{self, Departure};
use super::queue::{Done, Queue};
use super::{Arrival, Channel};
use crate::client::Listener;
use crate::counters::Count;
use crate::exchange::{Id, Transmit};
use crate::port::agents::{self, Verdict};
use crate::{Address, Error, Framing, Received};

/// The steps of one run, so that a flood cannot hold deferred work. Each takes a completion and
/// sends up to two datagrams: a reply, and one of our own.
const BUDGET: usize = 128;

/// When a queue pair that could not be repaired is next made anew. The pause doubles with each failure.
#[derive(Default)]
pub(super) struct Reopening {
    time: Duration,
    pause: Duration,
}

impl Reopening {
    const SHORTEST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(10);

    fn put_off(&mut self, now: Duration) {
        self.pause = (2 * self.pause).clamp(Self::SHORTEST, Self::LONGEST);
        self.time = now.saturating_add(self.pause);
    }
}

impl Channel {
    pub(super) fn pump(&self) {
        let mut queue = self.with_state(|state| state.queue.take());
        if let Err(error) = self.work(&mut queue) {
            queue = None;
            self.fail(error);
        }
        let deadline = self.with_state(|state| {
            state.closed.is_none().then(|| state.queue = queue.take())?;
            let reopening = state.queue.is_none().then_some(state.reopening.time);
            state.exchange.deadline().into_iter().chain(reopening).min()
        });
        match deadline {
            Some(deadline) => self.alarm.set_deadline(deadline),
            None => self.alarm.cancel(),
        }
    }

    fn work(&self, queue: &mut Option<Box<Queue>>) -> Result<(), Error> {
        let is_due = |now| self.with_state(|it| it.closed.is_none() && it.reopening.time <= now);
        if queue.is_none() && is_due(self.site.now()) {
            let fresh = queue.insert(Box::new(Queue::open(
                &self.site,
                self.transport,
                self.keys(),
            )?));
            self.serve(&fresh.cq)?;
            self.with_state(|state| state.reopening = Reopening::default());
        }
        match queue {
            Some(queue) => {
                if self.run(queue)? {
                    self.kick();
                }
            }
            None => self.expire(),
        }
        Ok(())
    }

    /// QP0 and QP1 are made anew, for as long as the adapter lives. An alternate queue pair would have
    /// another number, so its owner must learn of the failure.
    fn fail(&self, error: Error) {
        use ibtl_core::Error::{AdapterFailed, AdapterGone};

        let (guid, port, now) = (self.site.hca().guid(), self.site.number, self.site.now());
        log::warn!("adapter {guid}: a management queue pair of port {port} has failed: {error}");
        match (self.transport, error) {
            (Transport::Ud, _) => self.close(error),
            (_, Error::Verb(AdapterGone | AdapterFailed { .. })) => self.site.close(error),
            _ => self.with_state(|state| {
                state.reopening.put_off(now);
                state.exchange.on_sends_lost(now, error);
            }),
        }
    }

    /// Returns whether work may be left.
    fn run(&self, queue: &mut Queue) -> Result<bool, Error> {
        let mut armed = false;
        for _ in 0..BUDGET {
            let completion = queue.cq.poll_one()?;
            let mut worked = completion.is_some();
            if let Some(completion) = completion {
                self.on_done(queue.settle(&self.site, self.keys(), completion));
            } else {
                let flushed = queue.repair(&self.site, self.keys())?;
                flushed.into_iter().for_each(|done| self.on_done(done));
                // After the completions, so that an answer that has come is not taken for silence.
                self.expire();
            }
            worked |= self.transmit(queue) | self.transmit(queue);
            if !worked && armed {
                return Ok(false);
            } else if !worked {
                queue.cq.arm(Notify::Any)?;
                armed = true;
            }
        }
        self.expire();
        Ok(true)
    }

    fn expire(&self) {
        let now = self.site.now();
        self.with_state(|state| state.exchange.on_timeout(now));
    }

    fn on_done(&self, done: Done) {
        match done {
            Done::Sent(id, result) => self.on_sent(id, result),
            Done::Received(arrival) => self.receive(arrival),
            Done::Lost => self.site.tally.add(Count::Dropped),
        }
    }

    fn on_sent(&self, id: Option<Id>, result: Result<(), Error>) {
        let now = self.site.now();
        match id {
            Some(id) => self.with_state(|state| state.exchange.on_sent(now, id, result)),
            None if result.is_err() => self.site.tally.add(Count::SendError),
            None => {}
        }
    }

    /// Sends the next datagram, and returns whether there was one and room for it.
    fn transmit(&self, queue: &mut Queue) -> bool {
        let now = self.site.now();
        let next = self.with_state(|state| {
            let may_send = queue.can_send() && state.closed.is_none();
            may_send.then(|| state.exchange.next_transmit(now))?
        });
        let Some(mut next) = next else { return false };
        match self.route(&mut next) {
            Ok(()) if next.to.is_loopback() => {
                self.on_sent(next.id, Ok(()));
                self.receive(Arrival {
                    from: Address::loopback(),
                    datagram: next.datagram,
                    sender: None,
                });
            }
            routed => {
                let bytes = next.datagram.datagram();
                let posted = routed.and_then(|()| queue.send(&self.site, &next.to, bytes, next.id));
                if let Err(error) = posted {
                    log::debug!("a datagram to LID {} was not sent: {error}", next.to.lid());
                    self.on_sent(next.id, posted);
                }
            }
        }
        true
    }

    /// Starts a directed-route datagram on its way.
    fn route(&self, transmit: &mut Transmit) -> Result<(), Error> {
        let mad = transmit.datagram.mad_mut();
        if !self.is_smi() || mad.class() != Class::SUBNET_DIRECTED {
            return Ok(());
        }
        mad.set_returning(mad.method().is_response());
        let departure = directed::depart(mad, self.site.number);
        let astray = Error::InvalidArgument("the directed route does not begin at this port");
        match departure.ok_or(astray)? {
            Departure::Link => transmit.to = Address::directed(),
            Departure::Local => transmit.to = Address::loopback(),
            Departure::ByLid => {}
        }
        Ok(())
    }

    fn receive(&self, mut arrival: Arrival) {
        let verdict = match self.admit(&mut arrival) {
            None => Verdict::Drop,
            Some(()) if self.transport == Transport::Ud => Verdict::Pass,
            Some(()) => agents::consider(&self.site, &arrival),
        };
        let tally = &self.site.tally;
        match verdict {
            // LID 0 from a link must not pass for the loopback address.
            Verdict::Pass if arrival.sender.is_none() || !arrival.from.is_loopback() => {
                return self.dispatch(arrival);
            }
            Verdict::Send(to, mad) => self.with_state(|state| state.exchange.reply(&to, *mad)),
            Verdict::Taken => {}
            Verdict::Pass | Verdict::Drop => tally.add(Count::Dropped),
        }
        tally.add(Count::Received);
    }

    /// Checks a datagram's common header, and ends its directed route.
    fn admit(&self, arrival: &mut Arrival) -> Option<()> {
        if self.framing == Framing::Raw {
            return Some(());
        }
        let is_whole = arrival.datagram.datagram().len() == Mad::SIZE;
        let mad = arrival.datagram.mad_mut();
        let fits = mad.base_version() == Mad::VERSION && mad.class().is_subnet() == self.is_smi();
        (is_whole && fits).then_some(())?;
        if mad.class() == Class::SUBNET_DIRECTED {
            directed::arrive(mad, self.site.number)?;
            // A sender that has no LID yet.
            if arrival.sender.is_some() && arrival.from.is_loopback() {
                arrival.from.vector.lid = Lid::PERMISSIVE;
            }
        }
        Some(())
    }

    fn dispatch(&self, arrival: Arrival) {
        let Arrival { from, datagram, .. } = arrival;
        let client = self.with_state(|state| state.roster.find(datagram.mad()));
        let listener = client.and_then(|client| Listener::of(&client));
        let tally = listener.as_ref().map(Listener::tally);
        let received = if self.framing == Framing::Raw {
            tally.unwrap_or(&self.site.tally).add(Count::Received);
            let message = datagram;
            Some(Received { from, message })
        } else {
            let (now, mad) = (self.site.now(), datagram.mad());
            self.with_state(|state| state.exchange.on_datagram(now, &from, mad, tally))
        };
        if let (Some(listener), Some(received)) = (listener, received) {
            listener.deliver(received);
        }
    }
}
