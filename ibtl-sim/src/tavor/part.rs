//! The two parts, their limits, and the answers to the queries.
//!
//! The limits are choices that satisfy Linux's and illumos's checks, not readings from a card.

use std::ops::Range;

use ibtl_wire::Guid;
use mlx_common::hw::command::Status;
use mlx_common::hw::{Field, mpt};
use tavor_driver::hw::pci::{self, PAGE_SHIFT};
use tavor_driver::hw::{dev_cap, query_adapter, query_ddr, query_fw, wqe};

use super::Tavor;
use super::ddr::{DDR, FIRMWARE_AREA};
use super::registers::INTA_PIN;
use crate::agent::{self, PortLimits};
use crate::mlx::board::Board;
use crate::mlx::command::demand;
use crate::mlx::port::Ports;
use crate::mlx::silicon::Silicon;
use crate::pci::Identity;
use crate::random::Random;

pub(super) const LOG_MAX_COMMANDS: u32 = 4;
pub(super) const LOG_MAX_WQES: u32 = 16;
pub(super) const LOG_MAX_CQES: u32 = 17;
pub(super) const LOG_MAX_QPS: u32 = 24;
pub(super) const LOG_MAX_SRQS: u32 = 10;
pub(super) const LOG_MAX_CQS: u32 = 24;
pub(super) const LOG_MAX_EQS: u32 = 6;
pub(super) const LOG_MAX_MPTS: u32 = 24;
pub(super) const LOG_MAX_GROUPS: u32 = 13;
pub(super) const LOG_MAX_READS: u32 = 7;
const LOG_MAX_PDS: u32 = 24;
const LOG_UAR_MEBIBYTES: u32 = 3;
const UAR_BAR_SIZE: u64 = 1 << (20 + LOG_UAR_MEBIBYTES);
pub(super) const LOG_UARS: u32 = UAR_BAR_SIZE.ilog2() - PAGE_SHIFT;
pub(super) const MSIX_VECTORS: u16 = 32;
const MSIX_TABLE: u32 = 0x8_2000;
const MSIX_PENDING: u32 = 0x8_2200;

const PORTS: u8 = 2;
/// rdma-core assumes it.
pub(super) const GIDS: u8 = 32;
pub(super) const PKEYS: u16 = 64;
/// 1X and 4X.
pub(super) const WIDTHS: u32 = 3;
/// Eight data lanes.
pub(super) const VLS: u32 = 4;

/// The size in bytes of an entry of each table.
pub(super) mod entry_size {
    pub const QP: u32 = 256;
    pub const EXTENDED: u32 = 32;
    pub const SRQ: u32 = 32;
    pub const CQ: u32 = 64;
    pub const EQ: u32 = 64;
    pub const MPT: u32 = super::mpt::SIZE as u32;
    pub const UAR_SCRATCH: u32 = 32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The MT23108 on PCI-X, with its memory hidden.
    Tavor,
    /// The MT25208 on PCI Express, with its memory behind a BAR.
    Arbel,
}

struct Label {
    device: u16,
    revision: u8,
    /// Major, minor and subminor. Linux warns of anything older.
    firmware: [u32; 3],
    name: &'static str,
    board: &'static [u8; 16],
    /// A mask: single data rate, and double.
    speeds: u8,
}

impl Part {
    const fn label(self) -> Label {
        match self {
            Self::Tavor => Label {
                device: pci::DEVICE_TAVOR,
                revision: 0xa1,
                firmware: [3, 5, 0],
                name: "MT23108 InfiniHost (IBTL model)",
                board: b"IBTL_MT23108\0\0\0\0",
                speeds: 0b01,
            },
            Self::Arbel => Label {
                device: pci::DEVICE_ARBEL_AS_TAVOR,
                revision: 0xa0,
                firmware: [4, 8, 200],
                name: "MT25208 InfiniHost III Ex (IBTL model)",
                board: b"IBTL_MT25208\0\0\0\0",
                speeds: 0b11,
            },
        }
    }

    fn hides_memory(self) -> bool {
        self == Self::Tavor
    }

