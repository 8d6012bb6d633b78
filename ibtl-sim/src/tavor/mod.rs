//! The InfiniHost: what it adds to the [shared card](crate::mlx).
//!
//! | Module | Job |
//! |---|---|
//! | `part` | The two parts, their limits, and the answers to the queries |
//! | `firmware` | Bring-up, and the other commands that are Tavor's own |
//! | `ddr` | The driver's tables in the card's memory |
//! | `registers`, `doorbell` | The cause register, the window on that memory, and the UAR pages |
//! | `context`, `qp_context` | The formats of MPT entries and of EQ, CQ and QP contexts |
//! | `chain` | A work queue as the card sees it: doorbells, and the links between WQEs |
//! | `queues`, `srq`, `completion` | What WQEs ask for, and the entries that report them |

mod chain;
mod completion;
mod context;
mod ddr;
mod doorbell;
mod firmware;
mod part;
mod qp_context;
mod queues;
mod registers;
mod srq;
#[cfg(test)]
mod tests;

use std::ops::Range;

use ibtl_wire::{Guid, Mtu};
use mlx_common::hw::command::Status;

use crate::mlx::board::{Board, Halted};
use crate::mlx::card::MlxCard;
use crate::mlx::command::{Command, Outcome};
use crate::mlx::cq::{Cq, CqContext};
use crate::mlx::doorbell::DoorbellLatch;
use crate::mlx::eq::{Eq, EqContext};
use crate::mlx::port::Ports;
use crate::mlx::qp::Qp;
use crate::mlx::region::Region;
use crate::mlx::ring::Ownership;
use crate::mlx::silicon::{Claim, Mailbox, Silicon};
use crate::mlx::transition::QpContext;
use crate::pci::Identity;
use crate::random::Random;
use crate::transport::QpAttributes;
use ddr::Tables;
pub(crate) use part::Part;
use part::Reserved;

pub(crate) type TavorCard = MlxCard<Tavor>;

pub(crate) struct Tavor {
    part: Part,
    reserved: Reserved,
    session: Session,
}

/// All that a reset forgets.
#[derive(Default)]
struct Session {
    /// Between SYS_EN and SYS_DIS.
    is_enabled: bool,
    /// The mailbox of INIT_HCA, while the HCA is open.
    init_hca: Vec<u8>,
    tables: Tables,
    /// Whether a datagram's address vector must name its QP's port.
    checks_address_port: bool,
    /// The cause register: a bit for each EQ.
    causes: u64,
    latch: DoorbellLatch,
}

impl Tavor {
    pub fn new(part: Part, random: &mut Random) -> Self {
        Self {
            part,
            reserved: Reserved::choose(random),
            session: Session::default(),
        }
    }
}

impl Silicon for Tavor {
    type WorkQueues = queues::Queues;
    type SharedQueue = srq::SharedChain;

    const HAS_TOGGLE: bool = false;
    /// illumos's. Linux aligns its mailboxes to a page.
    const MAILBOX_ALIGNMENT: u64 = 512;
    const MAX_COMMANDS: usize = 1 << part::LOG_MAX_COMMANDS;
    const ERROR_BUFFER: Range<u64> = 0x8_3000..0x8_3040;
    const OWNERSHIP: Ownership = Ownership::HandedBack;
    const MAX_MTU: Mtu = Mtu::Bytes2048;
    const HAS_RECEIVE_DOORBELL: bool = true;

    fn identity(&self) -> Identity {
        self.part.identity()
    }

    fn ports(&self, guid: Guid) -> Ports {
        self.part.ports(guid)
    }

    fn reset(&mut self, _by_bus: bool) {
        self.session = Session::default();
    }

    fn read_register(card: &mut TavorCard, bar: u8, offset: u64) -> Option<u32> {
        registers::read(card, bar, offset)
    }

    fn write_register(card: &mut TavorCard, bar: u8, offset: u64, bytes: &[u8]) -> bool {
        registers::write(card, bar, offset, bytes)
    }

    fn interrupt(card: &mut TavorCard, eqn: u32, vector: u32) {
        registers::interrupt(card, eqn, vector);
    }

    fn execute(card: &mut TavorCard, command: &Command) -> Option<Outcome> {
        firmware::execute(card, command)
    }

    fn claim(&mut self, board: &mut Board, claim: &Claim) -> Result<(), Status> {
        self.session.tables.claim(board, claim)
    }

    fn release(&mut self, claim: &Claim) {
        self.session.tables.release(claim);
    }

    fn read_mtt(&mut self, board: &mut Board, address: u64) -> Result<u64, Halted> {
        board.read_array(address).map(u64::from_be_bytes)
    }

    fn region_number(key: u32) -> u32 {
        key
    }

    fn decode_region(&self, board: &mut Board, mailbox: &Mailbox) -> Result<Region, Status> {
        context::decode_region(&self.reserved, board, mailbox)
    }

    fn encode_region(region: &Region, mailbox: &mut Mailbox) {
        context::encode_region(region, mailbox);
    }

    fn decode_eq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<EqContext, Status> {
        context::decode_eq(&self.reserved, board, mailbox)
    }

    fn encode_eq(eq: &Eq, mailbox: &mut Mailbox) {
        context::encode_eq(eq, mailbox);
    }

    fn decode_cq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<CqContext, Status> {
        context::decode_cq(&self.reserved, board, mailbox)
    }

    fn encode_cq(cq: &Cq, mailbox: &mut Mailbox) {
        context::encode_cq(cq, mailbox);
    }

    fn decode_qp(&self, _: &Command, mailbox: &Mailbox) -> QpContext {
        qp_context::decode(&self.session.tables, mailbox)
    }

    fn encode_qp(_: &Qp<Self>, state: u32, attributes: &QpAttributes, mailbox: &mut Mailbox) {
        qp_context::encode(state, attributes, mailbox);
    }
}
