//! The model of Hermon (ConnectX): what it adds to the card that both chips share.
//!
//! | Module | Job |
//! |---|---|
//! | `limits` | What the card offers, and the queries that say so |
//! | `firmware` | Bring-up, tear-down and the other commands of its own |
//! | `icm`, `tables` | Host pages on loan, and the context tables in them |
//! | `context` | The formats of MPT entries and of EQ, CQ and QP contexts |
//! | `registers`, `blueflame` | Semaphores, interrupts and doorbells |
//! | `queues`, `send`, `receive` | Work queues and completion entries |
//! | `local` | Work requests that send nothing: bind, fast registration, invalidation |

mod blueflame;
mod context;
mod firmware;
mod icm;
mod limits;
mod local;
mod queues;
mod receive;
mod registers;
mod send;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use hermon_driver::hw::{mpt, pci};
use ibtl_wire::{Guid, Mtu};
use mlx_common::hw::command::{MAILBOX_SIZE, Status};

use self::icm::Icm;
use self::limits::{Traits, entry_size};
use self::registers::Registers;
use self::tables::Tables;
use crate::agent::{self, PortLimits};
use crate::mlx::board::{Board, Halted};
use crate::mlx::card::MlxCard;
use crate::mlx::command::{Command, Outcome};
use crate::mlx::cq::{Cq, CqContext};
use crate::mlx::eq::{Eq, EqContext};
use crate::mlx::port::Ports;
use crate::mlx::qp::Qp;
use crate::mlx::region::Region;
use crate::mlx::ring::Ownership;
use crate::mlx::rule::Rule;
use crate::mlx::silicon::{Claim, Mailbox, Silicon};
use crate::mlx::transition::QpContext;
use crate::pci::Identity;
use crate::random::Random;
use crate::transport::QpAttributes;

pub(crate) type HermonCard = MlxCard<Hermon>;

pub(crate) struct Hermon {
    traits: Traits,
    registers: Registers,
    firmware_runs: bool,
    /// What SET_ICM_SIZE was given.
    icm_size: Option<u64>,
    icm: Icm,
    tables: Tables,
    /// The MPT entries that were last given back, which software may revive in place.
    parked: VecDeque<u32>,
}

impl Hermon {
    pub fn new(random: &mut Random) -> Self {
        Self {
            traits: Traits::draw(random),
            registers: Registers::default(),
            firmware_runs: false,
            icm_size: None,
            icm: Icm::new(random),
            tables: Tables::default(),
            parked: VecDeque::new(),
        }
    }

    /// Refuses a command unless `range` is mapped. `table` is for the message.
    fn require(&self, board: &mut Board, table: &str, range: Range<u64>) -> Result<(), Status> {
        let Some(address) = self.icm.first_hole(range) else {
            return Ok(());
        };
        let detail = format_args!("the {table} table is not mapped at {address:#x}");
        Err(board.refuse(Rule::IcmBeforeUse, Status::IcmError, detail))
    }

    /// Refuses a command unless the driver may use the MTT entries at `offsets`.
    fn require_mtts(&self, board: &mut Board, offsets: Range<u64>) -> Result<(), Status> {
        if offsets.is_empty() {
            return Ok(());
        }
        if offsets.start < u64::from(self.traits.reserved_mtts) * entry_size::MTT {
            let detail = format_args!("the MTT entry at {:#x} is the firmware's", offsets.start);
            return Err(board.refuse(Rule::ReservedNumber, Status::ReservedResource, detail));
        }
        let range = self.tables.mtt_range(offsets.clone());
        let Some(range) = range.filter(|range| range.start.is_multiple_of(entry_size::MTT)) else {
            let detail = format_args!("the MTT table has no entries at {offsets:#x?}");
            return Err(board.refuse(Rule::Geometry, Status::BadIndex, detail));
        };
        self.require(board, "MTT", range)
    }

    fn pin(&mut self, claim: &Claim, change: i32) {
        let entries = self.tables.entries(claim.kind, claim.index);
        let mtts = self.tables.mtt_range(claim.mtts.clone());
        for range in entries.map(|(_, range)| range).chain(mtts) {
            self.icm.pin(range, change);
        }
    }

    /// The bus address of the MTT entry at `offset` in the table.
    fn mtt_address(&self, board: &mut Board, offset: u64) -> Result<u64, Halted> {
        let entry = self
            .tables
            .mtt_range(offset..offset.saturating_add(entry_size::MTT));
        let address = entry.and_then(|entry| self.icm.bus_address(entry.start));
        address.ok_or_else(|| {
            let detail = format_args!("the MTT entry at {offset:#x} is not mapped");
            board.crash(Rule::IcmBeforeUse, detail)
        })
    }

