//! What holds whatever a peer sends. Seeded tests and fuzz targets share it.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use crate::header::{Chunk, Lists, Prefix, Segment, kind};
use crate::message::{RecordReader, ReplyHeader};
use crate::server::job::Arrival;
use crate::sizes::Sizes;
use crate::xdr::{Decode, Decoder, Encode, Encoder, Error, Placed, from_fn};
use crate::{Auth, Fault, Programs};

pub(crate) type File<'a> = (&'a str, u32, &'a str, &'a str, &'a [u8]);
pub(crate) type Mixed = (
    i32,
    u64,
    bool,
    Option<i64>,
    String,
    Vec<u8>,
    Vec<(u32, Vec<u8>)>,
    [u8; 3],
);

/// Written over stale bytes, so that padding which is skipped shows.
pub(crate) fn encoded(value: impl Encode) -> Vec<u8> {
    let mut bytes = vec![0xee; Encoder::new(&mut []).put(&value).position()];
    Encoder::new(&mut bytes).put(value).finish().unwrap();
    bytes
}

fn written_back<'a, T: Decode<'a> + Encode>(bytes: &'a [u8]) {
    let mut from = Decoder::new(bytes);
    if let Ok(value) = from.get::<T>() {
        let written = encoded(value);
        assert_eq!(written.len() + from.rest().len(), bytes.len());
        for (ours, theirs) in written.chunks(4).zip(bytes.chunks(4)) {
            let kept = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
            assert!(kept > 0 && ours[kept..].iter().all(|&it| it == 0));
        }
    }
}

/// What is read is written back byte for byte, but with zeros for its padding.
pub fn xdr(bytes: &[u8]) {
    written_back::<File<'_>>(bytes);
    written_back::<Mixed>(bytes);
    written_back::<Vec<Vec<Option<(f32, f64)>>>>(bytes);
}

/// The reply, in at most `room` bytes, of a server with two versions of NFS.
pub(crate) fn answer(call: &[u8], room: usize) -> Option<Vec<u8>> {
    let programs = Programs::new()
        .with(100_003, 2, |_, _| Err(Fault::TOO_WEAK))
        .with(100_003, 3, |request, results| {
            results.put(true);
            let (1, Auth::Sys(user)) = (request.procedure().number, request.auth()) else {
                return Err(Fault::ProcedureUnavailable);
            };
            results.put((user.uid(), request.arguments().get::<u32>()?));
            results
                .bulk_with(3, |it| it[..2].copy_from_slice(b"ab"))
                .map(drop)
        });
    let mut reply = vec![0xee; room];
    let len = programs.answer(call, ([10, 0, 0, 1], 1).into(), &mut reply)?;
    Some(reply[..len].to_vec())
}

/// The messages of a stream that comes in pieces of `size` bytes, up to its first error.
fn records(stream: &[u8], size: usize) -> Vec<Result<Vec<u8>, Error>> {
    const LIMIT: usize = 32;
    let (mut reader, mut found) = (RecordReader::new(LIMIT), Vec::new());
    for mut piece in stream.chunks(size) {
        while let Some(outcome) = reader.read(&mut piece).transpose() {
            found.push(outcome.map(Vec::from));
            match outcome {
                Ok(message) => assert!(message.len() <= LIMIT),
                Err(_) => return found,
            }
        }
    }
    found
}

/// Just a call gets a reply, which is well formed and has its XID. A reply's header and credentials
/// survive being written. A stream gives the same records however it is cut.
pub fn rpc_message(bytes: &[u8]) {
    let reply = answer(bytes, 100);
    assert_eq!(reply.is_some(), bytes.get(4..8) == Some(&[0; 4]));
    if let Some(reply) = reply {
        let header: ReplyHeader = Decoder::new(&reply).get().unwrap();
        assert_eq!(Decoder::new(bytes).get(), Ok(header.xid));
        assert!(header.outcome.is_ok() || reply == encoded(header));
    }
    if let Ok(header) = Decoder::new(bytes).get::<ReplyHeader>() {
        assert_eq!(Decoder::new(&encoded(header)).get(), Ok(header));
    }
    if let Ok((_, auth)) = Decoder::new(bytes).get::<([u8; 24], Auth)>() {
        assert_eq!(Decoder::new(&encoded(&auth)).get(), Ok(auth));
    }
    assert_eq!(records(bytes, 1), records(bytes, usize::MAX));
}

/// The lists as RFC 8166 4.7 spells them.
fn spell(lists: &Lists<'_>, to: &mut Encoder<'_>) {
    let segments = |chunk: Chunk<'_>| Vec::<Segment>::from_iter(chunk.segments());
    for &(position, chunk) in &lists.reads {
        for segment in chunk.segments() {
            to.put((true, position as u32, segment));
        }
    }
    to.put(false);
    for &chunk in &lists.writes {
        to.put(Some(segments(chunk)));
    }
    to.put((false, lists.reply.map(segments)));
}

/// A call that the server takes is written back byte for byte, and makes it move no more than its limit.
/// The header of the reply fits any client's buffer, is taken there, and claims no more than was offered.
pub fn rpc_over_rdma(call: &[u8]) {
    const LIMIT: usize = 4096;
    let Sizes { send, receive } = Sizes::agree(LIMIT, call);
    assert!(send.min(receive) >= Sizes::LEAST.send && send.max(receive) <= LIMIT);
    let is_reply = Prefix::of_reply(call).is_some();
    let Ok(arrival) = Arrival::parse(call, LIMIT) else {
        return;
    };
    let (lists, mut prefix) = (&arrival.lists, Decoder::new(call).get::<Prefix>().unwrap());
    let header = encoded((prefix, from_fn(|to| spell(lists, to))));
    assert_eq!([&header, arrival.inline].concat(), call);
    assert!(Prefix::needs_answer(call) && is_reply == lists.reads.is_empty());

    let fetched: usize = lists.reads.iter().map(|it| it.1.len()).sum();
    let rooms = || arrival.rooms.iter().map(|it| it.unwrap_or(0));
    let written: usize = rooms().sum();
    assert!(fetched.max(written).max(arrival.reply_room) <= LIMIT);
    assert!(arrival.cost() >= fetched + written + arrival.reply_room);

    // Whatever the positions, the arguments hold no byte twice.
    let items = lists.reads.iter().filter(|it| it.0 > 0);
    let placed = items.map(|&(position, chunk)| Placed {
        position: Some(position),
        bytes: &[0; LIMIT][..chunk.len()],
    });
    let mut from = Decoder::around(arrival.inline, 0, placed);
    let items = core::iter::from_fn(|| from.get::<(u32, &[u8])>().ok());
    assert!(items.map(|it| 4 + it.1.len()).sum::<usize>() <= arrival.inline.len() + fetched);

    prefix.kind = kind::MSG;
    let reply = encoded((
        prefix,
        from_fn(|to| lists.echo(rooms(), arrival.reply_room, to)),
    ));
    assert!(reply.len() <= header.len().min(Sizes::LEAST.receive));
    assert_eq!(Prefix::of_reply(&reply), Some(prefix));
    let (_, echo): (Prefix, Lists<'_>) = Decoder::new(&reply).get().unwrap();
    assert!(echo.writes.iter().map(|it| it.len()).eq(rooms()));
    assert_eq!(
        echo.reply.map(Chunk::len),
        lists.reply.map(|it| it.len().min(LIMIT))
    );
}
