//! Moving a packet's payload out of a gather list, or into a scatter list.

use std::ops::Range;

use super::qp::Context;
use super::{Access, Denied, Piece, Segment};

impl Piece {
    fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory(segment) => segment.length.into(),
        }
    }
}

impl Segment {
    /// `length` bytes from `offset` on.
    pub(super) fn part(self, offset: u32, length: u32) -> Self {
        let address = self.address.wrapping_add(offset.into());
        Self {
            address,
            length,
            ..self
        }
    }
}

/// The bytes of a whole list.
pub(super) fn total_length(list: &[Piece]) -> u64 {
    list.iter().map(Piece::length).sum()
}

/// The entries that hold `length` bytes from `offset` on. Each comes with the offset within it, and
/// the range of those bytes that it holds.
fn overlaps(
    list: &[Piece],
    offset: u32,
    length: usize,
) -> impl Iterator<Item = (&Piece, u32, Range<usize>)> {
    let (mut skip, mut done) = (u64::from(offset), 0);
    list.iter().filter_map(move |piece| {
        let within = skip.min(piece.length());
        skip -= within;
        let start = done;
        done += (piece.length() - within).min((length - done) as u64) as usize;
        (done > start).then_some((piece, within as u32, start..done))
    })
}

impl Context<'_> {
    /// Checks a range. An empty one touches nothing, so it needs no key.
    pub(super) fn check(&mut self, range: Segment, access: Access) -> Result<(), Denied> {
        match range.length {
            0 => Ok(()),
            _ => self.adapter.check(self.qpn, range, access),
        }
    }

    /// Fills `into` from a list that is long enough, starting at `offset`.
    pub(super) fn gather(
        &mut self,
        list: &[Piece],
        offset: u32,
        access: Access,
        into: &mut [u8],
    ) -> Result<(), Denied> {
        for (piece, within, range) in overlaps(list, offset, into.len()) {
            let into = &mut into[range];
            match piece {
                Piece::Inline(bytes) => {
                    into.copy_from_slice(&bytes[within as usize..][..into.len()])
                }
                Piece::Memory(segment) => {
                    let part = segment.part(within, into.len() as u32);
                    self.adapter.read(self.qpn, part, access, into)?;
                }
            }
        }
        Ok(())
    }

    /// Stores `from` in a list that is long enough, starting at `offset`.
    pub(super) fn scatter(
        &mut self,
        list: &[Piece],
        offset: u32,
        access: Access,
        from: &[u8],
    ) -> Result<(), Denied> {
        for (piece, within, range) in overlaps(list, offset, from.len()) {
            let Piece::Memory(segment) = piece else {
                return Err(Denied);
            };
            let part = segment.part(within, range.len() as u32);
            self.adapter.write(self.qpn, part, access, &from[range])?;
        }
        Ok(())
    }

    /// Converts between the number on the wire and the same number in the host's memory.
    pub(super) fn host_order(&self, mut big_endian: [u8; 8]) -> [u8; 8] {
        if !self.adapter.host_is_big_endian() {
            big_endian.reverse();
        }
        big_endian
    }
}
