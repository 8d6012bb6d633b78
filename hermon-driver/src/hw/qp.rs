//! A QP's context. The codes and the mailbox around it are in [`mlx_common::hw::qp`].
//!
//! Both queues lie in one buffer: the one with the larger stride first, the send queue on a tie.

mlx_common::layout! {
    SIZE = 0xf8;
    STATE: 0x00[31:28];
    TRANSPORT: 0x00[19:16];
    MIGRATION: 0x00[12:11];
    PD: 0x04[23:0];
    MTU: 0x08[31:29];
    LOG_MAX_MESSAGE: 0x08[28:24];
    LOG_RQ_SIZE: 0x08[22:19];
    /// In 16-byte units.
    LOG_RQ_STRIDE: 0x08[18:16];
    SQ_NO_PREFETCH: 0x08[15];
    LOG_SQ_SIZE: 0x08[14:11];
    /// In 16-byte units.
    LOG_SQ_STRIDE: 0x08[10:8];
    /// The QP may use the reserved L_Key.
    RESERVED_LKEY: 0x08[4];
    UAR: 0x0c[23:0];
    LOCAL_QPN: 0x10[23:0];
    REMOTE_QPN: 0x14[23:0];
    PRIMARY_PATH: 0x18(0x2c);
    ALTERNATE_PATH: 0x44(0x2c);
    /// An acknowledgement is asked for every 2 to the power of this many packets.
    LOG_ACK_INTERVAL: 0x70[31:28];
    LOG_INITIATOR_DEPTH: 0x70[23:21];
    RETRY_COUNT: 0x70[18:16];
    RNR_RETRY: 0x70[15:13];
    FAST_REGISTER: 0x70[11];
    NEXT_SEND_PSN: 0x78[23:0];
    SEND_CQ: 0x7c[23:0];
    LAST_ACKED_PSN: 0x88[23:0];
    SSN: 0x8c[23:0];
    LOG_RESPONDER_DEPTH: 0x90[23:21];
    REMOTE_READ: 0x90[15];
    REMOTE_WRITE: 0x90[14];
    REMOTE_ATOMIC: 0x90[13];
    /// Where the buffer starts in its first page, in units of 64 bytes.
    PAGE_OFFSET: 0x90[11:6];
    /// Acknowledgements carry no credits. A QP with an SRQ must set it.
    NO_CREDITS: 0x90[4];
    MIN_RNR_TIMER: 0x94[28:24];
    NEXT_RECEIVE_PSN: 0x94[23:0];
    RECEIVE_CQ: 0x9c[23:0];
    /// The bus address of the [receive record](super::doorbell::receive_record).
    RECORD: 0xa0{63:2};
    QKEY: 0xa8[31:0];
    HAS_SRQ: 0xac[24];
    SRQ: 0xac[23:0];
    MSN: 0xb0[23:0];
    RQ_COUNTER: 0xb4[31:16];
    SQ_COUNTER: 0xb4[15:0];
    /// In units of 4 KiB.
    LOG_PAGE_SIZE: 0xc8[29:24];
    /// A byte offset into the MTT table.
    MTT_OFFSET: 0xc8{39:3};
}

/// A primary or alternate path.
pub mod path {
    mlx_common::layout! {
        SIZE = 0x2c;
        FORCE_LOOPBACK: 0x00[31];
        PKEY_INDEX: 0x00[6:0];
        COUNTER_INDEX: 0x04[31:24];
        GLOBAL: 0x04[23];
        SOURCE_PATH_BITS: 0x04[22:16];
        DESTINATION_LID: 0x04[15:0];
        ACK_TIMEOUT: 0x08[31:27];
        GID_INDEX: 0x08[22:16];
        /// Zero, or the InfiniBand rate code plus [`RATE_OFFSET`].
        RATE: 0x08[11:8];
        HOP_LIMIT: 0x08[7:0];
        TRAFFIC_CLASS: 0x0c[27:20];
        FLOW_LABEL: 0x0c[19:0];
        DESTINATION_GID: 0x10(16);
        /// The whole byte, of which the next two fields are parts.
        SCHEDULE_QUEUE: 0x20[31:24];
        SECOND_PORT: 0x20[30];
        SERVICE_LEVEL: 0x20[29:26];
    }

    /// The schedule queue of every QP but QP0, before its port and service level are put in.
    pub const DEFAULT_SCHEDULE: u32 = 0x83;
    /// The schedule queue of QP0, before its port is put in.
    pub const SMI_SCHEDULE: u32 = 0x3f;
    /// The counter index that counts nothing.
    pub const NO_COUNTER: u32 = 0xff;
    /// Added to an InfiniBand rate code, here and in an address vector.
    pub const RATE_OFFSET: u32 = 5;
}

/// Hermon's own bits of the mask of optional fields.
#[allow(missing_docs)]
pub mod optional {
    pub const RNR_RETRY: u32 = 1 << 13;
    pub const COUNTER_INDEX: u32 = 1 << 20;
}
