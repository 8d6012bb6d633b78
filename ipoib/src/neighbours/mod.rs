//! ARP, the cache of neighbours and their paths, and the packets that await either.
//!
//! It does no I/O. Its owner reports packets, paths and the time, and asks what to send, which path
//! to look up and when to call again. A path is any `P`. An idle cache sets no deadline: an entry's
//! age counts only when it is used.

#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::net::Ipv4Addr;
use core::time::Duration;

use ibtl_wire::{Gid, Lid, Qpn};

use crate::arp::{Arp, Station};
use crate::config::is_host;
use crate::{Config, LinkAddress};

/// How long an answer is believed.
const LIFETIME: Duration = Duration::from_secs(30);
/// RFC 1122 allows one request a second for each address.
pub(crate) const INTERVAL: Duration = Duration::from_secs(1);
/// More than Ethernet's usual 3, because the peer must look up a path before it can answer.
pub(crate) const REQUESTS: u32 = 5;

/// How many strangers one port may have, so that its requests alone cannot take the cache over.
const MOST_STRANGERS_PER_PORT: usize = 8;

/// Between our two announcements (RFC 5227). Switches may learn of a new member after the first.
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(2);

/// Something to send.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Transmit<P> {
    Broadcast(Arp),
    Reply(P, Arp),
    Packet(P, Qpn, Vec<u8>),
}

pub(crate) struct Neighbours<P> {
    own: Station,
    most_entries: usize,
    most_waiting: usize,
    entries: BTreeMap<Ipv4Addr, Entry<P>>,
    /// Includes all entries that have something to do, so that the others cost nothing.
    busy: BTreeSet<Ipv4Addr>,
    must_announce: bool,
    second_announcement: Option<Duration>,
    /// Who has asked, before taking our address, whether it is free (RFC 5227).
    prober: Option<Station>,
    dropped: u64,
}

struct Entry<P> {
    answer: Option<Answer>,
    path: Option<P>,
    inquiry: Option<Inquiry>,
    is_owed_reply: bool,
    /// It has asked for us, and we have never had a use for it.
    is_stranger: bool,
    waiting: VecDeque<Vec<u8>>,
    used: Duration,
}

/// What a neighbour's latest ARP packet showed.
#[derive(Clone, Copy)]
struct Answer {
    link: LinkAddress,
    lid: Lid,
    time: Duration,
}

struct Inquiry {
    requests: u32,
    is_due: bool,
    deadline: Duration,
}

impl<P> Entry<P> {
    fn has_mail(&self) -> bool {
        self.is_owed_reply || !self.waiting.is_empty()
    }

    fn is_busy(&self) -> bool {
        self.has_mail() || self.inquiry.is_some()
    }

    fn gid(&self) -> Option<Gid> {
        self.answer.map(|answer| answer.link.gid())
    }
}

impl<P: Clone> Neighbours<P> {
    pub fn new(config: &Config, link: LinkAddress) -> Self {
        let ip = config.address;
        Self {
            own: Station { link, ip },
            most_entries: config.neighbours,
            most_waiting: config.backlog,
            entries: BTreeMap::new(),
            busy: BTreeSet::new(),
            must_announce: false,
            second_announcement: None,
            prober: None,
            dropped: 0,
        }
    }

    pub fn own(&self) -> Station {
        self.own
    }

    /// How many packets it has given up.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// We have joined the group: tells everyone our address, and forgets the paths of before.
    pub fn on_join(&mut self, now: Duration, link: LinkAddress) {
        self.second_announcement = Some(now + ANNOUNCEMENT_INTERVAL);
        (self.own.link, self.must_announce) = (link, true);
        self.entries.values_mut().for_each(|it| it.path = None);
    }

    /// A neighbour's entry. A new one displaces the least recently used, but never a busy one.
    fn entry(&mut self, now: Duration, ip: Ipv4Addr) -> Option<&mut Entry<P>> {
        if self.entries.len() >= self.most_entries && !self.entries.contains_key(&ip) {
            let idle = self.entries.iter().filter(|(_, it)| !it.is_busy());
            let (&oldest, _) = idle.min_by_key(|(_, it)| it.used)?;
            self.remove(oldest);
        }
        let entry = self.entries.entry(ip).or_insert_with(|| Entry {
            answer: None,
            path: None,
            inquiry: None,
            is_owed_reply: false,
            is_stranger: true,
            waiting: VecDeque::new(),
            used: now,
        });
        entry.used = now;
        Some(entry)
    }

