//! A card as the bus and the fabric see it.

use std::sync::Arc;
use std::time::Duration;

use ibtl_wire::packet::Packet;
use ibtl_wire::{Lid, Qpn};
use mlx_common::hw::command::Status;
use mlx_common::hw::eqe::{self, EventType};
use mlx_common::hw::pci::{REGISTER_BAR, RESET, RESET_VALUE};
use mlx_common::hw::query_fw::error_buffer;

use super::board::{Board, Catastrophe};
use super::eq::event;
use super::hca::Hca;
use super::hcr::{self, CommandRegister};
use super::memory::Memory;
use super::port::PortNews;
use super::rule::Rule;
use super::silicon::Silicon;
use crate::device::{Card, CardFault, CardSetup, Device, Label, Violation, earliest};
use crate::pci::Function;
use crate::random::Random;
use crate::transport::{Engine, QpState, Queue};

const WORD: usize = size_of::<u32>();
/// How long the chip must be left alone after its driver resets it.
const RESET_TIME: Duration = Duration::from_secs(1);
/// How long configuration space reads as all ones. It ends first, so polling it is not enough.
const SILENT_TIME: Duration = Duration::from_millis(500);
/// Beside the cause, which may be 0, so that the error buffer's first word never is.
const FIRMWARE_STOPPED: u32 = 1;

pub(crate) struct MlxCard<S: Silicon> {
    pub pci: Function,
    pub hca: Hca<S>,
    pub(super) hcr: CommandRegister,
    pub(super) engine: Engine,
    /// Injected: RTS2SQD is not a command.
    pub(super) refuses_drain: bool,
    /// Until this time its BARs answer all ones. `Duration::MAX` once it has vanished.
    absent_until: Duration,
}

impl<S: Silicon> MlxCard<S> {
    pub fn new(setup: CardSetup, make_chip: impl FnOnce(&mut Random) -> S) -> Self {
        let mut board = Board::new(Arc::clone(&setup.bus), setup.seed);
        let silicon = make_chip(&mut board.random);
        let ports = silicon.ports(setup.guid);
        Self {
            pci: Function::new(silicon.identity(), setup.bus),
            hca: Hca::new(Memory::new(board, silicon), ports),
            hcr: CommandRegister::default(),
            engine: Engine::default(),
            refuses_drain: false,
            absent_until: Duration::ZERO,
        }
    }

    pub fn board(&mut self) -> &mut Board {
        &mut self.hca.memory.board
    }

    pub fn silicon(&mut self) -> &mut S {
        &mut self.hca.memory.silicon
    }

    /// Tells the transport engine that work was posted.
    pub fn ring(&mut self, qpn: Qpn, queue: Queue) {
        self.engine.doorbell(qpn, queue, &mut self.hca);
    }

    pub fn qp_state(&self, qpn: Qpn) -> QpState {
        self.engine
            .query(qpn)
            .map_or(QpState::Reset, |(state, _)| state)
    }

    /// Sets the clock. False while the card is off the bus.
    fn is_present(&mut self, now: Duration) -> bool {
        self.board().now = now;
        now >= self.absent_until
    }

    pub fn is_running(&self) -> bool {
        self.hca.is_open && self.hca.memory.board.catastrophe().is_none()
    }

    fn forget_driver(&mut self, by_bus: bool) {
        self.close_hca();
        self.hcr.reset();
        self.pci.reset();
        self.board().reset();
        self.board().is_bus_master = false;
        self.silicon().reset(by_bus);
    }

    /// Whether a BAR access reaches the chip.
    fn decodes(&mut self, now: Duration, bar: u8, offset: u64, length: usize) -> bool {
        let is_present = self.is_present(now);
        let room = self.pci.bar_size(bar).checked_sub(offset);
        let (rule, fault) = if self.absent_until == Duration::MAX {
            return false;
        } else if !is_present {
            (Rule::Reset, "within a second of the reset")
        } else if !self.pci.decodes_memory() {
            (Rule::Reset, "before configuration space is restored")
        } else if room.is_none_or(|room| room < length as u64) {
            (Rule::RegisterAccess, "past the BAR's end")
        } else if !offset.is_multiple_of(WORD as u64) || !length.is_multiple_of(WORD) {
            (Rule::RegisterAccess, "that is not of whole, aligned words")
        } else {
            return true;
        };
        let detail = format_args!("an access to {offset:#x} of BAR {bar} {fault}");
        self.board().report(rule, detail);
        false
    }

