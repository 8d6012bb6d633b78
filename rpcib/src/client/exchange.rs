//! One call, from its turn to its results: which chunks it has, and what the reply may say of them.

use arrayvec::ArrayVec;
use ibtl_core::{Access, SendRequest};

use super::Call;
use super::chunk::Exposure;
use super::table::Turn;
use super::ticket::Ticket;
use crate::header::{Chunk, Lists, Offered, Prefix, Refusal, Segment, VERSION, kind};
use crate::message::{CallHeader, MAX_REPLY_HEADER, ReplyHeader};
use crate::xdr::{self, Decoder, Encode, Encoder, Placed};
use crate::{Bulk, Error};

/// What a chunk is for.
#[derive(Clone, Copy)]
enum Role {
    LongCall,
    Source,
    Sink,
    LongReply,
}

pub(super) const ROLES: usize = 4;

pub(super) struct Exchange<'e, 'a> {
    call: &'e mut Call<'a>,
    turn: Turn,
    long_call: Bulk,
    long_reply: Bulk,
    /// The sink's length, before room for padding was added.
    sink_len: usize,
    offered: Offered,
    exposures: ArrayVec<(Role, Exposure), ROLES>,
    /// Last, so that a dropped call gives up its chunks before its credit.
    ticket: Ticket<'e>,
}

impl<'e, 'a> Exchange<'e, 'a> {
    pub fn new(call: &'e mut Call<'a>, ticket: Ticket<'e>, turn: Turn) -> Self {
        Self {
            sink_len: call.sink.as_ref().map_or(0, |it| it.len()),
            call,
            ticket,
            turn,
            long_call: Bulk::default(),
            long_reply: Bulk::default(),
            offered: Offered::default(),
            exposures: ArrayVec::new(),
        }
    }

    pub fn send(&mut self, arguments: &dyn Encode) -> Result<(), Error> {
        let site = &self.ticket.caller.site;
        for bulk in self.call.source.iter_mut().chain(&mut self.call.sink) {
            if bulk.is_movable() {
                bulk.move_to(&site.cache, bulk.capacity())?;
            }
        }
        let [reads, writes] =
            [&self.call.source, &self.call.sink].map(|it| usize::from(it.is_some()));
        let reply_len = self.call.max_results.saturating_add(MAX_REPLY_HEADER);
        let replies =
            usize::from(reply_len > self.turn.sizes.receive - Offered::header_size(0, writes, 0));
        if replies != 0 {
            self.long_reply = site.cache.zeroed(reply_len)?;
        }
        if let Some(sink) = &mut self.call.sink {
            // Some servers write the padding, though they should not.
            sink.set_len(
                sink.capacity()
                    .min(self.sink_len + xdr::padding(self.sink_len)),
            )?;
        }

        let (call, xid) = (&*self.call, self.turn.xid);
        let header_size = Offered::header_size(reads, writes, replies);
        let room = &mut self.ticket.buffer()[header_size..self.turn.sizes.send];
        let (mut len, position) = call.encode(xid, arguments, room)?;
        if len > room.len() {
            self.long_call = site.cache.take(len)?;
            if call.encode(xid, arguments, &mut self.long_call)? != (len, position) {
                return Err(Error::InvalidArgument(
                    "the arguments changed as they were written",
                ));
            }
            len = 0;
        }

        let mut requests = ArrayVec::new();
        self.offered = Offered {
            message: self.expose(Role::LongCall, &mut requests)?,
            read: self
                .expose(Role::Source, &mut requests)?
                .map(|it| (position as u32, it)),
            write: self.expose(Role::Sink, &mut requests)?,
            reply: self.expose(Role::LongReply, &mut requests)?,
        };
        let prefix = Prefix {
            xid,
            version: VERSION,
            credits: site.limits.credits_per_connection as u32,
            kind: if len == 0 { kind::NOMSG } else { kind::MSG },
        };
        let header_size = Encoder::new(self.ticket.buffer())
            .put((prefix, self.offered))
            .position();
        self.ticket.send(requests, header_size + len)
    }

    fn bulk(&mut self, role: Role) -> Option<&mut Bulk> {
        match role {
            Role::LongCall => Some(&mut self.long_call),
            Role::Source => self.call.source.as_deref_mut(),
            Role::Sink => self.call.sink.as_deref_mut(),
            Role::LongReply => Some(&mut self.long_reply),
        }
    }

