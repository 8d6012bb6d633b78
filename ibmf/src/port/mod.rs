//! A port that is open for management.

pub(crate) mod agents;
mod site;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::fmt;
use core::future::poll_fn;
use core::task::Poll;

use ibtl_core::sync::SpinLock;
use ibtl_core::{ClientRegistration, GlobalRoute, Hca, PortInfo, Rate, Transport};
use ibtl_wire::mad::{Class, PathRecord};
use ibtl_wire::{Gid, PKey, PortState, QKey};

pub(crate) use site::Site;
pub use site::{Event, Watch};

use crate::channel::{Channel, Keys, Seat};
use crate::sa;
use crate::{Address, Client, Counters, Error, Framing, Limits, Role};

/// A port's QP0 and QP1, with the agents that answer its subnet manager.
///
/// Clones and clients share it, and the agents run until the last of them drops, and what it had
/// registered with the administrator is removed or given up. So a kernel opens each port once, and
/// keeps it.
#[derive(Clone)]
#[must_use = "dropping the last one stops the port's agents"]
pub struct Port(Arc<OpenPort>);

struct OpenPort {
    site: Arc<Site>,
    smi: Arc<Channel>,
    gsi: Arc<Channel>,
    sa: SpinLock<sa::Slot>,
    _closing: Watch,
    _registration: ClientRegistration,
}

impl Port {
    /// Opens a port, counted from 1. It may wait for firmware, and fails if the port is open already.
    pub fn open(hca: &Hca, number: u8, limits: &Limits) -> Result<Self, Error> {
        limits.check()?;
        let site = Arc::new(Site::new(hca, number, limits)?);
        let registration = hca.framework().add_client(site.clone());
        if !hca.framework().adapters().contains(hca) {
            // Its detaching has been announced already.
            return Err(ibtl_core::Error::AdapterGone.into());
        }
        let open = |transport, framing, qkey| {
            let pkey = PKey::DEFAULT;
            Channel::open(&site, transport, framing, Keys { pkey, qkey }).map(|opened| opened.0)
        };
        let (port, no_key) = (number, QKey::default());
        let smi = open(Transport::Smi { port }, Framing::Mad, no_key)?;
        let gsi = open(Transport::Gsi { port }, Framing::Rmpp, QKey::GSI)?;
        let channels = [&smi, &gsi].map(Arc::downgrade);
        let closing = site.watch(move |event| {
            if let Event::Closed(error) = event {
                let channels = channels.iter().filter_map(Weak::upgrade);
                channels.for_each(|channel| channel.close(error));
            }
        });
        // Whatever happened before the registration raised no event here.
        site.refresh();
        site.check_open()?;
        Ok(Self(Arc::new(OpenPort {
            site,
            smi,
            gsi,
            sa: SpinLock::default(),
            _closing: closing,
            _registration: registration,
        })))
    }

    /// Opens every port of an adapter, in order.
    pub fn open_all(hca: &Hca, limits: &Limits) -> Result<Vec<Self>, Error> {
        let numbers = 1..=hca.info().ports;
        numbers.map(|it| Self::open(hca, it, limits)).collect()
    }

    /// Its adapter.
    pub fn hca(&self) -> &Hca {
        self.0.site.hca()
    }

    /// Its number, from 1.
    pub fn number(&self) -> u8 {
        self.0.site.number
    }

    /// Its state, as of the latest event or change by the subnet manager. It never waits.
    pub fn info(&self) -> PortInfo {
        self.0.site.info()
    }

    /// Its first GID. The subnet manager sets the prefix.
    pub fn gid(&self) -> Result<Gid, Error> {
        let gids = self.hca().gids(self.number())?;
        Ok(gids.first().copied().unwrap_or_default())
    }

    /// The totals of its agents and all its clients.
    pub fn counters(&self) -> Counters {
        self.0.site.tally.read()
    }

    /// Fails once its adapter has detached or failed.
    pub fn check_open(&self) -> Result<(), Error> {
        self.0.site.check_open()
    }

    /// Has `handler` called with its events, with no lock held. A port that is closed has no more, so
    /// call [`check_open`](Self::check_open) afterwards.
    pub fn watch(&self, handler: impl Fn(Event) + Send + Sync + 'static) -> Watch {
        self.0.site.watch(handler)
    }

    /// Waits until it is Active, for as long as that takes.
    pub async fn active(&self) -> Result<(), Error> {
        let mut watch = None;
        poll_fn(|context| {
            let waker = context.waker().clone();
            watch.replace(self.watch(move |_| waker.wake_by_ref()));
            self.0.site.check_open()?;
            match self.info().state {
                PortState::Active => Poll::Ready(Ok(())),
                _ => Poll::Pending,
            }
        })
        .await
    }

    /// Takes a role in a class, which one client at a time can have. It never waits.
    ///
    /// The port's own agents have the agent's role in subnet and performance management. The two
    /// subnet classes count as one.
    #[doc(alias = "ibmf_register")]
    pub fn register(&self, class: Class, role: Role) -> Result<Client, Error> {
        if role != Role::Manager && agents::serve(class) {
            return Err(Error::AlreadyRegistered(class));
        }
        let channel = match class.get() {
            _ if class.is_subnet() => &self.0.smi,
            0x03..=0x4f => &self.0.gsi,
            _ => return Err(Error::InvalidArgument("the class is reserved")),
        };
        Client::new(self, channel, Seat::Class(class, role))
    }

    /// QP1 at the far end of a path that begins here. A path out of the subnet gets a GRH.
    pub fn along(&self, path: &PathRecord) -> Result<Address, Error> {
        if !path.destination_lid().is_unicast() {
            return Err(Error::InvalidArgument("the path leads to no port's LID"));
        }
        let mut address = Address::general(path.destination_lid());
        address.pkey = path.pkey();
        address.vector.service_level = path.service_level();
        address.vector.rate = Rate::from_code(path.rate());
        let lmc = self.info().lmc;
        address.vector.path_bits = (path.source_lid().get() & !(u16::MAX << lmc)) as u8;
        if path.hop_limit() <= 1 {
            return Ok(address);
        }
        let gids = self.hca().gids(self.number())?;
        let index = (0..=u8::MAX).zip(&*gids).find(|it| *it.1 == path.source());
        let (index, _) = index.ok_or(Error::InvalidArgument("the path begins at another port"))?;
        let mut route = GlobalRoute::new(path.destination());
        route.source_index = index;
        route.traffic_class = path.traffic_class();
        route.flow_label = path.flow_label();
        route.hop_limit = path.hop_limit();
        Ok(address.global(route))
    }

    /// The place of a partition in its table: of that very key, or else of its other membership.
    pub fn pkey_index(&self, pkey: ibtl_wire::PKey) -> Result<u16, Error> {
        crate::address::pkey_index(&self.hca().pkeys(self.number())?, pkey)
    }

    pub(crate) fn site(&self) -> &Arc<Site> {
        &self.0.site
    }

    pub(crate) fn sa_slot(&self) -> &SpinLock<sa::Slot> {
        &self.0.sa
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Port({}, {})", self.hca().guid(), self.number())
    }
}
