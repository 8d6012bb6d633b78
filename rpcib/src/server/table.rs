//! The connections of an adapter's servers, their calls in progress, and what each completion does to them.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::pin::pin;

use ibtl_core::{Completion, Lid, Opcode, Qp, SendRequest};
use slab::Slab;

use super::Responder;
use super::job::{Arrival, Job};
use super::link::{Link, Visitor};
use crate::Error;
use crate::credit::Grant;
use crate::header::Prefix;
use crate::pool::Pool;
use crate::program::at_once;
use crate::site::Site;
use crate::xdr::Encoder;

/// Beyond its first call, one connection gets no more than this fraction of the server's memory.
const MEMORY_SHARES: usize = 4;
/// The same, for all the connections of one port.
const PORT_SHARES: usize = 2;

/// A receive bears the index of its link as its id, and any other request that of its job.
pub(super) struct Table {
    site: Arc<Site>,
    responder: Weak<Responder>,
    pool: Pool,
    pub links: Slab<Link>,
    jobs: Vec<Job>,
    idle_jobs: Vec<usize>,
    /// The cost of all jobs.
    memory: usize,
    /// The same, for each port that has any.
    memory_by_port: BTreeMap<Lid, usize>,
    /// Links whose next call waits for memory, in order, each with that call's cost.
    starved: VecDeque<(usize, usize)>,
}

impl Table {
    pub fn new(site: Arc<Site>, pool: Pool, responder: Weak<Responder>) -> Self {
        let (jobs, idle_jobs, starved) = Default::default();
        Self {
            site,
            responder,
            pool,
            links: Slab::new(),
            jobs,
            idle_jobs,
            memory: 0,
            memory_by_port: BTreeMap::new(),
            starved,
        }
    }

    /// The link that a full table gives up for one from `lid`: the longest without a call at work, of the port
    /// that has the most. So a port that connects and falls silent shuts no other out.
    pub fn displaceable(&self, lid: Lid) -> Option<usize> {
        if self.links.len() < self.site.limits.server.connections {
            return None;
        }
        let mut counts = BTreeMap::from([(lid, 0usize)]);
        for (_, link) in &self.links {
            *counts.entry(link.visitor.lid).or_default() += 1;
        }
        let count = |link: &Link| counts[&link.visitor.lid];
        let links = self.links.iter();
        let spare = links.filter(|(_, it)| !it.is_at_work() && count(it) > counts[&lid] + 1);
        let (index, _) = spare.min_by_key(|(_, it)| (Reverse(count(it)), it.progress))?;
        Some(index)
    }

    /// Reserves a connection's first credit, and posts its receive.
    pub fn add_link(
        &mut self,
        visitor: Visitor,
        create_qp: impl FnOnce() -> Result<Qp, Error>,
    ) -> Result<(usize, Qp), Error> {
        let grant = Grant::open(&mut self.pool.ledger).ok_or(Error::TooManyConnections)?;
        let index = self.links.vacant_key();
        let qp = match create_qp().and_then(|qp| self.pool.post_receive(&qp, index).map(|()| qp)) {
            Ok(qp) => qp,
            Err(error) => {
                grant.close(&mut self.pool.ledger);
                return Err(error);
            }
        };
        self.links.insert(Link::new(qp.clone(), visitor, grant));
        Ok((index, qp))
    }

    pub fn establish(&mut self, index: usize) {
        let link = &mut self.links[index];
        (link.is_established, link.progress) = (true, self.site.framework().now());
        self.begin_calls(index);
    }

    /// Forgets a link of which no completion will be taken any more.
    pub fn remove_link(&mut self, index: usize) {
        for id in 0..self.jobs.len() {
            if self.jobs[id].link == Some(index) {
                self.finish(id, index);
            }
        }
        let link = self.links.remove(index);
        link.arrivals.into_iter().for_each(|it| self.pool.put(it));
        link.grant.close(&mut self.pool.ledger);
        self.starved.retain(|it| it.0 != index);
        self.feed_starved();
    }

    pub fn complete(&mut self, completion: Completion) {
        let (id, opcode) = (completion.id() as usize, completion.opcode());
        let index = if opcode.is_receive() {
            Some(id)
        } else {
            self.jobs[id].link
        };
        let Some((index, link)) = index.and_then(|it| Some((it, self.links.get_mut(it)?))) else {
            return;
        };
        if !completion.is_success() {
            link.cut(&completion.status());
        }
        let buffer = completion.into_buffer();
        if opcode.is_receive() {
            link.arrivals.push_back(buffer);
        } else {
            link.progress = self.site.framework().now();
            match opcode {
                Opcode::Send => self.pool.put(buffer),
                _ => self.jobs[id].moving().restore(buffer),
            }
            self.jobs[id].posted -= 1;
            self.advance(id, index);
            self.feed_starved();
        }
        self.begin_calls(index);
    }

