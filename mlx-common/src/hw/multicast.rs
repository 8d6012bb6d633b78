//! An entry of the multicast table, as READ_MCG and WRITE_MCG move it: a header, then one word for
//! each member. MGID_HASH takes a mailbox that starts with the MGID and returns its bucket.

crate::layout! {
    SIZE = 0x20;
    /// The next entry of this bucket's chain, or 0 at its end.
    NEXT:         0x00[31:6];
    /// Hermon only: 0 is InfiniBand.
    PROTOCOL:     0x04[31:30];
    /// Hermon only.
    MEMBER_COUNT: 0x04[23:0];
    MGID:         0x10(16);
}

/// One member.
pub mod member {
    crate::layout! {
        SIZE = 4;
        /// Tavor only: the members end at the first without it.
        VALID:          0x00[31];
        /// Hermon only: the QP does not hear its own packets.
        BLOCK_LOOPBACK: 0x00[30];
        QPN:            0x00[23:0];
    }
}
