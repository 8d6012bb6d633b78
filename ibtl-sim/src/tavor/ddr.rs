//! The card's own memory, and the tables that the driver lays out in it.
//!
//! Only MTT entries and address vectors are really stored there. Contexts live in the model, and
//! their tables are only checked.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use mlx_common::hw::command::Status;
use mlx_common::hw::mtt;
use tavor_driver::hw::init_hca::{self, RESPONDER_SLOT_SIZE};

use super::part::{self, Reserved, entry_size};
use crate::mlx::board::Board;
use crate::mlx::command::demand;
use crate::mlx::rule::Rule;
use crate::mlx::silicon::Claim;
use crate::mlx::table::Kind;

/// The card's addresses for its 128 MiB. They are far above any host's memory, and neither half of
/// one is zero.
pub(super) const DDR: Range<u64> = 0x00dd_0000_e000_0000..0x00dd_0000_e800_0000;
/// The firmware keeps the memory from here on.
pub(super) const FIRMWARE_AREA: u64 = DDR.end - (8 << 20);

/// The two tables whose parts the driver deals out itself.
#[derive(Default)]
pub(super) struct Tables {
    /// Without the firmware's segments.
    mtts: Range<u64>,
    responder_slots: Range<u64>,
    regions: Tenants,
    responders: Tenants,
}

impl Tables {
    /// Checks the layout that INIT_HCA gives.
    pub fn new(board: &mut Board, reserved: &Reserved, mailbox: &[u8]) -> Result<Self, Status> {
        use init_hca::*;
        let log_group_size = LOG_GROUP_ENTRY_SIZE.get(mailbox);
        demand(
            board,
            log_group_size < u32::BITS,
            "the size of a multicast entry",
        )?;
        let qps = (LOG_QPS.get(mailbox), part::LOG_MAX_QPS);
        let sized = [
            ("QP", QP_BASE, entry_size::QP, qps),
            ("extended QP", EXTENDED_BASE, entry_size::EXTENDED, qps),
            (
                "SRQ",
                SRQ_BASE,
                entry_size::SRQ,
                (LOG_SRQS.get(mailbox), part::LOG_MAX_SRQS),
            ),
            (
                "CQ",
                CQ_BASE,
                entry_size::CQ,
                (LOG_CQS.get(mailbox), part::LOG_MAX_CQS),
            ),
            (
                "EQ",
                EQ_BASE,
                entry_size::EQ,
                (LOG_EQS.get(mailbox), part::LOG_MAX_EQS),
            ),
            (
                "MPT",
                MPT_BASE,
                entry_size::MPT,
                (LOG_MPTS.get(mailbox), part::LOG_MAX_MPTS),
            ),
            (
                "multicast",
                MULTICAST_BASE,
                1 << log_group_size,
                (LOG_GROUPS.get(mailbox), part::LOG_MAX_GROUPS),
            ),
            (
                "UAR scratch",
                UAR_SCRATCH_BASE,
                entry_size::UAR_SCRATCH,
                (part::LOG_UARS, part::LOG_UARS),
            ),
        ];
        let mut tables = Vec::new();
        for (name, base, entry_size, (log_entries, most)) in sized {
            if log_entries > most {
                let detail = format_args!("the {name} table has 2^{log_entries} entries");
                return Err(board.refuse(Rule::CommandParameter, Status::OverLimit, detail));
            }
            let is_left_out = base == SRQ_BASE && (base.get(mailbox), log_entries) == (0, 0);
            if !is_left_out {
                tables.push((
                    base.get(mailbox),
                    u64::from(entry_size) << log_entries,
                    name,
                ));
            }
        }
        // These two have no stated size. Each needs its least, and runs on to the next table.
        let (mtts, slots) = (MTT_BASE.get(mailbox), RESPONDER_BASE.get(mailbox));
        let segment = MTT_SEGMENT_UNIT << MTT_SEGMENT_SIZE.get(mailbox);
        let firmware_mtts = segment * u64::from(reserved.mtt_segments);
        tables.extend([
            (mtts, firmware_mtts, "MTT"),
            (slots, RESPONDER_SLOT_SIZE, "responder"),
        ]);
        tables.sort_unstable();
        check_geometry(board, &tables)?;

        let end_of = |base| {
            let mut starts = tables.iter().map(|&(start, ..)| start);
            starts.find(|&start| start > base).unwrap_or(FIRMWARE_AREA)
        };
        Ok(Self {
            mtts: mtts + firmware_mtts..end_of(mtts),
            responder_slots: slots..end_of(slots),
            ..Self::default()
        })
    }

    pub fn claim(&mut self, board: &mut Board, claim: &Claim) -> Result<(), Status> {
        if !claim.mtts.is_empty() {
            self.check_mtts(board, &claim.mtts)?;
            self.regions.insert(claim.index, claim.mtts.clone());
        }
        Ok(())
    }

