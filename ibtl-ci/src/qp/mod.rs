//! The kinds, states and sizes of queue pairs.

mod attributes;
mod retry;

use core::fmt;

pub use attributes::{Migration, Modify, QpAttributes};
pub use ibtl_wire::packet::RnrTimer;
pub use retry::{AckTimeout, RnrRetry};

/// The service that a queue pair gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// A port's QP0, for subnet management.
    Smi {
        /// That port.
        port: u8,
    },
    /// A port's QP1, for the other management classes.
    Gsi {
        /// That port.
        port: u8,
    },
    /// Reliable datagram. Not supported.
    Rd,
    /// Raw IPv6. Not supported.
    RawIp,
    /// Raw Ethertype. Not supported.
    RawEthertype,
}

impl Transport {
    /// Whether it has one peer.
    #[inline]
    pub const fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc)
    }

    /// The port of a special queue pair.
    #[inline]
    pub const fn special_port(self) -> Option<u8> {
        match self {
            Self::Smi { port } | Self::Gsi { port } => Some(port),
            _ => None,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Smi { .. } => "SMI",
            Self::Gsi { .. } => "GSI",
            Self::Rd => "RD",
            Self::RawIp => "raw IP",
            Self::RawEthertype => "raw Ethertype",
        })
    }
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibt_cep_state_t", alias = "ibv_qp_state")]
pub enum QpState {
    /// Fresh. It takes no requests.
    Reset,
    /// It takes receive requests, and no packets.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Paused, and finishing the sends that it had begun.
    SendQueueDraining,
    /// Paused (SQD). Sends are queued and do not start.
    SendQueueDrained,
    /// A send of an unreliable transport failed (SQE). Sends are flushed; receiving goes on.
    SendQueueError,
    /// Every request is flushed.
    Error,
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::Rtr => "RTR",
            Self::Rts => "RTS",
            Self::SendQueueDraining => "draining",
            Self::SendQueueDrained => "SQD",
            Self::SendQueueError => "SQE",
            Self::Error => "ERROR",
        })
    }
}

/// How much a queue pair holds. A driver may round each up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibt_chan_sizes_t", alias = "ibv_qp_cap")]
pub struct QpSizes {
    /// Outstanding send requests.
    pub sends: usize,
    /// Outstanding receive requests. It is 0 with a shared receive queue.
    pub receives: usize,
    /// Segments in a send request.
    pub send_segments: usize,
    /// Segments in a receive request.
    pub receive_segments: usize,
    /// Bytes that a send request can carry inline.
    pub inline: usize,
}

impl QpSizes {
    /// Queues of these depths, for requests of one segment.
    pub const fn new(sends: usize, receives: usize) -> Self {
        Self {
            sends,
            receives,
            send_segments: 1,
            receive_segments: 1,
            inline: 0,
        }
    }
}
