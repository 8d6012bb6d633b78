//! One end of an exchange: a queue pair of Linux's or of ours.
//!
//! Both kinds lay out and fill a batch alike, but share no code. The C side is in `verbs/`.

mod linux;
mod stack;

use anyhow::Result;
use ibtl_wire::Lid;

pub use linux::VerbsCheck;
pub use stack::StackEndpoint;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
    /// RC, with receives from a shared queue.
    Srq,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rc => "rc",
            Self::Uc => "uc",
            Self::Ud => "ud",
            Self::Srq => "srq",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Send,
    SendImmediate,
    Write,
    WriteImmediate,
    Read,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::SendImmediate => "send-immediate",
            Self::Write => "write",
            Self::WriteImmediate => "write-immediate",
            Self::Read => "read",
        }
    }

    /// Whether each message uses up one of the peer's receives.
    pub fn needs_receives(self) -> bool {
        !matches!(self, Self::Write | Self::Read)
    }
}

#[derive(Clone, Copy)]
pub enum Atomic {
    Add(u64),
    Swap { expected: u64, new: u64 },
}

/// What a peer must know of an endpoint.
#[derive(Clone, Copy)]
pub struct Address {
    pub lid: u16,
    pub qpn: u32,
    pub psn: u32,
    pub memory: u64,
    pub rkey: u32,
}

/// `count` messages, which take the `lengths` in turn.
#[derive(Clone, Copy)]
pub struct Batch {
    pub count: usize,
    pub lengths: &'static [usize],
}

pub trait Endpoint {
    fn address(&self) -> Address;
    fn connect(&mut self, peer: Address) -> Result<()>;
    /// Receives the multicast group's datagrams from now on.
    fn join(&mut self, group: Lid) -> Result<()>;
    /// Sends to the multicast group from now on.
    fn aim(&mut self, group: Lid) -> Result<()>;

    /// Lays out `batch`, and fills it and the gaps around its messages from `seed`.
    fn prepare(&mut self, batch: Batch, seed: u32) -> Result<()>;
    /// Posts a receive for each message, all at once.
    fn post_receives(&mut self) -> Result<()>;
    /// Moves each message as the requester, and checks the completions.
    fn transfer(&mut self, operation: Operation) -> Result<()>;
    /// Checks the completions of the receives that the peer's transfer used.
    fn await_receives(&mut self, operation: Operation) -> Result<()>;
    /// Checks that each message holds the pattern of `seed`, and that nothing else has changed.
    fn check(&mut self, seed: u32) -> Result<()>;

    /// Replaces the word that the peer's atomics work on, and returns what it held.
    fn exchange_word(&mut self, value: u64) -> Result<u64>;
    /// Works on the peer's word, and returns what it held.
    fn atomic(&mut self, atomic: Atomic) -> Result<u64>;
}
