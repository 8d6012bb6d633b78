//! The names of services, and the header of those that are named like IP ports.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const IP_PREFIX: u64 = 0x01 << 24;
const TCP: u64 = 6;
const UDP: u64 = 17;

/// The name under which a program listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceId(u64);

impl ServiceId {
    /// Wraps a number. Those whose top byte is 2 are for local use.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// A port of the TCP space, as Linux's `rdma_cm` names connections. Requests carry an
    /// [`IpHeader`].
    pub const fn tcp(port: u16) -> Self {
        Self(IP_PREFIX | TCP << 16 | port as u64)
    }

    /// A port of the UDP space, as `rdma_cm` names datagram services. Requests carry an [`IpHeader`].
    pub const fn udp(port: u16) -> Self {
        Self(IP_PREFIX | UDP << 16 | port as u64)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }

    pub(crate) const fn is_ip(self) -> bool {
        self.0 >> 24 == IP_PREFIX >> 24
    }

    /// Parts a request's private data into the IP header that this service needs, and the rest.
    pub(crate) fn split(self, private_data: &[u8]) -> Option<(Option<IpHeader>, &[u8])> {
        if !self.is_ip() {
            return Some((None, private_data));
        }
        let (header, rest) = private_data.split_first_chunk()?;
        Some((Some(IpHeader::parse(header)?), rest))
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// The IP addresses that a request to an IP-style service gives for its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The requester's address and port.
    pub source: SocketAddr,
    /// The address that it called. It is of the same IP version.
    pub destination: IpAddr,
}

impl IpHeader {
    pub(crate) const SIZE: usize = 36;

    fn parse(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let [version, ip_version, high, low, addresses @ ..] = bytes;
        // Only the major version, in the top half, has to match.
        let ([source, destination], 0) = (addresses.as_chunks().0, version >> 4) else {
            return None;
        };
        let address = |bytes: &[u8; 16]| match ip_version >> 4 {
            4 => Some(IpAddr::V4(Ipv4Addr::from_bits(
                u128::from_be_bytes(*bytes) as u32
            ))),
            6 => Some(IpAddr::V6(Ipv6Addr::from(*bytes))),
            _ => None,
        };
        let source = SocketAddr::new(address(source)?, u16::from_be_bytes([*high, *low]));
        Some(Self {
            source,
            destination: address(destination)?,
        })
    }

    /// Its bytes, unless the two addresses are of different versions.
    pub(crate) fn to_bytes(self) -> Option<[u8; Self::SIZE]> {
        let (ip_version, addresses) = match (self.source.ip(), self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => (4, [from, to].map(|it| it.to_ipv6_compatible())),
            (IpAddr::V6(from), IpAddr::V6(to)) => (6, [from, to]),
            _ => return None,
        };
        let mut bytes = [0; Self::SIZE];
        bytes[1] = ip_version << 4;
        bytes[2..4].copy_from_slice(&self.source.port().to_be_bytes());
        bytes[4..].copy_from_slice(addresses.map(|address| address.octets()).as_flattened());
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NFS: ServiceId = ServiceId::tcp(20049);

    #[test]
    fn a_port_has_the_id_that_linux_gives_it() {
        assert_eq!(NFS.get(), 0x0000_0000_0106_4e51);
        assert_eq!(ServiceId::udp(7).get(), 0x0000_0000_0111_0007);
    }

    #[test]
    fn an_ipv4_address_ends_its_sixteen_bytes() {
        let header = IpHeader {
            source: ([10, 0, 0, 1], 0x1234).into(),
            destination: [10, 0, 0, 2].into(),
        };
        let mut expected = [0; 37];
        expected[..4].copy_from_slice(&[0, 0x40, 0x12, 0x34]);
        expected[16..20].copy_from_slice(&[10, 0, 0, 1]);
        expected[32..].copy_from_slice(&[10, 0, 0, 2, 99]);
        assert_eq!(header.to_bytes().unwrap(), expected[..36]);
        assert_eq!(NFS.split(&expected), Some((Some(header), &[99][..])));
    }

    #[test]
    fn ipv6_comes_back_and_other_versions_are_refused() {
        let mut header = IpHeader {
            source: (Ipv6Addr::LOCALHOST, 1).into(),
            destination: [7u8; 16].into(),
        };
        let bytes = header.to_bytes().unwrap();
        assert_eq!(NFS.split(&bytes).unwrap().0, Some(header));
        for (at, byte) in [(0, 0x10), (1, 0x50)] {
            let mut changed = bytes;
            changed[at] = byte;
            assert_eq!(NFS.split(&changed), None);
        }
        header.destination = [10, 0, 0, 2].into();
        assert_eq!(header.to_bytes(), None);
    }
}
