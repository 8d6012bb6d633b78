//! The output of QUERY_DDR, which describes the card's own memory.

mlx_common::layout! {
    SIZE = 0x100;
    /// The card's address for its first byte. It need not be the BAR's address on the host's bus.
    START:     0x00{63:0};
    /// The address of its last byte.
    END:       0x08{63:0};
    /// No BAR maps it.
    HIDDEN:    0x10[4];
    /// 0 none, 1 parity, 2 ECC that detects, 3 ECC that corrects.
    INTEGRITY: 0x10[1:0];
}
