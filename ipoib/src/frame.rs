//! The header of each datagram, and the addresses of the link.

use core::fmt;

use ibtl_core::Buffer;
use ibtl_wire::{Gid, Qpn};

pub(crate) type EtherType = u16;
pub(crate) const IPV4: EtherType = 0x0800;
pub(crate) const ARP: EtherType = 0x0806;

/// An EtherType, and two reserved bytes.
pub(crate) const HEADER_LEN: usize = 4;

/// Writes a header, and gives the room for `len` bytes of payload if the buffer has it.
pub(crate) fn begin(buffer: &mut Buffer, protocol: EtherType, len: usize) -> Option<&mut [u8]> {
    buffer.set_len(len.checked_add(HEADER_LEN)?).ok()?;
    let (header, payload) = buffer.split_first_chunk_mut::<HEADER_LEN>()?;
    let [high, low] = protocol.to_be_bytes();
    *header = [high, low, 0, 0];
    Some(payload)
}

/// A datagram's protocol and payload.
pub(crate) fn split(datagram: &[u8]) -> Option<(EtherType, &[u8])> {
    let (&[high, low, ..], payload) = datagram.split_first_chunk::<HEADER_LEN>()?;
    Some((u16::from_be_bytes([high, low]), payload))
}

/// An interface's 20-byte hardware address. It prints as Linux's `ip` does.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LinkAddress {
    /// They offer connected mode, which a sender may ignore.
    flags: u8,
    qpn: Qpn,
    gid: Gid,
}

impl LinkAddress {
    pub(crate) const LEN: usize = 20;

    pub(crate) fn new(qpn: Qpn, gid: Gid) -> Self {
        Self { flags: 0, qpn, gid }
    }

    pub(crate) fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let [flags, high, middle, low, gid @ ..] = bytes;
        Self {
            flags,
            qpn: Qpn::new(u32::from_be_bytes([0, high, middle, low])),
            gid: Gid::from_bytes(gid),
        }
    }

    /// As ARP carries it: a byte of flags, the queue pair's number and the GID.
    pub fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; Self::LEN];
        let [flags, high, middle, low, gid @ ..] = &mut bytes;
        [_, *high, *middle, *low] = self.qpn.get().to_be_bytes();
        (*flags, *gid) = (self.flags, self.gid.to_bytes());
        bytes
    }

    /// The interface's queue pair.
    pub fn qpn(self) -> Qpn {
        self.qpn
    }

    /// Its port.
    pub fn gid(self) -> Gid {
        self.gid
    }

    /// Whether it names an ordinary queue pair of one port.
    pub(crate) fn is_unicast(self) -> bool {
        let is_ordinary = self.qpn > Qpn::GSI && self.qpn != Qpn::MULTICAST;
        is_ordinary && !self.gid.is_multicast() && self.gid != Gid::default()
    }
}

impl fmt::Display for LinkAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.to_bytes();
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

impl fmt::Debug for LinkAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
