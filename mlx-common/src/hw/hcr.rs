//! The command register: seven words, written one by one, the last of which starts the command.

/// Where it lies in the register BAR.
pub const BASE: usize = 0x8_0680;

crate::layout! {
    SIZE = 0x1c;
    /// A value, or the bus address of the input mailbox.
    INPUT:           0x00{63:0};
    INPUT_MODIFIER:  0x08[31:0];
    /// The bus address of the output mailbox, or the value that a polled command returns.
    OUTPUT:          0x0c{63:0};
    /// Comes back in the completion event.
    TOKEN:           0x14[31:16];
    STATUS:          0x18[31:24];
    /// Set by software; cleared when the register may be written again.
    GO:              0x18[23];
    /// Report the end by an event, and free the register before then.
    EVENT:           0x18[22];
    /// Hermon only: 0 after reset, and flipped by each command.
    TOGGLE:          0x18[21];
    OPCODE_MODIFIER: 0x18[15:12];
    OPCODE:          0x18[11:0];
}
