//! A QP's context. The codes and the mailbox around it are in [`mlx_common::hw::qp`].
//!
//! The context knows no size, stride or start of a queue: doorbells and links say where WQEs lie.

mlx_common::layout! {
    SIZE = 0xf8;
    STATE:               0x00[31:28];
    TRANSPORT:           0x00[18:16];
    MIGRATION:           0x00[12:11];
    /// A WQE's [`EVENT`](super::wqe::control::EVENT) bit counts.
    WQE_EVENTS:          0x00[8];
    SCHEDULE_QUEUE:      0x04[3:0];
    MTU:                 0x08[31:29];
    LOG_MAX_MESSAGE:     0x08[28:24];
    UAR:                 0x0c[23:0];
    LOCAL_QPN:           0x10[23:0];
    REMOTE_QPN:          0x14[23:0];
    PRIMARY_PATH:        0x20(0x20);
    ALTERNATE_PATH:      0x40(0x20);
    PD:                  0x64[23:0];
    /// The high half of the address of every WQE, so no queue crosses a 4 GiB line.
    WQE_BASE:            0x68[31:0];
    /// The region of both queues, in the QP's PD.
    WQE_LKEY:            0x6c[31:0];
    /// An acknowledgement is asked for every 2 to the power of this many packets.
    LOG_ACK_INTERVAL:    0x70[31:28];
    /// Of the packets that may be unacknowledged, or [`NO_FLIGHT_LIMIT`].
    LOG_FLIGHT_LIMIT:    0x70[27:24];
    LOG_INITIATOR_DEPTH: 0x70[23:21];
    RETRY_COUNT:         0x70[18:16];
    /// The send queue may hold RDMA reads.
    SEND_READS:          0x70[15];
    /// The send queue may hold RDMA writes.
    SEND_WRITES:         0x70[14];
    /// The send queue may hold atomic operations.
    SEND_ATOMICS:        0x70[13];
    /// Sends pay no heed to the peer's credits.
    IGNORE_CREDITS:      0x70[4];
    /// Every send completes with an entry.
    SIGNAL_ALL_SENDS:    0x70[3];
    NEXT_SEND_PSN:       0x78[23:0];
    SEND_CQ:             0x7c[23:0];
    LAST_ACKED_PSN:      0x88[23:0];
    SSN:                 0x8c[23:0];
    LOG_RESPONDER_DEPTH: 0x90[23:21];
    REMOTE_READ:         0x90[15];
    REMOTE_WRITE:        0x90[14];
    REMOTE_ATOMIC:       0x90[13];
    /// Acknowledgements carry no credits. A QP with an SRQ must set it.
    NO_CREDITS:          0x90[4];
    /// Every receive completes with an entry. Otherwise only those whose WQE asks.
    SIGNAL_ALL_RECEIVES: 0x90[3];
    MIN_RNR_TIMER:       0x94[28:24];
    NEXT_RECEIVE_PSN:    0x94[23:0];
    /// The low half of the address, in the card's memory, of the first of this QP's slots in the
    /// responder table. It needs one for each read that it may answer at once.
    RESPONDER_SLOTS:     0x98[31:0];
    RECEIVE_CQ:          0x9c[23:0];
    QKEY:                0xa8[31:0];
    HAS_SRQ:             0xac[24];
    SRQ:                 0xac[23:0];
    MSN:                 0xb0[23:0];
}

/// The [`LOG_FLIGHT_LIMIT`] that limits nothing.
pub const NO_FLIGHT_LIMIT: u32 = 0xf;

/// A primary or alternate path.
pub mod path {
    mlx_common::layout! {
        SIZE = 0x20;
        /// From 1.
        PORT:             0x00[25:24];
        PKEY_INDEX:       0x00[6:0];
        RNR_RETRY:        0x04[31:29];
        GLOBAL:           0x04[23];
        SOURCE_PATH_BITS: 0x04[22:16];
        DESTINATION_LID:  0x04[15:0];
        ACK_TIMEOUT:      0x08[31:27];
        GID_INDEX:        0x08[21:16];
        /// One of [`rate`](super::rate).
        RATE:             0x08[10:8];
        HOP_LIMIT:        0x08[7:0];
        SERVICE_LEVEL:    0x0c[31:28];
        TRAFFIC_CLASS:    0x0c[27:20];
        FLOW_LABEL:       0x0c[19:0];
        DESTINATION_GID:  0x10(16);
    }
}

/// The static rates of a path or an address vector.
#[allow(missing_docs)]
pub mod rate {
    pub const FULL: u32 = 0;
    pub const GBPS_2_5: u32 = 1;
    pub const GBPS_10: u32 = 2;
    pub const GBPS_5: u32 = 3;
}

/// Tavor's own bits of the mask of optional fields.
#[allow(missing_docs)]
pub mod optional {
    pub const PORT: u32 = 1 << 11;
    pub const ALTERNATE_RNR_RETRY: u32 = 1 << 13;
    pub const RNR_RETRY: u32 = 1 << 15;
}
