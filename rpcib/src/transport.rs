//! What a kernel holds: RPC over all its adapters.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use ibcm::Cm;
use ibtl_core::{ClientRegistration, Framework, Hca, Pd};

use crate::adapters::Adapters;
use crate::{Bulk, Client, Error, Limits, Peer, Programs, Server};

/// RPC over any number of adapters. Clones refer to the same one, and its clients and servers keep it
/// alive.
///
/// An adapter that detaches or fails leaves it, and ends the calls that it carried. Clients and
/// servers go on with those that remain or come.
#[derive(Clone)]
pub struct Transport {
    pub(crate) adapters: Arc<Adapters>,
    _registration: Arc<ClientRegistration>,
}

impl Transport {
    /// Uses each adapter that is attached to `framework`, now or later. It opens their ports and starts
    /// their connection [`managers`](Self::managers), with the default limits, so nothing else may.
    ///
    /// It may wait for firmware. It fails if there are adapters and none of them can be used.
    pub fn on_every_adapter(framework: &Framework, limits: &Limits) -> Result<Self, Error> {
        let transport = Self::empty(framework, limits, true)?;
        match transport.adapters.oldest() {
            Ok(_) | Err(Error::NoAdapter) => Ok(transport),
            Err(error) => Err(error),
        }
    }

    /// Uses the adapter of `cm`, and those that are [added](Self::add): for a kernel that opens ports
    /// itself. It may wait for firmware.
    pub fn new(cm: &Cm, limits: &Limits) -> Result<Self, Error> {
        let transport = Self::empty(cm.hca().framework(), limits, false)?;
        transport.add(cm).map(|()| transport)
    }

    fn empty(framework: &Framework, limits: &Limits, takes_all: bool) -> Result<Self, Error> {
        limits.check()?;
        let adapters = Adapters::new(framework, limits, takes_all);
        Ok(Self {
            _registration: Arc::new(framework.add_client(adapters.clone())),
            adapters,
        })
    }

    /// Uses one more adapter of the same framework, and has every server listen there. It may wait for
    /// firmware.
    pub fn add(&self, cm: &Cm) -> Result<(), Error> {
        self.adapters.add(cm)
    }

    /// The connection manager of each adapter, oldest first. They lead to the [ports](Cm::ports).
    pub fn managers(&self) -> Vec<Cm> {
        let callers = self.adapters.callers();
        callers.iter().map(|it| it.site.cm.clone()).collect()
    }

    /// A client of `peer`. Its first call connects, from the oldest adapter that has a path there.
    pub fn client(&self, peer: Peer) -> Client {
        Client::new(self.clone(), peer)
    }

    /// Serves `programs` at `port`, usually [`PORT`](crate::PORT), on every port that is or becomes
    /// Active. The first server sets up the pools that all share. It may wait for firmware.
    pub fn listen(&self, port: u16, programs: Programs) -> Result<Server, Error> {
        let server = Server::new(self.clone(), port, programs);
        self.adapters.serve(server.service()).map(|()| server)
    }

    /// `len` zeroed bytes for bulk data, from the oldest adapter's cache of long buffers. It may wait
    /// for firmware.
    pub fn bulk(&self, len: usize) -> Result<Bulk, Error> {
        self.adapters.oldest()?.site.cache.zeroed(len)
    }

    /// The protection domain in which to register the kernel's own memory as [`Bulk`], for the calls
    /// that `hca` carries.
    pub fn pd(&self, hca: &Hca) -> Result<Pd, Error> {
        let callers = self.adapters.callers();
        let pd = callers
            .iter()
            .map(|it| &it.site.pd)
            .find(|it| it.hca() == hca);
        pd.cloned().ok_or(Error::NoAdapter)
    }

    /// How many peers its clients have a connection to, or are connecting to.
    pub fn connection_count(&self) -> usize {
        self.adapters
            .callers()
            .iter()
            .map(|it| it.connection_count())
            .sum()
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transport").field(&self.managers()).finish()
    }
}
