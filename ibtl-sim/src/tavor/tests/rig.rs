//! A Tavor on the bench, and the least that its driver does.

use std::ops::{Deref, DerefMut, Range};
use std::time::Duration;

use ibtl_wire::Lid;
use mlx_common::hw::command::Opcode;

use crate::device::{Card, Device};
use crate::mlx::rig::{MEMORY_BASE, Rig as Bench};
use crate::tavor::{Part, Tavor};

// Offsets in the host's memory. They are also addresses in the region `KEY`, which covers it all.
pub const INPUT: u64 = 0x0000;
pub const OUTPUT: u64 = 0x1000;
pub const EQ_RING: u64 = 0x3000;
pub const DATA: u64 = 0x4000;
pub const CQ_RING: u64 = 0x8000;
pub const SENDS: u64 = 0x1_0000;
pub const RECEIVES: u64 = 0x2_0000;
pub const SPARE: u64 = 0x3_0000;
pub const STRIDE: u64 = 64;

// Numbers that no card reserves.
pub const KEY: u32 = 0x7700_0020;
pub const PD: u32 = 9;
pub const PAGE: u32 = 5;
pub const DOORBELLS: usize = (PAGE as usize) << 12;
pub const EQ: u32 = 1;
pub const CQ: u32 = 0x90;
pub const QP: u32 = 0x30;
pub const LID: u32 = 7;

// Where the tables lie, from the start of the card's memory.
pub const MTTS: u64 = 0x10_0000;
const RESPONDERS: u64 = 0x20_0000;

pub const RC: u32 = 0;
pub const UD: u32 = 3;
pub const SEND: u32 = 0x0a;
pub const DOORBELL_BIT: u32 = 0x80;
pub const SIGNALLED: u32 = 8;

/// Words to set in a mailbox, by their offsets.
pub type Words<'a> = &'a [(u64, u32)];

pub(super) struct Rig {
    bench: Bench<Tavor>,
    /// The card's address for its memory.
    pub ddr: u64,
    /// How many completions have been taken, and the size of their ring.
    pub polled: u64,
    cq_entries: u64,
}

impl Deref for Rig {
    type Target = Bench<Tavor>;

    fn deref(&self) -> &Self::Target {
        &self.bench
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.bench
    }
}

impl Rig {
    /// A card that is configured on the bus, and no more.
    pub fn cold(part: Part) -> Self {
        let mut bench = Bench::new(1, |random| Tavor::new(part, random));
        bench.card.set_link(Duration::ZERO, 1, true);
        bench
            .card
            .preset_port(Duration::ZERO, 1, Lid::new(LID as u16));
        Self {
            bench,
            ddr: 0,
            polled: 0,
            cq_entries: 0,
        }
    }

    /// After SYS_EN and QUERY_DDR.
    pub fn enabled(part: Part) -> Self {
        let mut rig = Self::cold(part);
        rig.succeed(0x01, 0, &[]);
        rig.succeed(0x05, 0, &[]);
        rig.ddr = u64::from(rig.word(OUTPUT)) << 32 | u64::from(rig.word(OUTPUT + 4));
        rig
    }

    /// With port 1 open, one region, an EQ for all events and a CQ of `2^log_cq` entries.
    pub fn open(part: Part, log_cq: u32) -> Self {
        let mut rig = Self::enabled(part);
        assert_eq!(rig.init_hca(&[]), 0);
        rig.succeed(0x06, 0, &[]);
        let pin = rig.word(OUTPUT + 0x10) >> 24;
        // One page of 4 MiB.
        let first_own = MTTS + 0x400;
        assert_eq!(rig.write_mtts(first_own, [0; 2]), 0);
        let everything = [(0, 0xf002_bd00), (4, 10), (0x14, 0), (0x1c, 4 << 20)];
        assert_eq!(rig.register(KEY, first_own, &everything), 0);
        rig.give_ring(EQ_RING, 16);
        let eq = [
            (0, 0x0104_0100),
            (8, EQ_RING as u32),
            (0xc, 4 << 24 | PAGE),
            (0x10, PD),
            (0x14, pin),
            (0x1c, KEY),
        ];
        rig.succeed(0x13, EQ, &eq);
        assert_eq!(rig.run(0x12, EQ, 0x1f_03be).0, 0);
        rig.cq_entries = 1 << log_cq;
        rig.give_ring(CQ_RING, rig.cq_entries);
        let cq = [
            (0, 1 << 18),
            (8, CQ_RING as u32),
            (0xc, log_cq << 24 | PAGE),
            (0x10, EQ),
            (0x14, EQ),
            (0x18, PD),
            (0x1c, KEY),
        ];
        rig.succeed(0x16, CQ, &cq);
        rig.succeed(0x09, 1, &[(0, 0x4340), (4, 32), (8, 64)]);
        rig
    }