    fn remove(&mut self, ip: Ipv4Addr) {
        self.busy.remove(&ip);
        let lost = self.entries.remove(&ip).map_or(0, |it| it.waiting.len());
        self.dropped += lost as u64;
    }

    fn busy(&self) -> impl Iterator<Item = (Ipv4Addr, &Entry<P>)> {
        let entry = |ip| Some((ip, self.entries.get(&ip)?));
        self.busy.iter().copied().filter_map(entry)
    }

    /// Asks for an address, unless it is fresh or being asked for. Returns whether there was room.
    pub fn inquire(&mut self, now: Duration, ip: Ipv4Addr) -> bool {
        let Some(entry) = self.entry(now, ip) else {
            return false;
        };
        entry.is_stranger = false;
        if entry.inquiry.is_none() && entry.answer.is_none_or(|it| now >= it.time + LIFETIME) {
            entry.inquiry = Some(Inquiry {
                requests: 1,
                is_due: true,
                deadline: now + INTERVAL,
            });
            self.busy.insert(ip);
        }
        true
    }

    /// What an inquiry has found, once it has ended.
    pub fn outcome(&self, ip: Ipv4Addr) -> Option<Option<Gid>> {
        match self.entries.get(&ip) {
            Some(entry) => entry.inquiry.is_none().then(|| entry.gid()),
            None => Some(None),
        }
    }

    /// The way for a packet that can leave now. Otherwise it keeps a copy, or drops it. An old
    /// address serves while it is asked for again.
    pub fn route(&mut self, now: Duration, ip: Ipv4Addr, packet: &[u8]) -> Option<(P, Qpn)> {
        self.inquire(now, ip);
        let mut copy = Vec::new();
        match self.entries.get_mut(&ip) {
            Some(Entry {
                answer: Some(answer),
                path: Some(path),
                waiting,
                ..
            }) if waiting.is_empty() => return Some((path.clone(), answer.link.qpn())),
            Some(entry) if copy.try_reserve_exact(packet.len()).is_ok() => {
                copy.extend_from_slice(packet);
                entry.waiting.push_back(copy);
                self.busy.insert(ip);
                self.trim_backlog();
            }
            _ => self.dropped += 1,
        }
        None
    }

    /// The longest queue loses its oldest packet, so a dead host cannot crowd out the others.
    fn trim_backlog(&mut self) {
        let queues = || self.busy().map(|(ip, it)| (it.waiting.len(), ip));
        if queues().map(|(len, _)| len).sum::<usize>() > self.most_waiting
            && let Some((_, longest)) = queues().max()
            && let Some(entry) = self.entries.get_mut(&longest)
        {
            entry.waiting.pop_front();
            self.dropped += 1;
        }
    }

    /// Takes another interface's packet, which came from `lid`. As RFC 826 has it, any packet
    /// updates a known neighbour; only a request for our address adds one.
    pub fn on_arp(&mut self, now: Duration, lid: Lid, arp: &Arp) {
        let Station { link, ip } = arp.sender;
        let asks_us = arp.is_request && arp.target.ip == self.own.ip;
        if asks_us && ip.is_unspecified() {
            self.prober = Some(arp.sender);
        }
        let entry = match asks_us {
            _ if !is_host(ip) || ip == self.own.ip => None,
            true => {
                self.limit_strangers(lid, ip);
                self.entry(now, ip)
            }
            false => self.entries.get_mut(&ip),
        };
        let Some(entry) = entry else { return };
        let time = now;
        let earlier = entry.answer.replace(Answer { link, lid, time });
        if earlier.is_none_or(|it| (it.link.gid(), it.lid) != (link.gid(), lid)) {
            entry.path = None;
        }
        entry.inquiry = None;
        if asks_us {
            entry.is_owed_reply = true;
            self.busy.insert(ip);
        }
    }

