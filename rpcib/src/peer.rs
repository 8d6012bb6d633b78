//! Where a server is.

use alloc::boxed::Box;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use ibmf::Resolver;
use ibtl_core::{Gid, PKey};
use ibtl_wire::mad::PathRecord;

use crate::{Error, PORT};

/// Where a server is, and who we are to it. Clients with the same GID, partition and addresses share a connection.
#[derive(Clone, Debug)]
#[must_use]
pub struct Peer {
    pub(crate) name: Name,
    pub(crate) path: Option<Box<PathRecord>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub gid: Gid,
    /// The number of a full member's key.
    partition: Option<u16>,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Name {
    pub fn partition(&self) -> Option<PKey> {
        self.partition.map(PKey::new)
    }
}

impl Peer {
    /// The server at [`PORT`] behind `gid`. The subnet administrator is asked for the path.
    pub fn new(gid: Gid) -> Self {
        let [source, destination] = [0, PORT].map(|port| (Ipv4Addr::UNSPECIFIED, port).into());
        Self {
            name: Name {
                gid,
                partition: None,
                source,
                destination,
            },
            path: None,
        }
    }

    /// The server at [`PORT`] at the end of `path`.
    pub fn along(path: PathRecord) -> Self {
        let peer = Self::new(path.destination()).partition(path.pkey());
        Self {
            path: Some(Box::new(path)),
            ..peer
        }
    }

    /// The server at [`PORT`] of the IP address `destination`, with those
    /// [`addresses`](Self::addresses), in the resolver's partition.
    pub async fn resolve(
        resolver: &dyn Resolver,
        source: SocketAddr,
        destination: IpAddr,
    ) -> Result<Self, Error> {
        let gid = resolver.resolve(destination).await?;
        let peer = Self::new(gid).addresses(source, destination);
        Ok(resolver.partition().into_iter().fold(peer, Self::partition))
    }

    /// Asks for a path in this partition. Otherwise the subnet administrator chooses one. A given
    /// path in another partition is dropped.
    pub fn partition(mut self, pkey: PKey) -> Self {
        let pkey = pkey.with_membership(true);
        self.path
            .take_if(|it| it.pkey().with_membership(true) != pkey);
        self.name.partition = Some(pkey.get());
        self
    }

    /// Sets the server's port.
    pub fn port(mut self, port: u16) -> Self {
        self.name.destination.set_port(port);
        self
    }

    /// Sets the IP addresses that the connection states, which are unspecified by default. Linux wants
    /// those of the two IPoIB interfaces, and for a `secure` NFS export a source port below 1024.
    pub fn addresses(mut self, source: SocketAddr, destination: IpAddr) -> Self {
        self.name.source = source;
        self.name.destination.set_ip(destination);
        self
    }
}
