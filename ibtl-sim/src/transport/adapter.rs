//! What the engine needs from the chip around it.

use ibtl_wire::packet::Headers;
use ibtl_wire::{Gid, Lid, PKey, PortState, Qpn, RKey, ServiceLevel};

use super::{
    Failure, ReceiveCompletion, ReceiveRequest, RequestId, Segment, SendCompletion, SendRequest,
};

/// One of a queue pair's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send,
    Receive,
}

/// The right that an access to memory needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    /// Used for both the read and the write of an atomic operation.
    RemoteAtomic,
}

/// A key, its protection domain, its bounds or its rights forbid an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Denied;

/// An asynchronous event that belongs to one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpEvent {
    PathMigrated,
    CommunicationEstablished,
    SendQueueDrained,
    LastWqeReached,
    PathMigrationFailed,
    /// The responder refused a malformed request, and no receive could report it.
    InvalidRequest,
    /// The responder refused an access to memory, and no receive could report it.
    AccessViolation,
}

/// Why a packet was dropped, where a port counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    PKey,
    QKey,
    /// A subnet management packet found no receive.
    ManagementDropped,
}

/// What the subnet manager has made of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortStatus {
    pub state: PortState,
    pub lid: Lid,
    pub lmc: u8,
}

/// A chip's queues, memory and ports. Queue pairs go by the chip's own numbers, special ones too.
pub(crate) trait Adapter {
    /// Takes the next request from a send queue. After `None`, the engine asks again only once it
    /// has had an [`Engine::doorbell`](super::Engine::doorbell) or other work for that queue pair.
    fn next_send(&mut self, qpn: Qpn) -> Option<SendRequest>;

    /// Takes the next request from a queue pair's receive queue, or from its shared one.
    fn next_receive(&mut self, qpn: Qpn) -> Option<ReceiveRequest>;

    /// How many receives are posted and not yet taken. It is never asked of a shared queue.
    fn receives_posted(&mut self, qpn: Qpn) -> u32;

    /// Checks the key, protection domain, bounds and rights of a range, which is never empty.
    fn check(&mut self, qpn: Qpn, range: Segment, access: Access) -> Result<(), Denied>;

    /// Checks a range in the same way, and reads it. `into` has the range's length.
    fn read(
        &mut self,
        qpn: Qpn,
        range: Segment,
        access: Access,
        into: &mut [u8],
    ) -> Result<(), Denied>;

    /// Checks a range in the same way, and writes it. `from` has the range's length.
    fn write(
        &mut self,
        qpn: Qpn,
        range: Segment,
        access: Access,
        from: &[u8],
    ) -> Result<(), Denied>;

    /// Runs a [`Work::Local`](super::Work::Local) request, after all earlier ones have completed.
    /// It is always the request that [`next_send`](Self::next_send) last gave for that queue pair.
    fn run_local(&mut self, qpn: Qpn, id: RequestId) -> Result<(), Failure>;

    /// Invalidates a key at the wish of a queue pair's peer.
    fn invalidate(&mut self, qpn: Qpn, key: RKey) -> Result<(), Denied>;

    /// Reports a send that succeeded, signalled or not, in the order of posting.
    fn complete_send(&mut self, qpn: Qpn, completion: SendCompletion);

    /// Reports a receive that succeeded.
    fn complete_receive(&mut self, qpn: Qpn, completion: ReceiveCompletion);

    /// Fails all the work of a queue: first `taken`, the requests that the engine took and has not
    /// completed, then every one that is posted and not yet taken. The first of `taken` fails with
    /// `first`, and all others as flushed. Each later doorbell brings a call with nothing taken.
    ///
    /// A shared receive queue loses only what is in `taken`, and gets no call when that is empty.
    fn flush(&mut self, qpn: Qpn, queue: Queue, taken: &[RequestId], first: Failure);

    /// Raises an event.
    fn raise(&mut self, qpn: Qpn, event: QpEvent);

    /// Reports a request that no correct driver would post. The request fails as well.
    fn misuse(&mut self, qpn: Qpn, what: &'static str);

    /// The byte order in which atomic operations read and store their words.
    fn host_is_big_endian(&self) -> bool;

    /// A port's state and addresses, or `None` if there is no such port.
    fn port(&self, port: u8) -> Option<PortStatus>;

    /// An entry of a port's partition table, or `None` past its end.
    fn pkey(&self, port: u8, index: u16) -> Option<PKey>;

    /// An entry of a port's GID table, or `None` if it is empty or past the end.
    fn gid(&self, port: u8, index: u8) -> Option<Gid>;

    /// Whether packets for `gid` are for this port.
    fn has_gid(&self, port: u8, gid: Gid) -> bool;

    /// The lane on which a port sends a service level, or `None` if it discards it.
    fn lane(&self, port: u8, level: ServiceLevel) -> Option<u8>;

    /// Counts a dropped packet against a port.
    fn count_violation(&mut self, port: u8, violation: Violation, packet: &Headers);

    /// The queue pairs attached to a group. `sender` is set for this adapter's own packets, so
    /// that a member which blocks its own loopback can be left out.
    fn multicast_members(&mut self, group: Gid, sender: Option<Qpn>) -> Vec<Qpn>;
}
