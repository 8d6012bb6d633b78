//! The part of a memory protection table (MPT) entry that is the same on both chips.

crate::layout! {
    SIZE = 0x40;
    STATUS:       0x00[31:28];
    /// Linux sets it on every region; iPXE never does.
    MEMORY_IO:    0x00[17];
    BIND:         0x00[15];
    ATOMIC:       0x00[14];
    REMOTE_WRITE: 0x00[13];
    REMOTE_READ:  0x00[12];
    LOCAL_WRITE:  0x00[11];
    LOCAL_READ:   0x00[10];
    /// Addresses are bus addresses, and there are no MTTs.
    PHYSICAL:     0x00[9];
    /// A region, and not a window.
    REGION:       0x00[8];
    /// The key as the table holds it, with the entry's index in the low bits.
    KEY:          0x08[31:0];
    PD:           0x0c[23:0];
    START:        0x10{63:0};
    LENGTH:       0x18{63:0};
    /// A window: the key of the region that it is bound to.
    LKEY:         0x20[31:0];
    /// A region: how many windows are bound to it.
    WINDOW_COUNT: 0x24[23:0];
}

/// [`STATUS`] of an entry that the card holds, and that gives access.
pub const STATUS_VALID: u32 = 0x0;
/// [`STATUS`] of an entry that the card holds for a fast registration or a bind (Hermon only).
pub const STATUS_FREE: u32 = 0x3;
/// [`STATUS`] of an entry that software owns. SW2HW_MPT takes it as [`STATUS_VALID`].
pub const STATUS_SOFTWARE: u32 = 0xf;

/// The L_Key that ends a short scatter list, and so is never a region's.
pub const TERMINATOR_KEY: u32 = 0x100;

/// Whether a region or a window may have this key on the wire. To peers, 0 means no key.
pub const fn is_usable_key(key: u32) -> bool {
    key != 0 && key != TERMINATOR_KEY
}
