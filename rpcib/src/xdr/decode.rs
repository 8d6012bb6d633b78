//! Reading XDR.

use alloc::vec::Vec;

use arrayvec::ArrayVec;

use super::{BulkHere, Error, UNIT, padding};
use crate::header::MAX_CHUNKS;

/// A value that can be read. It may borrow from the message.
pub trait Decode<'a>: Sized {
    /// Reads one.
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error>;

    /// Reads an array with its count. Bytes are packed, and all else is not.
    #[doc(hidden)]
    fn decode_all(from: &mut Decoder<'a>) -> Result<Vec<Self>, Error> {
        let count = from.count(usize::MAX)?;
        // The peer's count must not decide what is allocated.
        if count > from.rest().len() / UNIT {
            return Err(Error::Truncated);
        }
        (0..count).map(|_| from.get()).collect()
    }
}

/// The bytes of an item that came by RDMA, apart from its message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed<'a> {
    /// Where it belongs in the whole message. A Write chunk does not say.
    pub position: Option<usize>,
    pub bytes: &'a [u8],
}

/// Reads items from a message.
#[derive(Clone, Debug)]
pub struct Decoder<'a> {
    rest: &'a [u8],
    /// In the whole message, placed items included.
    position: usize,
    placed: ArrayVec<Placed<'a>, MAX_CHUNKS>,
    placed_len: Option<usize>,
}

impl<'a> Decoder<'a> {
    /// Reads from the start of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::around(bytes, 0, [])
    }

    /// Reads `rest`, which begins at `position` of a message from which some items were taken out.
    pub(crate) fn around(
        rest: &'a [u8],
        position: usize,
        placed: impl IntoIterator<Item = Placed<'a>>,
    ) -> Self {
        let placed = placed.into_iter().take(MAX_CHUNKS).collect();
        Self {
            rest,
            position,
            placed,
            placed_len: None,
        }
    }

    /// Reads a value.
    pub fn get<T: Decode<'a>>(&mut self) -> Result<T, Error> {
        T::decode(self)
    }

    /// Reads an `opaque[len]`, inline or from a Read chunk, and skips its padding.
    pub fn fixed(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let end = self.position.saturating_add(len);
        match self
            .placed
            .first()
            .and_then(|it| it.position)
            .filter(|&it| it < end)
        {
            None => self.inline(len),
            Some(position) if position == self.position => self.take_placed(len),
            Some(_) => Err(Error::Invalid("the position of a chunk")),
        }
    }

    fn inline(&mut self, len: usize) -> Result<&'a [u8], Error> {
        let (bytes, rest) = self.rest.split_at_checked(len).ok_or(Error::Truncated)?;
        self.rest = rest.get(padding(len)..).ok_or(Error::Truncated)?;
        self.position += len + padding(len);
        Ok(bytes)
    }

    /// Reads the count of an array of at most `limit` elements.
    pub fn count(&mut self, limit: usize) -> Result<usize, Error> {
        Error::check_len(self.get::<u32>()? as usize, limit)
    }

    /// Reads an `opaque<limit>`. If it came in a Read chunk, these are the bytes where RDMA put them.
    pub fn opaque(&mut self, limit: usize) -> Result<&'a [u8], Error> {
        let len = self.count(limit)?;
        self.body(len, |position, here| position == Some(here))
    }

    /// Reads the `opaque<>` that is bulk data, such as that of NFS's READ results or WRITE arguments.
    /// It is not copied, whether it came inline or in either kind of chunk.
    pub fn bulk(&mut self) -> Result<&'a [u8], Error> {
        let len = self.count(usize::MAX)?;
        self.body(len, |position, here| position.is_none_or(|it| it == here))
    }

    /// The inline bytes that have not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    fn body(
        &mut self,
        len: usize,
        is_next: impl Fn(Option<usize>, usize) -> bool,
    ) -> Result<&'a [u8], Error> {
        let next = self.placed.first();
        match next.is_some_and(|it| is_next(it.position, self.position)) {
            true => self.take_placed(len),
            false => self.fixed(len),
        }
    }

    fn take_placed(&mut self, len: usize) -> Result<&'a [u8], Error> {
        // A chunk may or may not count the padding.
        match self.placed.remove(0).bytes.split_at_checked(len) {
            Some((bytes, pad)) if pad.len() <= padding(len) => {
                self.position += len + padding(len);
                self.placed_len = Some(len);
                Ok(bytes)
            }
            _ => Err(Error::Invalid("the length of a chunk")),
        }
    }

    /// The true length of the latest item that was read from a chunk.
    pub(crate) fn placed_len(&self) -> Option<usize> {
        self.placed_len
    }
}

impl<'a> Decode<'a> for BulkHere {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        let is_placed = !from.placed.is_empty();
        match from.bulk()?.is_empty() || is_placed {
            true => Ok(Self),
            false => Err(Error::Invalid("bulk data with no buffer for it")),
        }
    }
}
