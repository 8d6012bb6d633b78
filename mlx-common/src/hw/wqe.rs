//! The segments of a work queue entry that both chips share, and the send opcodes.

/// Entries are made of 16-byte units, and their sizes are counted in them.
pub const UNIT: usize = 16;
/// The card fetches entries in aligned blocks of this size. It is also the smallest send stride.
pub const BLOCK: usize = 64;

/// What a send entry does. A successful send's completion entry repeats it.
#[allow(missing_docs)]
pub mod opcode {
    pub const NOP: u32 = 0x00;
    /// Hermon only.
    pub const SEND_INVALIDATE: u32 = 0x01;
    pub const RDMA_WRITE: u32 = 0x08;
    pub const RDMA_WRITE_IMMEDIATE: u32 = 0x09;
    pub const SEND: u32 = 0x0a;
    pub const SEND_IMMEDIATE: u32 = 0x0b;
    pub const RDMA_READ: u32 = 0x10;
    pub const COMPARE_SWAP: u32 = 0x11;
    pub const FETCH_ADD: u32 = 0x12;
    pub const BIND: u32 = 0x18;
    /// Hermon only.
    pub const FAST_REGISTER: u32 = 0x19;
    /// Hermon only.
    pub const LOCAL_INVALIDATE: u32 = 0x1b;
    /// A bit that none of these has, and that the opcodes of errors and of a resize marker have.
    pub const NOT_A_SEND: u32 = 0x04;
}

/// One entry of a gather or scatter list.
pub mod data {
    crate::layout! {
        SIZE = 0x10;
        /// Set, this is an [`inline`](super::inline) segment.
        INLINE: 0x00[31];
        /// Zero means 2 GiB.
        LENGTH: 0x00[30:0];
        LKEY: 0x04[31:0];
        ADDRESS: 0x08{63:0};
    }

    /// The key that ends a scatter list shorter than its slot.
    pub const END_LKEY: u32 = 0x100;
}

/// The header of bytes that follow in the entry itself. The next segment starts at the next unit.
pub mod inline {
    crate::layout! {
        SIZE = 0x04;
        INLINE: 0x00[31];
        LENGTH: 0x00[9:0];
    }
}

/// The peer's memory, for RDMA and atomic operations.
pub mod remote {
    crate::layout! {
        SIZE = 0x10;
        ADDRESS: 0x00{63:0};
        RKEY: 0x08[31:0];
    }
}

/// The operands of an atomic operation. It follows the remote segment.
pub mod atomic {
    crate::layout! {
        SIZE = 0x10;
        SWAP_OR_ADD: 0x00{63:0};
        COMPARE: 0x08{63:0};
    }
}

/// Binds a window to part of a region.
pub mod bind {
    crate::layout! {
        SIZE = 0x20;
        ATOMIC: 0x00[31];
        REMOTE_WRITE: 0x00[30];
        REMOTE_READ: 0x00[29];
        /// Hermon only.
        TYPE_2: 0x04[31];
        /// Hermon only.
        ZERO_BASED: 0x04[30];
        NEW_RKEY: 0x08[31:0];
        REGION_LKEY: 0x0c[31:0];
        ADDRESS: 0x10{63:0};
        LENGTH: 0x18{63:0};
    }
}

/// The last two words of the first segment on the MLX transport, where software builds the packet.
///
/// The first two words are the chip's own.
pub mod mlx {
    crate::layout! {
        SIZE = 0x10;
        VL15: 0x08[17];
        /// Keep the header's source LID. Otherwise the card puts in the port's.
        KEEP_SOURCE_LID: 0x08[16];
        RATE: 0x08[15:12];
        SERVICE_LEVEL: 0x08[11:8];
        /// Must equal the header's.
        DESTINATION_LID: 0x0c[31:16];
    }

    /// The spare bytes that end the packet, which the card replaces with the ICRC.
    pub const ICRC_SIZE: usize = 4;
}