    fn expose(
        &mut self,
        role: Role,
        requests: &mut ArrayVec<SendRequest, ROLES>,
    ) -> Result<Option<Segment>, Error> {
        let (keys, id) = (&self.ticket.caller.keys, self.ticket.id());
        let rights = match role {
            Role::LongCall | Role::Source => Access::REMOTE_READ,
            Role::Sink | Role::LongReply => Access::REMOTE_WRITE,
        };
        let Some(bulk) = self.bulk(role).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let (exposure, open) = keys.expose(bulk, rights, id)?;
        let segment = exposure.segment();
        requests.extend(open);
        self.exposures.push((role, exposure));
        Ok(Some(segment))
    }

    pub async fn wait(&mut self) -> Result<(), Error> {
        self.ticket.reply().await
    }

    /// Shuts the server out of every chunk, and gives the buffers back.
    pub async fn revoke(&mut self) -> Result<(), Error> {
        if self.ticket.has_reply() && !self.exposures.is_empty() {
            self.ticket.post(
                self.exposures
                    .iter_mut()
                    .filter_map(|it| it.1.close())
                    .collect(),
            );
        }
        self.ticket.settled().await;
        let mut outcome = Ok(());
        while let Some((role, exposure)) = self.exposures.pop() {
            match (self.ticket.caller.keys.revoke(exposure), self.bulk(role)) {
                (Ok(buffer), Some(bulk)) => bulk.restore(buffer),
                (revoked, _) => outcome = revoked.map(drop),
            }
        }
        if let Err(error) = &outcome {
            self.ticket.sever(error);
        }
        outcome.and(self.set_sink_len(self.sink_len))
    }

    fn set_sink_len(&mut self, len: usize) -> Result<(), Error> {
        self.call
            .sink
            .as_mut()
            .map_or(Ok(()), |sink| sink.set_len(len))
    }

    pub fn decode<R>(
        &mut self,
        decode: impl FnOnce(&mut Decoder<'_>) -> Result<R, xdr::Error>,
    ) -> Result<R, Error> {
        let (results, len) = self.read_reply(decode)?;
        self.set_sink_len(len).map(|()| results)
    }

    /// The results, and the length of their bulk data.
    fn read_reply<R>(
        &mut self,
        decode: impl FnOnce(&mut Decoder<'_>) -> Result<R, xdr::Error>,
    ) -> Result<(R, usize), Error> {
        let mut from = Decoder::new(self.ticket.buffer());
        let prefix: Prefix = from.get()?;
        if prefix.kind == kind::ERROR {
            return Err(match from.get()? {
                Refusal::Version { low, high } => Error::Version { low, high },
                Refusal::Chunks => Error::Chunks,
            });
        }
        let lists: Lists<'_> = from.get()?;
        if lists.writes.len() > 1 {
            return Err(xdr::Error::Invalid("the chunk list of a reply").into());
        }
        let written =
            returned(lists.writes.first().copied(), self.offered.write)?.min(self.sink_len);
        let message = match (prefix.kind, returned(lists.reply, self.offered.reply)?) {
            (kind::MSG, 0) => from.rest(),
            (kind::NOMSG, len @ 1..) => &self.long_reply[..len],
            _ => return Err(xdr::Error::Invalid("the Reply chunk").into()),
        };
        let placed = self.call.sink.as_ref().map(|sink| Placed {
            position: None,
            bytes: &sink[..written],
        });
        let mut from = Decoder::around(message, 0, placed);
        let header: ReplyHeader = from.get()?;
        if header.xid != prefix.xid {
            return Err(xdr::Error::Invalid("the XID inside a reply").into());
        }
        header.outcome?;
        Ok((decode(&mut from)?, from.placed_len().unwrap_or(written)))
    }
}

impl Call<'_> {
    /// Writes the RPC message, as far as it fits. Returns its length and the place of its bulk data.
    fn encode(
        &self,
        xid: u32,
        arguments: &dyn Encode,
        into: &mut [u8],
    ) -> Result<(usize, usize), Error> {
        let mut to = Encoder::around_bulk(into, self.source.as_ref().map_or(0, |it| it.len()));
        CallHeader::write(&mut to, xid, self.procedure, &self.client.auth);
        arguments.encode(&mut to);
        match to.bulk_position() {
            None if self.source.is_some() => Err(Error::InvalidArgument(
                "the arguments have no BulkHere for the bulk data",
            )),
            position => Ok((to.position(), position.unwrap_or(0))),
        }
    }
}

/// How many bytes the server says that it wrote into a chunk, if that is no more than was offered.
fn returned(chunk: Option<Chunk<'_>>, offered: Option<Segment>) -> Result<usize, xdr::Error> {
    let limit = offered.map_or(0, |it| it.len as usize);
    xdr::Error::check_len(chunk.map_or(0, Chunk::len), limit)
}
