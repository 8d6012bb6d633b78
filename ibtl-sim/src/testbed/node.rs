//! One machine: a host, a card, its driver and a framework.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hermon_driver::Hermon;
use ibcm::Cm;
use ibmf::Port;
use ibtl_core::{Error, Framework, Hca};
use ibtl_wire::{Gid, Lid};
use mlx_common::Profile;
use tavor_driver::Tavor;

use crate::device::{CardFault, Chip, earliest};
use crate::host::SimHost;
use crate::lock;

/// The latest run of a node's deferred work.
#[derive(Clone, Copy, Default)]
struct Run {
    began: Duration,
    /// How often the card had written to memory by then.
    dma_writes: u64,
    next: Option<Duration>,
}

/// A simulated machine that runs the real driver of its card.
pub struct Node {
    host: Arc<SimHost>,
    profile: Profile,
    hca: Hca,
    /// Empty, and `None`, until the ports are opened.
    ports: Vec<Port>,
    cm: Option<Cm>,
    latest: Mutex<Run>,
}

impl Node {
    /// Brings up the card of `host` in a new framework, and enables its interrupt.
    ///
    /// A [`Testbed`](crate::Testbed) does this for its nodes. Call it to put a node on a fabric of
    /// your own, and [`detach`](Self::detach) it at the end.
    #[doc(hidden)]
    pub fn attach(host: Arc<SimHost>, profile: &Profile) -> Result<Self, Error> {
        Ok(Self {
            hca: bring_up(&Framework::new(host.clone()), &host, profile)?,
            host,
            profile: profile.clone(),
            ports: Vec::new(),
            cm: None,
            latest: Mutex::default(),
        })
    }

    /// Opens its ports for management, so that a subnet manager can make them Active, and starts its
    /// connection manager. A managed [`Testbed`](crate::Testbed) does this for its nodes.
    #[doc(hidden)]
    pub fn open_ports(&mut self) -> Result<(), ibcm::Error> {
        let ports = Port::open_all(&self.hca, &ibmf::Limits::default())?;
        self.cm = Some(Cm::new(&ports, &ibcm::Limits::default())?);
        self.ports = ports;
        Ok(())
    }

    /// Detaches its adapter, unless that has been done.
    pub fn detach(&self) -> Result<(), Error> {
        match self.hca.detach() {
            Ok(()) | Err(Error::AdapterGone) => self.host.clear_interrupt_handler(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Brings a detached card up again.
    pub(super) fn reattach(&mut self) -> Result<(), Error> {
        (self.ports, self.cm) = (Vec::new(), None);
        self.hca = bring_up(self.framework(), &self.host, &self.profile)?;
        Ok(())
    }

    /// Its adapter.
    pub fn hca(&self) -> &Hca {
        &self.hca
    }

    /// Its framework.
    pub fn framework(&self) -> &Framework {
        self.hca.framework()
    }

    /// Its host.
    pub fn host(&self) -> &Arc<SimHost> {
        &self.host
    }

    /// Its ports in order. In an unmanaged testbed there are none.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// One of those, counted from 1.
    ///
    /// # Panics
    /// If it has no such port open, as in an unmanaged testbed.
    #[track_caller]
    pub fn port(&self, number: u8) -> &Port {
        let port = self.ports.iter().find(|port| port.number() == number);
        port.expect("the node has no such port open")
    }

    /// Its connection manager.
    ///
    /// # Panics
    /// If its ports are not open, as in an unmanaged testbed.
    #[track_caller]
    pub fn cm(&self) -> &Cm {
        self.cm.as_ref().expect("the node's ports are not open")
    }

    /// The LID of a port.
    ///
    /// # Panics
    /// If that port was given none, because it has no cable.
    #[track_caller]
    pub fn lid(&self, port: u8) -> Lid {
        let lid = match self.ports.is_empty() {
            true => (self.host.fabric().lock()).preset_lid(self.host.card().port(port)),
            false => Some(self.port(port).info().lid).filter(|lid| lid.is_unicast()),
        };
        lid.expect("the port has no cable")
    }

    /// The first GID of a port.
    ///
    /// # Panics
    /// If it has no such port, or its adapter has failed or been detached.
    #[track_caller]
    pub fn gid(&self, port: u8) -> Gid {
        self.hca.gids(port).expect("the port's GID is unknown")[0]
    }

    /// Pulls the cable of a port out, or puts it back.
    pub fn set_link(&self, port: u8, up: bool) {
        let port = self.host.card().port(port);
        self.host.fabric().lock().set_link(port, up);
    }

    /// Makes its card misbehave.
    pub fn inject(&self, fault: CardFault) {
        let mut fabric = self.host.fabric().lock();
        fabric.card(self.host.card()).inject(fault);
    }

    /// Runs deferred work if a kernel would at `now`, and returns when it is next due.
    pub(super) fn serve(&self, now: Duration) -> Option<Duration> {
        let due = lock(&self.latest).next;
        if !self.framework().has_work() && due.is_none_or(|due| due > now) {
            return due;
        }
        let dma_writes = self.host.dma_writes();
        let next = self.framework().run_deferred();
        *lock(&self.latest) = Run {
            began: now,
            dma_writes,
            next,
        };
        next
    }

    /// When its deferred work next has something to do, while its card is idle and it has seen all
    /// that the card wrote: at a timer, or at the health check that will find a failed card.
    pub(super) fn next_news(&self) -> Option<Duration> {
        let has_failed = (self.host.fabric().lock().card(self.host.card())).has_failed();
        let check = lock(&self.latest).next.filter(|_| has_failed);
        earliest(check, self.framework().next_timer())
    }

    /// Whether its deferred work has run at or after `time`, and has seen all that the card wrote.
    pub(super) fn has_looked_since(&self, time: Duration) -> bool {
        let run = *lock(&self.latest);
        run.next.is_none() || run.began >= time && run.dma_writes == self.host.dma_writes()
    }
}

fn bring_up(framework: &Framework, host: &Arc<SimHost>, profile: &Profile) -> Result<Hca, Error> {
    let hca = framework.attach(match host.chip() {
        Chip::Hermon => Hermon::attach(host.clone(), profile)?,
        Chip::Tavor | Chip::Arbel => Tavor::attach(host.clone(), profile)?,
    })?;
    let target = hca.clone();
    host.set_interrupt_handler(move || _ = target.interrupt());
    if let Err(error) = hca.enable_interrupts() {
        let _ = hca.detach();
        host.clear_interrupt_handler();
        return Err(error);
    }
    Ok(hca)
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({}, {})", self.host.chip(), self.hca.guid())
    }
}
