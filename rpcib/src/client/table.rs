//! Every call and connection of an adapter's clients. All here runs under one spin lock.

use alloc::collections::{BTreeMap, VecDeque};
use core::task::Waker;
use core::time::Duration;

use ibtl_core::{Buffer, Completion, Opcode, Qp, SendRequest, Task};
use slab::Slab;

use crate::credit::{Account, Window};
use crate::header::Prefix;
use crate::peer::Name;
use crate::pool::Pool;
use crate::sizes::Sizes;
use crate::{Error, Peer};

/// A receive bears the index of its link as its id, and any other request that of its call.
pub(super) struct Table {
    pub pool: Pool,
    pub links: Slab<Link>,
    pub by_name: BTreeMap<Name, usize>,
    pub calls: Slab<Record>,
    pub next_xid: u32,
    /// When the timer next looks for overdue calls.
    pub sweep: Option<Duration>,
    /// Why it takes no more completions, and so no more calls.
    pub failure: Option<ibtl_core::Error>,
    /// To be woken once the lock is let go.
    pub woken: VecDeque<Waker>,
}

/// The way to one peer. It outlasts a connection for as long as calls refer to it.
pub(super) struct Link {
    pub peer: Peer,
    pub open: Option<Open>,
    pub account: Account,
    /// Calls that wait for a credit, in order.
    pub queue: VecDeque<usize>,
    /// All the calls that refer to it.
    pub calls: usize,
    pub last_used: Duration,
    /// That of its task.
    pub waker: Option<Waker>,
    pub task: Option<Task>,
}

/// A connection that carries calls.
pub(super) struct Open {
    pub qp: Qp,
    pub sizes: Sizes,
    pub window: Window,
}

/// What a call has once it may be sent.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub xid: u32,
    pub sizes: Sizes,
}

/// One call. It lasts until its caller has gone, and the card and the server have finished with it.
#[derive(Default)]
pub(super) struct Record {
    pub link: usize,
    pub deadline: Duration,
    pub waker: Option<Waker>,
    /// With it comes a credit.
    pub turn: Option<Turn>,
    /// Its requests on the send queue.
    pub posted: usize,
    /// It has a receive posted.
    pub awaits_reply: bool,
    pub reply: Option<Buffer>,
    pub error: Option<Error>,
    pub is_released: bool,
}

impl Record {
    pub fn is_settled(&self) -> bool {
        self.posted == 0 && !self.awaits_reply
    }
}

impl Table {
    /// Gives waiting calls their turn, as far as the server's grant and the pool allow.
    pub fn admit(&mut self, index: usize) {
        let link = &mut self.links[index];
        let Some(open) = &mut link.open else { return };
        while let Some(&id) = link.queue.front()
            && open.window.has_room()
            && self.pool.ledger.take(&mut link.account)
        {
            link.queue.pop_front();
            let (xid, sizes) = (open.window.insert(&mut self.next_xid, id), open.sizes);
            self.calls[id].turn = Some(Turn { xid, sizes });
            self.woken.extend(self.calls[id].waker.take());
        }
    }

    /// Posts requests of a call, with a receive for its reply first if `message` is given.
    pub fn post(
        &mut self,
        id: usize,
        requests: impl IntoIterator<Item = SendRequest>,
        mut message: Option<Buffer>,
    ) {
        let call = &mut self.calls[id];
        let post = |qp: &Qp| {
            for request in requests {
                qp.post_send(request)?;
                call.posted += 1;
            }
            if message.is_some() {
                self.pool.post_receive(qp, call.link)?;
                call.awaits_reply = true;
            }
            if let Some(buffer) = message.take() {
                qp.post_send(SendRequest::send(buffer)).map_err(|refused| {
                    message = Some(refused.value.into_buffer());
                    refused.error
                })?;
                call.posted += 1;
            }
            Ok(())
        };
        let (index, is_live) = (call.link, call.error.is_none());
        let outcome = self.links[index]
            .open
            .as_ref()
            .filter(|_| is_live)
            .map(|open| &open.qp)
            .map(post);
        message.into_iter().for_each(|it| self.pool.put(it));
        if let Some(Err(error)) = outcome {
            self.cut(index, &error);
        }
    }

