//! A transport's adapters, as they come and go, and which of them carries a call.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use ibcm::{Cm, ServiceId};
use ibmf::Port;
use ibtl_core::sync::{SpinLock, WaitLock};
use ibtl_core::{Framework, Hca, Pd};

use crate::bulk::Cache;
use crate::client::Caller;
use crate::server::{Responder, Service};
use crate::{Error, Limits, Peer};

/// What the clients and servers of an adapter have in common.
#[derive(Clone)]
pub(crate) struct Site {
    adapters: Weak<Adapters>,
    pub cm: Cm,
    pub pd: Pd,
    pub limits: Limits,
    pub cache: Arc<Cache>,
}

impl Site {
    fn new(cm: &Cm, adapters: &Adapters) -> Result<Self, Error> {
        let (pd, limits) = (cm.hca().create_pd()?, &adapters.limits);
        Ok(Self {
            adapters: adapters.this.clone(),
            cm: cm.clone(),
            limits: limits.clone(),
            cache: Arc::new(Cache::new(&pd, limits.cached_memory)),
            pd,
        })
    }

    pub fn framework(&self) -> &Framework {
        self.pd.hca().framework()
    }

    /// Gives the adapter new pools and completion queues, in the same domain, unless that has been done
    /// since `self` was made. Its connections end. It may wait for firmware.
    pub fn renew(self: &Arc<Self>) {
        let Some(adapters) = self.adapters.upgrade() else {
            return;
        };
        adapters.change(|services| {
            if !adapters
                .callers()
                .iter()
                .any(|it| Arc::ptr_eq(&it.site, self))
            {
                return;
            }
            adapters.leave(services, self.pd.hca());
            if let Err(error) = adapters.join(services, Self::clone(self)) {
                adapters.note_failure(self.pd.hca(), error);
            }
        });
    }
}

pub(crate) struct Adapters {
    this: Weak<Self>,
    pub framework: Framework,
    pub limits: Limits,
    /// It opens the ports of each adapter that is attached.
    takes_all: bool,
    present: SpinLock<Present>,
    /// Held while an adapter or a server comes or goes, so that each server meets each adapter once.
    services: WaitLock<Vec<Weak<Service>>>,
}

#[derive(Default)]
struct Present {
    /// One for each adapter, oldest first. It is replaced whole, so that a call allocates nothing.
    callers: Arc<[Arc<Caller>]>,
    /// Why an adapter could not be taken, until another comes or goes.
    failure: Option<Error>,
}

