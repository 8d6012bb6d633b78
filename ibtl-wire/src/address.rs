//! The numbers that name a port or a queue pair.

use core::fmt;
use core::net::Ipv6Addr;

/// A local identifier: a port's address within its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(u16);

impl Lid {
    /// The address of any port, for directed-route management packets.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast address.
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Wraps a number.
    pub const fn new(value: u16) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Whether it can name one port. Zero is reserved.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::FIRST_MULTICAST.0
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The globally unique identifier of a node or a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(u64);

impl Guid {
    /// Wraps a number.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A global identifier: a subnet prefix and a port's GUID, or a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid([u8; 16]);

impl Gid {
    /// The prefix of a subnet whose manager has chosen no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The address of the port `guid` in the subnet `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// From the bytes on the wire.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The bytes on the wire.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The upper half.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

/// The 24-bit number of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// The subnet management interface, QP0.
    pub const SMI: Self = Self(0);
    /// The general services interface, QP1.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);

    /// Takes the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & 0xff_ffff)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn lids_fall_into_their_ranges() {
        let kinds = [0, 1, 0xbfff, 0xc000, 0xfffe, 0xffff]
            .map(|lid| (Lid::new(lid).is_unicast(), Lid::new(lid).is_multicast()));
        let (neither, unicast, multicast) = ((false, false), (true, false), (false, true));
        assert_eq!(
            kinds,
            [neither, unicast, unicast, multicast, multicast, neither]
        );
    }

    #[test]
    fn a_gid_prints_like_an_ipv6_address() {
        let guid = Guid::new(0x0002_c902_0024_f636);
        let gid = Gid::new(Gid::DEFAULT_PREFIX, guid);
        assert_eq!(gid.to_string(), "fe80::2:c902:24:f636");
        assert_eq!((gid.prefix(), gid.guid()), (Gid::DEFAULT_PREFIX, guid));
    }
}