    fn read_word(&mut self, bar: u8, offset: u64) -> u32 {
        let now = self.board().now;
        if bar == REGISTER_BAR && hcr::REGISTER.contains(&offset) {
            return self.hcr.read(now, (offset - hcr::REGISTER.start) as usize);
        }
        if bar == REGISTER_BAR && S::ERROR_BUFFER.contains(&offset) {
            let cause = self.board().catastrophe();
            let cause = cause.filter(|_| offset == S::ERROR_BUFFER.start);
            return cause.map_or(0, |cause| {
                error_buffer::CAUSE.place(cause as u32) | FIRMWARE_STOPPED
            });
        }
        S::read_register(self, bar, offset).unwrap_or_else(|| {
            self.report_no_register(bar, offset);
            u32::MAX
        })
    }

    fn report_no_register(&mut self, bar: u8, offset: u64) {
        let detail = format_args!("BAR {bar} has no such register at {offset:#x}");
        self.board().report(Rule::RegisterAccess, detail);
    }

    fn pass_on_port_news(&mut self, now: Duration) {
        while let Some(news) = self.hca.ports.take_news() {
            match news {
                PortNews::Changed { port, is_active } => {
                    let mut entry = event(EventType::PortChange, 0);
                    let subtype = if is_active {
                        eqe::PORT_ACTIVE
                    } else {
                        eqe::PORT_DOWN
                    };
                    eqe::SUBTYPE.set(&mut entry, subtype);
                    eqe::PORT.set(&mut entry, port.into());
                    self.hca.eqs.raise(&mut self.hca.memory, entry);
                }
                PortNews::Trap { port, packet } => {
                    if let Ok(packet) = Packet::parse(&packet) {
                        self.engine.receive(now, port, &packet, &mut self.hca);
                    }
                }
            }
        }
    }

    /// Does what the engine's calls into the card have left for afterwards.
    fn settle(&mut self) {
        while let Some(qpn) = self.hca.cut_off.pop() {
            self.engine.fail(qpn, &mut self.hca);
        }
        if self.hca.eqs.interrupts.is_empty() {
            return;
        }
        for (eqn, vector) in std::mem::take(&mut self.hca.eqs.interrupts) {
            S::interrupt(self, eqn, vector);
        }
    }
}

impl<S: Silicon> Device for MlxCard<S> {
    fn port_count(&self) -> u8 {
        self.hca.ports.count()
    }

    fn receive(&mut self, now: Duration, port: u8, packet: Vec<u8>) {
        if self.is_present(now)
            && self.is_running()
            && let Some(packet) = self.hca.ports.admit(port, &packet)
        {
            self.engine.receive(now, port, &packet, &mut self.hca);
            self.settle();
        }
    }

    fn receive_damaged(&mut self, port: u8) {
        self.hca.ports.count_damaged(port);
    }

    fn transmit(&mut self, now: Duration, port: u8) -> Option<Vec<u8>> {
        if !self.is_present(now) || !self.is_running() {
            return None;
        }
        let packet = self.engine.transmit(now, port, &mut self.hca);
        self.settle();
        // A card that has just stopped would tell its peer of errors that are not the peer's.
        let packet = packet.filter(|_| self.is_running())?;
        self.hca.ports.count_sent(port, &packet);
        Some(packet)
    }

    fn link_enabled(&self, port: u8) -> bool {
        self.hca.ports.wants_link(port)
    }

    fn set_link(&mut self, _: Duration, port: u8, up: bool) {
        self.hca.ports.set_link(port, up);
    }

    fn step(&mut self, now: Duration) {
        if !self.is_present(now) {
            return;
        }
        while let Some(job) = self.hcr.take_due(now) {
            self.finish(job);
        }
        self.pass_on_port_news(now);
        if self.is_running() {
            for qpn in self.hca.watch.take_due(now) {
                self.ring(qpn, Queue::Receive);
            }
            self.engine.step(now, &mut self.hca);
            self.hca.cqs.step(&mut self.hca.memory, &mut self.hca.eqs);
        }
        self.settle();
    }

    fn next_deadline(&self) -> Option<Duration> {
        let commands = self.hcr.next_deadline();
        if !self.is_running() {
            return commands;
        }
        let queues = earliest(self.hca.cqs.next_deadline(), self.hca.watch.next);
        earliest(earliest(self.engine.next_deadline(), queues), commands)
    }

    fn watches_memory(&self) -> bool {
        !self.hca.watch.qps.is_empty()
    }

    fn look_again(&mut self, time: Duration) {
        self.hca.watch.plan(time);
    }

    fn set_label(&mut self, label: &Label) {
        self.hca.ports.set_label(label);
    }

