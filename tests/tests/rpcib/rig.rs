//! A client's node, a server's node, and the program that it serves.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};

use ibtl_core::{Lid, Qpn};
use ibtl_sim::{Chip, Node, Testbed};
pub use ibtl_tests::all;
use ibtl_wire::packet::Packet;
use rpcib::xdr::BulkHere;
use rpcib::*;

pub const CHIPS: [Chip; 2] = [Chip::Hermon, Chip::Tavor];
/// Each chip once in each role.
pub const ACROSS: [[Chip; 2]; 2] = [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]];

pub const PROGRAM: u32 = 0x2000_1234;
pub const NULL: Procedure = Procedure::new(PROGRAM, 1, 0);
/// `opaque<>`, which comes back.
pub const ECHO: Procedure = Procedure::new(PROGRAM, 1, 1);
/// A number, bulk data and a number. The numbers come back, and between them the data reversed.
pub const REVERSE: Procedure = Procedure::new(PROGRAM, 1, 2);
/// A length. That much of the pattern comes back as bulk data, and then the length.
pub const READ: Procedure = Procedure::new(PROGRAM, 1, 3);
/// A length. That much of the pattern comes back, but not as bulk data.
pub const LIST: Procedure = Procedure::new(PROGRAM, 1, 4);
/// The caller's user, groups and port come back.
pub const WHO: Procedure = Procedure::new(PROGRAM, 1, 5);

/// Bytes in which no aligned word repeats, so that a piece out of place shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let words = (1..).map(|index: u32| index.wrapping_mul(0x9e37_79b1));
    words.flat_map(u32::to_le_bytes).take(len).collect()
}

pub fn programs() -> Programs {
    Programs::new().with(PROGRAM, 1, |request, results| {
        let mut from = request.arguments();
        match request.procedure() {
            ECHO => _ = results.put(from.get::<&[u8]>()?),
            REVERSE => {
                let (before, data, after) = (from.get::<u32>()?, from.bulk()?, from.get::<u32>()?);
                results.put(before);
                results.bulk_with(data.len(), |into| {
                    into.copy_from_slice(data);
                    into.reverse();
                })?;
                results.put(after);
            }
            READ => {
                let len: u32 = from.get()?;
                results
                    .bulk_with(len as usize, |it| it.copy_from_slice(&pattern(it.len())))?
                    .put(len);
            }
            LIST => _ = results.put(pattern(from.get::<u32>()? as usize)),
            WHO => match request.auth() {
                Auth::Sys(user) => {
                    _ = results.put((
                        user.uid(),
                        user.groups(),
                        u32::from(request.source().port()),
                    ))
                }
                _ => return Err(Fault::TOO_WEAK),
            },
            _ => return Err(Fault::ProcedureUnavailable),
        }
        Ok(())
    })
}

pub fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

/// Node 0 calls, and node 1 serves.
pub struct Rig {
    pub server: Option<Server>,
    pub near: Transport,
    pub far: Transport,
    pub testbed: Testbed,
}

impl Rig {
    pub fn new(chips: [Chip; 2]) -> Self {
        Self::with(chips, &Limits::default(), &Limits::default())
    }

    pub fn with(chips: [Chip; 2], near: &Limits, far: &Limits) -> Self {
        Self::on(Testbed::new(chips).unwrap(), near, far)
    }

    pub fn on(testbed: Testbed, near: &Limits, far: &Limits) -> Self {
        let near = Transport::new(testbed.node(0).cm(), near).unwrap();
        let far = Transport::new(testbed.node(1).cm(), far).unwrap();
        Self {
            server: Some(far.listen(PORT, programs()).unwrap()),
            near,
            far,
            testbed,
        }
    }

    pub fn node(&self, index: usize) -> &Node {
        self.testbed.node(index)
    }

    pub fn peer(&self) -> Peer {
        Peer::new(self.node(1).gid(1))
    }

    pub fn client(&self) -> Client {
        self.near.client(self.peer())
    }

    /// A client with a connection of its own.
    pub fn client_from(&self, port: u16) -> Client {
        let (source, destination) = (([10, 0, 0, 1], port).into(), [10, 0, 0, 2].into());
        self.near.client(self.peer().addresses(source, destination))
    }

    pub fn served(&self) -> usize {
        self.server.as_ref().unwrap().connection_count()
    }

    pub fn bulk(&self, bytes: &[u8]) -> Bulk {
        let mut bulk = self.near.bulk(bytes.len()).unwrap();
        bulk.copy_from_slice(bytes);
        bulk
    }

    #[track_caller]
    pub fn run<F: IntoFuture>(&self, future: F) -> F::Output {
        self.testbed.block_on(future)
    }

    /// Moves `len` bytes each way by chunks, and checks them.
    pub async fn reverse(&self, client: &Client, len: usize, tag: u32) -> Result<(), Error> {
        let mut expected = pattern(len + tag as usize % 8).split_off(tag as usize % 8);
        let (mut source, mut sink) = (self.bulk(&expected), self.near.bulk(len + 7)?);
        let call = client
            .prepare(REVERSE)
            .sending(&mut source)
            .receiving(&mut sink);
        let outcome = call.call(&(tag, BulkHere, !tag)).await;
        assert!(source[..] == expected, "the source did not come back");
        let results: (u32, BulkHere, u32) =
            outcome.inspect_err(|_| assert_eq!(sink.len(), len + 7))?;
        expected.reverse();
        assert!(
            results == (tag, BulkHere, !tag) && sink[..] == expected,
            "{len} bytes"
        );
        Ok(())
    }
}

pub async fn echo(client: &Client, bytes: &[u8]) -> Result<(), Error> {
    let echoed: Vec<u8> = client
        .prepare(ECHO)
        .max_results(bytes.len() + 8)
        .call(bytes)
        .await?;
    assert!(echoed == bytes, "{} bytes", bytes.len());
    Ok(())
}

/// Makes a call, and gives the number of its queue pair at `lid`.
pub fn queue_pair_at(testbed: &Testbed, client: &Client, lid: Lid) -> Qpn {
    let (seen, numbers) = mpsc::channel();
    testbed.fabric().set_filter(move |bytes| {
        let headers = *Packet::parse(bytes).unwrap().headers();
        headers.lrh.destination != lid || seen.send(headers.bth.destination).is_ok()
    });
    testbed.block_on(echo(client, b"x")).unwrap();
    testbed.fabric().clear_filter();
    numbers.try_iter().find(|&qpn| qpn > Qpn::GSI).unwrap()
}

/// Polls a future once.
pub fn poke<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
