//! The suite `cm`: Linux's `rdma_cm` judges our connection manager, from both sides.

mod rping;

use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use ibcm::{Connection, Error, IpHeader, Listener, Options, RejectReason, ServiceId};
use ibtl_core::Gid;
use ibtl_sim::Chip;

use crate::lab::Lab;
use crate::managed::Managed;
use crate::suites::Boot;
use rping::Rping;

const NODES: [Chip; 2] = [Chip::Hermon, Chip::Tavor];
/// From the range that is kept for documentation. Our nodes follow.
const LINUX: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The default port of `rping`.
const SERVICE: ServiceId = ServiceId::tcp(7174);
const ROUNDS: u8 = 20;

/// One of our nodes, as Linux knows it.
struct Peer<'a> {
    lab: &'a Lab,
    node: &'a Managed,
    address: Ipv4Addr,
}

type Check = fn(&Peer) -> Result<()>;

pub fn boot() -> Boot {
    let mut boot = Boot::new("cm/stack".into(), &[&[Chip::Hermon]], &NODES);
    boot.plan.is_managed = true;
    let checks: [(_, Check); 6] = [
        ("we-call", we_call_and_disconnect),
        ("we-serve", we_serve_until_linux_disconnects),
        ("server-dies", the_linux_server_dies),
        ("we-hang-up", we_hang_up_on_the_linux_client),
        ("linux-rejects", linux_rejects),
        ("we-reject", we_reject),
    ];
    for (index, chip) in NODES.into_iter().enumerate() {
        for (name, check) in checks {
            boot.check(&format!("{chip}/{name}"), move |lab| {
                check(&Peer::new(lab.activate()?, index)?)
            });
        }
    }
    boot
}

impl<'a> Peer<'a> {
    fn new(lab: &'a Lab, index: usize) -> Result<Self> {
        let (node, address) = (
            &lab.managed()[index],
            Ipv4Addr::from_bits(LINUX.to_bits() + 1 + index as u32),
        );
        // Nothing of ours answers ARP here. Of the link address, rdma_cm reads only the GID.
        let gid = node
            .port
            .gid()?
            .to_bytes()
            .map(|byte| format!("{byte:02x}"))
            .join(":");
        lab.run(&format!("start_ipoib {LINUX}"))?;
        lab.run(&format!("add_neighbour {address} 00:00:00:02:{gid}"))?;
        Ok(Self { lab, node, address })
    }

    fn connect(&self, end: &Rping) -> Result<Result<Connection, Error>> {
        let gid = self
            .lab
            .run("cat /sys/class/infiniband/mlx4_0/ports/1/gids/0")?;
        let gid = Gid::from_bytes(gid.trim().parse::<std::net::Ipv6Addr>()?.octets());
        let header = IpHeader {
            source: (self.address, 1023).into(),
            destination: LINUX.into(),
        };
        let options = Options::new().ip(header);
        self.node.finish(async {
            anyhow::Ok(self.node.cm.connect(&end.qp, gid, SERVICE, &options).await)
        })
    }

    /// Starts Linux's server, and pings it.
    fn call(&self) -> Result<(Connection, Rping)> {
        self.lab.run(&format!("rping_serve {LINUX} {ROUNDS}"))?;
        let end = Rping::new(self.node.port.hca())?;
        let connection = self.connect(&end)??;
        self.node.finish(end.call(ROUNDS))?;
        Ok((connection, end))
    }

    /// Runs `command` in the guest while `serve` has our listener.
    fn listen<T>(&self, command: &str, serve: impl FnOnce(&Listener) -> Result<T>) -> Result<T> {
        let listener = self.node.cm.listen(SERVICE, 1)?;
        self.lab.guest(0).begin(command)?;
        let outcome = serve(&listener);
        let answer = self.lab.guest(0).answer();
        outcome.and_then(|outcome| answer.map(|_| outcome))
    }

    fn accept_and_serve(&self, listener: &Listener, rounds: u8) -> Result<Connection> {
        let (request, end) = (
            self.node.finish(listener.next())?,
            Rping::new(self.node.port.hca())?,
        );
        let ends = request
            .ip()
            .map(|header| (header.source.ip(), header.destination));
        ensure!(
            ends == Some((LINUX.into(), self.address.into())),
            "the request is for {ends:?}"
        );
        let connection = self.node.finish(request.accept(&end.qp, &Options::new()))?;
        self.node.finish(end.serve(rounds)).map(|()| connection)
    }

    fn expect_disconnection(&self, connection: &Connection) -> Result<()> {
        let cause = self
            .node
            .finish(async { anyhow::Ok(connection.closed().await) })?;
        ensure!(cause == Error::Disconnected, "it ended because {cause}");
        Ok(())
    }

    fn disconnect(&self, connection: Connection) -> Result<()> {
        self.node.finish(async {
            connection.disconnect().await;
            anyhow::Ok(())
        })
    }
}

fn we_call_and_disconnect(peer: &Peer) -> Result<()> {
    peer.disconnect(peer.call()?.0)?;
    peer.lab
        .run("rping_served; grep -q 'DISCONNECT EVENT' /tmp/rping")
        .map(drop)
}

fn the_linux_server_dies(peer: &Peer) -> Result<()> {
    let (connection, _end) = peer.call()?;
    peer.lab.run("rping_kill")?;
    peer.expect_disconnection(&connection)
}

fn we_serve_until_linux_disconnects(peer: &Peer) -> Result<()> {
    let command = format!("rping_call {} {ROUNDS}", peer.address);
    let connection = peer.listen(&command, |listener| peer.accept_and_serve(listener, ROUNDS))?;
    peer.expect_disconnection(&connection)
}

fn we_hang_up_on_the_linux_client(peer: &Peer) -> Result<()> {
    let command = format!("rping_meets {} 'DISCONNECT EVENT'", peer.address);
    peer.listen(&command, |listener| {
        peer.disconnect(peer.accept_and_serve(listener, 3)?)
    })
}

fn linux_rejects(peer: &Peer) -> Result<()> {
    match peer.connect(&Rping::new(peer.node.port.hca())?)? {
        Err(Error::Rejected {
            reason: RejectReason::INVALID_SERVICE,
            ..
        }) => Ok(()),
        other => bail!("with no listener, the outcome is {other:?}"),
    }
}

fn we_reject(peer: &Peer) -> Result<()> {
    let rejected = |reason: RejectReason| {
        format!(
            "rping_meets {} 'REJECTED, error {}$'",
            peer.address,
            reason.get()
        )
    };
    peer.lab.run(&rejected(RejectReason::INVALID_SERVICE))?;
    peer.listen(&rejected(RejectReason::CONSUMER), |listener| {
        Ok(peer.node.finish(listener.next())?.reject(b"no")?)
    })
}