    /// Lets the links that wait for memory go on, in order, until one has to wait longer.
    fn feed_starved(&mut self) {
        while let Some((place, index, cost)) = self.next_starved() {
            if cost > self.site.limits.server_memory - self.memory && !self.links[index].is_cut {
                return;
            }
            self.starved.remove(place);
            self.links[index].is_starved = false;
            self.begin_call(index, cost);
            self.begin_calls(index);
        }
    }

    /// The place, index and cost of the first whose port is not held back by its share. The links of
    /// one port keep their order, or its small calls would starve a large one.
    fn next_starved(&self) -> Option<(usize, usize, usize)> {
        let mut held_back = Vec::new();
        for (place, &(index, cost)) in self.starved.iter().enumerate() {
            let link = &self.links[index];
            if held_back.contains(&link.visitor.lid) {
                continue;
            } else if !self.exceeds_port_share(link, cost) {
                return Some((place, index, cost));
            }
            held_back.push(link.visitor.lid);
        }
        None
    }

    /// Whether a new call of `link` has to queue up for its memory.
    fn must_wait(&self, link: &Link, cost: usize) -> bool {
        let is_of_its_port = |it: &(usize, usize)| self.links[it.0].visitor.lid == link.visitor.lid;
        cost > self.site.limits.server_memory - self.memory
            || self.exceeds_port_share(link, cost)
            || self.starved.iter().any(is_of_its_port)
            || self.next_starved().is_some()
    }

    fn exceeds_port_share(&self, link: &Link, cost: usize) -> bool {
        let held = self.memory_by_port.get(&link.visitor.lid);
        held.is_some_and(|held| held + cost > self.site.limits.server_memory / PORT_SHARES)
    }

    fn cost(&self, call: &[u8]) -> usize {
        let limits = &self.site.limits;
        let cost = Arrival::parse(call, limits.max_message).map_or(0, |it| it.cost());
        cost.min(limits.server_memory)
    }

    /// Begins the calls that have come, as far as send buffers and memory allow.
    fn begin_calls(&mut self, index: usize) {
        let budget = self.site.limits.server_memory;
        while let link = &self.links[index]
            && let Some(call) = link.arrivals.front()
            && link.is_established
            && !(link.is_cut || link.is_starved)
        {
            if !Prefix::needs_answer(call) {
                let link = &mut self.links[index];
                link.arrivals
                    .pop_front()
                    .into_iter()
                    .for_each(|it| self.pool.put(it));
                self.pool
                    .post_receive(&link.qp, index)
                    .unwrap_or_else(|error| link.cut(&error));
                continue;
            }
            let cost = self.cost(call);
            let is_greedy =
                cost > 0 && link.memory > 0 && link.memory + cost > budget / MEMORY_SHARES;
            if is_greedy || !link.grant.can_begin() {
                return;
            }
            if cost > 0 && self.must_wait(link, cost) {
                self.links[index].is_starved = true;
                return self.starved.push_back((index, cost));
            }
            self.begin_call(index, cost);
        }
    }

    fn begin_call(&mut self, index: usize, cost: usize) {
        let link = &mut self.links[index];
        // A link may have given a credit back while it waited for memory.
        let can_begin = !link.is_cut && link.grant.can_begin();
        let Some(call) = link.arrivals.pop_front_if(|_| can_begin) else {
            return;
        };
        link.start_clock(self.site.framework().now());
        link.grant.begin();
        link.memory += cost;
        self.memory += cost;
        if cost > 0 {
            *self.memory_by_port.entry(link.visitor.lid).or_default() += cost;
        }
        let id = self.idle_jobs.pop().unwrap_or_else(|| {
            self.jobs.push(Job::default());
            self.jobs.len() - 1
        });
        let job = &mut self.jobs[id];
        (job.link, job.cost) = (Some(index), cost);
        job.begin(&self.site, call);
        self.advance(id, index);
    }

    fn advance(&mut self, id: usize, index: usize) {
        if self.links[index].is_cut || self.jobs[id].posted > 0 {
            return;
        }
        match self.step(id, index) {
            Err(error) => self.links[index].cut(&error),
            Ok(()) if self.jobs[id].posted == 0 && self.jobs[id].task.is_none() => {
                self.finish(id, index)
            }
            Ok(()) => {}
        }
    }

