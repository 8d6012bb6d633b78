//! One call at the server: what to fetch, the handler, and what to write back. It posts nothing.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::Range;

use arrayvec::ArrayVec;
use ibtl_core::{Buffer, RemoteAddress, Task};

use crate::bulk::room_for;
use crate::header::{Chunk, Lists, MAX_CHUNKS, Prefix, Refusal, VERSION, kind};
use crate::program::Fetched;
use crate::results::Offer;
use crate::site::Site;
use crate::xdr::{self, Decoder, Encoder};
use crate::{Bulk, Programs, Results};

/// A call's transport header, checked against the limits.
pub(crate) struct Arrival<'a> {
    pub lists: Lists<'a>,
    pub inline: &'a [u8],
    is_long: bool,
    /// What the server would write into each Write chunk at most.
    pub rooms: ArrayVec<Option<usize>, MAX_CHUNKS>,
    pub reply_room: usize,
}

impl<'a> Arrival<'a> {
    pub fn parse(message: &'a [u8], max_message: usize) -> Result<Self, Refusal> {
        let mut from = Decoder::new(message);
        let prefix: Prefix = from.get()?;
        if prefix.version != VERSION {
            return Err(Refusal::Version {
                low: VERSION,
                high: VERSION,
            });
        }
        let lists: Lists<'_> = from.get()?;
        let is_long = lists.reads.first().is_some_and(|it| it.0 == 0);
        if prefix.kind != if is_long { kind::NOMSG } else { kind::MSG } {
            return Err(Refusal::Chunks);
        }
        let lengths = lists.reads.iter().map(|it| it.1.len());
        xdr::Error::check_len(lengths.fold(0, usize::saturating_add), max_message)?;

        // Each item must belong inside the message, and after the one before it.
        let (mut end, mut taken_out) = (0, 0);
        let len = if is_long {
            lists.reads[0].1.len()
        } else {
            from.rest().len()
        };
        for &(position, chunk) in &lists.reads[usize::from(is_long)..] {
            if position < end || position - taken_out > len {
                return Err(Refusal::Chunks);
            }
            let padded = chunk.len() + xdr::padding(chunk.len());
            (end, taken_out) = (position + padded, taken_out + padded);
        }

        let mut left = max_message;
        let rooms = lists.writes.iter().map(|chunk| {
            let room = chunk.len().min(left);
            left -= room;
            (chunk.count() > 0).then_some(room)
        });
        let rooms = rooms.collect();
        let reply_room = lists.reply.map_or(0, |it| it.len().min(max_message));
        Ok(Self {
            lists,
            inline: from.rest(),
            is_long,
            rooms,
            reply_room,
        })
    }

    /// The long buffers that it may need at once, in bytes.
    pub fn cost(&self) -> usize {
        let reads = self.lists.reads.iter().map(|it| it.1.len());
        let writes = self.rooms.iter().flatten().copied();
        reads
            .chain(writes)
            .chain([self.reply_room])
            .map(room_for)
            .sum()
    }
}

/// One RDMA operation, between a segment and part of a long buffer.
pub(super) struct Transfer {
    /// An index into `fetched` for a read, or into `given` for a write.
    buffer: usize,
    pub part: Range<usize>,
    pub remote: RemoteAddress,
}

fn plan(transfers: &mut VecDeque<Transfer>, buffer: usize, chunk: Chunk<'_>, len: usize) {
    let mut end = 0;
    transfers.extend(chunk.filled(len).filter(|it| it.len > 0).map(|segment| {
        let start = end;
        end += segment.len as usize;
        Transfer {
            buffer,
            part: start..end,
            remote: segment.at,
        }
    }));
}

/// A call in progress. Its tables keep their room for the next one.
#[derive(Default)]
pub(super) struct Job {
    pub link: Option<usize>,
    pub cost: usize,
    /// Its requests on the send queue.
    pub posted: usize,
    /// The received message, until the reply is written.
    pub call: Option<Buffer>,
    /// The reply, from when it is written until it is posted. It lacks its prefix.
    pub reply: Option<Buffer>,
    /// That of the call, and then with the reply's kind.
    pub prefix: Prefix,
    /// A buffer is in one request at a time, so these go one by one.
    pub transfers: VecDeque<Transfer>,
    /// Its handler, while that waits.
    pub task: Option<Task>,
    /// The buffer of the latest transfer.
    moving: usize,
    refusal: Option<Refusal>,
    fetched: Vec<Fetched>,
    /// The data for each Write chunk, and then any long reply.
    given: Vec<Bulk>,
}

impl Job {
    /// Takes a call, and plans its reads.
    pub fn begin(&mut self, site: &Site, call: Buffer) {
        self.prefix = Decoder::new(&call).get().unwrap_or_default();
        self.refusal = self.plan_reads(site, &call).err();
        if self.refusal.is_some() {
            self.transfers.clear();
        }
        self.call = Some(call);
    }