    fn preset_port(&mut self, _: Duration, port: u8, lid: Lid) {
        self.hca.ports.preset(port, lid);
    }
}

impl<S: Silicon> Card for MlxCard<S> {
    fn read_config(&mut self, now: Duration, offset: u16, into: &mut [u8]) {
        // On the wall clock the reset may reach the card late. A driver that has waited its second
        // must then be able to poll for the rest, so only a fully checked host gets an early answer.
        let is_exact = self.board().dates_stores();
        let answers_early = |left| is_exact && left <= RESET_TIME - SILENT_TIME;
        if self.is_present(now) || answers_early(self.absent_until - now) {
            self.pci.read_config(offset, into);
        } else {
            into.fill(u8::MAX);
        }
    }

    fn write_config(&mut self, now: Duration, offset: u16, bytes: &[u8]) {
        if self.is_present(now) {
            self.pci.write_config(offset, bytes);
            self.board().is_bus_master = self.pci.is_bus_master();
        } else if self.absent_until != Duration::MAX {
            let detail = "configuration space is written within a second of the reset";
            self.board().report(Rule::Reset, detail);
        }
    }

    fn bar_size(&self, bar: u8) -> u64 {
        self.pci.bar_size(bar)
    }

    fn read_bar(&mut self, now: Duration, bar: u8, offset: u64, into: &mut [u8]) {
        if !self.decodes(now, bar, offset, into.len()) {
            return into.fill(u8::MAX);
        }
        if bar == REGISTER_BAR && self.pci.read_msix(offset, into) {
            return;
        }
        for (word, offset) in into
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip((offset..).step_by(WORD))
        {
            *word = self.read_word(bar, offset).to_be_bytes();
        }
    }

    fn write_bar(&mut self, now: Duration, bar: u8, offset: u64, bytes: &[u8]) {
        if !self.decodes(now, bar, offset, bytes.len()) {
            return;
        }
        let is_register = bar == REGISTER_BAR;
        if is_register && hcr::REGISTER.contains(&offset) {
            let offset = (offset - hcr::REGISTER.start) as usize;
            self.hcr
                .write::<S>(&mut self.hca.memory.board, offset, bytes);
        } else if is_register
            && offset == RESET as u64
            && bytes.last() == Some(&(RESET_VALUE as u8))
        {
            self.forget_driver(false);
            self.absent_until = now + RESET_TIME;
        } else {
            let is_vector = is_register && self.pci.write_msix(offset, bytes);
            if !is_vector && !S::write_register(self, bar, offset, bytes) {
                self.report_no_register(bar, offset);
            }
        }
    }

    fn reset(&mut self, now: Duration) {
        self.board().now = now;
        self.forget_driver(true);
        self.absent_until = Duration::ZERO;
    }

    fn take_violations(&mut self) -> Vec<Violation> {
        self.board().take_violations()
    }

    fn inject(&mut self, _: Duration, fault: CardFault) {
        match fault {
            CardFault::SlowCommand(latency) => self.hcr.next_latency = Some(latency),
            CardFault::HungCommand => self.hcr.next_latency = Some(Duration::MAX),
            CardFault::FailedCommand { after, status } => {
                let status = Status::from_code(status).unwrap_or(Status::InternalError);
                self.hcr.failures.push_back((after, status));
            }
            CardFault::FailedQueuePair {
                port,
                qpn,
                sends_only,
            } => {
                let qpn = self.engine.own_number(port, qpn);
                match sends_only {
                    true => self.engine.fail_sends(qpn, &mut self.hca),
                    false => self.engine.fail(qpn, &mut self.hca),
                }
            }
            CardFault::RefusedDrain => self.refuses_drain = true,
            CardFault::FailedCompletionQueue { port, qpn } => {
                self.hca.fail_cq(self.engine.own_number(port, qpn));
            }
            CardFault::FailedSharedReceiveQueue { qpn } => self.hca.fail_srq(qpn),
            CardFault::WildCompletion {
                port,
                qpn,
                names_it,
            } => {
                let qpn = self.engine.own_number(port, qpn);
                self.hca.write_wild_completion(qpn, names_it);
            }
            CardFault::WildEvent => self.hca.write_wild_event(),
            CardFault::Catastrophe => _ = self.board().halt(Catastrophe::Internal),
            CardFault::Vanish => {
                self.forget_driver(true);
                self.absent_until = Duration::MAX;
            }
        }
    }

    fn has_failed(&self) -> bool {
        self.absent_until == Duration::MAX || self.hca.memory.board.catastrophe().is_some()
    }

    fn retransmissions(&self) -> u64 {
        self.engine.retransmissions()
    }
}
