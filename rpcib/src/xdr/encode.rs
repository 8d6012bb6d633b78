//! Writing XDR.

use super::{BulkHere, Error, padding};

/// A value that can be written. It may be asked more than once, and must write the same each time.
pub trait Encode {
    /// Writes it.
    fn encode(&self, to: &mut Encoder<'_>);

    /// Writes the elements of an array. Bytes are packed, and all else is not.
    #[doc(hidden)]
    fn encode_all(items: &[Self], to: &mut Encoder<'_>)
    where
        Self: Sized,
    {
        items.iter().for_each(|item| item.encode(to));
    }
}

/// A value that `write` writes.
pub fn from_fn(write: impl Fn(&mut Encoder<'_>)) -> impl Encode {
    struct Written<F>(F);

    impl<F: Fn(&mut Encoder<'_>)> Encode for Written<F> {
        fn encode(&self, to: &mut Encoder<'_>) {
            self.0(to);
        }
    }

    Written(write)
}

/// Writes items into a slice. Past its end it only counts, and [`finish`](Self::finish) reports that.
#[derive(Debug)]
pub struct Encoder<'a> {
    bytes: &'a mut [u8],
    len: usize,
    /// The length of the data that [`BulkHere`] stands for.
    bulk_len: usize,
    bulk_position: Option<usize>,
}

impl<'a> Encoder<'a> {
    /// Writes from the start of `bytes`.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self::around_bulk(bytes, 0)
    }

    pub(crate) fn around_bulk(bytes: &'a mut [u8], bulk_len: usize) -> Self {
        Self {
            bytes,
            len: 0,
            bulk_len,
            bulk_position: None,
        }
    }

    /// Writes a value.
    pub fn put(&mut self, value: impl Encode) -> &mut Self {
        value.encode(self);
        self
    }

    /// Writes an `opaque[n]`: the bytes and their padding, with no length.
    pub fn fixed(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(room) = self.reserve(bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self
    }

    /// How many bytes the items so far take, whether or not they fit.
    pub fn position(&self) -> usize {
        self.len
    }

    /// How many more bytes fit.
    pub fn remaining(&self) -> usize {
        self.bytes.len().saturating_sub(self.len)
    }

    /// How many bytes were written, if all did fit.
    pub fn finish(&self) -> Result<usize, Error> {
        Error::check_len(self.len, self.bytes.len())
    }

    /// Writes a count. One that XDR cannot express makes the message too long.
    pub(crate) fn count(&mut self, count: usize) {
        match u32::try_from(count) {
            Ok(count) => count.encode(self),
            Err(_) => self.len = usize::MAX,
        }
    }

    /// The next `len` bytes, which the caller fills. Their padding is written.
    pub(crate) fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let start = self.len;
        self.len = start.saturating_add(len).saturating_add(padding(len));
        let (room, pad) = self.bytes.get_mut(start..self.len)?.split_at_mut(len);
        pad.fill(0);
        Some(room)
    }

    pub(crate) fn rewind(&mut self) {
        self.len = 0;
    }

    /// Where the bulk data belongs: just after its length.
    pub(crate) fn bulk_position(&self) -> Option<usize> {
        self.bulk_position
    }
}

impl Encode for BulkHere {
    fn encode(&self, to: &mut Encoder<'_>) {
        let len = core::mem::take(&mut to.bulk_len);
        to.count(len);
        to.bulk_position.get_or_insert(to.len);
    }
}
