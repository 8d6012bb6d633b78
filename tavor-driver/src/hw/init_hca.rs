//! The input of INIT_HCA, which QUERY_HCA gives back. Every base is an address in the card's memory.
//!
//! The tables of reliable datagrams are left out: their fields stay zero.

mlx_common::layout! {
    SIZE = 0x200;
    /// QUERY_HCA only, in MHz.
    CORE_CLOCK:           0x00c[31:24];
    BIG_ENDIAN_HOST:      0x014[1];
    /// A UD send must name its QP's port.
    CHECK_ADDRESS_PORT:   0x014[0];
    QP_BASE:              0x030{63:7};
    LOG_QPS:              0x034[4:0];
    SRQ_BASE:             0x048{63:5};
    LOG_SRQS:             0x04c[4:0];
    CQ_BASE:              0x050{63:6};
    LOG_CQS:              0x054[4:0];
    EXTENDED_BASE:        0x060{63:0};
    EQ_BASE:              0x080{63:6};
    LOG_EQS:              0x084[3:0];
    /// Its size is not stated: each QP names [its own slots](super::qp::RESPONDER_SLOTS).
    RESPONDER_BASE:       0x090{63:0};
    MULTICAST_BASE:       0x0c0{63:0};
    LOG_GROUP_ENTRY_SIZE: 0x0d0[15:0];
    /// A count, and a power of two.
    GROUP_BUCKETS:        0x0d4[16:0];
    /// Buckets and overflow entries together.
    LOG_GROUPS:           0x0d8[4:0];
    MPT_BASE:             0x0f0{63:0};
    /// A segment of the MTT table takes [`MTT_SEGMENT_UNIT`] bytes shifted left by this.
    MTT_SEGMENT_SIZE:     0x0f8[18:16];
    LOG_MPTS:             0x0f8[5:0];
    /// Its size is not stated.
    MTT_BASE:             0x100{63:0};
    /// As log2 less 12.
    UAR_PAGE_SIZE:        0x128[7:0];
    UAR_SCRATCH_BASE:     0x130{63:0};
}

/// The smallest segment of the MTT table, in bytes. A region's entries start on a segment.
pub const MTT_SEGMENT_UNIT: u64 = 64;
/// What the card keeps for one RDMA read or atomic operation that it answers, in bytes.
pub const RESPONDER_SLOT_SIZE: u64 = 32;
