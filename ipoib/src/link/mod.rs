//! An IP interface on a port.

mod group;
mod traffic;
mod upkeep;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::net::{IpAddr, Ipv4Addr};

use ibmf::{Port, Resolution, Resolver};
use ibtl_wire::Gid;
use smoltcp::iface::{self, Interface, SocketSet};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

pub(crate) use traffic::Traffic;
pub(crate) use upkeep::OpenLink;

use crate::neighbours::{INTERVAL, REQUESTS};
use crate::{Config, Counters, Error, LinkAddress};

/// One IPv4 address on one partition of a port: a [`Device`](smoltcp::phy::Device) and a
/// [`Resolver`].
///
/// Clones share it, so one can serve smoltcp while another resolves. It leaves the broadcast group
/// when the last drops. No method but [`open`](Self::open) waits for firmware.
#[derive(Clone)]
pub struct Link(pub(crate) Arc<OpenLink>);

impl Link {
    /// Waits until the port is Active, for as long as that takes, and joins the partition's
    /// broadcast group, which the subnet manager must have made. Then it announces its address.
    pub async fn open(port: &Port, config: &Config) -> Result<Self, Error> {
        config.check()?;
        port.active().await?;
        let membership = group::join(port, config.pkey).await?;
        Ok(Self(OpenLink::new(port, config, membership)?))
    }

    /// Its port.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// What it was opened with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Its hardware address.
    pub fn address(&self) -> LinkAddress {
        self.0.traffic.with(|it| it.neighbours.own().link)
    }

    /// The longest IP packet: the group's MTU less 4. It never grows beyond what it was at first.
    pub fn mtu(&self) -> usize {
        self.0.traffic.with(|it| it.mtu())
    }

    /// Whether the port is believed to be in the broadcast group. If not, it is joining again,
    /// unless the link has ended.
    pub fn is_up(&self) -> bool {
        self.0.traffic.with(|it| it.closed.is_none()) && self.0.membership.is_registered()
    }

    /// Its running totals.
    pub fn counters(&self) -> Counters {
        self.0.traffic.with(|traffic| {
            let mut counters = traffic.counters;
            counters.undeliverable += traffic.neighbours.dropped();
            counters
        })
    }

    /// The framework's time, for smoltcp.
    pub fn now(&self) -> Instant {
        let micros = self.0.framework().now().as_micros();
        Instant::from_micros(i64::try_from(micros).unwrap_or(i64::MAX))
    }

    /// A smoltcp interface with the link's address and gateway. `random_seed` decides TCP's first
    /// sequence numbers, so it should differ with each boot.
    pub fn interface(&self, random_seed: u64) -> Interface {
        let mut settings = iface::Config::new(HardwareAddress::Ip);
        settings.random_seed = random_seed;
        let mut interface = Interface::new(settings, &mut self.clone(), self.now());
        interface.update_ip_addrs(|all| all.extend([IpCidr::Ipv4(self.config().cidr())]));
        if let Some(gateway) = self.config().gateway {
            // A new table has room for one route.
            let _ = interface.routes_mut().add_default_ipv4_route(gateway);
        }
        interface
    }

    /// Waits until [`receive`](smoltcp::phy::Device::receive) has a packet. It fails once the link
    /// has ended: with its port or its adapter, or because the card has failed its queues. Open another.
    pub async fn readable(&self) -> Result<(), Error> {
        self.until(Traffic::can_receive).await
    }

    /// Waits until it is worth polling `interface` again: a packet has come, or a socket has
    /// something to do and there is a buffer for it. It fails as [`readable`](Self::readable) does.
    pub async fn wait(
        &self,
        interface: &mut Interface,
        sockets: &SocketSet<'_>,
    ) -> Result<(), Error> {
        self.until(Traffic::can_send).await?;
        match interface.poll_delay(self.now(), sockets) {
            Some(delay) => {
                let arrival = self.0.framework().timeout(delay.into(), self.readable());
                arrival.await.unwrap_or(Ok(()))
            }
            None => self.readable().await,
        }
    }

    async fn until(&self, is_ready: fn(&Traffic) -> bool) -> Result<(), Error> {
        let ready = |it: &mut Traffic| it.closed.map(Err).or(is_ready(it).then_some(Ok(())));
        Ok(self.0.traffic.wait(ready).await?)
    }

    async fn find(&self, ip: Ipv4Addr) -> Result<Gid, ibmf::Error> {
        let (link, framework) = (&self.0, self.0.framework());
        link.traffic.with(|it| it.closed.map_or(Ok(()), Err))?;
        if ip == link.config.address {
            return Ok(self.address().gid());
        } else if !link.config.is_neighbour(ip) {
            return Err(ibmf::Error::Unresolved);
        }
        let now = framework.now();
        if !link.traffic.with(|it| it.neighbours.inquire(now, ip)) {
            return Err(ibmf::Error::TooMany("neighbours being asked for"));
        }
        link.kick();
        let outcome = link.traffic.wait(|traffic| {
            let found = traffic.neighbours.outcome(ip);
            let found = found.map(|gid| gid.ok_or(ibmf::Error::Unresolved));
            traffic.closed.map(Err).or(found)
        });
        // Another user may begin the next inquiry before we see the end of ours.
        let outcome = framework.timeout(INTERVAL * (REQUESTS + 1), outcome);
        outcome.await.unwrap_or(Err(ibmf::Error::Unresolved))
    }
}

/// Finds addresses on the link itself, by ARP. It gives up after 5 s.
impl Resolver for Link {
    fn resolve(&self, address: IpAddr) -> Resolution<'_> {
        Box::pin(async move {
            match address.to_canonical() {
                IpAddr::V4(ip) => self.find(ip).await,
                IpAddr::V6(_) => Err(ibmf::Error::Unresolved),
            }
        })
    }

    fn partition(&self) -> Option<ibtl_wire::PKey> {
        Some(self.config().pkey)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Link({:?}, {})", self.port(), self.config().cidr())
    }
}
