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

/// The entry for the page at a bus address.
pub fn entry(page: u64) -> [u8; SIZE] {
    let mut entry = [0; SIZE];
    ADDRESS.set(&mut entry, page);
    PRESENT.set(&mut entry, true);
    entry
}

/// The byte offset of an entry in the table.
pub const fn offset_of(index: u32) -> u64 {
    index as u64 * SIZE as u64
}
