//! Work requests, as a driver takes them.

use ibtl_wire::{QKey, Qpn, RKey};

use crate::Error;
use crate::driver::{AddressHandle, LendingKey};

bitflags::bitflags! {
    /// Rights to memory, or through a queue pair. The card may always read locally.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[doc(alias = "ibv_access_flags")]
    pub struct Access: u32 {
        /// The card may write for a local request.
        const LOCAL_WRITE = 1 << 0;
        /// A peer may read.
        const REMOTE_READ = 1 << 1;
        /// A peer may write.
        const REMOTE_WRITE = 1 << 2;
        /// A peer may use atomics.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to it.
        const BIND = 1 << 4;
    }

    /// How a send request is handled.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[doc(alias = "ibv_send_flags")]
    pub struct SendFlags: u8 {
        /// The card writes no entry for a success; it is reported with the next completion. The
        /// driver ignores this on a request that fills the queue, so that the queue cannot wedge.
        const UNSIGNALLED = 1 << 0;
        /// It starts only when earlier reads and atomics have finished.
        const FENCE = 1 << 1;
        /// It wakes a receiver that waits for solicited completions.
        const SOLICITED = 1 << 2;
    }
}

impl Access {
    /// All that a peer can be allowed.
    pub const REMOTE: Self = Self::REMOTE_READ
        .union(Self::REMOTE_WRITE)
        .union(Self::REMOTE_ATOMIC);
}

/// The key by which local requests name a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LKey(u32);

impl LKey {
    /// Wraps a number.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// A range of a local region. An empty one adds no bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "ibt_wr_ds_t", alias = "ibv_sge")]
pub struct Segment {
    /// Its first byte, in the region's addresses.
    pub address: u64,
    /// Its length.
    pub len: u32,
    /// The region.
    pub key: LKey,
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    /// The address, in the region's own terms.
    pub address: u64,
    /// The region or window.
    pub key: RKey,
}

impl RemoteAddress {
    /// The place `bytes` further on.
    #[must_use]
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        Self {
            address: self.address.wrapping_add(bytes),
            key: self.key,
        }
    }
}

/// What a send request does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "ibv_wr_opcode")]
pub enum Operation<'a> {
    /// Sends the payload into a receive request of the peer.
    Send,
    /// The same, with a number for the peer's completion.
    SendWithImmediate(u32),
    /// The same, and invalidates a fast-registered key of the peer.
    SendWithInvalidate(RKey),
    /// Writes the payload into the peer's memory.
    Write(RemoteAddress),
    /// The same, and completes a receive request of the peer with a number.
    WriteWithImmediate(RemoteAddress, u32),
    /// Fills the payload's segments from the peer's memory.
    Read(RemoteAddress),
    /// Swaps a 64-bit word of the peer if it matches. The 8-byte payload gets its old bytes.
    CompareSwap {
        /// The word, aligned to 8.
        remote: RemoteAddress,
        /// What it must hold.
        compare: u64,
        /// What it then gets.
        swap: u64,
    },
    /// Adds to a 64-bit word of the peer. The 8-byte payload gets its old bytes.
    FetchAdd {
        /// The word, aligned to 8.
        remote: RemoteAddress,
        /// What is added.
        add: u64,
    },
    /// Binds a window to a range of a region. An empty range unbinds it.
    Bind(&'a Loan<'a>),
    /// Makes a free fast-registration key valid, for the pages that were loaded into it.
    FastRegister(&'a Loan<'a>),
    /// Frees a fast-registered key of ours.
    Invalidate(RKey),
}

/// Memory that a bind or a fast registration opens to peers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loan<'a> {
    /// The window or the fast-registration key.
    pub key: &'a dyn LendingKey,
    /// The value that the key takes, from [`LendingKey::advance`].
    pub rkey: RKey,
    /// The first byte. A fast registration starts in the first loaded page, at this address's offset
    /// within a page.
    pub address: u64,
    /// The length.
    pub len: u64,
    /// The region of a bind. A fast registration ignores it.
    pub region: LKey,
    /// What peers may do there. A fast registration that lets them write or use atomics needs
    /// [`Access::LOCAL_WRITE`] too, which a bind ignores.
    pub access: Access,
}

impl<'a> Loan<'a> {
    /// A loan of `range`.
    pub const fn new(key: &'a dyn LendingKey, rkey: RKey, range: Segment, access: Access) -> Self {
        Self {
            key,
            rkey,
            address: range.address,
            len: range.len as u64,
            region: range.key,
            access,
        }
    }
}

/// The local bytes of a send request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Registered memory, which the card uses until the request completes.
    Segments(&'a [Segment]),
    /// Bytes that are copied into the request as it is posted. Only for sends and writes.
    Inline(&'a [u8]),
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Destination<'a> {
    /// The way there.
    pub address: &'a dyn AddressHandle,
    /// The queue pair there.
    pub qpn: Qpn,
    /// Its key. With the top bit set, the sender's own Q_Key is sent.
    pub qkey: QKey,
    /// The partition's place in the port's table. Only QP1 chooses it for each send.
    pub pkey_index: u16,
}

impl<'a> Destination<'a> {
    /// In the port's first partition.
    #[inline]
    pub const fn new(address: &'a dyn AddressHandle, qpn: Qpn, qkey: QKey) -> Self {
        Self {
            address,
            qpn,
            qkey,
            pkey_index: 0,
        }
    }
}

/// A request for a send queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "ibt_send_wr_t", alias = "ibv_send_wr")]
pub struct SendRequest<'a> {
    /// Comes back in its completion.
    pub id: u64,
    /// What it does.
    pub operation: Operation<'a>,
    /// Its local bytes. Binds, registrations and invalidations ignore them.
    pub payload: Payload<'a>,
    /// Where it goes: required for datagrams, refused for connections.
    pub destination: Option<&'a Destination<'a>>,
    /// How it is handled.
    pub flags: SendFlags,
}

impl<'a> SendRequest<'a> {
    /// A signalled request on registered memory.
    #[inline]
    pub const fn new(id: u64, operation: Operation<'a>, segments: &'a [Segment]) -> Self {
        let payload = Payload::Segments(segments);
        Self {
            id,
            operation,
            payload,
            destination: None,
            flags: SendFlags::empty(),
        }
    }
}

/// A request for a receive queue.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ibt_recv_wr_t", alias = "ibv_recv_wr")]
pub struct ReceiveRequest<'a> {
    /// Comes back in its completion.
    pub id: u64,
    /// Where the message goes. A datagram leaves the first 40 bytes to its GRH.
    pub segments: &'a [Segment],
}

/// A batch was posted only in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("request {posted} of the batch was refused: {error}")]
pub struct PostError {
    /// How many were posted. The card has not seen the others.
    pub posted: usize,
    /// Why the next one was not.
    pub error: Error,
}
