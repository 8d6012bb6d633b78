//! What the modelled card is and offers, and the queries that say so.
//!
//! The values are those of a ConnectX-3 with two InfiniBand ports, less its Ethernet features.

use std::ops::{Range, RangeInclusive};

use hermon_driver::hw::{dev_cap, eq, port, query_fw};
use ibtl_wire::Mtu;
use mlx_common::hw::query_adapter;

use crate::mlx::board::LOG_PAGE;
use crate::random::Random;

pub(super) const PORTS: u8 = 2;
pub(super) const GIDS: u8 = 16;
pub(super) const PKEYS: u16 = 32;
pub(super) const DATA_LANES: u32 = 8;
pub(super) const MTU: Mtu = Mtu::Bytes4096;
/// SDR and DDR, as a mask.
pub(super) const SPEEDS: u8 = 3;
/// 1X and 4X, as a mask.
const WIDTHS: u32 = 3;

pub(super) const LOG_MAX_COMMANDS: u32 = 4;
pub(super) const VECTORS: u16 = 16;
pub(super) const ERROR_BUFFER: Range<u64> = 0x1_f020..0x1_f060;
pub(super) const CLEAR_INTERRUPT: u64 = 0xf_0058;

const LOG_UAR_MEBIBYTES: u32 = 3;
/// The doorbell pages. As many BlueFlame pages follow them.
pub(super) const UAR_SPACE: u64 = 1 << (20 + LOG_UAR_MEBIBYTES);
pub(super) const LOG_UARS: u32 = UAR_SPACE.ilog2() - LOG_PAGE;
/// Both halves of one register.
pub(super) const BLUEFLAME_SIZE: usize = 512;

pub(super) const LOG_MAX_QPS: u32 = 24;
pub(super) const LOG_MAX_CQS: u32 = 24;
pub(super) const LOG_MAX_SRQS: u32 = 23;
pub(super) const LOG_MAX_EQS: u32 = 9;
pub(super) const LOG_MAX_MPTS: u32 = 24;
pub(super) const LOG_MAX_GROUPS: u32 = 16;
pub(super) const LOG_MAX_PDS: u32 = 17;
pub(super) const LOG_MAX_WQES: u32 = 14;
pub(super) const LOG_MAX_RING_ENTRIES: u32 = 22;
pub(super) const LOG_MAX_MESSAGE: u32 = 30;
const LOG_MAX_READS: u32 = 7;
pub(super) const MAX_SEND_WQE: usize = 1008;
pub(super) const MAX_RECEIVE_WQE: usize = 512;
pub(super) const MAX_ICM: u64 = 64 << 30;
/// Its index is one of the firmware's MPT entries.
pub(super) const RESERVED_LKEY: u32 = 0x500;

/// The bytes that one entry of each table takes in ICM.
pub(super) mod entry_size {
    pub const QP: u64 = 256;
    pub const AUXILIARY: u64 = 128;
    pub const ALTERNATE: u64 = 64;
    pub const RESPONDER: u64 = 32;
    /// Of a CQ, an EQ or an SRQ.
    pub const QUEUE: u64 = 64;
    /// Of either kind of MPT.
    pub const MPT: u64 = 64;
    pub const MTT: u64 = 8;
}

/// What differs from one card to the next, so that no driver can get by with constants.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traits {
    pub firmware_pages: u64,
    pub auxiliary_pages: u64,
    pub inta_pin: u32,
    // The entries that the firmware keeps at the start of each table.
    pub reserved_qps: u32,
    pub reserved_cqs: u32,
    pub reserved_srqs: u32,
    pub reserved_mpts: u32,
    pub reserved_mtts: u32,
    pub reserved_pds: u32,
    reserved_eqs: u32,
    reserved_uars: u32,
}

