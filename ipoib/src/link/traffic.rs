//! The way of each datagram and buffer. This runs under the link's lock, so nothing here waits.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use ibmf::Error;
use ibtl_core::{AddressHandle, Buffer, Completion, Qp, SendRequest};
use ibtl_wire::packet::Grh;
use ibtl_wire::{Lid, Qpn};
use smoltcp::wire::Ipv4Packet;

use super::group::Group;
use crate::arp::Arp;
use crate::config::Hop;
use crate::frame::{self, EtherType, HEADER_LEN};
use crate::neighbours::{Neighbours, Transmit};
use crate::{Config, Counters, LinkAddress};

pub(crate) struct Traffic {
    config: Config,
    qp: Qp,
    pub(super) group: Group,
    pub(super) neighbours: Neighbours<AddressHandle>,
    free_sends: Vec<Buffer>,
    /// The size of each.
    send_len: usize,
    unposted: Vec<Buffer>,
    /// IP packets for smoltcp, each behind its GRH and header.
    unread: VecDeque<Buffer>,
    /// Nothing is posted until the queue pair has been restarted.
    pub(super) is_stopped: bool,
    pub(super) closed: Option<Error>,
    pub(super) counters: Counters,
}

impl Traffic {
    /// It begins stopped. Receive buffers hold all that the port can, so no peer can overflow one.
    pub(super) fn new(
        config: &Config,
        qp: &Qp,
        group: Group,
        port: &ibmf::Port,
    ) -> Result<Self, Error> {
        let receive_len = Grh::LEN + port.info().max_mtu.bytes();
        let mut unread = VecDeque::new();
        unread.try_reserve_exact(config.most_unread())?;
        Ok(Self {
            config: config.clone(),
            qp: qp.clone(),
            neighbours: Neighbours::new(config, LinkAddress::new(qp.qpn(), port.gid()?)),
            free_sends: qp.pd().buffers(config.sends, group.datagram_len)?,
            send_len: group.datagram_len,
            group,
            unposted: qp.pd().buffers(config.receives, receive_len)?,
            unread,
            is_stopped: true,
            closed: None,
            counters: Counters::default(),
        })
    }

    pub(super) fn mtu(&self) -> usize {
        self.send_len.min(self.group.datagram_len) - HEADER_LEN
    }

    pub(super) fn can_send(&self) -> bool {
        !self.free_sends.is_empty() && !self.is_stopped && self.closed.is_none()
    }

    pub(super) fn can_receive(&self) -> bool {
        !self.unread.is_empty() && self.can_send()
    }

    /// Whether deferred work has anything to do, beside completions.
    pub fn needs_upkeep(&self) -> bool {
        self.is_stopped || !self.neighbours.is_idle()
    }

    pub fn take_send(&mut self) -> Option<Buffer> {
        self.can_send().then(|| self.free_sends.pop())?
    }

    pub fn return_send(&mut self, buffer: Buffer) {
        self.free_sends.push(buffer);
    }

    /// A packet, and a buffer for its answer.
    pub fn take_packet(&mut self) -> Option<(Buffer, Buffer)> {
        (self.can_receive()).then(|| self.unread.pop_front().zip(self.free_sends.pop()))?
    }

    pub fn return_receive(&mut self, buffer: Buffer) {
        if self.is_stopped {
            self.unposted.push(buffer);
        } else if let Err(refused) = self.qp.post_receive(buffer) {
            self.unposted.push(refused.value);
            self.fault();
        }
    }

    /// Goes on with a queue pair that has just reached RTS.
    pub(super) fn resume(&mut self) -> Result<(), Error> {
        self.qp.post_receives(&mut self.unposted)?;
        self.is_stopped = false;
        Ok(())
    }

    /// What is flushed after the first failure is not counted.
    fn fault(&mut self) {
        self.counters.errors += u64::from(!self.is_stopped);
        self.is_stopped = true;
    }

    pub fn drop_oversized(&mut self) {
        self.counters.errors += 1;
    }

