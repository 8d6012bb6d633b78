//! The transport header of RPC-over-RDMA version 1 (RFC 8166 4), read in place.

#[cfg(test)]
mod tests;

use arrayvec::ArrayVec;
use ibtl_core::{RKey, RemoteAddress};

use crate::xdr::{Decode, Decoder, Encode, Encoder, Error, UNIT};

pub(crate) const VERSION: u32 = 1;

/// The most Read chunks of data in a header, and the most Write chunks.
pub(crate) const MAX_CHUNKS: usize = 4;
/// The most segments in a header. So a reply that repeats them all fits the least inline size.
pub(crate) const MAX_SEGMENTS: usize = 48;

const SEGMENT_SIZE: usize = 4 * UNIT;
/// An entry of the Read list: "more follows", the position and the segment.
const READ_SIZE: usize = 2 * UNIT + SEGMENT_SIZE;

/// The kinds of message. Kind 2, RDMA_MSGP, is obsolete and counts as unknown.
pub(crate) mod kind {
    /// The RPC message follows the header.
    pub const MSG: u32 = 0;
    /// The RPC message is in a chunk.
    pub const NOMSG: u32 = 1;
    /// Obsolete: it is dropped.
    pub const DONE: u32 = 3;
    pub const ERROR: u32 = 4;
}

const ERR_VERS: u32 = 1;
const ERR_CHUNK: u32 = 2;

/// The four words that every version begins with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Prefix {
    pub xid: u32,
    pub version: u32,
    pub credits: u32,
    pub kind: u32,
}

impl Prefix {
    pub const SIZE: usize = 4 * UNIT;

    /// Whether a server answers `message`. Not if it is an error, RDMA_DONE, or too short for its XID
    /// to be trusted (RFC 8166 4.5).
    pub fn needs_answer(message: &[u8]) -> bool {
        let is_call =
            |it: Self| it.version != VERSION || !matches!(it.kind, kind::DONE | kind::ERROR);
        message.len() >= Offered::header_size(0, 0, 0)
            && Decoder::new(message).get().is_ok_and(is_call)
    }

    /// That of a reply whose header is well formed. A client drops all else (RFC 8166 4.5).
    pub fn of_reply(message: &[u8]) -> Option<Self> {
        let mut from = Decoder::new(message);
        let prefix: Self = from.get().ok()?;
        let is_sound = match (prefix.version, prefix.kind) {
            (_, kind::ERROR) => from.get::<Refusal>().is_ok(),
            (VERSION, kind::MSG | kind::NOMSG) => from.get().is_ok_and(|it: Lists<'_>| {
                it.reads.is_empty() && (prefix.kind == kind::MSG || it.reply.is_some())
            }),
            _ => false,
        };
        is_sound.then_some(prefix)
    }
}

impl Encode for Prefix {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put((self.xid, self.version, self.credits, self.kind));
    }
}

impl Decode<'_> for Prefix {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        let (xid, version, credits, kind) = from.get()?;
        Ok(Self {
            xid,
            version,
            credits,
            kind,
        })
    }
}

/// The body of an RDMA_ERROR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Version { low: u32, high: u32 },
    Chunks,
}

impl From<Error> for Refusal {
    fn from(_: Error) -> Self {
        Self::Chunks
    }
}

impl Encode for Refusal {
    fn encode(&self, to: &mut Encoder<'_>) {
        match *self {
            Self::Version { low, high } => to.put((ERR_VERS, low, high)),
            Self::Chunks => to.put(ERR_CHUNK),
        };
    }
}

impl Decode<'_> for Refusal {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        match from.get()? {
            ERR_VERS => Ok(Self::Version {
                low: from.get()?,
                high: from.get()?,
            }),
            ERR_CHUNK => Ok(Self::Chunks),
            _ => Err(Error::Invalid("the code of an RDMA_ERROR")),
        }
    }
}

/// A range of the client's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub at: RemoteAddress,
    pub len: u32,
}

impl Encode for Segment {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put((self.at.key.get(), self.len, self.at.address));
    }
}

impl Decode<'_> for Segment {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        let (key, len, address) = from.get()?;
        let key = RKey::new(key);
        Ok(Self {
            at: RemoteAddress { address, key },
            len,
        })
    }
}

/// Segments that together hold one item.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chunk<'a> {
    /// Each entry ends with a segment.
    entries: &'a [u8],
    stride: usize,
}

