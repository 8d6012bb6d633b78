//! A client and a server on two simulated adapters: `cargo run -p ibtl-nfs --example testbed`.

use ibtl_nfs::{Client, Error, Export, Server};
use ibtl_sim::{Chip, Node, Testbed};
use ipoib::{Config, Link};
use rpcib::{AuthSys, Limits, Transport};

const CLIENT: [u8; 4] = [10, 0, 0, 2];
const SERVER: [u8; 4] = [10, 0, 0, 1];

/// What a kernel does once it has an adapter with its ports and its connection manager.
async fn join(node: &Node, address: [u8; 4]) -> Result<(Transport, Link), Error> {
    let link = Link::open(node.port(1), &Config::new(address.into(), 24)).await?;
    Ok((Transport::new(node.cm(), &Limits::default())?, link))
}

async fn share(near: &Node, far: &Node) -> Result<(), Error> {
    let (rpc, link) = join(far, SERVER).await?;
    let export = Export {
        path: "/export".into(),
        bytes: 8 << 20,
        files: 100,
        instance: 1,
    };
    let server = Server::start(&rpc, &link, &export)?;
    server.add("motd", b"Hello over RDMA")?;

    let (rpc, link) = join(near, CLIENT).await?;
    let nfs = Client::mount(&rpc, &link, SERVER.into(), "/export", AuthSys::root()).await?;
    let motd = nfs.lookup(nfs.root(), "motd").await?;
    println!("{}", nfs.read_to_end(&motd, 4096).await?.escape_ascii());

    let (file, data) = (nfs.create(nfs.root(), "ones").await?, vec![1; 100_001]);
    nfs.write_all(&file, 0, &data).await?;
    assert!(server.read("ones")? == data);
    for entry in nfs.list(nfs.root(), 100).await? {
        let file = nfs.lookup(nfs.root(), &entry.name).await?;
        let size = nfs.attributes(&file).await?.size;
        println!("{size:8} {}", entry.name.escape_ascii());
    }
    nfs.unmount().await
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let testbed = Testbed::new([Chip::Tavor, Chip::Hermon])?;
    testbed.block_on(share(testbed.node(0), testbed.node(1)))?;
    Ok(testbed.finish()?)
}
