//! Tavor's own segments of a work queue entry. The others are in [`mlx_common::hw::wqe`].
//!
//! A queue is a linked list. Every entry begins with a segment whose first half, the [`link`],
//! describes the next entry, and whose second half, the [`control`], describes this one.

/// Entries are aligned to 2 to the power of this, and addresses in links, doorbells and
/// completions are shifted right by it.
pub const ADDRESS_SHIFT: u32 = 6;
/// The largest entry, in bytes.
pub const MAX_SIZE: usize = 1008;

/// The next entry. The card may read it at any time, so the first word is stored first.
pub mod link {
    mlx_common::layout! {
        SIZE = 0x08;
        /// The low half of its address, in units of 64 bytes.
        WQE_ADDRESS: 0x00[31:6];
        /// Sends only.
        OPCODE:      0x00[4:0];
        /// Set in every receive, because the card mishandles one whose first word is zero.
        RECEIVE:     0x00[0];
        /// A doorbell announces the next entry, and the card waits for it. It is set in every
        /// receive of a QP, each of which takes one of a doorbell's count.
        DOORBELL:    0x04[7];
        FENCE:       0x04[6];
        /// Its size. Zero ends the list, but in an SRQ, where it is always zero.
        WQE_UNITS:   0x04[5:0];
    }
}

/// This entry. On the MLX transport, [`mlx_common::hw::wqe::mlx`] lies over it, and only
/// `SIGNALLED` and `EVENT` keep their meaning.
pub mod control {
    mlx_common::layout! {
        SIZE = 0x10;
        SIGNALLED:     0x08[3];
        /// Asks for an event when this entry completes.
        EVENT:         0x08[2];
        SOLICITED:     0x08[1];
        /// illumos sets it with immediate data and Linux always, so the opcode decides.
        HAS_IMMEDIATE: 0x08[0];
        /// The card ignores it in a receive.
        IMMEDIATE:     0x0c[31:0];
    }
}

/// Where a datagram goes.
pub mod datagram {
    mlx_common::layout! {
        SIZE = 0x30;
        /// The region of the address vector.
        LKEY:            0x04[31:0];
        /// Of an [address vector](mlx_common::hw::av), which the card reads when it runs the entry.
        ADDRESS:         0x08{63:5};
        DESTINATION_QPN: 0x20[23:0];
        /// With its top bit set, the QP's own is sent.
        QKEY:            0x24[31:0];
    }
}