impl Chunk<'_> {
    pub fn count(self) -> usize {
        self.entries.len() / self.stride
    }

    pub fn segments(self) -> impl Iterator<Item = Segment> {
        let entries = self.entries.chunks_exact(self.stride);
        entries.filter_map(|it| Decoder::new(&it[it.len() - SEGMENT_SIZE..]).get().ok())
    }

    pub fn len(self) -> usize {
        self.segments()
            .fold(0, |sum, it| sum.saturating_add(it.len as usize))
    }

    /// Its segments, each cut to what it holds of an item of `len` bytes.
    pub fn filled(self, mut len: usize) -> impl Iterator<Item = Segment> {
        self.segments().map(move |segment| {
            let used = len.min(segment.len as usize);
            len -= used;
            Segment {
                len: used as u32,
                ..segment
            }
        })
    }

    /// Writes it as a reply returns it, with `len` bytes in it.
    fn echo(self, len: usize, to: &mut Encoder<'_>) {
        to.put(true).count(self.count());
        self.filled(len).for_each(|it| it.encode(to));
    }
}

impl<'a> Decode<'a> for Chunk<'a> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        let count = from.count(MAX_SEGMENTS)?;
        let entries = from.fixed(count * SEGMENT_SIZE)?;
        Ok(Self {
            entries,
            stride: SEGMENT_SIZE,
        })
    }
}

/// The three chunk lists of an RDMA_MSG or RDMA_NOMSG.
#[derive(Debug, Default)]
pub(crate) struct Lists<'a> {
    /// With their positions, which rise. Position 0 is a long call's message.
    pub reads: ArrayVec<(usize, Chunk<'a>), { MAX_CHUNKS + 1 }>,
    pub writes: ArrayVec<Chunk<'a>, MAX_CHUNKS>,
    pub reply: Option<Chunk<'a>>,
}

const TOO_MANY_CHUNKS: Error = Error::Invalid("the number of chunks");

impl<'a> Lists<'a> {
    fn read_list(&mut self, from: &mut Decoder<'a>) -> Result<(), Error> {
        let mut chunk_start = from.rest();
        loop {
            let entry_start = from.rest();
            if !from.get::<bool>()? {
                return Ok(());
            }
            let position = from.get::<(u32, Segment)>()?.0 as usize;
            let previous = self.reads.last().map(|it| it.0);
            if !position.is_multiple_of(UNIT) || previous > Some(position) {
                return Err(Error::Invalid("the position of a Read chunk"));
            }
            match previous == Some(position) {
                true => _ = self.reads.pop(),
                false => chunk_start = entry_start,
            }
            let entries = &chunk_start[..chunk_start.len() - from.rest().len()];
            let chunk = Chunk {
                entries,
                stride: READ_SIZE,
            };
            self.reads
                .try_push((position, chunk))
                .map_err(|_| TOO_MANY_CHUNKS)?;
        }
    }

    /// Writes the lists of the reply: each Write chunk with its length from `written`, and the Reply
    /// chunk with `replied` bytes. Their size does not depend on those.
    pub fn echo(
        &self,
        written: impl IntoIterator<Item = usize>,
        replied: usize,
        to: &mut Encoder<'_>,
    ) {
        let mut written = written.into_iter();
        to.put(false);
        for chunk in &self.writes {
            chunk.echo(written.next().unwrap_or(0), to);
        }
        to.put(false);
        match self.reply {
            Some(chunk) => chunk.echo(replied, to),
            None => false.encode(to),
        }
    }
}

impl<'a> Decode<'a> for Lists<'a> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        let mut lists = Self::default();
        lists.read_list(from)?;
        while let Some(chunk) = from.get()? {
            lists.writes.try_push(chunk).map_err(|_| TOO_MANY_CHUNKS)?;
        }
        lists.reply = from.get()?;
        if lists.reads.iter().filter(|it| it.0 != 0).count() > MAX_CHUNKS {
            return Err(TOO_MANY_CHUNKS);
        }
        let reads = lists.reads.iter().map(|it| &it.1);
        let chunks = reads.chain(&lists.writes).chain(&lists.reply);
        Error::check_len(chunks.map(|it| it.count()).sum(), MAX_SEGMENTS)?;
        Ok(lists)
    }
}

/// The lists of a call of ours, whose chunks have one segment each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offered {
    pub message: Option<Segment>,
    pub read: Option<(u32, Segment)>,
    pub write: Option<Segment>,
    pub reply: Option<Segment>,
}

impl Offered {
    /// The size of a header with so many Read chunks, and so many Write and Reply chunks.
    pub const fn header_size(reads: usize, writes: usize, replies: usize) -> usize {
        Prefix::SIZE + 3 * UNIT + (reads + writes) * READ_SIZE + replies * (UNIT + SEGMENT_SIZE)
    }
}

impl Encode for Offered {
    fn encode(&self, to: &mut Encoder<'_>) {
        for entry in self.message.map(|it| (0, it)).into_iter().chain(self.read) {
            to.put(Some(entry));
        }
        to.put(false);
        if let Some(segment) = self.write {
            to.put((true, 1u32, segment));
        }
        to.put(false).put(self.reply.map(|segment| (1u32, segment)));
    }
}