    /// If `ip` is new and its port has all the strangers that it may, forgets the oldest of those.
    fn limit_strangers(&mut self, lid: Lid, ip: Ipv4Addr) {
        let is_its = |it: &Entry<P>| it.is_stranger && it.answer.is_some_and(|it| it.lid == lid);
        let strangers = || self.entries.iter().filter(|(_, it)| is_its(it));
        if !self.entries.contains_key(&ip)
            && strangers().count() >= MOST_STRANGERS_PER_PORT
            && let Some((&oldest, _)) = strangers().min_by_key(|(_, it)| it.used)
        {
            self.remove(oldest);
        }
    }

    /// The ports to which something waits to be sent, for want of a path. Some may repeat.
    pub fn wanted_paths(&self) -> impl Iterator<Item = Gid> {
        let entries = self.busy().map(|(_, entry)| entry);
        let stuck = entries.filter(|it| it.has_mail() && it.path.is_none());
        stuck.filter_map(Entry::gid)
    }

    /// Takes the end of a look-up. Neighbours that it leaves with no path are forgotten.
    pub fn on_path(&mut self, gid: Gid, path: Option<&P>) {
        let mut unreachable = Vec::new();
        for (&ip, entry) in &mut self.entries {
            if entry.gid() == Some(gid) && entry.path.is_none() {
                entry.path = path.cloned();
                unreachable.extend(path.is_none().then_some(ip));
            }
        }
        unreachable.into_iter().for_each(|ip| self.remove(ip));
    }

    pub fn deadline(&self) -> Option<Duration> {
        let inquiries = self.busy().filter_map(|(_, it)| it.inquiry.as_ref());
        let deadlines = inquiries.map(|inquiry| inquiry.deadline);
        deadlines.chain(self.second_announcement).min()
    }

    /// Repeats requests, and forgets the neighbours that have answered none.
    pub fn on_timeout(&mut self, now: Duration) {
        self.must_announce |= self.second_announcement.take_if(|it| *it <= now).is_some();
        let mut silent = Vec::new();
        for ip in &self.busy {
            match self.entries.get_mut(ip).and_then(|it| it.inquiry.as_mut()) {
                Some(inquiry) if inquiry.deadline > now => {}
                Some(inquiry) if inquiry.requests == REQUESTS => silent.push(*ip),
                Some(inquiry) => {
                    inquiry.requests += 1;
                    (inquiry.is_due, inquiry.deadline) = (true, now + INTERVAL);
                }
                None => {}
            }
        }
        silent.into_iter().for_each(|ip| self.remove(ip));
    }

    /// Whether it has nothing to send or to ask for.
    pub fn is_idle(&self) -> bool {
        self.busy.is_empty() && !self.must_announce && self.prober.is_none()
    }

    pub fn next_transmit(&mut self) -> Option<Transmit<P>> {
        let own = self.own;
        if mem::take(&mut self.must_announce) {
            return Some(Transmit::Broadcast(Arp::request(own, own.ip)));
        }
        // It has no address to keep a path under, and RFC 5227 lets the reply be broadcast.
        if let Some(prober) = self.prober.take() {
            return Some(Transmit::Broadcast(Arp::reply(own, prober)));
        }
        let found = self.busy.iter().find_map(|&ip| {
            let entry = self.entries.get_mut(&ip)?;
            if (entry.inquiry.as_mut()).is_some_and(|it| mem::take(&mut it.is_due)) {
                return Some(Transmit::Broadcast(Arp::request(own, ip)));
            }
            let (link, path) = (entry.answer?.link, entry.path.clone()?);
            if mem::take(&mut entry.is_owed_reply) {
                return Some(Transmit::Reply(path, Arp::reply(own, Station { link, ip })));
            }
            let packet = entry.waiting.pop_front()?;
            Some(Transmit::Packet(path, link.qpn(), packet))
        });
        if found.is_none() {
            (self.busy).retain(|ip| self.entries.get(ip).is_some_and(Entry::is_busy));
        }
        found
    }
}
