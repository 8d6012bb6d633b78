//! What a chip adds to the shared card: its registers, its own commands, and its formats.

use std::ops::Range;

use ibtl_wire::{Guid, Mtu};
use mlx_common::hw::command::Status;

use super::board::{Board, Halted};
use super::card::MlxCard;
use super::command::{Command, Outcome};
use super::cq::{Cq, CqContext};
use super::eq::{Eq, EqContext};
use super::memory::{Buffer, Memory};
use super::port::Ports;
use super::qp::Qp;
use super::region::Region;
use super::ring::{Entry, Ownership};
use super::srq::Srq;
use super::table::Kind;
use super::transition::QpContext;
use crate::pci::Identity;
use crate::transport::{
    Failure, QpAttributes, Queue, ReceiveCompletion, ReceiveRequest, RequestId, SendCompletion,
    SendRequest,
};

/// A command's input, or the start of it. No context is longer.
pub(crate) type Mailbox = [u8; mlx_common::hw::qp::mailbox::SIZE];

/// What a live object needs of the memory that holds the card's tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub kind: Kind,
    /// Its place in its table.
    pub index: u32,
    /// The addresses of its MTT entries, if it has any.
    pub mtts: Range<u64>,
}

/// One chip. The value is the state that only this chip has.
pub(crate) trait Silicon: Sized + Send + 'static {
    type WorkQueues: WorkQueues<Self>;
    type SharedQueue: SharedQueue<Self>;

    /// Whether the command register has a toggle bit.
    const HAS_TOGGLE: bool;
    const MAILBOX_ALIGNMENT: u64;
    /// How many commands may be in flight.
    const MAX_COMMANDS: usize;
    /// Where the catastrophic error buffer lies in the register BAR.
    const ERROR_BUFFER: Range<u64>;
    const OWNERSHIP: Ownership;
    const MAX_MTU: Mtu;
    /// Whether posting a receive rings a doorbell. If not, the card must look for them itself.
    const HAS_RECEIVE_DOORBELL: bool;

    fn identity(&self) -> Identity;

    fn ports(&self, guid: Guid) -> Ports;

    /// Forgets what the driver has set up, after a reset of the chip or, if `by_bus`, of the slot.
    fn reset(&mut self, by_bus: bool);

    /// Reads an aligned word that is not one of the shared registers. `None` if nothing is there.
    fn read_register(card: &mut MlxCard<Self>, bar: u8, offset: u64) -> Option<u32>;

    /// Takes a write of whole aligned words that is not to a shared register. False if nothing is
    /// there.
    fn write_register(card: &mut MlxCard<Self>, bar: u8, offset: u64, bytes: &[u8]) -> bool;

    /// An armed EQ has a new entry. `vector` is the field of its context.
    fn interrupt(card: &mut MlxCard<Self>, eqn: u32, vector: u32);

    /// Runs a command that is the chip's own. `None` leaves it to the shared firmware.
    fn execute(card: &mut MlxCard<Self>, command: &Command) -> Option<Outcome>;

    /// Checks that an object's table entries and MTTs are there, and keeps them until released.
    fn claim(&mut self, board: &mut Board, claim: &Claim) -> Result<(), Status>;

    fn release(&mut self, claim: &Claim);

    /// The MTT entry at an address that a context gave.
    fn read_mtt(&mut self, board: &mut Board, address: u64) -> Result<u64, Halted>;

    /// The number whose low bits are the key's place in the region table.
    fn region_number(key: u32) -> u32;

    fn decode_region(&self, board: &mut Board, mailbox: &Mailbox) -> Result<Region, Status>;

    /// Brings a copy of the mailbox that made the region up to date. So do the other encoders.
    fn encode_region(region: &Region, mailbox: &mut Mailbox);

    fn decode_eq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<EqContext, Status>;

    fn encode_eq(eq: &Eq, mailbox: &mut Mailbox);

    fn decode_cq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<CqContext, Status>;

    fn encode_cq(cq: &Cq, mailbox: &mut Mailbox);

    /// Reads every field, whether the transition takes it or not.
    fn decode_qp(&self, command: &Command, mailbox: &Mailbox) -> QpContext;

    /// `state` is the hardware's code.
    fn encode_qp(qp: &Qp<Self>, state: u32, attributes: &QpAttributes, mailbox: &mut Mailbox);
}

/// The send queue and the receive queue of one QP.
pub(crate) trait WorkQueues<S: Silicon>: Sized + Send {
    /// Takes the queues over from the mailbox of RST2INIT.
    fn new(memory: &mut Memory<S>, context: &QpContext, mailbox: &Mailbox) -> Result<Self, Status>;

    /// The memory that the queues lie in, and its length.
    fn buffer(&self) -> (Buffer, u64);

    /// Checks the queues' first contents, once their buffer can be read.
    fn inspect(_qp: &mut Qp<S>, _memory: &mut Memory<S>) {}

    /// Takes what only this chip has from the mailbox of a later transition. `index` is
    /// the QP's place in its table.
    fn amend(
        _qp: &mut Qp<S>,
        _index: u32,
        _memory: &mut Memory<S>,
        _command: &Command,
        _mailbox: &Mailbox,
    ) -> Result<(), Status> {
        Ok(())
    }

    /// See [`Adapter::next_send`](crate::transport::Adapter::next_send).
    fn next_send(qp: &mut Qp<S>, memory: &mut Memory<S>) -> Option<SendRequest>;

    /// Never asked of a QP that has an SRQ.
    fn next_receive(qp: &mut Qp<S>, memory: &mut Memory<S>) -> Option<ReceiveRequest>;

    fn receives_posted(qp: &mut Qp<S>, memory: &mut Memory<S>) -> u32;

    /// Runs the request that `next_send` last gave, which was `Work::Local`.
    fn run_local(qp: &mut Qp<S>, memory: &mut Memory<S>) -> Result<(), Failure>;

    /// Retires a send, and fills in its completion entry. False if it gets none.
    ///
    /// Here and below an entry begins as noise, and its owner bit is left to the CQ.
    fn complete_send(qp: &mut Qp<S>, completion: &SendCompletion, entry: &mut Entry) -> bool;

    fn complete_receive(qp: &mut Qp<S>, completion: &ReceiveCompletion, entry: &mut Entry);

    /// The error entries for [`Adapter::flush`](crate::transport::Adapter::flush).
    fn flush(
        qp: &mut Qp<S>,
        memory: &mut Memory<S>,
        queue: Queue,
        taken: &[RequestId],
        first: Failure,
    ) -> Vec<Entry>;
}

/// The buffer of a shared receive queue.
pub(crate) trait SharedQueue<S: Silicon>: Sized + Send {
    /// The length of the context that QUERY_SRQ gives.
    const CONTEXT_SIZE: usize;

    /// Takes the queue over from the mailbox of SW2HW_SRQ.
    fn new(memory: &mut Memory<S>, mailbox: &Mailbox) -> Result<Self, Status>;

    /// The memory that the queue lies in, and its length.
    fn buffer(&self) -> (Buffer, u64);

    /// The domain in which the keys of its receives are checked.
    fn pd(&self) -> u32;

    /// The limit that SW2HW_SRQ armed it with, or 0.
    fn first_limit(mailbox: &Mailbox) -> u32;

    /// How many receives are posted and not yet taken.
    fn posted(&mut self, memory: &mut Memory<S>) -> u32;

    fn next(&mut self, memory: &mut Memory<S>) -> Option<ReceiveRequest>;

    fn encode(srq: &Srq<S>, posted: u32, mailbox: &mut Mailbox);
}
