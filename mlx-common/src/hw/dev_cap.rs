//! The part of QUERY_DEV_CAP's output that is the same on both chips.

crate::layout! {
    SIZE = 0x100;
    LOG_MAX_SRQ_WQES:        0x10[31:24];
    LOG_MAX_QP_WQES:         0x10[23:16];
    LOG_RESERVED_QPS:        0x10[11:8];
    LOG_MAX_QPS:             0x10[4:0];
    LOG_RESERVED_SRQS:       0x14[31:28];
    LOG_MAX_SRQS:            0x14[20:16];
    LOG_MAX_CQES:            0x18[23:16];
    LOG_RESERVED_CQS:        0x18[11:8];
    LOG_MAX_CQS:             0x18[4:0];
    LOG_MAX_MPTS:            0x1c[21:16];
    /// A logarithm to Linux and a count to illumos. The logarithm leaves out more, so it is safe.
    LOG_RESERVED_EQS:        0x1c[11:8];
    /// Tavor counts segments of entries.
    LOG_RESERVED_MTTS:       0x20[31:28];
    LOG_RESERVED_MPTS:       0x20[11:8];
    /// Tavor counts segments of entries.
    LOG_MAX_MTTS:            0x20[5:0];
    LOG_MAX_REQUESTER_READS: 0x28[21:16];
    LOG_MAX_RESPONDER_READS: 0x28[5:0];
    LOG_MAX_GLOBAL_READS:    0x2c[5:0];
    ACK_DELAY:               0x34[20:16];
    PORTS:                   0x34[3:0];
    /// A bit for each of the chip's rate codes. Tavor's old firmware gives 0, and has the first two.
    STATIC_RATES:            0x3c[31:16];
    MULTICAST:               0x44[21];
    ADDRESS_PORT_CHECK:      0x44[20];
    ATOMICS:                 0x44[18];
    PATH_MIGRATION:          0x44[17];
    WINDOWS:                 0x44[16];
    QKEY_VIOLATION_COUNTER:  0x44[9];
    PKEY_VIOLATION_COUNTER:  0x44[8];
    SRQ:                     0x44[6];
    UD:                      0x44[2];
    UC:                      0x44[1];
    RC:                      0x44[0];
    RESERVED_UARS:           0x48[31:28];
    /// The UAR pages take 1 MiB shifted left by this.
    LOG_UAR_MEBIBYTES:       0x48[21:16];
    LOG_MIN_PAGE_SIZE:       0x48[7:0];
    LOG_MAX_GROUP_MEMBERS:   0x60[23:16];
    RESERVED_GROUPS:         0x60[11:8];
    LOG_MAX_GROUPS:          0x60[7:0];
    RESERVED_PDS:            0x64[31:28];
    LOG_MAX_PDS:             0x64[21:16];
    QP_ENTRY_SIZE:           0x80[15:0];
    EQ_ENTRY_SIZE:           0x88[31:16];
    CQ_ENTRY_SIZE:           0x88[15:0];
    SRQ_ENTRY_SIZE:          0x8c[31:16];
}