    pub fn release(&mut self, claim: &Claim) {
        match claim.kind {
            Kind::Region => self.regions.remove(claim.index),
            Kind::Qp => self.responders.remove(claim.index),
            _ => {}
        }
    }

    fn check_mtts(&self, board: &mut Board, entries: &Range<u64>) -> Result<(), Status> {
        if entries.start < self.mtts.start || entries.end > self.mtts.end {
            let detail = format_args!(
                "MTT entries {entries:#x?} are not within the driver's, {:#x?}",
                self.mtts
            );
            return Err(board.refuse(Rule::ReservedNumber, Status::BadIndex, detail));
        }
        Ok(())
    }

    /// WRITE_MTT.
    pub fn write_mtts(
        &self,
        board: &mut Board,
        address: u64,
        entries: &[u8],
    ) -> Result<(), Status> {
        demand(
            board,
            address.is_multiple_of(mtt::SIZE as u64),
            "the alignment of WRITE_MTT",
        )?;
        self.check_mtts(
            board,
            &(address..address.saturating_add(entries.len() as u64)),
        )?;
        self.store(board, address, entries)
    }

    /// Takes the driver's store to the card's memory, by command or through the BAR.
    pub fn store(&self, board: &mut Board, address: u64, bytes: &[u8]) -> Result<(), Status> {
        let range = address..address + bytes.len() as u64;
        if range.end > FIRMWARE_AREA {
            let detail = format_args!("a store to {address:#x}, in the firmware's area");
            return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
        }
        if let Some(index) = self.regions.find(&range) {
            let detail = format_args!("the MTT entries of MPT entry {index:#x} are overwritten");
            return Err(board.refuse(Rule::Lifetime, Status::ResourceBusy, detail));
        }
        Ok(board.write(address, bytes)?)
    }

    /// The responder table from the slot whose address has the low half `low`, to its end.
    fn slots_from(&self, low: u32) -> Range<u64> {
        let table = &self.responder_slots;
        let start = table.start & !u64::from(u32::MAX) | u64::from(low);
        match table.contains(&start) && start.is_multiple_of(RESPONDER_SLOT_SIZE) {
            true => start..table.end,
            false => 0..0,
        }
    }

    /// How many slots a QP whose context says `low` could have.
    pub fn slots_available(&self, low: u32) -> u32 {
        let Range { start, end } = self.slots_from(low);
        ((end - start) / RESPONDER_SLOT_SIZE) as u32
    }

    /// Gives `depth` slots to the QP at `index`, unless another QP has one of them.
    pub fn take_slots(
        &mut self,
        board: &mut Board,
        index: u32,
        low: u32,
        depth: u32,
    ) -> Result<(), Status> {
        let start = self.slots_from(low).start;
        let slots = start..start + u64::from(depth) * RESPONDER_SLOT_SIZE;
        self.responders.remove(index);
        if let Some(other) = self.responders.find(&slots) {
            let detail = format_args!("QPs {other:#x} and {index:#x} share responder slots");
            return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
        }
        self.responders.insert(index, slots);
        Ok(())
    }
}

/// `tables` holds the start, size and name of each, in the order of their addresses.
fn check_geometry(board: &mut Board, tables: &[(u64, u64, &str)]) -> Result<(), Status> {
    let mut free = DDR.start;
    for &(start, size, name) in tables {
        let fault = if start < DDR.start || start.saturating_add(size) > FIRMWARE_AREA {
            "is not in the card's memory, below the firmware's area"
        } else if !start.is_multiple_of(size) {
            "is not aligned to its size"
        } else if start < free {
            "overlaps another"
        } else {
            free = start + size;
            continue;
        };
        let detail = format_args!("the {name} table of {size:#x} bytes at {start:#x} {fault}");
        return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
    }
    Ok(())
}

/// Which live object, by its index, uses which part of a table.
#[derive(Default)]
struct Tenants {
    /// The end of each part, by its start and its user. Regions may share a part.
    parts: BTreeMap<(u64, u32), u64>,
    starts: HashMap<u32, u64>,
}

impl Tenants {
    fn insert(&mut self, index: u32, part: Range<u64>) {
        self.starts.insert(index, part.start);
        self.parts.insert((part.start, index), part.end);
    }

    fn remove(&mut self, index: u32) {
        if let Some(start) = self.starts.remove(&index) {
            self.parts.remove(&(start, index));
        }
    }

    /// One that uses some of `range`.
    fn find(&self, range: &Range<u64>) -> Option<u32> {
        let (&(_, index), &end) = self.parts.range(..(range.end, 0)).next_back()?;
        (end > range.start).then_some(index)
    }
}
