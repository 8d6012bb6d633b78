//! MAD_IFC, which hands a management datagram to the firmware's agents. The reply is the first 256
//! bytes of the output mailbox.

crate::layout! {
    SIZE = 0x200;
    MAD:        0x000(256);
    // The rest is read only with `WITH_SENDER`.
    LOCAL_QPN:  0x100[23:0];
    REMOTE_QPN: 0x108[23:0];
    SL:         0x10c[31:28];
    HAS_GRH:    0x10c[23];
    PATH_BITS:  0x10c[22:16];
    /// Tavor's copy of the LID in the input modifier.
    REMOTE_LID: 0x10c[15:0];
    PKEY_INDEX: 0x110[15:0];
    GRH:        0x140(40);
    SOURCE_GID: 0x148(16);
    DESTINATION_GID: 0x158(16);
}

/// Opcode modifier bit: do not check the M_Key.
pub const SKIP_MKEY_CHECK: u8 = 1 << 0;
/// Opcode modifier bit: do not check the B_Key.
pub const SKIP_BKEY_CHECK: u8 = 1 << 1;
/// Opcode modifier bit: the sender is described, so that a failed check can raise a trap.
pub const WITH_SENDER: u8 = 1 << 2;

/// The input modifier.
pub mod modifier {
    crate::layout! {
        SIZE = 4;
        REMOTE_LID: 0x00[31:16];
        PORT:       0x00[7:0];
    }
}
