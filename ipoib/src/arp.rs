//! ARP packets with InfiniBand's hardware addresses.

use core::net::Ipv4Addr;

use crate::LinkAddress;

/// Hardware type 32 and protocol 0x0800, the lengths of their addresses, and the operation's high
/// byte.
const PREAMBLE: [u8; 7] = [0, 32, 0x08, 0x00, LinkAddress::LEN as u8, 4, 0];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Station {
    pub link: LinkAddress,
    pub ip: Ipv4Addr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arp {
    pub is_request: bool,
    pub sender: Station,
    pub target: Station,
}

impl Station {
    fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&link, rest) = bytes.split_first_chunk()?;
        let (&ip, rest) = rest.split_first_chunk::<4>()?;
        let (link, ip) = (LinkAddress::from_bytes(link), ip.into());
        Some((Self { link, ip }, rest))
    }

    fn bytes(self) -> impl Iterator<Item = u8> {
        self.link.to_bytes().into_iter().chain(self.ip.octets())
    }
}

impl Arp {
    pub const LEN: usize = 56;

    pub fn request(sender: Station, ip: Ipv4Addr) -> Self {
        let link = LinkAddress::default();
        Self {
            is_request: true,
            sender,
            target: Station { link, ip },
        }
    }

    pub fn reply(sender: Station, target: Station) -> Self {
        Self {
            is_request: false,
            sender,
            target,
        }
    }

    /// A request or a reply from one interface. Padding may follow it.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (&operation, rest) = bytes.strip_prefix(&PREAMBLE)?.split_first()?;
        let (sender, rest) = Station::parse(rest)?;
        let (target, _) = Station::parse(rest)?;
        let is_valid = matches!(operation, REQUEST | REPLY) && sender.link.is_unicast();
        is_valid.then_some(Self {
            is_request: operation == REQUEST,
            sender,
            target,
        })
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let operation = if self.is_request { REQUEST } else { REPLY };
        let stations = self.sender.bytes().chain(self.target.bytes());
        let mut bytes = PREAMBLE.into_iter().chain([operation]).chain(stations);
        core::array::from_fn(|_| bytes.next().unwrap_or(0))
    }
}
