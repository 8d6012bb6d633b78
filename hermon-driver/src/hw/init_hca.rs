//! The input of INIT_HCA, which QUERY_HCA gives back. Every base is an ICM address.

mlx_common::layout! {
    SIZE = 0x200;
    VERSION:              0x000[31:24];
    /// QUERY_HCA only, in MHz.
    CORE_CLOCK:           0x00c[31:16];
    /// The host's cache line, as log2 less 4.
    CACHE_LINE:           0x00c[15:13];
    CACHE_LINE_VALID:     0x00c[12];
    BIG_ENDIAN_HOST:      0x014[1];
    /// A UD send must name its QP's port.
    CHECK_ADDRESS_PORT:   0x014[0];
    QP_BASE:              0x030{63:5};
    LOG_QPS:              0x034[4:0];
    SRQ_BASE:             0x048{63:5};
    LOG_SRQS:             0x04c[4:0];
    CQ_BASE:              0x050{63:5};
    LOG_CQS:              0x054[4:0];
    LARGE_CQES:           0x058[30];
    LARGE_EQES:           0x058[29];
    ALTERNATE_BASE:       0x060{63:0};
    AUXILIARY_BASE:       0x070{63:0};
    EQ_BASE:              0x080{63:5};
    LOG_EQS:              0x084[4:0];
    SYSTEM_EQS:           0x088[11:0];
    RESPONDER_BASE:       0x090{63:5};
    LOG_RESPONDER_READS:  0x094[2:0];
    MULTICAST_BASE:       0x0c0{63:0};
    LOG_GROUP_ENTRY_SIZE: 0x0d0[4:0];
    LOG_GROUP_BUCKETS:    0x0d4[4:0];
    /// Buckets and overflow entries together.
    LOG_GROUPS:           0x0d8[4:0];
    DMPT_BASE:            0x0f0{63:0};
    ENABLE_WINDOWS:       0x0f8[31];
    LOG_MPTS:             0x0f8[5:0];
    MTT_BASE:             0x100{63:0};
    CMPT_BASE:            0x108{63:0};
    LOG_UARS:             0x128[15:8];
    /// As log2 less 12.
    UAR_PAGE_SIZE:        0x128[7:0];
}

/// The [`VERSION`] that this layout is.
pub const LAYOUT_VERSION: u32 = 2;
