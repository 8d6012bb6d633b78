//! Clients, and how they learn of adapters that come and go.

use alloc::sync::Arc;
use alloc::vec::Vec;

use ibtl_ci::{Error, PortEvent};

use super::Framework;
use crate::Hca;
use crate::handle::debug_by_getters;

/// A part of the kernel that uses whatever adapters there are. It is called with no spin lock held.
///
/// Clients are told oldest first. If one panics, the later ones miss that call, and all miss the
/// port's other events of that moment.
#[doc(alias = "ibt_clnt_modinfo_t", alias = "ibv_get_async_event")]
pub trait Client: Send + Sync + 'static {
    /// An adapter has come, or was there when the client was added. The caller of
    /// [`Framework::attach`] or [`Framework::add_client`] makes this call.
    fn attached(&self, _hca: &Hca) {}

    /// An adapter is about to go, and still works: its events come until every client has returned.
    /// The caller of [`Hca::detach`] makes this call.
    fn detaching(&self, _hca: &Hca) {}

    /// Something happened to a port, and the cached tables already show it. This is a handler.
    fn port_event(&self, _hca: &Hca, _port: u8, _event: PortEvent) {}

    /// An adapter has failed. Resetting or destroying its queues returns their buffers, and after
    /// [`Hca::detach`] its driver can bring it up again. This is a handler.
    fn failed(&self, _hca: &Hca, _error: Error) {}
}

/// Keeps a [`Client`] in its framework. Dropping it removes the client; a call that another thread
/// has begun may still finish.
#[must_use = "dropping it removes the client"]
#[doc(alias = "ibt_detach")]
pub struct ClientRegistration {
    framework: Framework,
    serial: u64,
}

debug_by_getters!(ClientRegistration);

impl Drop for ClientRegistration {
    fn drop(&mut self) {
        let mut members = self.framework.0.members.lock(self.framework.scheduler());
        let place = members
            .clients
            .iter()
            .position(|(serial, _)| *serial == self.serial);
        let client = place.map(|place| members.clients.remove(place));
        drop(members);
        drop(client);
    }
}

#[derive(Default)]
pub(super) struct Members {
    /// Those that clients know of.
    pub(super) adapters: Arc<[Hca]>,
    /// The same, and those whose clients are being told that they go. It is replaced whole, so that
    /// deferred work can walk it without a lock or an allocation.
    served: Arc<[Hca]>,
    clients: Vec<(u64, Arc<dyn Client>)>,
    next_serial: u64,
}

impl Framework {
    /// Adds a client, and tells it of each adapter that is already attached.
    #[doc(alias = "ibt_attach")]
    pub fn add_client(&self, client: Arc<dyn Client>) -> ClientRegistration {
        let _turn = self.begin_announcing();
        let mut members = self.0.members.lock(self.scheduler());
        let serial = members.next_serial;
        members.next_serial += 1;
        members.clients.push((serial, Arc::clone(&client)));
        let adapters = Arc::clone(&members.adapters);
        drop(members);
        // Made first, so that a client that panics is removed.
        let registration = ClientRegistration {
            framework: self.clone(),
            serial,
        };
        adapters.iter().for_each(|hca| client.attached(hca));
        registration
    }

    /// Calls each client, oldest first, skipping those that an earlier call adds or removes.
    pub(crate) fn tell_clients(&self, tell: impl Fn(&dyn Client)) {
        let end = self.0.members.lock(self.scheduler()).next_serial;
        let mut next = 0;
        loop {
            let members = self.0.members.lock(self.scheduler());
            let mut clients = members.clients.iter();
            let found = clients
                .find(|(serial, _)| (next..end).contains(serial))
                .cloned();
            drop(members);
            let Some((serial, client)) = found else {
                return;
            };
            tell(&*client);
            next = serial + 1;
        }
    }

    pub(super) fn admit(&self, hca: &Hca) {
        let _turn = self.begin_announcing();
        let mut members = self.0.members.lock(self.scheduler());
        members.adapters = members.adapters.iter().chain([hca]).cloned().collect();
        members.served = others(&members.served, hca).chain([hca.clone()]).collect();
        drop(members);
        self.tell_clients(|client| client.attached(hca));
    }

    /// Takes an adapter off the list and tells the clients. If it then may not leave after all, it is
    /// announced again.
    pub(crate) fn dismiss(
        &self,
        hca: &Hca,
        may_leave: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _turn = self.begin_announcing();
        let mut members = self.0.members.lock(self.scheduler());
        let was_known = members.adapters.contains(hca);
        members.adapters = others(&members.adapters, hca).collect();
        drop(members);
        if was_known {
            self.tell_clients(|client| client.detaching(hca));
            may_leave().inspect_err(|_| self.admit(hca))?;
        }
        let mut members = self.0.members.lock(self.scheduler());
        members.served = others(&members.served, hca).collect();
        Ok(())
    }

    pub(super) fn served_adapters(&self) -> Arc<[Hca]> {
        Arc::clone(&self.0.members.lock(self.scheduler()).served)
    }
}

fn others(adapters: &[Hca], hca: &Hca) -> impl Iterator<Item = Hca> {
    adapters.iter().filter(move |&other| other != hca).cloned()
}