    /// With an RC QP that is connected to itself.
    pub fn connected(log_cq: u32) -> Self {
        let mut rig = Self::open(Part::Tavor, log_cq);
        assert_eq!(rig.bring_up(QP, RC, &[]), [0; 3]);
        rig
    }

    /// INIT_HCA, with `changes` to a sound layout.
    pub fn init_hca(&mut self, changes: Words) -> u32 {
        let mut words = vec![(0x14, 1), (0xd0, 6), (0xd4, 8), (0xd8, 4), (0xf8, 8)];
        for (at, place, log_entries) in [
            (0x30, 0x0_0000, 8),
            (0x60, 0x1_0000, 0),
            (0x48, 0x2_0000, 6),
            (0x50, 0x3_0000, 8),
            (0x80, 0x4_0000, 5),
            (0xc0, 0x5_0000, 0),
            (0xf0, 0x6_0000, 0),
            (0x130, 0x7_0000, 0),
            (0x100, MTTS, 0),
            (0x90, RESPONDERS, 0),
        ] {
            words.extend([
                (at, (self.ddr >> 32) as u32),
                (at + 4, self.low(place) | log_entries),
            ]);
        }
        self.command(0x07, 0, &[&words, changes].concat())
    }

    /// WRITE_MTT for two pages of the host's memory.
    pub fn write_mtts(&mut self, place: u64, pages: [u64; 2]) -> u32 {
        let [first, second] = pages.map(|page| MEMORY_BASE + page + 1);
        let mailbox = [self.ddr + place, 0, first, second].map(u64::to_be_bytes);
        self.write(self.inbox, mailbox.as_flattened());
        self.run(0x11, 2, MEMORY_BASE + INPUT).0
    }

    /// SW2HW_MPT for two pages at address 0x5000 whose MTT entries are at `place`, with `changes`.
    pub fn register(&mut self, key: u32, place: u64, changes: Words) -> u32 {
        let mtt = [(0x2c, (self.ddr >> 32) as u32), (0x30, self.low(place))];
        let entry = [
            (0, 0xf002_0d00),
            (8, key),
            (0xc, PD),
            (0x14, 0x5000),
            (0x1c, 0x2000),
        ];
        self.command(0x0d, key & 0xff, &[&entry[..], &mtt, changes].concat())
    }

    /// The low half of the card's address for a place in its memory.
    pub fn low(&self, place: u64) -> u32 {
        (self.ddr + place) as u32
    }

    /// RST2INIT, INIT2RTR and RTR2RTS, with `changes` to the context. Gives their statuses.
    pub fn bring_up(&mut self, qpn: u32, transport: u32, changes: Words) -> [u32; 3] {
        [0x19, 0x1a, 0x1b].map(|opcode| self.transition(opcode, qpn, transport, changes))
    }

    pub fn transition(&mut self, opcode: u32, qpn: u32, transport: u32, changes: Words) -> u32 {
        let context = [
            (0x00, transport << 16 | 3 << 11),
            (0x08, 4 << 29 | 31 << 24),
            (0x0c, PAGE),
            (0x10, qpn),
            (0x14, qpn),
            (0x20, 1 << 24),
            (0x24, LID),
            (0x64, PD),
            (0x6c, KEY),
            (0x70, 0xe000),
            (0x7c, CQ),
            (0x90, 0xe008),
            (0x98, self.low(RESPONDERS) + 32 * qpn),
            (0x9c, CQ),
        ];
        let words = context
            .iter()
            .chain(changes)
            .map(|&(at, word)| (at + 8, word));
        self.command(opcode, qpn, &Vec::from_iter(words))
    }

    pub fn succeed(&mut self, opcode: u32, modifier: u32, words: Words) {
        let status = self.command(opcode, modifier, words);
        assert_eq!(
            status,
            0,
            "command {opcode:#x}: {:?}",
            self.card.take_violations()
        );
    }

    /// Runs a command with an input mailbox. `opcode` has its modifier in bits 15 to 12.
    pub fn command(&mut self, opcode: u32, modifier: u32, words: Words) -> u32 {
        self.put(INPUT, &[0; 0x80]);
        for &(at, word) in words {
            self.put(INPUT + at, &[word]);
        }
        self.run(opcode, modifier, MEMORY_BASE + INPUT).0
    }

    /// Gives the command's status and the low half of its output.
    pub fn run(&mut self, opcode: u32, modifier: u32, input: u64) -> (u32, u32) {
        let known = Opcode::from_code(opcode as u16 & 0xfff).unwrap_or(Opcode::RunFw);
        let outcome = self.bench.run(known, (opcode >> 12) as u8, input, modifier);
        outcome.map_or_else(
            |status| (status.code().into(), 0),
            |value| (0, value as u32),
        )
    }

    /// Rings a doorbell behind a barrier. The card does not yet get a turn.
    pub fn ring(&mut self, offset: usize, high: u32, low: u32) {
        self.barrier();
        let doorbell = u64::from(high) << 32 | u64::from(low);
        self.store(2, DOORBELLS + offset, &doorbell.to_be_bytes());
    }