    pub(super) fn identity(self) -> Identity {
        let memory = if self.hides_memory() {
            0
        } else {
            DDR.end - DDR.start
        };
        Identity {
            vendor: pci::VENDOR_MELLANOX,
            device: self.label().device,
            revision: self.label().revision,
            bars: [pci::REGISTER_BAR_SIZE as u64, UAR_BAR_SIZE, memory],
            express: self == Self::Arbel,
            msix_vectors: MSIX_VECTORS,
            msix_table: MSIX_TABLE,
            msix_pba: MSIX_PENDING,
        }
    }

    pub(super) fn ports(self, guid: Guid) -> Ports {
        let label = self.label();
        let identity = agent::Identity {
            guid,
            device_id: label.device,
            revision: label.revision.into(),
            description: label.name,
        };
        let limits = PortLimits {
            mtu: Tavor::MAX_MTU,
            p_keys: PKEYS,
            guids: GIDS,
            speed: label.speeds,
        };
        Ports::new(identity, PORTS, limits)
    }

    /// QUERY_FW.
    pub(super) fn describe_firmware(self) -> Vec<u8> {
        use query_fw::*;
        let [major, minor, subminor] = self.label().firmware;
        let Range { start, end } = Tavor::ERROR_BUFFER;
        let mut output = filled(&[
            (MAJOR, major),
            (MINOR, minor),
            (SUBMINOR, subminor),
            (LOG_MAX_COMMANDS, self::LOG_MAX_COMMANDS),
            (ERROR_BUFFER_WORDS, (end - start) as u32 / 4),
        ]);
        // The card gives the address as its own side of the bus sees it, so drivers mask it.
        ERROR_BUFFER.set(&mut output, DDR.end + start);
        AREA_START.set(&mut output, FIRMWARE_AREA);
        AREA_END.set(&mut output, DDR.end - 1);
        output
    }

    /// QUERY_DDR.
    pub(super) fn describe_memory(self) -> Vec<u8> {
        let mut output = filled(&[]);
        query_ddr::START.set(&mut output, DDR.start);
        query_ddr::END.set(&mut output, DDR.end - 1);
        query_ddr::HIDDEN.set(&mut output, self.hides_memory());
        output
    }

    /// QUERY_ADAPTER.
    pub(super) fn describe_adapter(self) -> Vec<u8> {
        let label = self.label();
        let mut output = filled(&[
            (query_adapter::VENDOR, pci::VENDOR_MELLANOX.into()),
            (query_adapter::DEVICE, label.device.into()),
            (query_adapter::REVISION, label.revision.into()),
            (query_adapter::INTA_PIN, INTA_PIN),
        ]);
        let mut board = *label.board;
        board.chunks_mut(4).for_each(<[u8]>::reverse);
        query_adapter::BOARD_ID.set(&mut output, board);
        output
    }
}

/// How much of each table the firmware keeps. It differs from card to card, so that no driver can
/// assume it.
pub(super) struct Reserved {
    pub qps: u32,
    pub srqs: u32,
    pub cqs: u32,
    pub mpts: u32,
    pub mtt_segments: u32,
    uars: u32,
    pds: u32,
}

impl Reserved {
    pub fn choose(random: &mut Random) -> Self {
        let mut up_to = |most: u32| most >> random.below(2);
        Self {
            qps: up_to(16),
            srqs: up_to(16),
            cqs: up_to(128),
            mpts: up_to(16),
            mtt_segments: up_to(16),
            uars: up_to(2),
            pds: up_to(4),
        }
    }

    pub fn check_pd(&self, board: &mut Board, pd: u32) -> Result<(), Status> {
        board.demand_unreserved("PD", pd, self.pds)
    }

    pub fn check_uar(&self, board: &mut Board, page: u32) -> Result<(), Status> {
        demand(board, page < 1 << LOG_UARS, "a context's UAR page")?;
        board.demand_unreserved("UAR page", page, self.uars)
    }

    /// A work queue may leave its page 0, as illumos does for the kernel's. Any page then rings it.
    pub fn check_queue_uar(&self, board: &mut Board, page: u32) -> Result<(), Status> {
        match page {
            0 => Ok(()),
            _ => self.check_uar(board, page),
        }
    }