impl Traits {
    pub fn draw(random: &mut Random) -> Self {
        let mut within = |range: RangeInclusive<u32>| {
            range.start() + random.below((range.end() - range.start() + 1).into()) as u32
        };
        Self {
            firmware_pages: within(9..=40).into(),
            auxiliary_pages: within(1..=7).into(),
            inta_pin: within(0..=63),
            reserved_qps: 1 << within(4..=7),
            reserved_cqs: 1 << within(4..=7),
            reserved_srqs: 1 << within(4..=6),
            reserved_mpts: 1 << within(4..=8),
            reserved_mtts: 1 << within(3..=5),
            reserved_pds: within(1..=4),
            reserved_eqs: 1 << within(0..=4),
            reserved_uars: within(1..=3),
        }
    }

    /// The firmware's own EQs, or those whose doorbells lie on its UAR pages if that is more.
    pub fn unusable_eqs(&self) -> u32 {
        self.reserved_eqs
            .max(self.reserved_uars * eq::doorbell::PER_PAGE)
    }

    /// QUERY_FW.
    pub fn firmware(&self) -> Vec<u8> {
        use query_fw as fw;
        let mut output = vec![0; fw::SIZE];
        let error_words = ERROR_BUFFER.step_by(size_of::<u32>()).count();
        for (field, value) in [
            (fw::FIRMWARE_PAGES, self.firmware_pages as u32),
            (fw::MAJOR, 2),
            (fw::MINOR, 42),
            (fw::SUBMINOR, 5000),
            (fw::INTERFACE_REVISION, fw::REVISION),
            (fw::LOG_MAX_COMMANDS, LOG_MAX_COMMANDS),
            (fw::ERROR_BUFFER_WORDS, error_words as u32),
        ] {
            field.set(&mut output, value);
        }
        fw::ERROR_BUFFER.set(&mut output, ERROR_BUFFER.start);
        fw::CLEAR_INTERRUPT.set(&mut output, CLEAR_INTERRUPT);
        output
    }

    /// QUERY_ADAPTER.
    pub fn adapter(&self) -> Vec<u8> {
        let mut output = vec![0; query_adapter::SIZE];
        let mut board_id = *b"IBTL_HERMON\0\0\0\0\0";
        board_id.chunks_mut(4).for_each(<[u8]>::reverse);
        query_adapter::BOARD_ID.set(&mut output, board_id);
        query_adapter::INTA_PIN.set(&mut output, self.inta_pin);
        output
    }

