//! One adapter's RPC state.

use alloc::sync::Arc;
use core::fmt;

use ibcm::Cm;
use ibtl_core::{Framework, Pd};

use crate::bulk::Cache;
use crate::client::Caller;
use crate::{Bulk, Client, Error, Limits, Peer, Programs, Server};

/// RPC over one adapter. Clones refer to the same one.
///
/// When the adapter goes, its calls fail and its servers end. One that comes gets a transport of its
/// own.
#[derive(Clone)]
pub struct Transport(Arc<Caller>);

/// What the clients and servers of an adapter have in common.
pub(crate) struct Site {
    pub cm: Cm,
    pub pd: Pd,
    pub limits: Limits,
    pub cache: Arc<Cache>,
}

impl Site {
    pub fn framework(&self) -> &Framework {
        self.pd.hca().framework()
    }
}

impl Transport {
    /// Sets up the clients' pool on the adapter of `cm`. It may wait for firmware.
    pub fn new(cm: &Cm, limits: &Limits) -> Result<Self, Error> {
        limits.check()?;
        let pd = cm.hca().create_pd()?;
        let cache = Arc::new(Cache::new(&pd, limits.cached_memory));
        let site = Site {
            cm: cm.clone(),
            pd,
            limits: limits.clone(),
            cache,
        };
        Caller::new(Arc::new(site)).map(Self)
    }

    /// A client of `peer`. Its first call connects.
    pub fn client(&self, peer: Peer) -> Client {
        Client::new(Arc::clone(&self.0), peer)
    }

    /// Serves `programs` at `port`, usually [`PORT`](crate::PORT), on every port of the adapter that
    /// is or becomes Active. It sets up the server's pool, and may wait for firmware.
    pub fn listen(&self, port: u16, programs: Programs) -> Result<Server, Error> {
        Server::new(Arc::clone(&self.0.site), port, programs)
    }

    /// `len` zeroed bytes for bulk data, from the cache of long buffers. It may wait for firmware.
    pub fn bulk(&self, len: usize) -> Result<Bulk, Error> {
        self.0.site.cache.zeroed(len)
    }

    /// The protection domain in which to register the kernel's own memory as [`Bulk`].
    pub fn pd(&self) -> &Pd {
        &self.0.site.pd
    }

    /// How many peers its clients have a connection to, or are connecting to.
    pub fn connections(&self) -> usize {
        self.0.connections()
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transport").field(self.pd().hca()).finish()
    }
}
