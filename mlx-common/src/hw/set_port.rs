//! The part of SET_PORT's input that is the same on both chips. Tavor calls it SET_IB.

crate::layout! {
    SIZE = 0x40;
    RESET_QKEY_VIOLATIONS: 0x00[0];
    /// Taken by every call.
    CAPABILITY_MASK:       0x04[31:0];
}
