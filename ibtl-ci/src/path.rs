//! The way to a peer.

use ibtl_wire::{Gid, Lid, ServiceLevel};

use crate::AckTimeout;

/// A cap on the rate at which packets leave, by its code in a path record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are the rates")]
pub enum Rate {
    /// The port's own rate.
    #[default]
    Full = 0,
    Gbps2_5 = 2,
    Gbps10 = 3,
    Gbps30 = 4,
    Gbps5 = 5,
    Gbps20 = 6,
    Gbps40 = 7,
}

impl Rate {
    /// From a path record's code. A rate beyond these cards' links is no cap.
    pub const fn from_code(code: u8) -> Self {
        match code {
            2 => Self::Gbps2_5,
            3 => Self::Gbps10,
            4 => Self::Gbps30,
            5 => Self::Gbps5,
            6 => Self::Gbps20,
            7 => Self::Gbps40,
            _ => Self::Full,
        }
    }

    /// The path record's code, or 0 for [`Full`](Self::Full).
    pub const fn code(self) -> u8 {
        self as u8
    }
}

/// What goes into a global route header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The peer, or a multicast group.
    pub destination: Gid,
    /// Our GID's place in the port's table.
    pub source_index: u8,
    /// That GID. The transport layer fills it in, and ignores what a caller gives.
    pub source: Gid,
    /// The traffic class.
    pub traffic_class: u8,
    /// The 20-bit flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
}

impl GlobalRoute {
    /// From the port's first GID to `destination`, within the subnet.
    pub fn new(destination: Gid) -> Self {
        Self {
            destination,
            source_index: 0,
            source: Gid::default(),
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 1,
        }
    }
}

/// How packets reach a peer from a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibt_adds_vect_t", alias = "ibv_ah_attr")]
pub struct AddressVector {
    /// The peer's LID.
    pub lid: Lid,
    /// The service level.
    pub service_level: ServiceLevel,
    /// The low bits of our own LID, at most 7.
    pub path_bits: u8,
    /// The cap on the rate.
    pub rate: Rate,
    /// The global route, if packets carry one.
    pub global: Option<GlobalRoute>,
}

impl AddressVector {
    /// To `lid`, at service level 0 and full rate, with no global route.
    pub fn new(lid: Lid) -> Self {
        Self {
            lid,
            service_level: ServiceLevel::default(),
            path_bits: 0,
            rate: Rate::Full,
            global: None,
        }
    }

    /// The same, at another service level.
    #[must_use]
    pub fn service_level(self, service_level: ServiceLevel) -> Self {
        Self {
            service_level,
            ..self
        }
    }

    /// The same, with a global route.
    #[must_use]
    pub fn global(self, route: GlobalRoute) -> Self {
        Self {
            global: Some(route),
            ..self
        }
    }
}

/// The path that a connection moves to when its primary one fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlternatePath {
    /// Our port.
    pub port: u8,
    /// The partition's place in that port's table.
    pub pkey_index: u16,
    /// The way from there.
    pub path: AddressVector,
    /// How long to wait for an acknowledgement on it.
    pub ack_timeout: AckTimeout,
}

impl AlternatePath {
    /// Through `port` in its first partition, with the default timeout.
    pub fn new(port: u8, path: AddressVector) -> Self {
        Self {
            port,
            pkey_index: 0,
            path,
            ack_timeout: AckTimeout::default(),
        }
    }
}
