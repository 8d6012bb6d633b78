//! Handlers, and how a call finds its own.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;
use core::ops::{Deref, DerefMut};

use crate::bulk::Cache;
use crate::message::{CallHeader, ReplyHeader};
use crate::xdr::{Decoder, Encoder, Placed};
use crate::{Auth, Bulk, Fault, Procedure};

/// By convention it does nothing, in every program.
const NULL_PROCEDURE: u32 = 0;

type Handler = dyn Fn(&mut Request<'_>, &mut Results<'_>) -> Result<(), Fault> + Send + Sync;

/// The programs of a server. Clones share the handlers.
#[derive(Clone, Default)]
#[must_use]
pub struct Programs(BTreeMap<(u32, u32), Arc<Handler>>);

impl Programs {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one version of a program, or replaces it. Procedure 0 is answered without the handler.
    ///
    /// Over RDMA, deferred work calls the handler, with no spin lock held. If it fails, whatever it
    /// has put in the results is discarded.
    pub fn with(
        mut self,
        program: u32,
        version: u32,
        handler: impl Fn(&mut Request<'_>, &mut Results<'_>) -> Result<(), Fault>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.insert((program, version), Arc::new(handler));
        self
    }

    /// Answers one message that came from `peer` over TCP or UDP, and returns the reply's length.
    /// Results that do not fit become [`Fault::System`]. What is not a call gets no reply.
    pub fn answer(&self, call: &[u8], peer: SocketAddr, reply: &mut [u8]) -> Option<usize> {
        let mut results = Results::new(reply, None);
        let xid = self.dispatch(call, &mut [], peer, &mut results)?;
        if results.finish().is_err() {
            results.restart(xid, Err(Fault::System));
        }
        results.finish().ok()
    }

    /// Writes the whole reply, and returns the XID, if the message is a call.
    pub(crate) fn dispatch(
        &self,
        call: &[u8],
        fetched: &mut [Fetched],
        peer: SocketAddr,
        results: &mut Results<'_>,
    ) -> Option<u32> {
        let mut from = Decoder::new(call);
        let xid = CallHeader::read_xid(&mut from)?;
        results.restart(xid, Ok(()));
        let outcome = CallHeader::read_rest(xid, &mut from).and_then(|header| {
            let handler = self.find(header.procedure)?;
            if header.procedure.number == NULL_PROCEDURE {
                return Ok(());
            }
            let arguments = from.remaining();
            let position = call.len() - arguments.len();
            handler(
                &mut Request {
                    header: &header,
                    peer,
                    arguments,
                    position,
                    fetched,
                },
                results,
            )
        });
        if outcome.is_err() {
            results.restart(xid, outcome);
        }
        Some(xid)
    }

    fn find(
        &self,
        Procedure {
            program, version, ..
        }: Procedure,
    ) -> Result<&Handler, Fault> {
        if let Some(handler) = self.0.get(&(program, version)) {
            return Ok(&**handler);
        }
        let mut versions = self
            .0
            .range((program, 0)..=(program, u32::MAX))
            .map(|it| it.0.1);
        let low = versions.next().ok_or(Fault::ProgramUnavailable)?;
        let high = versions.next_back().unwrap_or(low);
        Err(Fault::ProgramMismatch { low, high })
    }
}

impl fmt::Debug for Programs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// An item of the arguments that came in a Read chunk.
#[derive(Debug)]
pub(crate) struct Fetched {
    pub position: usize,
    pub data: Bulk,
}

/// A call, as its handler sees it.
#[derive(Debug)]
pub struct Request<'a> {
    header: &'a CallHeader,
    peer: SocketAddr,
    arguments: &'a [u8],
    position: usize,
    fetched: &'a mut [Fetched],
}

impl Request<'_> {
    /// What is called.
    pub fn procedure(&self) -> Procedure {
        self.header.procedure
    }

    /// The call's number. A client that calls again after a lost connection may repeat it.
    pub fn xid(&self) -> u32 {
        self.header.xid
    }

    /// Who the caller says it is.
    pub fn auth(&self) -> &Auth {
        &self.header.auth
    }

    /// The address that the caller gives for itself.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// The arguments, from their start. Read chunks have been fetched, and [`Decoder::bulk`] gives
    /// their bytes in place.
    pub fn arguments(&self) -> Decoder<'_> {
        let placed = self.fetched.iter().map(|it| Placed {
            position: Some(it.position),
            bytes: &it.data,
        });
        Decoder::around(self.arguments, self.position, placed)
    }

    /// Takes the buffer of the next Read chunk, to keep it with no copy. Decode the arguments first:
    /// they give the item's length, to which the client may have added padding. There is none if the
    /// data came inline.
    pub fn take_bulk(&mut self) -> Option<Bulk> {
        let mut buffers = self.fetched.iter_mut().map(|it| &mut it.data);
        buffers.find(|it| !it.is_empty()).map(core::mem::take)
    }
}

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

    /// The longest bulk data that could come next.
    pub fn bulk_room(&self) -> usize {
        let inline = self.remaining().saturating_sub(4) & !3;
        self.next_chunk().unwrap_or(inline)
    }

    /// Writes the `opaque<>` that is bulk data, such as that of NFS's READ. It goes by RDMA from
    /// `data` if the client has offered a Write chunk, and inline otherwise.
    pub fn bulk(&mut self, data: Bulk) -> &mut Self {
        if self.next_chunk().is_some() {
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
        let mut data = Bulk::default();
        self.encoder.count(len);
        let Some((room, offer)) = self.next_chunk().zip(self.offer.as_ref()) else {
            if let Some(bytes) = self.encoder.reserve(len) {
                bytes.fill(0);
                fill(bytes);
            }
            self.give(0, data);
            return Ok(self);
        };
        if len <= room {
            data = offer.cache.zeroed(len).map_err(|_| Fault::System)?;
            fill(&mut data);
        }
        self.give(len, data);
        Ok(self)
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

    fn restart(&mut self, xid: u32, outcome: Result<(), Fault>) {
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
