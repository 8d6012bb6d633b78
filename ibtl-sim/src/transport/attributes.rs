//! What firmware commands tell the engine about a queue pair.

use ibtl_wire::packet::RnrTimer;
use ibtl_wire::{Gid, Lid, Mtu, Psn, QKey, Qpn, ServiceLevel};

/// The kind of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Rc,
    Uc,
    Ud,
    /// QP0 of the port in its path, whatever number the chip gives it.
    Smi,
    /// QP1 of the port in its path, whatever number the chip gives it.
    Gsi,
}

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    /// SQD was asked for, and started requests have not all ended.
    Draining,
    Sqd,
    Sqe,
    Error,
}

/// A change of state, as firmware offers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    ResetToInit,
    InitToInit,
    InitToRtr,
    RtrToRts,
    RtsToRts,
    SqeToRts,
    RtsToSqd {
        /// Whether to raise an event when the queue has drained.
        notify: bool,
    },
    SqdToSqd,
    SqdToRts,
    ToError,
    ToReset,
}

/// The state of automatic path migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Migration {
    /// No alternate path is in force. Setting this on an armed queue pair forces a migration.
    Migrated,
    /// An alternate path is loaded, and the peer has not yet shown that it has one too.
    Rearm,
    Armed,
}

/// The part of an address that goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GlobalRoute {
    /// The source, in the GID table of the sending port.
    pub gid_index: u8,
    pub destination: Gid,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

/// Where packets go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub destination: Lid,
    pub service_level: ServiceLevel,
    /// The low bits of the source LID, as far as the port's LMC allows.
    pub path_bits: u8,
    pub global: Option<GlobalRoute>,
}

/// One way to a peer. A datagram queue pair uses only the port and the partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path {
    /// Counted from 1.
    pub port: u8,
    pub pkey_index: u16,
    pub address: Address,
    /// A response is awaited for 4.096 µs times 2 to this power. Zero waits for ever.
    pub ack_timeout: u8,
}

/// The operations that a peer may ask of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RemoteRights {
    pub read: bool,
    pub write: bool,
    pub atomic: bool,
}

/// The attributes of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpAttributes {
    pub transport: Transport,
    pub uses_srq: bool,
    pub path: Path,
    pub alternate: Path,
    pub migration: Migration,
    pub mtu: Mtu,
    /// The longest message that it sends, in bytes.
    pub max_message: u32,
    pub remote_qpn: Qpn,
    pub qkey: QKey,
    pub rights: RemoteRights,
    /// How many reads and atomics it may have outstanding. A count, not a logarithm.
    pub initiator_depth: u32,
    /// How many reads and atomics its peer may have outstanding. A count, not a logarithm.
    pub responder_depth: u32,
    pub retry_count: u8,
    /// Seven retries for ever.
    pub rnr_retry: u8,
    pub min_rnr_timer: RnrTimer,
    /// Taken on the way to RTS. A query gives the next number to be used.
    pub send_psn: Psn,
    /// Taken on the way to RTR. A query gives the next number expected.
    pub receive_psn: Psn,
}

impl QpAttributes {
    /// The attributes of a queue pair that has been told nothing else.
    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            transport,
            uses_srq: false,
            path: Path::default(),
            alternate: Path::default(),
            migration: Migration::Migrated,
            mtu: Mtu::Bytes256,
            max_message: 1 << 31,
            remote_qpn: Qpn::default(),
            qkey: QKey::default(),
            rights: RemoteRights::default(),
            initiator_depth: 1,
            responder_depth: 1,
            retry_count: 0,
            rnr_retry: 0,
            min_rnr_timer: RnrTimer::from_code(0),
            send_psn: Psn::default(),
            receive_psn: Psn::default(),
        }
    }
}