    /// QUERY_DEV_LIM.
    pub fn describe_limits(&self) -> Vec<u8> {
        use dev_cap as cap;
        let mut output = filled(&[
            (cap::LOG_MAX_SRQ_WQES, LOG_MAX_WQES),
            (cap::LOG_MAX_QP_WQES, LOG_MAX_WQES),
            (cap::LOG_MAX_CQES, LOG_MAX_CQES),
            (cap::LOG_RESERVED_QPS, self.qps.ilog2()),
            (cap::LOG_RESERVED_SRQS, self.srqs.ilog2()),
            (cap::LOG_RESERVED_CQS, self.cqs.ilog2()),
            (cap::LOG_RESERVED_MPTS, self.mpts.ilog2()),
            (cap::LOG_RESERVED_MTTS, self.mtt_segments.ilog2()),
            (cap::RESERVED_UARS, self.uars),
            (cap::RESERVED_PDS, self.pds),
            (cap::LOG_MAX_QPS, LOG_MAX_QPS),
            (cap::LOG_MAX_SRQS, LOG_MAX_SRQS),
            (cap::LOG_MAX_CQS, LOG_MAX_CQS),
            (cap::LOG_MAX_EQS, LOG_MAX_EQS),
            (cap::LOG_MAX_MPTS, LOG_MAX_MPTS),
            (cap::LOG_MAX_MTTS, 24),
            (cap::LOG_MAX_PDS, LOG_MAX_PDS),
            (cap::LOG_MAX_GROUPS, LOG_MAX_GROUPS),
            (cap::LOG_MAX_GROUP_MEMBERS, 8),
            (cap::LOG_MAX_ADDRESS_VECTORS, 24),
            (cap::LOG_MAX_REGION_SIZE, 40),
            (cap::LOG_MAX_REQUESTER_READS, LOG_MAX_READS),
            (cap::LOG_MAX_RESPONDER_READS, LOG_MAX_READS),
            (cap::LOG_MAX_GLOBAL_READS, 27),
            (cap::ACK_DELAY, 15),
            (cap::MTU, Tavor::MAX_MTU.code().into()),
            (cap::WIDTHS, WIDTHS),
            (cap::MAX_VLS, VLS),
            (cap::PORTS, PORTS.into()),
            (cap::LOG_MAX_GIDS, GIDS.ilog2()),
            (cap::LOG_MAX_PKEYS, PKEYS.ilog2()),
            (cap::LOG_UAR_MEBIBYTES, LOG_UAR_MEBIBYTES),
            (cap::LOG_MIN_PAGE_SIZE, PAGE_SHIFT),
            (cap::MAX_SEGMENTS, 59),
            (cap::MAX_WQE_SIZE, wqe::MAX_SIZE as u32),
            (cap::QP_ENTRY_SIZE, entry_size::QP),
            (cap::EXTENDED_ENTRY_SIZE, entry_size::EXTENDED),
            (cap::SRQ_ENTRY_SIZE, entry_size::SRQ),
            (cap::CQ_ENTRY_SIZE, entry_size::CQ),
            (cap::EQ_ENTRY_SIZE, entry_size::EQ),
            (cap::UAR_SCRATCH_ENTRY_SIZE, entry_size::UAR_SCRATCH),
        ]);
        for feature in [
            cap::RC,
            cap::UC,
            cap::UD,
            cap::SRQ,
            cap::PKEY_VIOLATION_COUNTER,
            cap::QKEY_VIOLATION_COUNTER,
            cap::WINDOWS,
            cap::PATH_MIGRATION,
            cap::ATOMICS,
            cap::ADDRESS_PORT_CHECK,
            cap::MULTICAST,
        ] {
            feature.set(&mut output, true);
        }
        output
    }
}

/// The output of a query, all of which have one size.
fn filled(fields: &[(Field, u32)]) -> Vec<u8> {
    let mut output = vec![0; dev_cap::SIZE];
    for &(field, value) in fields {
        field.set(&mut output, value);
    }
    output
}