impl Adapters {
    pub fn new(framework: &Framework, limits: &Limits, takes_all: bool) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            framework: framework.clone(),
            limits: limits.clone(),
            takes_all,
            present: SpinLock::default(),
            services: WaitLock::new(Vec::new()),
        })
    }

    fn with<R>(&self, change: impl FnOnce(&mut Present) -> R) -> R {
        change(&mut self.present.lock(self.framework.scheduler()))
    }

    pub fn callers(&self) -> Arc<[Arc<Caller>]> {
        self.with(|present| Arc::clone(&present.callers))
    }

    pub fn oldest(&self) -> Result<Arc<Caller>, Error> {
        self.with(|present| {
            let none = || present.failure.clone().unwrap_or(Error::NoAdapter);
            present.callers.first().cloned().ok_or_else(none)
        })
    }

    /// Runs `change` with the servers that have not stopped, while no other change runs.
    fn change<R>(&self, change: impl FnOnce(&mut Vec<Arc<Service>>) -> R) -> R {
        let mut listed = self.services.lock(self.framework.scheduler());
        let services = listed.iter().filter_map(Weak::upgrade);
        let mut services = services.filter(|it| !it.is_stopped()).collect();
        let result = change(&mut services);
        *listed = services.iter().map(Arc::downgrade).collect();
        result
    }

    fn set_callers(&self, callers: Arc<[Arc<Caller>]>) {
        let failure = None;
        drop(self.with(|present| core::mem::replace(present, Present { callers, failure })));
    }

    pub fn add(&self, cm: &Cm) -> Result<(), Error> {
        self.change(|services| {
            let (callers, hca) = (self.callers(), cm.hca());
            // One whose leaving has been announced would stay here for good.
            if !self.framework.adapters().contains(hca) {
                return Err(Error::InvalidArgument(
                    "the adapter is not attached to this framework",
                ));
            } else if callers.iter().any(|it| it.site.pd.hca() == hca) {
                return Err(Error::InvalidArgument(
                    "the transport has that adapter already",
                ));
            }
            self.join(services, Site::new(cm, self)?)
        })
    }

    fn join(&self, services: &[Arc<Service>], site: Site) -> Result<(), Error> {
        let caller = Caller::new(Arc::new(site))?;
        if let Some(any) = services.first() {
            let listening = (any.spread)(services, &caller.site);
            listening.inspect_err(|_| self.leave(services, caller.site.pd.hca()))?;
        }
        self.set_callers(self.callers().iter().cloned().chain([caller]).collect());
        Ok(())
    }

    fn leave(&self, services: &[Arc<Service>], hca: &Hca) {
        services.iter().for_each(|it| it.leave(hca));
        let callers = self.callers();
        let others = callers.iter().filter(|it| it.site.pd.hca() != hca);
        self.set_callers(others.cloned().collect());
    }

    fn note_failure(&self, hca: &Hca, error: Error) {
        log::error!("adapter {} carries no RPC: {error}", hca.guid());
        self.with(|present| present.failure = Some(error));
    }

    pub fn serve(&self, service: &Arc<Service>) -> Result<(), Error> {
        self.change(|services| {
            if services.iter().any(|it| it.port == service.port) {
                return Err(ibcm::Error::ServiceInUse(ServiceId::tcp(service.port)).into());
            }
            for site in self.callers().iter().map(|it| &it.site) {
                let shared = services.iter().find_map(|it| it.responder(site.pd.hca()));
                service.listen_on(&shared.map_or_else(|| Responder::new(site), Ok)?)?;
            }
            services.push(Arc::clone(service));
            Ok(())
        })
    }

    fn take(&self, hca: &Hca) -> Result<(), Error> {
        let ports = Port::open_all(hca, &ibmf::Limits::default()).map_err(ibcm::Error::from)?;
        self.add(&Cm::new(&ports, &ibcm::Limits::default())?)
    }

    /// The adapter for a call to `peer`. The search comes off the call's `timeout`.
    pub async fn choose(&self, peer: &Peer, timeout: &mut Duration) -> Result<Arc<Caller>, Error> {
        let callers = self.callers();
        if callers.len() < 2 {
            return self.oldest();
        } else if let Some(caller) = callers.iter().find(|it| it.has_link(peer)) {
            return Ok(Arc::clone(caller));
        }
        let start = self.framework.now();
        let found = Box::pin(
            self.framework
                .timeout(*timeout, first_with_path(&callers, peer)),
        )
        .await;
        *timeout = timeout.saturating_sub(self.framework.now().saturating_sub(start));
        found.unwrap_or(Err(Error::TimedOut))
    }
}

async fn first_with_path(callers: &[Arc<Caller>], peer: &Peer) -> Result<Arc<Caller>, Error> {
    let mut error = Error::NoAdapter;
    for caller in callers {
        let cm = &caller.site.cm;
        let has_path = match &peer.path {
            Some(path) => {
                let mut tables = cm.ports().flat_map(|port| cm.hca().gids(port.number()));
                tables.any(|gids| gids.contains(&path.source()))
            }
            None => {
                let path = cm.path_in(peer.name.partition(), peer.name.gid).await;
                path.map_err(|cause| error = cause.into()).is_ok()
            }
        };
        if has_path {
            return Ok(Arc::clone(caller));
        }
    }
    Err(error)
}

impl ibtl_core::Client for Adapters {
    fn attached(&self, hca: &Hca) {
        if self.takes_all
            && let Err(error) = self.take(hca)
        {
            self.note_failure(hca, error);
        }
    }

    fn detaching(&self, hca: &Hca) {
        self.change(|services| self.leave(services, hca));
    }

    fn failed(&self, hca: &Hca, _: ibtl_core::Error) {
        self.detaching(hca);
    }
}
