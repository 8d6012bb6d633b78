//! Where a handler writes its results.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, DerefMut};

use crate::bulk::Cache;
use crate::message::ReplyHeader;
use crate::xdr::Encoder;
use crate::{Bulk, Fault};

/// The Write chunks that a call offers, and the data for them.
pub(crate) struct Offer<'a> {
    pub cache: &'a Arc<Cache>,
    /// The room in each. One with no segments asks for its item inline.
    pub rooms: &'a [Option<usize>],
    /// One for each of the first chunks, and empty if the item went inline.
    pub given: &'a mut Vec<Bulk>,
    pub is_exceeded: bool,
}

/// Where a handler writes its results: an [`Encoder`] that also takes bulk data.
///
/// If they do not fit what the client has offered, it gets an error in their place.
pub struct Results<'a> {
    encoder: Encoder<'a>,
    offer: Option<Offer<'a>>,
}

impl<'a> Results<'a> {
    pub(crate) fn new(bytes: &'a mut [u8], offer: Option<Offer<'a>>) -> Self {
        Self {
            encoder: Encoder::new(bytes),
            offer,
        }
    }

    /// The longest bulk data that could come next. A Write chunk may include up to 3 bytes of room for
    /// padding, so take the length that the client wants from the arguments.
    pub fn bulk_room(&self) -> usize {
        let inline = self.remaining().saturating_sub(4) & !3;
        self.next_chunk().unwrap_or(inline)
    }

    /// Writes the `opaque<>` that is bulk data, such as that of NFS's READ. It goes by RDMA from
    /// `data` if the client has offered a Write chunk, and inline otherwise.
    pub fn bulk(&mut self, mut data: Bulk) -> &mut Self {
        if let Some((room, offer)) = self.next_chunk().zip(self.offer.as_mut()) {
            let len = data.len();
            offer.is_exceeded |= len > room || data.move_to(offer.cache, len).is_err();
            self.encoder.count(data.len());
            self.give(data.len(), data);
        } else {
            self.encoder.put(&data[..]);
            self.give(0, Bulk::default());
        }
        self
    }

    /// As [`bulk`](Self::bulk), for `len` zeroed bytes that `fill` writes where they are sent from.
    pub fn bulk_with(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<&mut Self, Fault> {
        if let Some(bytes) = self.bulk_space(len)? {
            fill(bytes);
        }
        Ok(self)
    }

    /// As [`bulk_with`](Self::bulk_with), for a handler that waits while it fills the bytes. There are
    /// none if `len` is over the [room](Self::bulk_room).
    pub fn bulk_space(&mut self, len: usize) -> Result<Option<&mut [u8]>, Fault> {
        self.encoder.count(len);
        let Some((room, offer)) = self.next_chunk().zip(self.offer.as_ref()) else {
            self.give(0, Bulk::default());
            let mut bytes = self.encoder.reserve(len);
            bytes.iter_mut().for_each(|it| it.fill(0));
            return Ok(bytes);
        };
        let data = offer.cache.zeroed(if len <= room { len } else { 0 });
        self.give(len, data.map_err(|_| Fault::System)?);
        let given = self.offer.as_mut().and_then(|it| it.given.last_mut());
        Ok(given.filter(|_| len <= room).map(|it| &mut it[..]))
    }

    fn next_chunk(&self) -> Option<usize> {
        let offer = self.offer.as_ref()?;
        *offer.rooms.get(offer.given.len())?
    }

    /// Uses up the next Write chunk, if there is one, for an item that needs `len` bytes of it.
    fn give(&mut self, len: usize, data: Bulk) {
        if let Some(offer) = &mut self.offer
            && let Some(room) = offer.rooms.get(offer.given.len())
        {
            offer.is_exceeded |= len > room.unwrap_or(0);
            offer.given.push(data);
        }
    }

    /// The reply's length, if everything fits.
    pub(crate) fn fitted(&self) -> Option<usize> {
        let is_exceeded = self.offer.as_ref().is_some_and(|it| it.is_exceeded);
        self.finish().ok().filter(|_| !is_exceeded)
    }

    pub(crate) fn restart(&mut self, xid: u32, outcome: Result<(), Fault>) {
        if let Some(offer) = &mut self.offer {
            offer.given.clear();
            offer.is_exceeded = false;
        }
        self.encoder.rewind();
        self.encoder.put(ReplyHeader { xid, outcome });
    }
}

impl<'a> Deref for Results<'a> {
    type Target = Encoder<'a>;

    fn deref(&self) -> &Encoder<'a> {
        &self.encoder
    }
}

impl DerefMut for Results<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.encoder
    }
}

impl fmt::Debug for Results<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Results({} bytes)", self.position())
    }
}
