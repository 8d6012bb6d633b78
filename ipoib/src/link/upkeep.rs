//! What deferred work does for a link. It never runs twice at once, and may wait for firmware.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use ibmf::sa::{Membership, SubnetEvent};
use ibmf::{Error, Event, Port, Watch};
use ibtl_core::sync::{SpinLock, Watched};
use ibtl_core::{Cq, Framework, Notify, Qp, QpSizes, Task, Timer, Transport};
use ibtl_wire::Gid;

use super::group::{self, Group};
use super::traffic::Traffic;
use crate::{Config, LinkAddress};

/// The completions of one run, so that a flood cannot hold deferred work.
const BUDGET: usize = 128;
/// The paths that are looked up at once, so that a link leaves the port's transactions to others.
const MOST_LOOKUPS: usize = 32;
/// After a failure to take on the group's new settings.
const PAUSE: Duration = Duration::from_secs(1);

/// What the clones of a link share.
pub(crate) struct OpenLink {
    pub config: Config,
    pub port: Port,
    pub membership: Membership,
    pub traffic: Watched<Traffic>,
    qp: Qp,
    cq: Cq,
    lookups: SpinLock<BTreeMap<Gid, Task>>,
    /// These two call `run`: at once, and at the neighbours' deadline.
    soon: Timer,
    alarm: Timer,
    rejoined: Timer,
    _closing: Watch,
}

/// A handler that keeps no link alive.
fn handler(link: &Weak<OpenLink>, act: fn(&Arc<OpenLink>)) -> impl Fn() + Send + Sync + use<> {
    let link = link.clone();
    move || link.upgrade().iter().for_each(act)
}

impl OpenLink {
    pub(super) fn new(
        port: &Port,
        config: &Config,
        membership: Membership,
    ) -> Result<Arc<Self>, Error> {
        let (hca, record) = (port.hca(), membership.record());
        let (framework, pd) = (hca.framework(), hca.create_pd()?);
        let group = Group::new(port, &pd, config.pkey, &record)?;
        let cq = hca.create_cq(config.sends + config.receives)?;
        let sizes = QpSizes::new(config.sends, config.receives);
        let qp = pd.create_qp(Transport::Ud, sizes, &cq, &cq)?;
        qp.initialize(&group.keys.attributes(port))?;
        let mut traffic = Traffic::new(config, &qp, group, port)?;
        traffic
            .neighbours
            .on_join(framework.now(), traffic.neighbours.own().link);
        traffic.resume()?;
        qp.attach_multicast(record.group())?;

        let link = Arc::new_cyclic(|link: &Weak<Self>| {
            cq.set_completion_handler(handler(link, Self::run));
            let on_failure = handler(link, Self::run);
            cq.set_event_handler(move |_| on_failure());
            let on_renewal = handler(link, |link| link.rejoined.set_deadline(Duration::ZERO));
            membership.set_handler(move |event| {
                if event == SubnetEvent::Renewed {
                    on_renewal();
                }
            });
            let watcher = link.clone();
            Self {
                config: config.clone(),
                port: port.clone(),
                membership,
                traffic: Watched::new(framework, traffic),
                qp,
                cq,
                lookups: SpinLock::default(),
                soon: framework.timer(handler(link, Self::run)),
                alarm: framework.timer(handler(link, Self::run)),
                rejoined: framework.timer(handler(link, Self::on_rejoin)),
                _closing: port.watch(move |event| {
                    if let (Event::Closed(error), Some(link)) = (event, watcher.upgrade()) {
                        link.close(error);
                    }
                }),
            }
        });
        // A renewal may have come before its handler was there.
        if link.membership.record() != record {
            link.rejoined.set_deadline(Duration::ZERO);
        }
        link.kick();
        Ok(link)
    }

    pub fn framework(&self) -> &Framework {
        self.port.hca().framework()
    }

    pub fn kick(&self) {
        self.soon.set_deadline(Duration::ZERO);
    }

    fn with_lookups<R>(&self, change: impl FnOnce(&mut BTreeMap<Gid, Task>) -> R) -> R {
        change(&mut self.lookups.lock(self.framework().scheduler()))
    }

    fn close(&self, error: Error) {
        self.traffic.update(|it| _ = it.closed.get_or_insert(error));
        drop(self.with_lookups(mem::take));
        self.alarm.cancel();
        self.rejoined.cancel();
    }