    /// Runs the handler of a job whose Read chunks have come, or gives it a task if it may wait.
    fn handle(&mut self, id: usize, index: usize) -> Result<(), Error> {
        let (job, link) = (&mut self.jobs[id], &mut self.links[index]);
        let Visitor {
            service,
            address,
            sizes,
            ..
        } = &link.visitor;
        if service.is_stopped() {
            return Err(Error::Disconnected(ibcm::Error::Closed));
        }
        let Some(call) = job.call.take() else {
            return Ok(());
        };
        if job.may_wait(&self.site, &service.programs, &call) {
            // The task has none of the pool's buffers, so that it can be dropped at any moment.
            let (message, mut reply) = (call.to_vec(), vec![0; sizes.send]);
            let (site, responder) = (Arc::clone(&self.site), self.responder.clone());
            let (service, address, mut delegate) = (Arc::clone(service), *address, job.delegate());
            job.task = Some(self.site.framework().spawn(async move {
                let len = delegate
                    .answer(&site, &service.programs, address, &message, &mut reply)
                    .await;
                if let Some(responder) = responder.upgrade() {
                    responder.with(|table| table.resume(id, index, delegate, &reply[..len]));
                }
            }));
            link.handling += 1;
            self.pool.put(call);
            return Ok(());
        }
        let answered = self.pool.take(id).map(|mut reply| {
            let programs = &service.programs;
            let room = &mut reply[..sizes.send];
            let len = at_once(pin!(
                job.answer(&self.site, programs, *address, &call, room)
            ));
            (len, reply)
        });
        self.pool.put(call);
        let (len, reply) = answered?;
        let reply = job.reply.insert(reply);
        Ok(reply.set_len(len.ok_or(Error::InvalidArgument("a prompt handler has waited"))?)?)
    }

    /// Goes on with a job whose handler has had to wait.
    fn resume(&mut self, id: usize, index: usize, delegate: Job, reply: &[u8]) {
        let (job, link) = (&mut self.jobs[id], &mut self.links[index]);
        link.start_clock(self.site.framework().now());
        link.handling -= 1;
        job.take_back(delegate);
        let buffer = self.pool.take(id);
        let written = buffer.and_then(|it| Ok(job.reply.insert(it).assign(reply)?));
        written.unwrap_or_else(|error| link.cut(&error));
        self.advance(id, index);
    }

    /// Posts what comes next: a read, a write, or the last write with the reply.
    fn step(&mut self, id: usize, index: usize) -> Result<(), Error> {
        if self.jobs[id].transfers.is_empty() && self.jobs[id].call.is_some() {
            self.handle(id, index)?;
        }
        let (job, link) = (&mut self.jobs[id], &mut self.links[index]);
        if let Some(transfer) = job.next_transfer() {
            let buffer = job.moving().lend(id as u64)?;
            let request = match job.call {
                Some(_) => SendRequest::read(buffer, transfer.remote),
                None => SendRequest::write(buffer, transfer.remote),
            };
            link.qp
                .post_send(request.part(transfer.part))
                .map_err(|refused| {
                    job.moving().restore(refused.value.into_buffer());
                    refused.error
                })?;
            job.posted += 1;
        }
        if !job.transfers.is_empty() || job.reply.is_none() {
            return Ok(());
        }
        for _ in 0..link.grant.answer(&mut self.pool.ledger, job.prefix.credits) {
            self.pool.post_receive(&link.qp, index)?;
        }
        if let Some(mut reply) = job.reply.take() {
            Encoder::new(&mut reply).put(Prefix {
                credits: link.grant.granted(),
                ..job.prefix
            });
            link.qp
                .post_send(SendRequest::send(reply))
                .map_err(|refused| {
                    self.pool.put(refused.value.into_buffer());
                    refused.error
                })?;
            job.posted += 1;
        }
        Ok(())
    }

    fn finish(&mut self, id: usize, index: usize) {
        let (job, link) = (&mut self.jobs[id], &mut self.links[index]);
        job.call
            .take()
            .into_iter()
            .chain(job.reply.take())
            .for_each(|it| self.pool.put(it));
        job.clear();
        link.grant.finish(&mut self.pool.ledger);
        link.memory -= job.cost;
        self.memory -= job.cost;
        if let Entry::Occupied(mut held) = self.memory_by_port.entry(link.visitor.lid) {
            *held.get_mut() -= job.cost;
            if *held.get() == 0 {
                held.remove();
            }
        }
        self.idle_jobs.push(id);
    }
}