    /// QUERY_DEV_CAP.
    pub fn capabilities(&self) -> Vec<u8> {
        use dev_cap as cap;
        let mut output = vec![0; cap::SIZE];
        let log_blueflame = BLUEFLAME_SIZE.ilog2();
        for (field, value) in [
            (cap::LOG_RESERVED_QPS, self.reserved_qps.ilog2()),
            (cap::LOG_RESERVED_CQS, self.reserved_cqs.ilog2()),
            (cap::LOG_RESERVED_SRQS, self.reserved_srqs.ilog2()),
            (cap::LOG_RESERVED_EQS, self.reserved_eqs.ilog2()),
            (cap::LOG_RESERVED_MPTS, self.reserved_mpts.ilog2()),
            (cap::LOG_RESERVED_MTTS, self.reserved_mtts.ilog2()),
            (cap::RESERVED_UARS, self.reserved_uars),
            (cap::RESERVED_PDS, self.reserved_pds),
            (cap::LOG_MAX_QPS, LOG_MAX_QPS),
            (cap::LOG_MAX_CQS, LOG_MAX_CQS),
            (cap::LOG_MAX_SRQS, LOG_MAX_SRQS),
            (cap::LOG_MAX_EQS, LOG_MAX_EQS),
            (cap::LOG_MAX_MPTS, LOG_MAX_MPTS),
            (cap::LOG_MAX_MTTS, (MAX_ICM / entry_size::MTT).ilog2() - 2),
            (cap::LOG_MAX_PDS, LOG_MAX_PDS),
            (cap::LOG_MAX_GROUPS, LOG_MAX_GROUPS),
            (cap::LOG_MAX_GROUP_MEMBERS, 8),
            (cap::LOG_MAX_QP_WQES, LOG_MAX_WQES),
            (cap::LOG_MAX_SRQ_WQES, LOG_MAX_WQES),
            (cap::LOG_MAX_CQES, LOG_MAX_RING_ENTRIES),
            (cap::LOG_MAX_EQES, LOG_MAX_RING_ENTRIES),
            (cap::LOG_MAX_REGION_SIZE, u64::BITS),
            (cap::LOG_MAX_REQUESTER_READS, LOG_MAX_READS),
            (cap::LOG_MAX_RESPONDER_READS, LOG_MAX_READS),
            (cap::LOG_MAX_GLOBAL_READS, 26),
            (cap::LOG_MAX_MESSAGE, LOG_MAX_MESSAGE),
            (cap::ACK_DELAY, 15),
            (cap::PORTS, PORTS.into()),
            // The full rate, and the codes for 2.5 to 20 Gb/s.
            (cap::STATIC_RATES, 0x0d81),
            (cap::LOG_UAR_MEBIBYTES, LOG_UAR_MEBIBYTES),
            (cap::LOG_MIN_PAGE_SIZE, LOG_PAGE),
            (cap::LOG_BLUEFLAME_SIZE, log_blueflame),
            (cap::LOG_BLUEFLAMES_PER_PAGE, LOG_PAGE - log_blueflame),
            (cap::LOG_BLUEFLAME_PAGES, LOG_UARS),
            (cap::MAX_SEND_SEGMENTS, 62),
            (cap::MAX_SEND_WQE_SIZE, MAX_SEND_WQE as u32),
            (cap::MAX_RECV_SEGMENTS, 32),
            (cap::MAX_RECV_WQE_SIZE, MAX_RECEIVE_WQE as u32),
            (cap::QP_ENTRY_SIZE, entry_size::QP as u32),
            (cap::AUXILIARY_ENTRY_SIZE, entry_size::AUXILIARY as u32),
            (cap::ALTERNATE_ENTRY_SIZE, entry_size::ALTERNATE as u32),
            (cap::RESPONDER_ENTRY_SIZE, entry_size::RESPONDER as u32),
            (cap::EQ_ENTRY_SIZE, entry_size::QUEUE as u32),
            (cap::CQ_ENTRY_SIZE, entry_size::QUEUE as u32),
            (cap::SRQ_ENTRY_SIZE, entry_size::QUEUE as u32),
            (cap::CMPT_ENTRY_SIZE, entry_size::MPT as u32),
            (cap::DMPT_ENTRY_SIZE, entry_size::MPT as u32),
            (cap::MTT_ENTRY_SIZE, entry_size::MTT as u32),
            (cap::RESERVED_LKEY, RESERVED_LKEY),
        ] {
            field.set(&mut output, value);
        }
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
            cap::BLUEFLAME,
            cap::FAST_REGISTRATION,
            cap::HAS_RESERVED_LKEY,
            cap::TYPE_2_WINDOWS,
            cap::TYPE_2B_WINDOWS,
            cap::LOCAL_INVALIDATION,
            cap::REMOTE_INVALIDATION,
        ] {
            feature.set(&mut output, true);
        }
        cap::MAX_ICM_SIZE.set(&mut output, MAX_ICM);
        output
    }
}

/// QUERY_PORT.
pub(super) fn port(link_is_up: bool) -> Vec<u8> {
    use port::query;
    /// Of the Ethernet address tables, which Linux sizes even for an InfiniBand port.
    const LOG_ETHERNET_ENTRIES: u32 = 7;

    let mut output = vec![0; query::SIZE];
    query::LINK_UP.set(&mut output, link_is_up);
    query::INFINIBAND.set(&mut output, true);
    for (field, value) in [
        (query::MTU, MTU.code().into()),
        (query::SPEEDS, SPEEDS.into()),
        (query::WIDTHS, WIDTHS),
        (query::LOG_MAX_GIDS, GIDS.ilog2()),
        (query::LOG_MAX_PKEYS, PKEYS.ilog2()),
        (query::LOG_MAX_VLANS, LOG_ETHERNET_ENTRIES),
        (query::LOG_MAX_MACS, LOG_ETHERNET_ENTRIES),
        (query::MAX_VLS, DATA_LANES),
    ] {
        field.set(&mut output, value);
    }
    output
}
