//! The output of QUERY_DEV_CAP.

mlx_common::layout! {
    SIZE = 0x100;
    LOG_MAX_SRQ_WQES:        0x10[31:24];
    LOG_MAX_QP_WQES:         0x10[23:16];
    LOG_RESERVED_QPS:        0x10[11:8];
    LOG_MAX_QPS:             0x10[4:0];
    LOG_RESERVED_SRQS:       0x14[31:28];
    LOG_MAX_SRQS:            0x14[20:16];
    /// Newer firmware's count; where it is 0, `LOG_RESERVED_EQS` holds.
    RESERVED_EQS:            0x18[31:24];
    LOG_MAX_CQES:            0x18[23:16];
    LOG_RESERVED_CQS:        0x18[11:8];
    LOG_MAX_CQS:             0x18[4:0];
    LOG_MAX_EQES:            0x1c[31:24];
    LOG_MAX_MPTS:            0x1c[21:16];
    LOG_RESERVED_EQS:        0x1c[11:8];
    LOG_MAX_EQS:             0x1c[3:0];
    LOG_RESERVED_MTTS:       0x20[31:28];
    LOG_MAX_REGION_SIZE:     0x20[22:16];
    LOG_RESERVED_MPTS:       0x20[11:8];
    LOG_MAX_MTTS:            0x20[5:0];
    /// Not 0 on firmware that shares its EQs out among functions.
    SYSTEM_EQS:              0x24[11:0];
    LOG_MAX_REQUESTER_READS: 0x28[21:16];
    LOG_MAX_RESPONDER_READS: 0x28[5:0];
    LOG_MAX_GLOBAL_READS:    0x2c[5:0];
    ACK_DELAY:               0x34[20:16];
    PORTS:                   0x34[3:0];
    LOG_MAX_MESSAGE:         0x38[28:24];
    STATIC_RATES:            0x3c[31:16];
    /// Features of ConnectX-3: steering, counters, 64-byte entries and port management events.
    EXTENDED_FLAGS:          0x40[31:0];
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
    BLUEFLAME:               0x4c[31];
    LOG_BLUEFLAME_SIZE:      0x4c[20:16];
    LOG_BLUEFLAMES_PER_PAGE: 0x4c[13:8];
    LOG_BLUEFLAME_PAGES:     0x4c[5:0];
    MAX_SEND_SEGMENTS:       0x50[23:16];
    MAX_SEND_WQE_SIZE:       0x50[15:0];
    MAX_RECV_SEGMENTS:       0x54[23:16];
    MAX_RECV_WQE_SIZE:       0x54[15:0];
    LOG_MAX_GROUP_MEMBERS:   0x60[23:16];
    RESERVED_GROUPS:         0x60[11:8];
    LOG_MAX_GROUPS:          0x60[7:0];
    RESERVED_PDS:            0x64[31:28];
    LOG_MAX_PDS:             0x64[20:16];
    RESPONDER_ENTRY_SIZE:    0x80[31:16];
    QP_ENTRY_SIZE:           0x80[15:0];
    AUXILIARY_ENTRY_SIZE:    0x84[31:16];
    ALTERNATE_ENTRY_SIZE:    0x84[15:0];
    EQ_ENTRY_SIZE:           0x88[31:16];
    CQ_ENTRY_SIZE:           0x88[15:0];
    SRQ_ENTRY_SIZE:          0x8c[31:16];
    CMPT_ENTRY_SIZE:         0x8c[15:0];
    MTT_ENTRY_SIZE:          0x90[31:16];
    DMPT_ENTRY_SIZE:         0x90[15:0];
    FAST_REGISTRATION:       0x94[11];
    HAS_RESERVED_LKEY:       0x94[10];
    TYPE_2_WINDOWS:          0x94[9];
    REMOTE_INVALIDATION:     0x94[7];
    LOCAL_INVALIDATION:      0x94[6];
    TYPE_2B_WINDOWS:         0x94[1];
    RESERVED_LKEY:           0x98[31:0];
    MAX_ICM_SIZE:            0xa0{63:0};
}
