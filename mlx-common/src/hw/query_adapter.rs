//! The part of QUERY_ADAPTER's output that is the same on both chips.

crate::layout! {
    SIZE = 0x100;
    /// The bit of the 64-bit interrupt clear register that lowers INTx.
    INTA_PIN: 0x10[31:24];
    /// Text, with the four bytes of each word in reverse order.
    BOARD_ID: 0xf0(16);
}
