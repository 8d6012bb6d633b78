//! The transactions of one queue pair, as a state machine: datagrams and the time go in, and
//! datagrams, outcomes and the next deadline come out.

mod ended;
mod key;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::time::Duration;

use ibtl_wire::mad::{Mad, Method, RmppStatus, Status};

use ended::Ended;
use key::Key;
use table::Table;
pub(crate) use table::{Id, SLOTS};
use transaction::{Effects, Next, Transaction};
pub(crate) use transaction::{Outcome, Purpose};

use crate::counters::{Count, Tally};
use crate::rmpp::{self, Packet};
use crate::{Address, Error, Limits, Message, Received, Retry};

/// A datagram to send.
pub(crate) struct Transmit {
    pub to: Address,
    pub datagram: Message,
    /// The transaction to tell, by [`Exchange::on_sent`], what became of it.
    pub id: Option<Id>,
}

pub(crate) struct Exchange {
    limits: Limits,
    has_rmpp: bool,
    port_tally: Arc<Tally>,
    table: Table,
    ended: Ended,
    /// ACKs and agents' answers. Peers ask again for what a full queue loses.
    /// Each has its turn among the transactions, so an ACK leaves before the response that follows
    /// it, and a flood starves neither.
    replies: VecDeque<(u64, Address, Message)>,
    outcomes: VecDeque<(Id, Outcome)>,
}

impl Exchange {
    pub fn new(now: Duration, limits: Limits, has_rmpp: bool, port_tally: Arc<Tally>) -> Self {
        Self {
            limits,
            has_rmpp,
            port_tally,
            table: Table::new(now),
            ended: Ended::default(),
            replies: VecDeque::new(),
            outcomes: VecDeque::new(),
        }
    }

    /// Begins to send `message`. A request, or a transfer that answers none, gets a fresh ID.
    pub fn begin(
        &mut self,
        now: Duration,
        purpose: Purpose,
        to: &Address,
        message: Message,
        retry: Retry,
        tally: &Arc<Tally>,
    ) -> Result<Id, Error> {
        self.check(purpose, &message)?;
        let is_response = message.mad().method().is_response();
        let request = self.ended.get(now, &Key::outgoing(to, message.mad()));
        let window = request.filter(|_| is_response).map(|it| it.response_window);

        let mut transaction = Transaction::new(now, purpose, *to, message, retry, tally.clone());
        transaction.begin(window.unwrap_or(1));
        let id = self.table.insert(transaction, &self.limits)?;
        if purpose == Purpose::Ask {
            tally.add(Count::Request);
        }
        Ok(id)
    }

    fn check(&self, purpose: Purpose, message: &Message) -> Result<(), Error> {
        let (len, limit) = (message.data().len(), self.limits.max_message);
        let mad = message.mad();
        if purpose == Purpose::Ask && (message.is_raw() || mad.method().response().is_none()) {
            Err(Error::InvalidArgument("nothing answers that method"))
        } else if !message.is_segmented() {
            Ok(())
        } else if !self.has_rmpp || !mad.class().has_rmpp() {
            Err(Error::InvalidArgument(
                "the class or the queue pair has no RMPP",
            ))
        } else if len > limit {
            Err(Error::TooLong { len, limit })
        } else {
            Ok(())
        }
    }

    /// Ends a transaction that nobody waits for any more.
    pub fn cancel(&mut self, now: Duration, id: Id) {
        self.step(now, id, |transaction, _| {
            let error = Error::Aborted(RmppStatus::UNSPECIFIED);
            transaction.give_up(RmppStatus::UNSPECIFIED, error)
        });
    }

    /// Queues a datagram that belongs to no transaction.
    pub fn reply(&mut self, to: &Address, mad: Mad) {
        if self.replies.len() < 2 * self.limits.receives {
            self.replies
                .push_back((self.table.next_serial(), *to, mad.into()));
        } else {
            self.port_tally.add(Count::SendError);
        }
    }

    /// Takes a datagram, and returns the unsolicited message that it is or completes. `listener`
    /// is the tally of the client that would take such a message, if there is one.
    pub fn on_datagram(
        &mut self,
        now: Duration,
        from: &Address,
        mad: &Mad,
        listener: Option<&Arc<Tally>>,
    ) -> Option<Received> {
        let packet = match self.has_rmpp {
            true => Packet::of(mad),
            false => Packet::Plain,
        };
        let key = Key::incoming(from, mad);
        if packet == Packet::Data
            && let Some(remains) = self.ended.get(now, &key)
        {
            let ack = remains.last_ack.answering(mad);
            self.port_tally.add(Count::Received);
            self.reply(from, ack);
            return None;
        }
        let Some(id) = self.table.find(&key) else {
            return self.on_stray(now, from, mad, packet, listener);
        };
        self.step(now, id, |transaction, limits| {
            transaction.tally.add(Count::Received);
            // This also keeps a repeated request from the client that is answering it.
            if !transaction.accepts(from, mad, packet) {
                return Effects::default();
            }
            transaction.on_datagram(now, from, mad, packet, limits)
        })
    }

