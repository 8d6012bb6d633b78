//! Work requests as a chip decodes them, and their outcomes as it reports them.

use ibtl_wire::packet::Opcode;
use ibtl_wire::{Lid, QKey, Qpn, RKey, ServiceLevel};

use super::Address;

/// A chip's own name for a work request, such as its address or its counter.
pub(crate) type RequestId = u64;

/// A range of registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub key: u32,
    pub address: u64,
    /// In bytes. The chip has already turned a count of 0 into 2 GiB.
    pub length: u32,
}

/// One entry of a request's gather or scatter list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Inline(Vec<u8>),
    Memory(Segment),
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub address: u64,
    pub rkey: RKey,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub address: Address,
    pub qpn: Qpn,
    /// With its top bit set, the queue pair's own key is sent instead.
    pub qkey: QKey,
}

/// What the control segment of an MLX send says. The request's data is the packet, from the local
/// route header through four spare bytes for the ICRC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawRoute {
    pub destination: Lid,
    /// Whether it goes on virtual lane 15.
    pub management_lane: bool,
    /// Whether the header's source LID stays. Otherwise it gives only the path bits.
    pub keep_source: bool,
}

/// What a send request does. Immediate data is the big-endian number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Send {
        immediate: Option<u32>,
    },
    SendInvalidate(RKey),
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    Read(Remote),
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    Datagram {
        to: Destination,
        immediate: Option<u32>,
    },
    Raw(RawRoute),
    /// Work that sends nothing, such as a bind: see [`Adapter::run_local`](super::Adapter::run_local).
    Local,
    /// The chip could not read or accept the request. It fails so when its turn comes.
    Invalid(Failure),
}

/// A request from a send queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SendRequest {
    pub id: RequestId,
    pub work: Work,
    /// The bytes to send, or the place for what a read or an atomic returns.
    pub data: Vec<Piece>,
    /// The engine only hands this back.
    pub signaled: bool,
    pub solicited: bool,
    /// Whether earlier reads and atomics must end before it starts.
    pub fence: bool,
}

/// A request from a receive queue, shared or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReceiveRequest {
    pub id: RequestId,
    /// Where the message goes, or why the chip could not read or accept the request.
    pub scatter: Result<Vec<Segment>, Failure>,
}

/// A send request that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendCompletion {
    pub id: RequestId,
    pub work: Work,
    pub signaled: bool,
    /// The bytes sent, or received by a read or an atomic.
    pub length: u32,
}

/// A receive request that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReceiveCompletion {
    pub id: RequestId,
    /// The opcode of the message's final packet.
    pub opcode: Opcode,
    /// The message's bytes. A datagram's include the 40 for a global route header.
    pub length: u32,
    pub immediate: Option<u32>,
    pub invalidated: Option<RKey>,
    pub solicited: bool,
    pub source_qpn: Qpn,
    pub source_lid: Lid,
    pub service_level: ServiceLevel,
    /// The low bits of the LID that the message was sent to.
    pub path_bits: u8,
    pub has_grh: bool,
    /// The entry of the port's table that admitted the message.
    pub pkey_index: u16,
}

/// Why a request failed. The values are the syndromes of both chips' error entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Failure {
    LocalLength = 0x01,
    LocalQpOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    WindowBind = 0x06,
    BadResponse = 0x10,
    LocalAccess = 0x11,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetryExceeded = 0x15,
    RnrRetryExceeded = 0x16,
}
