//! A memory translation table (MTT) entry: the bus address of one page of a region or a queue.

crate::layout! {
    SIZE = 8;
    ADDRESS: 0x00{63:3};
    PRESENT: 0x04[0];
}

/// The mailbox of WRITE_MTT: this header, then as many entries as the input modifier says.
pub mod write {
    crate::layout! {
        SIZE = 0x10;
        /// Of the first entry. Tavor: its address in the card's memory. Hermon: its byte offset
        /// in the table.
        ADDRESS: 0x00{63:0};
    }
}