    fn plan_reads(&mut self, site: &Site, call: &[u8]) -> Result<(), Refusal> {
        for &(position, chunk) in &Arrival::parse(call, site.limits.max_message)?.lists.reads {
            let data = site.cache.take(chunk.len()).map_err(|_| Refusal::Chunks)?;
            plan(&mut self.transfers, self.fetched.len(), chunk, data.len());
            self.fetched.push(Fetched { position, data });
        }
        Ok(())
    }

    pub fn next_transfer(&mut self) -> Option<Transfer> {
        self.transfers
            .pop_front()
            .inspect(|it| self.moving = it.buffer)
    }

    /// The buffer of the latest transfer.
    pub fn moving(&mut self) -> &mut Bulk {
        match self.call {
            Some(_) => &mut self.fetched[self.moving].data,
            None => &mut self.given[self.moving],
        }
    }

    /// Whether its handler may wait. Its Read chunks have come.
    pub fn may_wait(&self, site: &Site, programs: &Programs, call: &[u8]) -> bool {
        let is_waiting = |arrival: Arrival<'_>| match self.fetched.first() {
            Some(first) if arrival.is_long => programs.may_wait_for(&first.data),
            _ => programs.may_wait_for(arrival.inline),
        };
        programs.may_wait()
            && self.refusal.is_none()
            && Arrival::parse(call, site.limits.max_message).is_ok_and(is_waiting)
    }

    /// A job that can [`answer`](Self::answer) in its place, away from the table.
    pub fn delegate(&mut self) -> Self {
        Self {
            prefix: self.prefix,
            fetched: core::mem::take(&mut self.fetched),
            ..Self::default()
        }
    }

    /// Takes over the writes that the delegate has planned.
    pub fn take_back(&mut self, delegate: Self) {
        (self.prefix, self.transfers) = (delegate.prefix, delegate.transfers);
        (self.given, self.task) = (delegate.given, None);
    }

    /// Runs the handler, and plans the writes. Returns how much of `reply` is used.
    pub async fn answer(
        &mut self,
        site: &Site,
        programs: &Programs,
        peer: SocketAddr,
        call: &[u8],
        reply: &mut [u8],
    ) -> usize {
        let body = &mut reply[Prefix::SIZE..];
        let outcome = match self.refusal {
            Some(refusal) => Err(refusal),
            None => self.execute(site, programs, peer, call, body).await,
        };
        self.fetched.clear();
        let (kind, len) = outcome.unwrap_or_else(|refusal| {
            self.given.clear();
            (kind::ERROR, Encoder::new(body).put(refusal).position())
        });
        self.prefix.kind = kind;
        Prefix::SIZE + len
    }

    async fn execute(
        &mut self,
        site: &Site,
        programs: &Programs,
        peer: SocketAddr,
        call: &[u8],
        body: &mut [u8],
    ) -> Result<(u32, usize), Refusal> {
        let Arrival {
            lists,
            inline,
            is_long,
            rooms,
            reply_room,
        } = Arrival::parse(call, site.limits.max_message)?;
        let (message, items) = match &mut self.fetched[..] {
            [first, items @ ..] if is_long => (&first.data[..], items),
            items => (inline, items),
        };
        if Decoder::new(message).get() != Ok(self.prefix.xid) {
            return Err(Refusal::Chunks);
        }
        let mut measure = Encoder::new(&mut []);
        lists.echo([], 0, &mut measure);
        let (header, room) = body
            .split_at_mut_checked(measure.position())
            .ok_or(Refusal::Chunks)?;

        // A Reply chunk that holds no more than fits inline is of no use.
        let long_len = if reply_room > room.len() {
            reply_room
        } else {
            0
        };
        let mut long = site.cache.take(long_len).map_err(|_| Refusal::Chunks)?;
        let offer = Offer {
            cache: &site.cache,
            rooms: &rooms,
            given: &mut self.given,
            is_exceeded: false,
        };
        let mut results = Results::new(if long.is_empty() { room } else { &mut long }, Some(offer));
        programs
            .dispatch(message, items, peer, &mut results)
            .await
            .ok_or(Refusal::Chunks)?;
        let len = results.fitted().ok_or(Refusal::Chunks)?;

        for (index, (data, &chunk)) in self.given.iter().zip(&lists.writes).enumerate() {
            plan(&mut self.transfers, index, chunk, data.len());
        }
        let written = self.given.iter().map(|it| it.len());
        let reply_chunk = lists.reply.filter(|_| len > room.len());
        lists.echo(
            written,
            reply_chunk.map_or(0, |_| len),
            &mut Encoder::new(header),
        );
        if let Some(chunk) = reply_chunk {
            plan(&mut self.transfers, self.given.len(), chunk, len);
            self.given.push(long);
            return Ok((kind::NOMSG, header.len()));
        }
        if !long.is_empty() {
            room[..len].copy_from_slice(&long[..len]);
        }
        Ok((kind::MSG, header.len() + len))
    }

    /// Gives up its long buffers, and a handler that still waits.
    pub fn clear(&mut self) {
        (self.link, self.posted, self.task) = (None, 0, None);
        self.transfers.clear();
        self.fetched.clear();
        self.given.clear();
    }
}
