//! A chip with two ports, one queue pair and one region, which writes down what it is told.

use std::collections::VecDeque;
use std::ops::Range;

use ibtl_wire::packet::Headers;
use ibtl_wire::{Gid, Guid, Lid, PKey, PortState, Qpn, RKey, ServiceLevel};

use crate::random::Random;
use crate::transport::*;

pub const KEY: u32 = 0x2a00;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Sent(RequestId),
    /// With its length.
    Received(RequestId, u32),
    Failed(RequestId, Failure),
    Raised(QpEvent),
    Invalidated(u32),
    Dropped(Violation),
    Misused,
}

pub struct Chip {
    node: u16,
    pub memory: Vec<u8>,
    pub port_state: PortState,
    pub sends: VecDeque<SendRequest>,
    pub receives: VecDeque<ReceiveRequest>,
    pub reports: Vec<Report>,
    pub last_receive: Option<ReceiveCompletion>,
}

impl Chip {
    pub fn new(node: u16) -> Self {
        let mut memory = vec![0; 1 << 18];
        Random::new(node.into()).fill(&mut memory);
        Self {
            node,
            memory,
            port_state: PortState::Active,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            reports: Vec::new(),
            last_receive: None,
        }
    }

    pub fn lid(&self, port: u8) -> Lid {
        Lid::new(self.node << 4 | u16::from(port))
    }

    pub fn word(&self, address: usize) -> u64 {
        u64::from_le_bytes(*self.memory[address..].first_chunk().unwrap())
    }

    fn locate(&self, range: Segment) -> Result<Range<usize>, Denied> {
        assert_ne!(range.length, 0);
        let start = range.address as usize;
        let end = start
            .checked_add(range.length as usize)
            .filter(|&end| range.key == KEY && end <= self.memory.len());
        Ok(start..end.ok_or(Denied)?)
    }
}

impl Adapter for Chip {
    fn next_send(&mut self, _: Qpn) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self, _: Qpn) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn receives_posted(&mut self, _: Qpn) -> u32 {
        self.receives.len() as u32
    }

    fn check(&mut self, _: Qpn, range: Segment, _: Access) -> Result<(), Denied> {
        self.locate(range).map(drop)
    }

    fn read(&mut self, _: Qpn, range: Segment, _: Access, into: &mut [u8]) -> Result<(), Denied> {
        into.copy_from_slice(&self.memory[self.locate(range)?]);
        Ok(())
    }

    fn write(&mut self, _: Qpn, range: Segment, _: Access, from: &[u8]) -> Result<(), Denied> {
        let range = self.locate(range)?;
        self.memory[range].copy_from_slice(from);
        Ok(())
    }

    fn run_local(&mut self, _: Qpn, _: RequestId) -> Result<(), Failure> {
        Ok(())
    }

    fn invalidate(&mut self, _: Qpn, key: RKey) -> Result<(), Denied> {
        (key.get() == KEY)
            .then(|| self.reports.push(Report::Invalidated(KEY)))
            .ok_or(Denied)
    }

    fn complete_send(&mut self, _: Qpn, completion: SendCompletion) {
        self.reports.push(Report::Sent(completion.id));
    }

    fn complete_receive(&mut self, _: Qpn, completion: ReceiveCompletion) {
        self.reports
            .push(Report::Received(completion.id, completion.length));
        self.last_receive = Some(completion);
    }

    fn flush(&mut self, _: Qpn, queue: Queue, taken: &[RequestId], mut first: Failure) {
        for id in taken {
            let failure = std::mem::replace(&mut first, Failure::Flushed);
            self.reports.push(Report::Failed(*id, failure));
        }
        let flushed = |id| Report::Failed(id, Failure::Flushed);
        match queue {
            Queue::Send => self
                .reports
                .extend(self.sends.drain(..).map(|send| flushed(send.id))),
            Queue::Receive => self
                .reports
                .extend(self.receives.drain(..).map(|receive| flushed(receive.id))),
        }
    }

    fn raise(&mut self, _: Qpn, event: QpEvent) {
        self.reports.push(Report::Raised(event));
    }

    fn misuse(&mut self, _: Qpn, _: &'static str) {
        self.reports.push(Report::Misused);
    }

    fn host_is_big_endian(&self) -> bool {
        false
    }

    fn port(&self, port: u8) -> Option<PortStatus> {
        Some(PortStatus {
            state: self.port_state,
            lid: self.lid(port),
            lmc: 0,
        })
    }

    fn pkey(&self, _: u8, index: u16) -> Option<PKey> {
        [0xffff, 0x8005]
            .get(usize::from(index))
            .copied()
            .map(PKey::new)
    }

    fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        (index == 0).then(|| Gid::new(Gid::DEFAULT_PREFIX, Guid::new(self.lid(port).get().into())))
    }

    fn has_gid(&self, port: u8, gid: Gid) -> bool {
        self.gid(port, 0) == Some(gid)
    }

    fn lane(&self, _: u8, _: ServiceLevel) -> Option<u8> {
        Some(0)
    }

    fn count_violation(&mut self, _: u8, violation: Violation, _: &Headers) {
        self.reports.push(Report::Dropped(violation));
    }

    fn multicast_members(&mut self, _: Gid, _: Option<Qpn>) -> Vec<Qpn> {
        vec![super::QPN]
    }
}