    pub fn complete(&mut self, completion: Completion) {
        let (id, opcode, status) = (
            completion.id() as usize,
            completion.opcode(),
            completion.status(),
        );
        let (is_success, buffer) = (completion.is_success(), completion.into_buffer());
        let index = if opcode.is_receive() {
            id
        } else {
            self.calls[id].link
        };
        if !is_success {
            self.cut(index, &Error::Broken(status));
        }
        if opcode.is_receive() {
            return self.receive(index, buffer);
        }
        if opcode == Opcode::Send {
            self.pool.put(buffer);
        }
        self.calls[id].posted -= 1;
        self.advance(id);
    }

    fn receive(&mut self, index: usize, buffer: Buffer) {
        let Some(open) = &mut self.links[index].open else {
            return self.pool.put(buffer);
        };
        let prefix = Prefix::of_reply(&buffer);
        let id = prefix.and_then(|it| open.window.find(it.xid));
        match prefix.zip(id.filter(|&id| self.calls[id].awaits_reply)) {
            Some((prefix, id)) => {
                open.window.remove(prefix.xid);
                open.window.grant(prefix.credits);
                (self.calls[id].awaits_reply, self.calls[id].reply) = (false, Some(buffer));
                self.advance(id);
                self.admit(index);
            }
            // It answers nothing, and has taken the receive of a reply that is still to come.
            None => {
                self.pool.put(buffer);
                if let Err(error) = self.pool.post_receive(&open.qp, index) {
                    self.cut(index, &error);
                }
            }
        }
    }

    /// Wakes the caller of a call that has settled, or forgets the call if its caller has gone.
    fn advance(&mut self, id: usize) {
        let call = &mut self.calls[id];
        if !call.is_settled() {
            return;
        }
        if !call.is_released {
            return self.woken.extend(call.waker.take());
        }
        let call = self.calls.remove(id);
        let link = &mut self.links[call.link];
        call.reply.into_iter().for_each(|it| self.pool.put(it));
        if let Some(turn) = call.turn {
            self.pool.ledger.give(&mut link.account);
            link.open
                .iter_mut()
                .for_each(|it| it.window.remove(turn.xid));
        }
        link.calls -= 1;
        if link.open.is_none() {
            self.woken.extend(link.waker.take());
        }
        self.admit(call.link);
    }

    /// The caller has gone. A call that was sent keeps its credit until the reply or its deadline.
    pub fn release(&mut self, id: usize) {
        let call = &mut self.calls[id];
        call.is_released = true;
        if call.turn.is_none() && call.error.is_none() {
            let queue = &mut self.links[call.link].queue;
            queue
                .iter()
                .position(|&it| it == id)
                .and_then(|it| queue.remove(it));
        }
        self.advance(id);
    }

    /// Ends the connection of a link, if it has one. Its task then recalls what is posted.
    pub fn cut(&mut self, index: usize, error: &Error) {
        let link = &mut self.links[index];
        if link.open.take().is_some() {
            self.woken.extend(link.waker.take());
            // Calls may have been sent, which a bare error of a verb would not tell their callers.
            let error = match error {
                Error::Verb(error) => &Error::Disconnected(ibcm::Error::Verb(*error)),
                _ => error,
            };
            self.fail_calls(index, error);
        }
    }

    pub fn fail_calls(&mut self, index: usize, error: &Error) {
        self.links[index].queue.clear();
        for (_, call) in self.calls.iter_mut().filter(|it| it.1.link == index) {
            call.error.get_or_insert_with(|| error.clone());
            self.woken.extend(call.waker.take());
        }
    }

    /// Settles the calls of a connection of which no completion will be taken any more.
    pub fn write_off(&mut self, index: usize) {
        for id in 0..self.calls.capacity() {
            if let Some(call) = self.calls.get_mut(id).filter(|it| it.link == index) {
                (call.posted, call.awaits_reply) = (0, false);
                self.advance(id);
            }
        }
    }

    /// Fails the calls that are overdue at `now`, and returns the next deadline.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        let is_overdue = |call: &Record| call.error.is_none() && call.deadline <= now;
        let mut stalled = alloc::vec::Vec::new();
        for (_, call) in self.calls.iter_mut().filter(|it| is_overdue(it.1)) {
            call.error = Some(Error::TimedOut);
            self.woken.extend(call.waker.take());
            stalled.extend((!call.is_settled()).then_some(call.link));
        }
        for (_, link) in &mut self.links {
            link.queue.retain(|&id| self.calls[id].error.is_none());
        }
        stalled
            .into_iter()
            .for_each(|index| self.cut(index, &Error::Stalled));
        let live = self.calls.iter().filter(|it| it.1.error.is_none());
        live.map(|it| it.1.deadline).min()
    }
}