    /// Stores whole MTT entries from `offset` in the table on.
    fn write_mtts(&self, board: &mut Board, offset: u64, entries: &[u8]) -> Result<(), Halted> {
        let offsets = (offset..).step_by(entry_size::MTT as usize);
        for (entry, offset) in entries.chunks(entry_size::MTT as usize).zip(offsets) {
            let address = self.mtt_address(board, offset)?;
            board.write(address, entry)?;
        }
        Ok(())
    }
}

impl Silicon for Hermon {
    type WorkQueues = queues::Queues;
    type SharedQueue = receive::SharedRing;

    const HAS_TOGGLE: bool = true;
    const MAILBOX_ALIGNMENT: u64 = MAILBOX_SIZE as u64;
    const MAX_COMMANDS: usize = 1 << limits::LOG_MAX_COMMANDS;
    const ERROR_BUFFER: Range<u64> = limits::ERROR_BUFFER;
    const OWNERSHIP: Ownership = Ownership::LapParity;
    const MAX_MTU: Mtu = limits::MTU;
    const HAS_RECEIVE_DOORBELL: bool = false;

    fn identity(&self) -> Identity {
        Identity {
            vendor: pci::VENDOR_MELLANOX,
            device: pci::DEVICE_CONNECTX3,
            revision: 0,
            bars: [pci::REGISTER_BAR_SIZE as u64, 2 * limits::UAR_SPACE, 0],
            express: true,
            msix_vectors: limits::VECTORS,
            msix_table: 0x7_c000,
            msix_pba: 0x7_d000,
        }
    }

    fn ports(&self, guid: Guid) -> Ports {
        let identity = agent::Identity {
            guid,
            device_id: self.identity().device,
            revision: self.identity().revision.into(),
            description: "IBTL model of ConnectX-3",
        };
        let limits = PortLimits {
            mtu: limits::MTU,
            p_keys: limits::PKEYS,
            guids: limits::GIDS,
            speed: limits::SPEEDS,
        };
        Ports::new(identity, limits::PORTS, limits)
    }

    fn reset(&mut self, by_bus: bool) {
        self.registers.reset(by_bus);
        self.firmware_runs = false;
        self.icm_size = None;
        self.icm.reset();
        self.tables = Tables::default();
        self.parked.clear();
    }

    fn read_register(card: &mut HermonCard, bar: u8, offset: u64) -> Option<u32> {
        card.silicon().registers.read(bar, offset)
    }

    fn write_register(card: &mut HermonCard, bar: u8, offset: u64, bytes: &[u8]) -> bool {
        card.write_register(bar, offset, bytes)
    }

    fn interrupt(card: &mut HermonCard, _: u32, vector: u32) {
        if card.pci.msix_enabled() {
            card.pci.signal(vector as u16);
        } else {
            card.pci.set_intx(true);
        }
    }

    fn execute(card: &mut HermonCard, command: &Command) -> Option<Outcome> {
        card.execute_own(command).transpose()
    }

    fn claim(&mut self, board: &mut Board, claim: &Claim) -> Result<(), Status> {
        for (table, range) in self.tables.entries(claim.kind, claim.index) {
            self.require(board, table, range)?;
        }
        self.require_mtts(board, claim.mtts.clone())?;
        self.pin(claim, 1);
        Ok(())
    }

    fn release(&mut self, claim: &Claim) {
        self.pin(claim, -1);
    }

    fn read_mtt(&mut self, board: &mut Board, offset: u64) -> Result<u64, Halted> {
        let address = self.mtt_address(board, offset)?;
        board.read_array(address).map(u64::from_be_bytes)
    }

    fn region_number(key: u32) -> u32 {
        mpt::key_to_entry(key)
    }

    fn decode_region(&self, board: &mut Board, mailbox: &Mailbox) -> Result<Region, Status> {
        context::decode_region(self, board, mailbox)
    }

    fn encode_region(region: &Region, mailbox: &mut Mailbox) {
        context::encode_region(region, mailbox);
    }

    fn decode_eq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<EqContext, Status> {
        context::decode_eq(board, mailbox)
    }

    fn encode_eq(eq: &Eq, mailbox: &mut Mailbox) {
        context::encode_eq(eq, mailbox);
    }

    fn decode_cq(&self, board: &mut Board, mailbox: &Mailbox) -> Result<CqContext, Status> {
        context::decode_cq(self, board, mailbox)
    }

    fn encode_cq(cq: &Cq, mailbox: &mut Mailbox) {
        context::encode_cq(cq, mailbox);
    }

    fn decode_qp(&self, command: &Command, mailbox: &Mailbox) -> QpContext {
        context::decode_qp(self, command, mailbox)
    }

    fn encode_qp(qp: &Qp<Self>, state: u32, attributes: &QpAttributes, mailbox: &mut Mailbox) {
        context::encode_qp(qp, state, attributes, mailbox);
    }
}
