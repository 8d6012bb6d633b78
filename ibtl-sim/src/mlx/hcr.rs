//! The command register, and the commands that the firmware is working on.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use mlx_common::hw::command::{Opcode, Status};
use mlx_common::hw::hcr;

use super::board::Board;
use super::command::Command;
use super::rule::Rule;
use super::silicon::Silicon;
use crate::device::Date;

/// Where the register lies in its BAR.
pub(super) const REGISTER: Range<u64> = hcr::BASE as u64..(hcr::BASE + hcr::SIZE) as u64;

/// How long a chip with a toggle goes on showing the previous command's last word.
const STALE_FOR: Duration = Duration::from_nanos(500);
/// When the register is free again after a command that ends by an event.
const ACCEPTED_AFTER: Duration = Duration::from_micros(1);
/// How long a command takes. The spread makes those in flight together end out of order.
const LATENCY_MICROS: Range<u64> = 2..20;

/// A command in flight.
pub(super) struct Job {
    /// The command, or the status with which it fails unrun.
    pub command: Result<Command, Status>,
    /// The token for its event, unless it is polled.
    pub token: Option<u32>,
    ends: Duration,
}

#[derive(Default)]
pub(super) struct CommandRegister {
    words: [u8; hcr::SIZE],
    /// The previous last word, and until when reads give it.
    stale: (u32, Duration),
    /// When the go bit clears, if that is before the command ends.
    accepted: Option<Duration>,
    jobs: Vec<Job>,
    last_barrier: Option<Date>,
    /// Injected: how long the next command takes.
    pub next_latency: Option<Duration>,
    /// Injected: for each failure in turn, how many commands pass before it, and its status.
    pub failures: VecDeque<(u32, Status)>,
}

impl CommandRegister {
    /// Injected faults outlive a reset, because every bring-up begins with one.
    pub fn reset(&mut self) {
        *self = Self {
            next_latency: self.next_latency,
            failures: std::mem::take(&mut self.failures),
            ..Self::default()
        };
    }

    /// The word at `offset` in the register.
    pub fn read(&mut self, now: Duration, offset: usize) -> u32 {
        self.settle(now);
        match self.stale {
            (word, until) if now < until && offset == hcr::GO.offset() => word,
            _ => self.word(offset),
        }
    }

    pub fn write<S: Silicon>(&mut self, board: &mut Board, offset: usize, bytes: &[u8]) {
        self.settle(board.now);
        if bytes.len() != size_of::<u32>() {
            let detail = format_args!("a store of {} bytes", bytes.len());
            return board.report(Rule::CommandRegister, detail);
        }
        if hcr::GO.get(&self.words) {
            return board.report(Rule::CommandRegister, "a store while it is busy");
        }
        let previous = self.word(hcr::GO.offset());
        let mut words = self.words;
        words[offset..][..bytes.len()].copy_from_slice(bytes);
        if !hcr::GO.get(&words) {
            self.words = words;
        } else if S::HAS_TOGGLE && hcr::TOGGLE.get(&words) == hcr::TOGGLE.extract(previous) {
            board.report(Rule::CommandRegister, "the toggle did not flip");
        } else {
            self.words = words;
            if S::HAS_TOGGLE {
                self.stale = (previous, board.now + STALE_FOR);
            }
            self.start::<S>(board);
        }
    }

    fn start<S: Silicon>(&mut self, board: &mut Board) {
        let by_event = hcr::EVENT.get(&self.words);
        if self.jobs.len() >= S::MAX_COMMANDS {
            // The go bit stays set: the firmware has no room for it, and never answers.
            let detail = format_args!("more than {} commands in flight", S::MAX_COMMANDS);
            return board.report(Rule::CommandRegister, detail);
        }
        let command = self.decode::<S>(board);
        if let Ok(command) = &command {
            command.spoil_output(board);
        }
        let spread = board
            .random
            .below(LATENCY_MICROS.end - LATENCY_MICROS.start);
        let usual = match command.map(|command| command.opcode) {
            // Linux gives its interrupt 100 ms. On the wall clock, only what ends within the store
            // that began it is safe from a busy host's scheduler.
            Ok(Opcode::Nop) => Duration::ZERO,
            _ => Duration::from_micros(LATENCY_MICROS.start + spread),
        };
        let latency = self.next_latency.take().unwrap_or(usual);
        self.accepted = by_event.then_some(board.now + ACCEPTED_AFTER);
        self.jobs.push(Job {
            command,
            token: by_event.then_some(hcr::TOKEN.get(&self.words)),
            ends: board.now.saturating_add(latency),
        });
    }

    fn decode<S: Silicon>(&mut self, board: &mut Board) -> Result<Command, Status> {
        let lacks_barrier = board.lacks_barrier(&mut self.last_barrier);
        if let Some((_, status)) = self.failures.pop_front_if(|(after, _)| *after == 0) {
            return Err(status);
        } else if let Some((after, _)) = self.failures.front_mut() {
            *after -= 1;
        }
        let opcode = Opcode::from_code(hcr::OPCODE.get(&self.words) as u16);
        Ok(Command {
            opcode: opcode.ok_or(Status::BadOpcode)?,
            opcode_modifier: hcr::OPCODE_MODIFIER.get(&self.words) as u8,
            input: hcr::INPUT.get(&self.words),
            input_modifier: hcr::INPUT_MODIFIER.get(&self.words),
            output: hcr::OUTPUT.get(&self.words),
            mailbox_alignment: S::MAILBOX_ALIGNMENT,
            lacks_barrier,
            unordered: board.unordered(),
        })
    }

    /// The command that is first to end, if its time has come.
    pub fn take_due(&mut self, now: Duration) -> Option<Job> {
        self.settle(now);
        let due = self.jobs.iter().enumerate();
        let due = due.filter(|(_, job)| job.ends <= now);
        let (first, _) = due.min_by_key(|(_, job)| job.ends)?;
        Some(self.jobs.remove(first))
    }

    /// Shows the end of a polled command.
    pub fn finish(&mut self, status: Status, value: Option<u64>) {
        if let Some(value) = value {
            hcr::OUTPUT.set(&mut self.words, value);
        }
        hcr::STATUS.set(&mut self.words, status.code().into());
        hcr::GO.set(&mut self.words, false);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let ends = self.jobs.iter().map(|job| job.ends);
        ends.filter(|&ends| ends != Duration::MAX).min()
    }

    fn settle(&mut self, now: Duration) {
        if self.accepted.take_if(|at| *at <= now).is_some() {
            hcr::GO.set(&mut self.words, false);
        }
    }

    fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.words.as_chunks().0[offset / size_of::<u32>()])
    }
}
