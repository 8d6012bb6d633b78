//! One adapter's connection manager, and its tables.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use ibmf::{Client, Event, Port, Role, Watch};
use ibtl_core::sync::SpinLock;
use ibtl_core::{Framework, Guid, Hca, Lid, Qpn, Timer};
use ibtl_wire::mad::{Class, PortCapabilities};

use crate::datagram::Offer;
use crate::entry::{Entry, Link};
use crate::listener::Backlog;
use crate::machine::Input;
use crate::query::Answer;
use crate::{Error, ServiceId};

/// The bounds on one manager.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Connections in any state, from a waiting request to timewait: 4096 by default. Each takes
    /// about 1 KiB beside its queue pair. A peer's request beyond that is rejected.
    pub connections: usize,
    /// Those that one LID has asked for: 512 by default, which is half of an adapter's default queue
    /// pairs. A peer chooses how long its connections stay in timewait.
    pub connections_per_peer: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4096,
            connections_per_peer: 512,
        }
    }
}

/// The connection manager of one adapter. Clones refer to the same one, which lives until they, its
/// listeners and its connections have gone.
#[derive(Clone)]
#[must_use = "dropping the last one stops the manager"]
pub struct Cm(pub(crate) Arc<Manager>);

pub(crate) struct Manager {
    pub hca: Hca,
    pub clients: Vec<Client>,
    pub limits: Limits,
    tables: SpinLock<Tables>,
    /// Has deferred work run the orders.
    pump: Timer,
    _watches: Vec<Watch>,
}

/// What a user asks of a connection. Only deferred work moves a machine, so its steps never overlap.
pub(crate) struct Order {
    pub entry: Arc<Entry>,
    pub input: Input,
    /// The queue pair that an acceptance brings.
    pub link: Option<Link>,
}

#[derive(Default)]
pub(crate) struct Tables {
    pub entries: BTreeMap<u32, Arc<Entry>>,
    /// The passive connections, by the peer's adapter and ID: a request found here is a repetition.
    pub by_peer_id: BTreeMap<(Guid, u32), u32>,
    /// Those that have not ended, by the peer's adapter and queue pair: another request from there
    /// makes one stale.
    pub by_peer_qpn: BTreeMap<(Guid, Qpn), u32>,
    /// How many of the entries each LID has asked for.
    pub asked_by: BTreeMap<Lid, usize>,
    pub listeners: BTreeMap<ServiceId, Arc<Backlog>>,
    pub offers: BTreeMap<ServiceId, Offer>,
    /// The questions that await an answer, by transaction ID.
    pub queries: BTreeMap<u64, Arc<Answer>>,
    orders: VecDeque<Order>,
    closed: Option<Error>,
    /// The state of a generator of IDs and sequence numbers.
    noise: u64,
}

impl Cm {
    /// Starts the manager on open ports of one adapter, and advertises it there. It may wait for
    /// firmware.
    pub fn new(ports: &[Port], limits: &Limits) -> Result<Self, Error> {
        let hca = ports
            .first()
            .ok_or(Error::InvalidArgument("a manager needs a port"))?
            .hca();
        if ports.iter().any(|port| port.hca() != hca) {
            return Err(ibtl_core::Error::WrongAdapter.into());
        }
        let clients = ports
            .iter()
            .map(|port| port.register(Class::COMMUNICATION, Role::Both));
        let clients = clients.collect::<Result<Vec<_>, _>>()?;
        for port in ports {
            hca.change_port_capabilities(
                port.number(),
                PortCapabilities::CONNECTION_MANAGER,
                PortCapabilities::empty(),
            )?;
        }
        let manager = Arc::new_cyclic(|manager: &Weak<Manager>| {
            for client in &clients {
                let manager = manager.clone();
                client.set_handler(move |client, received| {
                    if let Some(manager) = manager.upgrade() {
                        manager.receive(client, &received);
                    }
                });
            }
            let (for_pump, for_watch) = (manager.clone(), manager.clone());
            let on_event = move |event| {
                if let (Event::Closed(error), Some(manager)) = (event, for_watch.upgrade()) {
                    manager.close(error.into());
                }
            };
            Manager {
                hca: hca.clone(),
                clients,
                limits: limits.clone(),
                tables: SpinLock::new(Tables {
                    noise: hca.guid().get(),
                    ..Tables::default()
                }),
                pump: hca
                    .framework()
                    .timer(move || for_pump.upgrade().iter().for_each(|it| it.run_orders())),
                _watches: ports
                    .iter()
                    .map(|port| port.watch(on_event.clone()))
                    .collect(),
            }
        });
        // Until now, a port's closing reached nobody.
        ports.iter().try_for_each(Port::check_open)?;
        Ok(Self(manager))
    }