    fn run(self: &Arc<Self>) {
        if self.traffic.with(|it| it.closed.is_none())
            && let Err(error) = self.try_run()
        {
            log::warn!("IP ends on {:?}: {error}", self.port);
            self.close(error);
        }
    }

    fn try_run(self: &Arc<Self>) -> Result<(), Error> {
        if self.take_completions()? {
            self.kick();
        }
        if self.traffic.with(|it| it.is_stopped) {
            self.restart()?;
        }
        let now = self.framework().now();
        let (wanted, deadline, is_stopped) = self.traffic.update(|traffic| {
            traffic.neighbours.on_timeout(now);
            traffic.flush();
            let wanted = Vec::from_iter(traffic.neighbours.wanted_paths());
            (wanted, traffic.neighbours.deadline(), traffic.is_stopped)
        });
        wanted.into_iter().for_each(|gid| self.look_up(gid));
        match deadline {
            _ if is_stopped => self.kick(),
            Some(deadline) => self.alarm.set_deadline(deadline),
            None => self.alarm.cancel(),
        }
        Ok(())
    }

    /// Returns whether some may be left. Otherwise the queue is armed.
    fn take_completions(&self) -> Result<bool, Error> {
        let (now, lid) = (self.framework().now(), self.port.info().lid);
        let mut is_armed = false;
        for _ in 0..BUDGET {
            match self.cq.poll_one()? {
                Some(done) => self.traffic.with(|it| it.on_completion(now, lid, done)),
                None if mem::replace(&mut is_armed, true) => return Ok(false),
                None => self.cq.arm(Notify::Any)?,
            }
        }
        Ok(true)
    }

    /// Takes the queue pair through RESET, which mends any state and lets any key change. It keeps
    /// its number, which neighbours know us by.
    fn restart(&self) -> Result<(), Error> {
        let (now, lid) = (self.framework().now(), self.port.info().lid);
        let hca = self.port.hca();
        let flushed = hca.insist(|| self.qp.reset())?;
        let keys = self.traffic.with(|traffic| {
            (flushed.into_iter()).for_each(|it| traffic.on_completion(now, lid, it));
            traffic.group.keys
        });
        hca.insist(|| {
            self.qp
                .advance(ibtl_core::QpState::Rts, &keys.attributes(&self.port))
        })?;
        self.traffic.with(Traffic::resume)
    }

    fn look_up(self: &Arc<Self>, gid: Gid) {
        if self.with_lookups(|it| it.len() >= MOST_LOOKUPS || it.contains_key(&gid)) {
            return;
        }
        let (link, port, pkey) = (Arc::downgrade(self), self.port.clone(), self.config.pkey);
        let task = self.framework().spawn(async move {
            let vector = group::path(&port, pkey, gid).await;
            let Some(link) = link.upgrade() else { return };
            let path = vector.and_then(|it| Ok(link.qp.pd().create_address(port.number(), &it)?));
            if let Err(error) = path {
                log::debug!("no path from {port:?} to {gid}: {error}");
            }
            (link.traffic).with(|it| it.neighbours.on_path(gid, path.as_ref().ok()));
            drop(link.with_lookups(|it| it.remove(&gid)));
            link.kick();
        });
        self.with_lookups(|it| it.insert(gid, task));
    }

    /// After a new join, the group's settings, our own addresses and any path may have changed.
    fn on_rejoin(self: &Arc<Self>) {
        let record = self.membership.record();
        let group = Group::new(&self.port, self.qp.pd(), self.config.pkey, &record);
        let (group, gid) = match group.and_then(|group| Ok((group, self.port.gid()?))) {
            Ok(found) => found,
            Err(error) => {
                log::warn!("{:?} cannot use its broadcast group: {error}", self.port);
                if self.traffic.with(|it| it.closed.is_none()) {
                    self.rejoined.set_deadline(self.framework().now() + PAUSE);
                }
                return;
            }
        };
        drop(self.with_lookups(mem::take));
        let (now, address) = (self.framework().now(), LinkAddress::new(self.qp.qpn(), gid));
        self.traffic.with(|traffic| {
            traffic.is_stopped |= traffic.group.keys != group.keys;
            traffic.group = group;
            traffic.neighbours.on_join(now, address);
        });
        self.run();
    }
}
