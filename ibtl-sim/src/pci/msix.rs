//! The MSI-X vector table and its pending bits.

use super::Identity;

const ENTRY_SIZE: usize = 16;
/// The byte of an entry whose lowest bit masks it.
const CONTROL: usize = 12;
const MASKED: u8 = 1;

pub(super) struct VectorTable {
    entries: Window,
    pending: Window,
}

/// Bytes that appear at an offset of a BAR.
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn new(start: u32, length: usize) -> Self {
        Self {
            start: start.into(),
            bytes: vec![0; length],
        }
    }

    fn position(&self, offset: u64) -> Option<usize> {
        let position = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        (position < self.bytes.len()).then_some(position)
    }

    fn tail(&self, offset: u64) -> Option<&[u8]> {
        Some(&self.bytes[self.position(offset)?..])
    }
}

impl VectorTable {
    /// Every vector begins masked.
    pub fn new(identity: &Identity) -> Self {
        let vectors = usize::from(identity.msix_vectors);
        let mut entries = Window::new(identity.msix_table, vectors * ENTRY_SIZE);
        for entry in entries.bytes.chunks_mut(ENTRY_SIZE) {
            entry[CONTROL] = MASKED;
        }
        let pending = Window::new(identity.msix_pba, vectors.next_multiple_of(64) / 8);
        Self { entries, pending }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        let Some(bytes) = self.entries.tail(offset).or(self.pending.tail(offset)) else {
            return false;
        };
        for (index, byte) in into.iter_mut().enumerate() {
            *byte = bytes.get(index).copied().unwrap_or(0);
        }
        true
    }

    /// The pending bits are read-only.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let Some(position) = self.entries.position(offset) else {
            return self.pending.position(offset).is_some();
        };
        for (stored, byte) in self.entries.bytes[position..].iter_mut().zip(bytes) {
            *stored = *byte;
        }
        true
    }

    pub fn set_pending(&mut self, vector: u16) {
        self.pending.bytes[usize::from(vector / 8)] |= 1 << (vector % 8);
    }

    /// A vector that is pending and not masked, and is then pending no more.
    pub fn take_unmasked(&mut self) -> Option<u16> {
        let pending = &mut self.pending.bytes;
        let mut entries = self.entries.bytes.chunks(ENTRY_SIZE).enumerate();
        let (vector, _) = entries.find(|(vector, entry)| {
            pending[vector / 8] >> (vector % 8) & 1 != 0 && entry[CONTROL] & MASKED == 0
        })?;
        pending[vector / 8] &= !(1 << (vector % 8));
        Some(vector as u16)
    }
}