    /// A datagram of no open transaction.
    fn on_stray(
        &mut self,
        now: Duration,
        from: &Address,
        mad: &Mad,
        packet: Packet,
        listener: Option<&Arc<Tally>>,
    ) -> Option<Received> {
        // A trap's repression is sent to the agent, whether or not that waits for it.
        let is_response = mad.method().is_response() && mad.method() != Method::TRAP_REPRESS;
        let listener = listener.filter(|_| !is_response);
        listener.unwrap_or(&self.port_tally).add(Count::Received);
        let begins = packet == Packet::Data && mad.is_first_segment();
        match (packet, listener) {
            (Packet::Plain, Some(_)) => {
                let (from, message) = (*from, mad.clone().into());
                return Some(Received { from, message });
            }
            (Packet::Data, Some(tally)) if begins && !mad.method().is_response() => {
                return self.listen(now, from, mad, tally);
            }
            (Packet::Data, _) if is_response => self.halt(from, mad, Error::TimedOut),
            (Packet::Faulty(status), Some(_)) => self.halt(from, mad, Error::BadTransfer(status)),
            (Packet::Ack(ack), _) if ack.segment == 0 => {
                if let Some(request) = self.ended.get(now, &Key::incoming(from, mad)) {
                    request.response_window = ack.window;
                }
            }
            (_, None) if (packet == Packet::Plain || begins) && is_owed_an_answer(mad) => {
                let mut refusal = mad.response(Status::UNSUPPORTED_ATTRIBUTE);
                refusal.clear_rmpp();
                self.port_tally.add(Count::Unserved);
                self.reply(from, refusal);
            }
            _ => self.port_tally.add(Count::Dropped),
        }
        None
    }

    fn listen(
        &mut self,
        now: Duration,
        from: &Address,
        first: &Mad,
        tally: &Arc<Tally>,
    ) -> Option<Received> {
        let (message, retry) = (first.clone().into(), Retry::default());
        let listener = Transaction::new(now, Purpose::Listen, *from, message, retry, tally.clone());
        match self.table.insert(listener, &self.limits) {
            Ok(id) => self.step(now, id, |transaction, limits| {
                transaction.on_datagram(now, from, first, Packet::Data, limits)
            }),
            Err(error) => {
                self.halt(from, first, error);
                None
            }
        }
    }

    fn halt(&mut self, from: &Address, cause: &Mad, error: Error) {
        self.port_tally.add(Count::TransferError);
        self.reply(from, rmpp::halt_answering(cause, error));
    }

    /// The card has sent a transaction's datagram, or could not.
    pub fn on_sent(&mut self, now: Duration, id: Id, result: Result<(), Error>) {
        self.step(now, id, |transaction, _| match result {
            Ok(()) if transaction.is_posted() => Effects::end(Ok(None)),
            Ok(()) => Effects::default(),
            Err(error) => {
                transaction.tally.add(Count::SendError);
                // A flush says nothing of this datagram, so one that awaits an answer was only lost.
                let is_lost = error == Error::Send(ibtl_core::Status::Flushed);
                match is_lost && !transaction.is_posted() {
                    true => Effects::default(),
                    false => Effects::end(Err(error)),
                }
            }
        });
    }

    /// The queue pair has gone with the datagrams that it held. Those that await an answer go on as
    /// after any loss.
    pub fn on_sends_lost(&mut self, now: Duration, error: Error) {
        for id in self.table.posted() {
            self.on_sent(now, id, Err(error));
        }
    }

    pub fn on_timeout(&mut self, now: Duration) {
        while let Some((_, id)) = self.table.earliest().filter(|&(due, _)| due <= now) {
            self.step(now, id, |transaction, _| transaction.on_timeout(now));
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.table.earliest().map(|(due, _)| due)
    }

    pub fn next_transmit(&mut self, now: Duration) -> Option<Transmit> {
        let reply_turn = self.replies.front().map_or(u64::MAX, |reply| reply.0);
        while let Some(id) = self.table.take_turn_before(reply_turn) {
            let transaction = self.table.get(id)?;
            if let Some(datagram) = transaction.next_datagram(now) {
                transaction.tally.add(Count::Sent);
                let to = transaction.peer;
                self.table.reindex(id);
                let id = Some(id);
                return Some(Transmit { to, datagram, id });
            }
        }
        let (_, to, datagram) = self.replies.pop_front()?;
        self.port_tally.add(Count::Sent);
        let id = None;
        Some(Transmit { to, datagram, id })
    }

    pub fn next_outcome(&mut self) -> Option<(Id, Outcome)> {
        self.outcomes.pop_front()
    }

    /// Gives a transaction an event and carries out what follows. Returns what a listener has heard.
    fn step(
        &mut self,
        now: Duration,
        id: Id,
        event: impl FnOnce(&mut Transaction, &Limits) -> Effects,
    ) -> Option<Received> {
        let transaction = self.table.get(id)?;
        // A redirect changes both.
        let (peer, key) = (transaction.peer, transaction.key());
        let effects = event(transaction, &self.limits);
        let mut heard = None;
        match effects.next {
            Next::Continue => self.table.reindex(id),
            Next::Restart => self.table.restart(id),
            Next::End(outcome) => {
                match transaction.purpose {
                    Purpose::Listen => heard = outcome.ok().flatten(),
                    _ => self.outcomes.push_back((id, outcome)),
                }
                self.table.remove(id);
            }
        }
        if let (Some(key), Some(last_ack)) = (key, effects.received) {
            self.ended.insert(now, key, last_ack);
        }
        if let Some(reply) = effects.reply {
            self.reply(&peer, *reply);
        }
        heard
    }
}

/// A trap or a report that nobody takes is simply not acknowledged.
fn is_owed_an_answer(mad: &Mad) -> bool {
    mad.method().response().is_some() && !matches!(mad.method(), Method::TRAP | Method::REPORT)
}