    /// Its ports, in the order in which it was given them.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.0.clients.iter().map(Client::port)
    }

    /// Its adapter.
    pub fn hca(&self) -> &Hca {
        &self.0.hca
    }

    /// How many connections it has in any state, from a waiting request to timewait.
    pub fn connection_count(&self) -> usize {
        self.0.with(|tables| tables.entries.len())
    }
}

impl core::fmt::Debug for Cm {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Cm").field(self.hca()).finish()
    }
}

impl Tables {
    pub fn check_open(&self) -> Result<(), Error> {
        self.closed.clone().map_or(Ok(()), Err)
    }
}

impl Manager {
    pub fn framework(&self) -> &Framework {
        self.hca.framework()
    }

    /// Runs `change` under the lock. What it removes, it returns, to drop outside.
    pub fn with<R>(&self, change: impl FnOnce(&mut Tables) -> R) -> R {
        change(&mut self.tables.lock(self.framework().scheduler()))
    }

    /// A number that a peer is unlikely to have seen from this adapter, even before a reboot. It is no
    /// secret: the protocol has no defence against a port that forges.
    pub fn fresh(&self) -> u32 {
        let now = self.framework().now().as_nanos() as u64;
        self.with(|tables| {
            tables.noise = (tables.noise ^ now)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (tables.noise >> 32) as u32
        })
    }

    /// Lists the entry that `make` builds around a free ID.
    pub fn admit(&self, make: impl Fn(u32) -> Arc<Entry>) -> Result<Arc<Entry>, Error> {
        loop {
            let entry = make(self.fresh().max(1));
            let is_listed = self.with(|tables| {
                tables.check_open()?;
                if tables.entries.len() >= self.limits.connections {
                    return Err(Error::TooManyConnections);
                }
                let listed = tables
                    .entries
                    .entry(entry.id)
                    .or_insert_with(|| Arc::clone(&entry));
                Ok(Arc::ptr_eq(listed, &entry))
            })?;
            if is_listed {
                return Ok(entry);
            }
        }
    }

    /// Queues an order. It never waits, so a drop may call it.
    pub fn order(&self, order: Order) {
        let refused = self.with(|tables| match tables.closed {
            Some(_) => Some(order),
            None => {
                tables.orders.push_back(order);
                None
            }
        });
        if refused.is_none() {
            self.pump.set_deadline(Duration::ZERO);
        }
    }

    fn run_orders(&self) {
        for _ in 0..self.with(|tables| tables.orders.len()) {
            if let Some(order) = self.with(|tables| tables.orders.pop_front()) {
                order.entry.obey(order.input, order.link);
            }
        }
    }

    /// Fails everything, because the adapter is going.
    fn close(&self, error: Error) {
        let closed = Tables {
            closed: Some(error.clone()),
            ..Tables::default()
        };
        let tables = self.with(|tables| core::mem::replace(tables, closed));
        tables
            .listeners
            .values()
            .for_each(|backlog| backlog.close(error.clone()));
        tables
            .queries
            .values()
            .for_each(|answer| answer.fail(error.clone()));
        tables
            .entries
            .values()
            .for_each(|entry| entry.step(Input::Abort(error.clone())));
    }
}
