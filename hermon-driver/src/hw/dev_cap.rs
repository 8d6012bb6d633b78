//! The output of QUERY_DEV_CAP.

pub use mlx_common::hw::dev_cap::*;

mlx_common::layout! {
    SIZE = 0x100;
    /// Newer firmware's count; where it is 0, `LOG_RESERVED_EQS` holds.
    RESERVED_EQS:            0x18[31:24];
    LOG_MAX_EQES:            0x1c[31:24];
    LOG_MAX_EQS:             0x1c[3:0];
    LOG_MAX_REGION_SIZE:     0x20[22:16];
    /// Not 0 on firmware that shares its EQs out among functions.
    SYSTEM_EQS:              0x24[11:0];
    LOG_MAX_MESSAGE:         0x38[28:24];
    /// Features of ConnectX-3: steering, counters, 64-byte entries and port management events.
    EXTENDED_FLAGS:          0x40[31:0];
    BLUEFLAME:               0x4c[31];
    LOG_BLUEFLAME_SIZE:      0x4c[20:16];
    LOG_BLUEFLAMES_PER_PAGE: 0x4c[13:8];
    LOG_BLUEFLAME_PAGES:     0x4c[5:0];
    MAX_SEND_SEGMENTS:       0x50[23:16];
    MAX_SEND_WQE_SIZE:       0x50[15:0];
    MAX_RECV_SEGMENTS:       0x54[23:16];
    MAX_RECV_WQE_SIZE:       0x54[15:0];
    RESPONDER_ENTRY_SIZE:    0x80[31:16];
    AUXILIARY_ENTRY_SIZE:    0x84[31:16];
    ALTERNATE_ENTRY_SIZE:    0x84[15:0];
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
