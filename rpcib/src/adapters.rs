//! A transport's adapters, as they come and go, and which of them carries a call.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use ibcm::Cm;
use ibmf::Port;
use ibtl_core::sync::{SpinLock, WaitLock};
use ibtl_core::{Framework, Hca, Timer};

use crate::client::Caller;
use crate::server::{Responder, Service};
use crate::site::Site;
use crate::{Bulk, Error, Limits, Peer};

/// After a renewal that has failed.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// How often a call looks whether its adapter has been renewed.
const RENEWAL_LOOK: Duration = Duration::from_millis(10);

/// What a call sends and receives in bulk.
type Data<'a> = [Option<&'a Bulk>; 2];

pub(crate) struct Adapters {
    pub framework: Framework,
    pub limits: Limits,
    /// It opens the ports of each adapter that is attached.
    takes_all: bool,
    present: SpinLock<Present>,
    /// Held while an adapter or a server comes or goes, so that each server meets each adapter once.
    services: WaitLock<Vec<Weak<Service>>>,
    renewal: Arc<Timer>,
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
        let renewal = |this: Weak<Self>| move || this.upgrade().iter().for_each(|it| it.renew());
        Arc::new_cyclic(|this| Self {
            renewal: Arc::new(framework.timer(renewal(this.clone()))),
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
            self.join(services, Site::new(cm, &self.limits, &self.renewal)?)
        })
    }

    /// Puts `site` in the place of its adapter's earlier one, or else last.
    fn join(&self, services: &[Arc<Service>], site: Site) -> Result<(), Error> {
        let site = Arc::new(site);
        let hca = site.pd.hca();
        let stop_listening = || services.iter().for_each(|it| it.leave(hca));
        // Whatever fails below, the earlier site must accept nobody whom it cannot serve.
        stop_listening();
        let caller = Caller::new(Arc::clone(&site))?;
        if let Some(any) = services.first() {
            (any.spread)(services, &site).inspect_err(|_| stop_listening())?;
        }
        let mut callers = self.callers().to_vec();
        match callers.iter_mut().find(|it| it.site.pd.hca() == hca) {
            Some(earlier) => *earlier = caller,
            None => callers.push(caller),
        }
        self.set_callers(callers.into());
        Ok(())
    }

    /// Gives new pools and completion queues to the adapters that have asked.
    fn renew(&self) {
        self.change(|services| {
            for spent in self.callers().iter().filter(|it| it.site.is_spent()) {
                if let Err(error) = self.join(services, spent.site.successor()) {
                    let guid = spent.site.pd.hca().guid();
                    log::warn!("adapter {guid} carries no RPC for now: {error}");
                    let later = self.framework.now().saturating_add(RENEWAL_PAUSE);
                    self.renewal.set_deadline(later);
                }
            }
        });
    }

    pub fn serve(&self, service: &Arc<Service>) -> Result<(), Error> {
        self.change(|services| {
            if services.iter().any(|it| it.port == service.port) {
                return Err(Error::PortInUse(service.port));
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
        let ports = Port::open_all(hca, &ibmf::Limits::default())?;
        self.add(&Cm::new(&ports, &ibcm::Limits::default())?)
    }

    /// The adapter for a call to `peer` with `data`. The search comes off the call's `timeout`.
    pub async fn choose(
        &self,
        peer: &Peer,
        data: Data<'_>,
        timeout: &mut Duration,
    ) -> Result<Arc<Caller>, Error> {
        let callers = self.callers();
        let is_known = |it: &&Arc<Caller>| callers.len() == 1 || it.is_connected_to(peer);
        let known = tied_to(&callers, data).or_else(|| callers.iter().find(is_known));
        if let Some(caller) = known.filter(|it| !it.site.is_spent()) {
            return Ok(Arc::clone(caller));
        }
        drop(callers);
        let start = self.framework.now();
        let found = Box::pin(self.framework.timeout(*timeout, self.search(peer, data))).await;
        *timeout = timeout.saturating_sub(self.framework.now().saturating_sub(start));
        found.unwrap_or(Err(Error::TimedOut))
    }

    async fn search(&self, peer: &Peer, data: Data<'_>) -> Result<Arc<Caller>, Error> {
        loop {
            let callers = self.callers();
            let caller = match (tied_to(&callers, data), &*callers) {
                (Some(caller), _) => Arc::clone(caller),
                (None, [] | [_]) => self.oldest()?,
                (None, callers) => first_with_path(callers, peer).await?,
            };
            if !caller.site.is_spent() {
                return Ok(caller);
            }
            let searched = Arc::downgrade(&callers);
            drop((caller, callers));
            // Another adapter may gain a path meanwhile.
            let end = self.framework.now().saturating_add(RENEWAL_PAUSE);
            while searched.ptr_eq(&Arc::downgrade(&self.callers())) && self.framework.now() < end {
                self.framework.sleep(RENEWAL_LOOK).await;
            }
        }
    }
}

/// The adapter that a kernel's own buffer among `data` needs.
fn tied_to<'a>(callers: &'a [Arc<Caller>], data: Data<'_>) -> Option<&'a Arc<Caller>> {
    let mut data = data.into_iter().flatten();
    data.find_map(|bulk| callers.iter().find(|it| bulk.is_tied_to(&it.site.pd)))
}

/// Adapters that wait to be renewed come last.
async fn first_with_path(callers: &[Arc<Caller>], peer: &Peer) -> Result<Arc<Caller>, Error> {
    let mut error = Error::NoAdapter;
    let (spent, fit): (Vec<_>, Vec<_>) = callers.iter().partition(|it| it.site.is_spent());
    for caller in fit.into_iter().chain(spent) {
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
            log::error!("adapter {} carries no RPC: {error}", hca.guid());
            self.with(|present| present.failure = Some(error));
        }
    }

    fn detaching(&self, hca: &Hca) {
        self.change(|services| {
            services.iter().for_each(|it| it.leave(hca));
            let callers = self.callers();
            let others = callers.iter().filter(|it| it.site.pd.hca() != hca);
            self.set_callers(others.cloned().collect());
        });
    }

    fn failed(&self, hca: &Hca, _: ibtl_core::Error) {
        self.detaching(hca);
    }
}
