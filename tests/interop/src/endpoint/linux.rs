//! Endpoints in a guest, which `verbs-check` runs on rdma-core.

use std::fmt::Display;

use anyhow::{Context, Result, bail};
use ibtl_wire::Lid;

use super::{Address, Atomic, Batch, Endpoint, Operation, Transport};
use crate::guest::Guest;

/// The running program. It has the guest's command line until it quits.
pub struct VerbsCheck<'a>(&'a Guest);

impl<'a> VerbsCheck<'a> {
    /// Starts the program for `work`, and has it free everything afterwards.
    pub fn with(guest: &'a Guest, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        guest.run("verbs-check")?;
        let outcome = work(&Self(guest));
        outcome.and(guest.run("quit").map(drop))
    }

    /// Opens the program's endpoint `index`, 0 or 1.
    pub fn open(&self, index: usize, device: &str, kind: Transport) -> Result<LinuxEndpoint<'a>> {
        let guest = self.0;
        let answer = guest.run(&format!("{index} open {device} {}", kind.name()))?;
        let [lid, qpn, psn, memory, rkey] = Vec::from_iter(answer.split_whitespace())[..] else {
            bail!("no address: {answer}");
        };
        let address = Address {
            lid: lid.parse()?,
            qpn: qpn.parse()?,
            psn: psn.parse()?,
            memory: memory.parse()?,
            rkey: rkey.parse()?,
        };
        Ok(LinuxEndpoint {
            guest,
            index,
            address,
        })
    }
}

pub struct LinuxEndpoint<'a> {
    guest: &'a Guest,
    index: usize,
    address: Address,
}

impl LinuxEndpoint<'_> {
    fn tell(&self, command: impl Display) -> Result<()> {
        self.guest.run(&format!("{} {command}", self.index))?;
        Ok(())
    }

    fn ask(&self, command: impl Display) -> Result<u64> {
        let answer = self.guest.run(&format!("{} {command}", self.index))?;
        answer.trim().parse().context(answer)
    }

    /// Posts the batch over several doorbells, breaks the queue pair, and checks the flush.
    pub fn flush(&self) -> Result<()> {
        self.tell("flush")
    }
}

impl Endpoint for LinuxEndpoint<'_> {
    fn address(&self) -> Address {
        self.address
    }

    fn connect(&mut self, peer: Address) -> Result<()> {
        let (lid, qpn, psn, memory, rkey) = (peer.lid, peer.qpn, peer.psn, peer.memory, peer.rkey);
        self.tell(format_args!("connect {lid} {qpn} {psn} {memory} {rkey}"))
    }

    fn join(&mut self, group: Lid) -> Result<()> {
        self.tell(format_args!("join {group}"))
    }

    fn aim(&mut self, group: Lid) -> Result<()> {
        self.tell(format_args!("aim {group}"))
    }

    fn prepare(&mut self, batch: Batch, seed: u32) -> Result<()> {
        let lengths = Vec::from_iter(batch.lengths.iter().map(usize::to_string)).join(" ");
        self.tell(format_args!("prepare {seed} {} {lengths}", batch.count))
    }

    fn post_receives(&mut self) -> Result<()> {
        self.tell("receive")
    }

    fn transfer(&mut self, operation: Operation) -> Result<()> {
        self.tell(format_args!("transfer {}", operation.name()))
    }

    fn await_receives(&mut self, operation: Operation) -> Result<()> {
        self.tell(format_args!("await {}", operation.name()))
    }

    fn check(&mut self, seed: u32) -> Result<()> {
        self.tell(format_args!("check {seed}"))
    }

    fn exchange_word(&mut self, value: u64) -> Result<u64> {
        self.ask(format_args!("exchange {value}"))
    }

    fn atomic(&mut self, atomic: Atomic) -> Result<u64> {
        match atomic {
            Atomic::Add(amount) => self.ask(format_args!("add {amount}")),
            Atomic::Swap { expected, new } => self.ask(format_args!("swap {expected} {new}")),
        }
    }
}
