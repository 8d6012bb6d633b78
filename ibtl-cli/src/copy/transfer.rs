//! What carries a file, one piece at a time.

use anyhow::Context;
use ibtl_core::{Access, Buffer, RemoteRegion, SendRequest, Transport};
use ibtl_sim::{Endpoint, Faults, Testbed};

use super::rpc::Calls;

/// The most that one request carries, and so the most of the file that is held at once.
pub const PIECE_BYTES: usize = 1 << 20;

/// The operation that carries the bytes.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Method {
    /// The source writes into the destination's memory
    Write,
    /// The destination reads from the source's memory
    Read,
    /// The source sends, and the destination receives
    Send,
    /// The source makes RPC calls, and the destination fetches their chunks
    Rpc,
}

/// The memory of each side. A buffer is away while its request is posted.
enum Staging {
    Write(Buffer, RemoteRegion),
    Read(RemoteRegion, Buffer),
    Send(Buffer, Buffer),
}

enum Carrier {
    Verbs([Endpoint; 2], Staging),
    Rpc(Box<Calls>),
}

/// A connection from the first node of a testbed to the last.
pub struct Transfer<'a> {
    testbed: &'a Testbed,
    carrier: Carrier,
}

impl<'a> Transfer<'a> {
    pub fn connect(testbed: &'a Testbed, method: Method) -> anyhow::Result<Self> {
        let buffer = |end: &Endpoint| end.pd.buffer(PIECE_BYTES);
        let region = |end: &Endpoint, rights| {
            let memory = end.pd.hca().allocate(PIECE_BYTES)?;
            anyhow::Ok(end.pd.expose(memory, rights)?)
        };
        let verbs = |stage: &dyn Fn(&Endpoint, &Endpoint) -> anyhow::Result<Staging>| {
            let ends = testbed.pair(Transport::Rc).context("cannot connect")?;
            stage(&ends[0], &ends[1]).map(|staging| Carrier::Verbs(ends, staging))
        };
        let carrier = match method {
            Method::Write => verbs(&|source, sink| {
                Ok(Staging::Write(
                    buffer(source)?,
                    region(sink, Access::REMOTE_WRITE)?,
                ))
            })?,
            Method::Read => verbs(&|source, sink| {
                Ok(Staging::Read(
                    region(source, Access::REMOTE_READ)?,
                    buffer(sink)?,
                ))
            })?,
            Method::Send => {
                verbs(&|source, sink| Ok(Staging::Send(buffer(source)?, buffer(sink)?)))?
            }
            Method::Rpc => Carrier::Rpc(Box::new(Calls::connect(testbed)?)),
        };
        Ok(Self { testbed, carrier })
    }

    /// Ends the connection, on a fabric that loses nothing more.
    pub fn disconnect(self) {
        self.testbed.fabric().set_faults(Faults::default());
        match self.carrier {
            Carrier::Verbs([source, _sink], _) => {
                drop(source);
                self.testbed.run_until_idle();
            }
            Carrier::Rpc(calls) => calls.disconnect(self.testbed),
        }
    }

    /// Moves `piece` across, and sets `arrived` to what came out of the far node's memory.
    pub fn carry(self, piece: &[u8], arrived: &mut Vec<u8>) -> anyhow::Result<Self> {
        let (ends, staging) = match self.carrier {
            Carrier::Verbs(ends, staging) => (ends, staging),
            Carrier::Rpc(ref calls) => {
                *arrived = calls.carry(self.testbed, piece)?;
                return Ok(self);
            }
        };
        let [source, sink] = &ends;
        let completion = |end: &Endpoint| {
            let completion = self.testbed.try_block_on(end.cq.next())??;
            completion.into_result().context("the transfer failed")
        };
        let staging = match staging {
            Staging::Write(mut buffer, region) => {
                buffer.assign(piece)?;
                source
                    .qp
                    .post_send(SendRequest::write(buffer, region.remote()))?;
                let buffer = completion(source)?;
                arrived.resize(piece.len(), 0);
                region.read(0, arrived)?;
                Staging::Write(buffer, region)
            }
            Staging::Read(mut region, mut buffer) => {
                region.write(0, piece)?;
                buffer.set_len(piece.len())?;
                sink.qp
                    .post_send(SendRequest::read(buffer, region.remote()))?;
                let buffer = completion(sink)?;
                buffer[..].clone_into(arrived);
                Staging::Read(region, buffer)
            }
            Staging::Send(mut sent, received) => {
                sink.qp.post_receive(received)?;
                sent.assign(piece)?;
                source.qp.post_send(SendRequest::send(sent))?;
                let (sent, received) = (completion(source)?, completion(sink)?);
                received[..].clone_into(arrived);
                Staging::Send(sent, received)
            }
        };
        let carrier = Carrier::Verbs(ends, staging);
        Ok(Self { carrier, ..self })
    }
}
