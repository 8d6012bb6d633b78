//! Hermon's own segments of a send entry. The others are in [`mlx_common::hw::wqe`].
//!
//! A receive entry is a bare scatter list.

/// The first word of every block but an entry's first, while the block holds nothing valid.
pub const STAMP: u32 = 0xffff_ffff;
/// How far past its position the card may prefetch a send queue, in bytes.
pub const PREFETCH: usize = 2048;

/// The first segment. On the MLX transport, [`mlx_common::hw::wqe::mlx`] lies over its second half.
pub mod control {
    mlx_common::layout! {
        SIZE = 0x10;
        /// The entry is valid when this is the parity of the producer's lap.
        OWNER: 0x00[31];
        /// The queue's running count, in an entry that is written to BlueFlame.
        BLUEFLAME_COUNTER: 0x00[23:8];
        OPCODE: 0x00[4:0];
        /// In an entry that is written to BlueFlame.
        BLUEFLAME_QPN: 0x04[31:8];
        FENCE: 0x04[6];
        /// The entry's size.
        UNITS: 0x04[5:0];
        STRONG_ORDER: 0x08[7];
        /// Zero, or [`SIGNALLED`].
        COMPLETION: 0x08[3:2];
        SOLICITED: 0x08[1];
        FORCE_LOOPBACK: 0x08[0];
        /// Or the key that the peer is to invalidate.
        IMMEDIATE: 0x0c[31:0];
    }

    /// Asks for a completion entry.
    pub const SIGNALLED: u32 = 3;
}

/// Where a datagram goes.
pub mod datagram {
    mlx_common::layout! {
        SIZE = 0x30;
        /// See [`mlx_common::hw::av`].
        ADDRESS_VECTOR: 0x00(0x20);
        DESTINATION_QPN: 0x20[23:0];
        /// With its top bit set, the QP's own is sent.
        QKEY: 0x24[31:0];
    }
}

/// Gives a free region its pages.
pub mod fast_register {
    mlx_common::layout! {
        SIZE = 0x30;
        ATOMIC: 0x00[31];
        REMOTE_WRITE: 0x00[30];
        REMOTE_READ: 0x00[29];
        LOCAL_WRITE: 0x00[28];
        LOCAL_READ: 0x00[27];
        /// As requests carry it, not rotated as in the MPT.
        KEY: 0x04[31:0];
        /// The bus address of a list of MTT entries.
        PAGE_LIST: 0x08{63:0};
        ADDRESS: 0x10{63:0};
        LENGTH: 0x18{63:0};
        /// Of the first byte in its page, for a zero-based region.
        OFFSET: 0x20[31:0];
        /// Of the size in bytes.
        LOG_PAGE_SIZE: 0x24[4:0];
    }

    /// The alignment of the page list.
    pub const LIST_ALIGN: usize = 64;
    /// The most pages in one list.
    pub const MAX_PAGES: usize = 511;
}

/// Frees a fast-registered region or a type 2 window.
pub mod local_invalidate {
    mlx_common::layout! {
        SIZE = 0x20;
        KEY: 0x08[31:0];
    }
}