    /// Gives the card a turn, and leaves the clock.
    pub fn step(&mut self) {
        self.bench.card.step(self.bench.now);
    }

    /// Lets the card do all that is due within a millisecond. Packets for other ports are lost.
    pub fn settle(&mut self) {
        let end = self.now + Duration::from_millis(1);
        loop {
            self.step();
            while self.bench.card.transmit(self.bench.now, 1).is_some() {}
            match self.card.next_deadline().filter(|&due| due < end) {
                Some(due) => self.now = self.now.max(due),
                None => return,
            }
        }
    }

    pub fn put(&self, address: u64, words: &[u32]) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        self.write(MEMORY_BASE + address, &bytes);
    }

    pub fn word(&self, address: u64) -> u32 {
        u32::from_be_bytes(self.read(MEMORY_BASE + address, 4).try_into().unwrap())
    }

    pub fn entry(&self, ring: u64, index: u64) -> Option<[u32; 8]> {
        let entry = std::array::from_fn(|word| self.word(ring + index * 32 + word as u64 * 4));
        Some(entry).filter(|entry: &[u32; 8]| entry[7] & 0x80 == 0)
    }

    /// Makes entries the card's.
    pub fn give_ring(&self, start: u64, entries: u64) {
        (0..entries).for_each(|index| self.put(start + index * 32 + 28, &[0x80]));
    }

    /// Lets the card work, then takes every completion and hands its entry back.
    pub fn poll(&mut self) -> Vec<[u32; 8]> {
        self.settle();
        let mut entries = Vec::new();
        while let Some(entry) = self.entry(CQ_RING, self.polled % self.cq_entries) {
            self.give_ring(CQ_RING + self.polled % self.cq_entries * 32, 1);
            self.polled += 1;
            entries.push(entry);
        }
        if !entries.is_empty() {
            self.ring(0x20, 1 << 24 | CQ, entries.len() as u32 - 1);
        }
        entries
    }

    /// The type and the first word of every event so far.
    pub fn events(&mut self) -> Vec<(u32, u32)> {
        self.settle();
        let entries = (0..16).map_while(|index| self.entry(EQ_RING, index));
        let events = entries.map(|entry| (entry[0] >> 16, entry[1]));
        events.filter(|&(kind, _)| kind != 0x09).collect()
    }

    pub fn intx(&self) -> bool {
        self.host().intx
    }

    /// The names of the rules broken since the last call.
    pub fn broken(&mut self) -> Vec<&'static str> {
        self.settle();
        let violations = self.card.take_violations();
        violations
            .iter()
            .map(|violation| violation.rule())
            .collect()
    }

    /// Writes receives of 64 bytes into `slots`, each linked to the next.
    pub fn write_receives(&self, slots: Range<u64>) {
        for slot in slots {
            let next = (RECEIVES + (slot + 1) * STRIDE) as u32;
            self.put(
                RECEIVES + slot * STRIDE,
                &[next | 1, DOORBELL_BIT | 2, 0, 0, 64, KEY, 0, DATA as u32],
            );
        }
    }

    pub fn ring_receives(&mut self, slot: u64, count: u32) {
        self.ring(
            0x18,
            (RECEIVES + slot * STRIDE) as u32 | 2,
            QP << 8 | count & 0xff,
        );
    }

    pub fn post_receives(&mut self, slots: Range<u64>) {
        self.write_receives(slots.clone());
        self.ring_receives(slots.start, slots.count() as u32);
    }

    /// Writes empty sends into `slots`, and links them as one doorbell's.
    pub fn write_sends(&self, slots: Range<u64>, flags: u32) {
        for slot in slots.clone() {
            let address = SENDS + slot * STRIDE;
            self.put(address, &[0, 0, flags, 0]);
            let first = if slot == slots.start { DOORBELL_BIT } else { 0 };
            self.put(address - STRIDE, &[address as u32 | SEND, first | 1]);
        }
    }

    pub fn ring_send(&mut self, slot: u64, opcode: u32, units: u32) {
        self.ring(
            0x10,
            (SENDS + slot * STRIDE) as u32 | opcode,
            QP << 8 | units,
        );
    }

    pub fn post_sends(&mut self, slots: Range<u64>, flags: u32) {
        self.write_sends(slots.clone(), flags);
        self.ring_send(slots.start, SEND, 1);
    }
}

/// A completion's opcode, and the slot of its WQE in either queue.
pub fn summary(entry: &[u32; 8]) -> (u32, u64) {
    (entry[7] >> 24, u64::from(entry[6] & 0xffff) / STRIDE)
}

/// An error completion's opcode, slot, syndrome and count of doorbells.
pub fn error(entry: &[u32; 8]) -> (u32, u64, u32, u32) {
    let (opcode, slot) = summary(entry);
    (opcode, slot, entry[4] >> 24, entry[4] & 0xffff)
}