    /// Sends a buffer that holds a header and an IP packet.
    pub fn send_packet(&mut self, now: Duration, buffer: Buffer) {
        let packet = &buffer[HEADER_LEN..];
        let destination = Ipv4Packet::new_checked(packet).ok().map(|it| it.dst_addr());
        let way = match destination.and_then(|it| self.config.next_hop(it)) {
            Some(Hop::Everyone) => Some(self.everyone()),
            Some(Hop::Neighbour(ip)) => self.neighbours.route(now, ip, packet),
            None => {
                self.counters.undeliverable += 1;
                None
            }
        };
        match way {
            Some(way) => self.post(buffer, way),
            None => self.return_send(buffer),
        }
    }

    fn everyone(&self) -> (AddressHandle, Qpn) {
        (self.group.address.clone(), Qpn::MULTICAST)
    }

    fn post(&mut self, buffer: Buffer, (address, qpn): (AddressHandle, Qpn)) {
        if self.is_stopped || buffer.len() > self.group.datagram_len {
            self.counters.errors += 1;
            return self.return_send(buffer);
        }
        let request = SendRequest::send(buffer).to(&address, qpn, self.group.keys.qkey);
        match self.qp.post_send(request) {
            Ok(()) => self.counters.sent += 1,
            Err(refused) => {
                self.return_send(refused.value.into_buffer());
                self.fault();
            }
        }
    }

    /// Sends what the neighbours have ready, while buffers last.
    pub(super) fn flush(&mut self) {
        while let Some(buffer) = self.take_send() {
            match self.neighbours.next_transmit() {
                Some(Transmit::Broadcast(arp)) => {
                    self.post_copy(buffer, frame::ARP, &arp.to_bytes(), self.everyone());
                }
                Some(Transmit::Reply(path, arp)) => {
                    self.post_copy(
                        buffer,
                        frame::ARP,
                        &arp.to_bytes(),
                        (path, arp.target.link.qpn()),
                    );
                }
                Some(Transmit::Packet(path, qpn, packet)) => {
                    self.post_copy(buffer, frame::IPV4, &packet, (path, qpn));
                }
                None => return self.return_send(buffer),
            }
        }
    }

    fn post_copy(
        &mut self,
        mut buffer: Buffer,
        protocol: EtherType,
        payload: &[u8],
        way: (AddressHandle, Qpn),
    ) {
        let Some(room) = frame::begin(&mut buffer, protocol, payload.len()) else {
            self.drop_oversized();
            return self.return_send(buffer);
        };
        room.copy_from_slice(payload);
        self.post(buffer, way);
    }

    pub(super) fn on_completion(&mut self, now: Duration, own_lid: Lid, completion: Completion) {
        if !completion.is_success() {
            self.fault();
        }
        if !completion.opcode().is_receive() {
            return self.return_send(completion.into_buffer());
        }
        // The card hands us our own broadcasts too.
        let source = completion.source().map(|it| (it.lid(), it.qpn()));
        let source = source.filter(|&it| completion.is_success() && it != (own_lid, self.qp.qpn()));
        let buffer = completion.into_buffer();
        match source {
            Some((lid, _)) => self.on_datagram(now, lid, buffer),
            None => self.return_receive(buffer),
        }
    }

    fn on_datagram(&mut self, now: Duration, from: Lid, buffer: Buffer) {
        self.counters.received += 1;
        match buffer.get(Grh::LEN..).and_then(frame::split) {
            Some((frame::IPV4, _)) if self.unread.len() < self.config.most_unread() => {
                return self.unread.push_back(buffer);
            }
            Some((frame::IPV4, _)) => self.counters.overruns += 1,
            Some((frame::ARP, payload)) => match Arp::parse(payload) {
                Some(arp) if arp.sender.ip == self.config.address => self.counters.conflicts += 1,
                Some(arp) => self.neighbours.on_arp(now, from, &arp),
                None => self.counters.ignored += 1,
            },
            _ => self.counters.ignored += 1,
        }
        self.return_receive(buffer);
    }
}
