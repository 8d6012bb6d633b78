//! A block store, as a user would write one: RPC opens the disk, and a queue pair of the user's own
//! moves its blocks by RDMA.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ibcm::{Cm, Connection, Options, ServiceId};
use ibtl_core::{
    Access, Buffer, Cq, Gid, Qp, QpSizes, RKey, RemoteAddress, SendRequest, Status, Task, Transport,
};
use ibtl_sim::{Chip, Faults, Testbed};
use ibtl_wire::packet::Lrh;
use rpcib::xdr::BulkHere;
use rpcib::{Bulk, Client, Error, Fault, Limits, PORT, Peer, Procedure, Programs, Server};

const BLOCK: usize = 4096;
const BLOCKS: u32 = 32;
const CLIENTS: usize = 8;

const OPEN: Procedure = Procedure::new(0x2000_0b10, 1, 1);
const READ: Procedure = Procedure::new(0x2000_0b10, 1, 2);
const DATA: ServiceId = ServiceId::new(0x0200_0000_0000_0b10);

/// Serves a disk in memory, until the results drop.
fn serve(cm: &Cm) -> Result<(Server, [Task; CLIENTS]), Error> {
    let (hca, rights) = (cm.hca(), Access::REMOTE_READ | Access::REMOTE_WRITE);
    let pd = hca.create_pd()?;
    let disk = Arc::new(pd.expose(hca.allocate(BLOCKS as usize * BLOCK)?, rights)?);

    let programs = Programs::new().with(OPEN.program, OPEN.version, move |request, results| {
        match request.procedure() {
            OPEN => _ = results.put((disk.remote().address, disk.remote().key.get())),
            READ => {
                let block: u32 = request.arguments().get()?;
                let into = results.bulk_space(BLOCK)?.ok_or(Fault::System)?;
                disk.read((block as usize).saturating_mul(BLOCK), into)
                    .map_err(|_| Fault::GarbageArguments)?;
            }
            _ => return Err(Fault::ProcedureUnavailable),
        }
        Ok(())
    });
    let server = rpcib::Transport::new(cm, &Limits::default())?.listen(PORT, programs)?;

    // The target of RDMA posts nothing, so its queues can be empty.
    let (listener, cq) = (cm.listen(DATA, 4)?, hca.create_cq(1)?);
    // Each client has a task, so that one that falls silent in the handshake holds up no other.
    let listener = Arc::new(listener);
    let seats = [(); CLIENTS].map(|()| {
        let (listener, pd, cq) = (listener.clone(), pd.clone(), cq.clone());
        hca.framework().spawn(async move {
            while let Ok(request) = listener.next().await {
                if let Ok(qp) = pd.create_qp(Transport::Rc, QpSizes::new(0, 0), &cq, &cq)
                    && let Ok(connection) = request.accept(&qp, &Options::new()).await
                {
                    connection.closed().await;
                }
            }
        })
    });
    Ok((server, seats))
}

struct Disk {
    rpc: rpcib::Transport,
    control: Client,
    start: RemoteAddress,
    qp: Qp,
    cq: Cq,
    _connection: Connection,
}

impl Disk {
    async fn open(cm: &Cm, server: Gid) -> Result<Self, Error> {
        let rpc = rpcib::Transport::new(cm, &Limits::default())?;
        let control = rpc.client(Peer::new(server));
        let (address, key) = control.call(OPEN, &()).await?;
        let key = RKey::new(key);

        let (pd, cq) = (cm.hca().create_pd()?, cm.hca().create_cq(1)?);
        let qp = pd.create_qp(Transport::Rc, QpSizes::new(1, 0), &cq, &cq)?;
        Ok(Self {
            rpc,
            control,
            start: RemoteAddress { address, key },
            _connection: cm.connect(&qp, server, DATA, &Options::new()).await?,
            qp,
            cq,
        })
    }

    fn place(&self, block: u32) -> RemoteAddress {
        self.start.offset(u64::from(block) * BLOCK as u64)
    }

    async fn write(&mut self, block: u32, data: Buffer) -> Result<Buffer, Error> {
        self.qp
            .post_send(SendRequest::write(data, self.place(block)))?;
        Ok(self.cq.next().await?.into_result()?)
    }

    async fn read(&mut self, block: u32, data: Buffer) -> Result<Buffer, Error> {
        self.qp
            .post_send(SendRequest::read(data, self.place(block)))?;
        Ok(self.cq.next().await?.into_result()?)
    }

    /// Reads through the server's CPU, which so needs to give out no key.
    async fn fetch(&self, block: u32) -> Result<Bulk, Error> {
        let mut data = self.rpc.bulk(BLOCK)?;
        let BulkHere = self
            .control
            .prepare(READ)
            .receiving(&mut data)
            .call(&block)
            .await?;
        Ok(data)
    }
}

#[test]
fn a_block_store_keeps_its_blocks_through_loss() -> Result<(), Box<dyn std::error::Error>> {
    for chips in [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]] {
        let testbed = Testbed::new(chips)?;
        testbed.fabric().set_faults(Faults::default().loss(0.05));
        let [client, server] = [0, 1].map(|node| testbed.node(node));
        let _store = serve(server.cm())?;

        testbed.block_on(async {
            let mut disk = Disk::open(client.cm(), server.gid(1)).await?;
            let mut data = disk.qp.pd().buffer(BLOCK)?;
            for block in 0..BLOCKS {
                data.fill(!block as u8);
                data = disk.write(block, data).await?;
            }
            for block in 0..BLOCKS {
                data = disk.read(block, data).await?;
                assert_eq!(data[..], [!block as u8; BLOCK]);
                assert_eq!(disk.fetch(block).await?[..], data[..]);
            }

            let past_the_end = [
                disk.fetch(BLOCKS).await.err(),
                disk.read(BLOCKS, data).await.err(),
            ];
            let refused = ibtl_core::Error::RequestFailed(Status::RemoteAccess);
            assert_eq!(
                past_the_end,
                [Some(Fault::GarbageArguments.into()), Some(refused.into())]
            );
            Ok::<_, Error>(())
        })?;
        assert!(testbed.fabric().counters().dropped > 0);
    }
    Ok(())
}

#[test]
fn a_client_that_falls_silent_in_the_handshake_holds_up_no_other() -> Result<(), Error> {
    let testbed = Testbed::new([Chip::Hermon, Chip::Tavor, Chip::Hermon]).unwrap();
    let [client, server, silent] = [0, 1, 2].map(|node| testbed.node(node));
    let _store = serve(server.cm())?;
    let path = testbed.block_on(silent.cm().path_to(server.gid(1)))?;
    let deaf = silent.lid(1);
    let is_heard = move |packet: &[u8]| Lrh::peek(packet).unwrap().destination != deaf;
    testbed.fabric().set_filter(is_heard);

    let (end, options) = (silent.endpoint(Transport::Rc)?, Options::new());
    let mut stuck = pin!(silent.cm().connect_along(&end.qp, &path, DATA, &options));
    let (clock, moment) = (client.framework(), Duration::from_millis(100));
    assert!(testbed.block_on(clock.timeout(moment, &mut stuck)).is_err());
    assert_eq!(server.cm().connection_count(), 1);
    let opening = Disk::open(client.cm(), server.gid(1));
    testbed.block_on(clock.timeout(moment, opening))?.map(drop)
}
