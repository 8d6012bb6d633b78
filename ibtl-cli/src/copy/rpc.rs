//! The RPC calls that carry a file: the source is the client, and each piece is a Read chunk.

use std::sync::mpsc::{self, Receiver};

use anyhow::Context;
use ibtl_sim::Testbed;
use rpcib::xdr::BulkHere;
use rpcib::{Client, Fault, Limits, PORT, Peer, Procedure, Programs, Server, Transport};

/// From the range of numbers that is for local use.
const PROGRAM: u32 = 0x2000_1b71;
const NULL: Procedure = Procedure::new(PROGRAM, 1, 0);
/// Its one argument is the next piece, as `opaque<>`.
const APPEND: Procedure = Procedure::new(PROGRAM, 1, 1);

/// A client on the first node of a testbed, and its server on the second.
pub struct Calls {
    transport: Transport,
    client: Client,
    pieces: Receiver<Vec<u8>>,
    _server: Server,
}

impl Calls {
    pub fn connect(testbed: &Testbed) -> anyhow::Result<Self> {
        let (sender, pieces) = mpsc::channel();
        let programs = Programs::new().with(PROGRAM, APPEND.version, move |request, _| {
            if request.procedure() != APPEND {
                return Err(Fault::ProcedureUnavailable);
            }
            let piece = request.arguments().bulk()?.to_vec();
            sender.send(piece).map_err(|_| Fault::System)
        });
        let transport = |node| Transport::new(testbed.node(node).cm(), &Limits::default());
        let server = transport(1)?.listen(PORT, programs)?;
        let transport = transport(0)?;
        let client = transport.client(Peer::new(testbed.node(1).gid(1)));
        let () = testbed.try_block_on(client.call(NULL, &()))??;
        Ok(Self {
            transport,
            client,
            pieces,
            _server: server,
        })
    }

    /// The client ends the connection, while the server is still there to answer.
    pub fn disconnect(self, testbed: &Testbed) {
        drop((self.client, self.transport));
        testbed.run_until_idle();
    }

    /// Moves `piece` across, and returns what the server's handler got.
    pub fn carry(&self, testbed: &Testbed, piece: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut data = self.transport.bulk(piece.len())?;
        data.copy_from_slice(piece);
        let call = self
            .client
            .prepare(APPEND)
            .sending(&mut data)
            .call(&BulkHere);
        let () = testbed.try_block_on(call)?.context("the transfer failed")?;
        Ok(self.pieces.try_recv()?)
    }
}
