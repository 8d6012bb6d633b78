//! A link's addresses and bounds.

use core::net::Ipv4Addr;

use ibmf::Error;
use ibtl_wire::PKey;
use smoltcp::wire::Ipv4Cidr;

/// A link's addresses and bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Our IP address.
    pub address: Ipv4Addr,
    /// The leading bits that all addresses on the link share.
    pub prefix_len: u8,
    /// The router for all other addresses: none by default.
    pub gateway: Option<Ipv4Addr>,
    /// The partition: the default one by default.
    pub pkey: PKey,
    /// Send buffers: 32 by default, from 1 to 1024.
    pub sends: usize,
    /// Receive buffers: 64 by default, from 4 to 1024. A quarter always stay posted, for ARP.
    pub receives: usize,
    /// Neighbours whose address and path are kept: 256 by default, from 1 to 4096.
    pub neighbours: usize,
    /// Packets that may await an address or a path: 32 by default, from 1 to 1024.
    pub backlog: usize,
}

/// Where on the link a packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hop {
    Everyone,
    Neighbour(Ipv4Addr),
}

/// Whether one interface, on any link, could have it.
pub(crate) fn is_host(address: Ipv4Addr) -> bool {
    let is_many = address.is_broadcast() || address.is_multicast();
    !(is_many || address.is_unspecified() || address.is_loopback())
}

impl Config {
    /// For `address/prefix_len`, with the defaults.
    pub fn new(address: Ipv4Addr, prefix_len: u8) -> Self {
        Self {
            address,
            prefix_len,
            gateway: None,
            pkey: PKey::DEFAULT,
            sends: 32,
            receives: 64,
            neighbours: 256,
            backlog: 32,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        const MOST_PACKETS: usize = 1024;
        const MOST_NEIGHBOURS: usize = 4096;
        let fault = if u32::from(self.prefix_len) > Ipv4Addr::BITS {
            "a prefix has at most 32 bits"
        } else if !is_host(self.address) || self.is_broadcast(self.address) {
            "the IP address is not one that a host can have"
        } else if self.gateway.is_some_and(|it| !self.is_neighbour(it)) {
            "the gateway is not another host on the link"
        } else if !self.pkey.is_valid() {
            "the P_Key names no partition"
        } else if !(1..=MOST_PACKETS).contains(&self.sends) {
            "a link has from 1 to 1024 send buffers"
        } else if !(4..=MOST_PACKETS).contains(&self.receives) {
            "a link has from 4 to 1024 receive buffers"
        } else if !(1..=MOST_NEIGHBOURS).contains(&self.neighbours) {
            "a link keeps from 1 to 4096 neighbours"
        } else if !(1..=MOST_PACKETS).contains(&self.backlog) {
            "the backlog holds from 1 to 1024 packets"
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(fault))
    }

    pub(crate) fn cidr(&self) -> Ipv4Cidr {
        Ipv4Cidr::new(self.address, self.prefix_len)
    }

    /// How many IP packets may wait for smoltcp.
    pub(crate) fn most_unread(&self) -> usize {
        self.receives - self.receives / 4
    }

    fn is_broadcast(&self, address: Ipv4Addr) -> bool {
        address.is_broadcast() || self.cidr().broadcast() == Some(address)
    }

    pub(crate) fn is_neighbour(&self, address: Ipv4Addr) -> bool {
        let is_other = is_host(address) && address != self.address;
        is_other && self.cidr().contains_addr(&address) && !self.is_broadcast(address)
    }

    pub(crate) fn next_hop(&self, destination: Ipv4Addr) -> Option<Hop> {
        if self.is_broadcast(destination) {
            Some(Hop::Everyone)
        } else if self.is_neighbour(destination) {
            Some(Hop::Neighbour(destination))
        } else {
            let is_remote = is_host(destination) && destination != self.address;
            self.gateway.filter(|_| is_remote).map(Hop::Neighbour)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_goes_to_its_host_to_everyone_or_to_the_gateway() {
        let mut config = Config::new([10, 0, 0, 2].into(), 24);
        assert_eq!(config.next_hop([10, 0, 1, 9].into()), None);
        config.gateway = Some([10, 0, 0, 1].into());
        let neighbour = |last| Some(Hop::Neighbour([10, 0, 0, last].into()));
        for (destination, hop) in [
            ([10, 0, 0, 9], neighbour(9)),
            ([10, 0, 1, 9], neighbour(1)),
            ([10, 0, 0, 255], Some(Hop::Everyone)),
            ([255; 4], Some(Hop::Everyone)),
            ([10, 0, 0, 2], None),
            ([127, 0, 0, 1], None),
            ([224, 0, 0, 1], None),
            ([0; 4], None),
        ] {
            assert_eq!(config.next_hop(destination.into()), hop, "{destination:?}");
        }
    }

    #[test]
    fn each_bad_setting_is_refused() {
        let good = Config::new([10, 0, 0, 2].into(), 24);
        assert_eq!(good.check(), Ok(()));
        let faults: [fn(&mut Config); 11] = [
            |it| it.prefix_len = 33,
            |it| it.address = [10, 0, 0, 255].into(),
            |it| it.address = [224, 0, 0, 1].into(),
            |it| it.gateway = Some([10, 0, 1, 1].into()),
            |it| it.gateway = Some(it.address),
            |it| it.pkey = PKey::new(0x8000),
            |it| it.sends = 0,
            |it| it.receives = 3,
            |it| it.receives = usize::MAX,
            |it| it.neighbours = 0,
            |it| it.backlog = 1025,
        ];
        for fault in faults {
            let mut config = good.clone();
            fault(&mut config);
            assert!(config.check().is_err(), "{config:?}");
        }
    }
}
