//! From an IP address to the GID of the port that has it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::net::IpAddr;
use core::pin::Pin;

use ibtl_wire::{Gid, PKey};

use crate::Error;

/// A look-up that has begun. It is safe to drop.
pub type Resolution<'a> = Pin<Box<dyn Future<Output = Result<Gid, Error>> + Send + 'a>>;

/// Finds peers by IP address: IP over InfiniBand does, and so does a [`StaticResolver`].
pub trait Resolver: Send + Sync {
    /// The port that has `address`, or [`Error::Unresolved`]. It ends in a bounded time.
    fn resolve(&self, address: IpAddr) -> Resolution<'_>;

    /// The partition to which its addresses belong, if they belong to one. Connections stay in it.
    fn partition(&self) -> Option<PKey> {
        None
    }
}

/// A fixed table of addresses, collected from pairs.
///
/// ```
/// # use ibtl_core::{Gid, Guid};
/// let server = Gid::new(Gid::DEFAULT_PREFIX, Guid::new(0x0002_c903_0000_1235));
/// let resolver = ibmf::StaticResolver::from_iter([([10, 0, 0, 1].into(), server)]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct StaticResolver(BTreeMap<IpAddr, Gid>);

impl FromIterator<(IpAddr, Gid)> for StaticResolver {
    fn from_iter<I: IntoIterator<Item = (IpAddr, Gid)>>(pairs: I) -> Self {
        Self(BTreeMap::from_iter(pairs))
    }
}

impl Resolver for StaticResolver {
    fn resolve(&self, address: IpAddr) -> Resolution<'_> {
        let gid = self.0.get(&address).copied();
        Box::pin(core::future::ready(gid.ok_or(Error::Unresolved)))
    }
}
