//! Work completions, as a driver writes them.

use core::fmt;

use ibtl_wire::{Lid, Qpn, RKey, ServiceLevel};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[repr(u8)]
#[doc(alias = "ibt_wc_status_t", alias = "ibv_wc_status")]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Status {
    #[error("success")]
    Success,
    #[error("local length error: the message does not fit")]
    LocalLength,
    #[error("local operation error: the card rejected the request")]
    LocalOperation,
    #[error("local protection error: a segment breaks a key, a bound or a right")]
    LocalProtection,
    #[error("flushed: the queue pair failed or was reset before the request finished")]
    Flushed,
    #[error("memory management error: the bind, registration or invalidation was not allowed")]
    Bind,
    #[error("bad response: the peer answered with the wrong kind of packet")]
    BadResponse,
    #[error("local access error: the peer's write with immediate data was not allowed")]
    LocalAccess,
    #[error("the peer found the request invalid")]
    RemoteInvalidRequest,
    #[error("remote access error: the request breaks a key, a bound or a right of the peer")]
    RemoteAccess,
    #[error("remote operation error: the peer could not carry the request out")]
    RemoteOperation,
    #[error("transport retry count exceeded: the peer does not answer")]
    RetryExceeded,
    #[error("RNR retry count exceeded: the peer posts no receive")]
    RnrRetryExceeded,
    #[error("the card reported an error that has no name")]
    Unknown,
}

/// What a completed request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
#[doc(alias = "ibv_wc_opcode")]
pub enum Opcode {
    /// A receive took a write with immediate data. Its memory is untouched.
    ReceiveWriteWithImmediate,
    /// A receive took a message. Every failed receive has this opcode.
    Receive,
    /// A receive took a message with immediate data.
    ReceiveWithImmediate,
    /// A receive took a message that invalidated one of our keys.
    ReceiveWithInvalidate,
    /// A send, of any kind.
    Send,
    /// An RDMA write, with immediate data or without.
    Write,
    /// An RDMA read.
    Read,
    /// A compare-and-swap.
    CompareSwap,
    /// A fetch-and-add.
    FetchAdd,
    /// A window's bind or unbind.
    Bind,
    /// A fast registration.
    FastRegister,
    /// A local invalidation.
    Invalidate,
}

impl Opcode {
    /// Whether the request came from a receive queue.
    #[inline]
    pub const fn is_receive(self) -> bool {
        self as u8 <= Self::ReceiveWithInvalidate as u8
    }
}

/// Which completions raise the event of an armed completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notify {
    /// The next one.
    Any,
    /// The next failure, or receive of a solicited message.
    Solicited,
}

/// The sender of a received message. It means most for datagrams.
#[derive(Clone, Copy, Default)]
pub struct Source(u64);

impl Source {
    /// From its parts.
    #[inline]
    pub const fn new(qpn: Qpn, lid: Lid, level: ServiceLevel, path_bits: u8, grh: bool) -> Self {
        let high = (grh as u32) << 31 | (path_bits as u32 & 0x7f) << 24 | qpn.get();
        Self((high as u64) << 32 | (level.get() as u64) << 28 | lid.get() as u64)
    }

    /// From one word, so that a driver can move it whole: GRH in bit 63, path bits 62:56, QPN 55:32,
    /// service level 31:28 and LID 15:0. Other bits are ignored.
    #[inline]
    #[doc(hidden)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The sender's queue pair.
    #[inline]
    pub const fn qpn(self) -> Qpn {
        Qpn::new((self.0 >> 32) as u32)
    }

    /// The sender's LID.
    #[inline]
    pub const fn lid(self) -> Lid {
        Lid::new(self.0 as u16)
    }

    /// The service level.
    #[inline]
    pub const fn service_level(self) -> ServiceLevel {
        ServiceLevel::new((self.0 >> 28) as u8)
    }

    /// The low bits of our LID that the sender used.
    #[inline]
    pub const fn path_bits(self) -> u8 {
        (self.0 >> 56) as u8 & 0x7f
    }

    /// Whether the first 40 bytes of the datagram's buffer hold a global route header.
    #[inline]
    pub const fn has_grh(self) -> bool {
        self.0 >> 63 != 0
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        const IGNORED: u64 = 0x0fff_0000;
        (self.0 ^ other.0) & !IGNORED == 0
    }
}

impl Eq for Source {}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("qpn", &self.qpn())
            .field("lid", &self.lid())
            .field("service_level", &self.service_level())
            .field("path_bits", &self.path_bits())
            .field("grh", &self.has_grh())
            .finish()
    }
}

/// A completion's length, opcode and status, and one more bit for a driver's own use. They are one
/// word, so that a driver records it at the post and delivers it with one store.
///
/// # Invariants
///
/// Its bytes from `OPCODE` and from `STATUS` are an `Opcode` and a `Status`.
#[derive(Clone, Copy)]
pub struct Ending(u64);

impl Ending {
    const OPCODE: u32 = 32;
    const STATUS: u32 = 40;
    const UNSIGNALLED: u64 = 1 << 48;
    const MARK: u64 = 1 << 49;

    /// A success.
    #[inline]
    pub const fn success(opcode: Opcode, len: u32) -> Self {
        Self::new(opcode, Status::Success, len)
    }

    #[inline]
    const fn new(opcode: Opcode, status: Status, len: u32) -> Self {
        Self(len as u64 | (opcode as u64) << Self::OPCODE | (status as u64) << Self::STATUS)
    }

    /// The same, with the driver's bit set if `mark` is.
    #[inline]
    #[must_use]
    pub const fn marked(self, mark: bool) -> Self {
        Self(self.0 | if mark { Self::MARK } else { 0 })
    }

    /// The driver's bit.
    #[inline]
    pub const fn is_marked(self) -> bool {
        self.0 & Self::MARK != 0
    }

    /// What the request does.
    #[inline]
    pub const fn opcode(self) -> Opcode {
        // SAFETY: by the invariant.
        unsafe { core::mem::transmute((self.0 >> Self::OPCODE) as u8) }
    }

    #[inline]
    const fn status(self) -> Status {
        // SAFETY: by the invariant.
        unsafe { core::mem::transmute((self.0 >> Self::STATUS) as u8) }
    }
}

/// The end of one request.
#[derive(Clone, Copy)]
#[repr(C)]
#[doc(alias = "ibt_wc_t", alias = "ibv_wc")]
pub struct Completion {
    id: u64,
    source: Source,
    /// Immediate data, an invalidated key or a P_Key index, by the opcode; or a vendor's syndrome.
    detail: u32,
    qpn: Qpn,
    ending: Ending,
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("id", &self.id)
            .field("status", &self.status())
            .field("opcode", &self.opcode())
            .field("qpn", &self.qpn)
            .field("byte_len", &self.byte_len())
            .finish_non_exhaustive()
    }
}

// Two to a cache line.
static_assertions::const_assert_eq!(size_of::<Completion>(), 32);

/// Constructors, for drivers.
impl Completion {
    /// A successful receive. `detail` is the immediate data or the invalidated key if the opcode has
    /// one, and otherwise the P_Key index.
    #[inline]
    pub const fn received(
        id: u64,
        qpn: Qpn,
        opcode: Opcode,
        len: u32,
        source: Source,
        detail: u32,
    ) -> Self {
        Self {
            id,
            source,
            detail,
            qpn,
            ending: Ending::success(opcode, len),
        }
    }

    /// A successful request of a send queue. `len` counts only for reads and atomics.
    #[inline]
    pub const fn sent(id: u64, qpn: Qpn, opcode: Opcode, len: u32) -> Self {
        Self::ended(id, qpn, Ending::success(opcode, len))
    }

    /// A request of a send queue, whose ending was made in advance.
    #[doc(hidden)]
    #[inline]
    pub const fn ended(id: u64, qpn: Qpn, ending: Ending) -> Self {
        Self {
            id,
            source: Source(0),
            detail: 0,
            qpn,
            ending,
        }
    }

    /// An unsignalled request whose success a later entry proves.
    #[inline]
    pub const fn passed(id: u64, qpn: Qpn, opcode: Opcode) -> Self {
        Self::ended(
            id,
            qpn,
            Ending(Ending::success(opcode, 0).0 | Ending::UNSIGNALLED),
        )
    }

    /// A request that failed or was flushed. The driver knows `opcode` from its own records.
    #[inline]
    pub const fn failed(id: u64, qpn: Qpn, opcode: Opcode, status: Status, vendor: u32) -> Self {
        Self {
            detail: vendor,
            ..Self::ended(id, qpn, Ending::new(opcode, status, 0))
        }
    }
}

impl Completion {
    /// The request's id.
    #[inline]
    pub const fn id(&self) -> u64 {
        self.id
    }

    /// How it ended.
    #[inline]
    pub const fn status(&self) -> Status {
        self.ending.status()
    }

    /// Whether it succeeded.
    #[inline]
    pub const fn is_success(&self) -> bool {
        matches!(self.status(), Status::Success)
    }

    /// What it did. This holds for failures too.
    #[inline]
    pub const fn opcode(&self) -> Opcode {
        self.ending.opcode()
    }

    /// Its queue pair. It is 0 for a receive that a destroyed shared receive queue gave back.
    #[inline]
    pub const fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// The bytes that a successful receive, or a signalled read or atomic, brought in. A datagram
    /// counts 40 for its GRH, present or not.
    #[inline]
    pub const fn byte_len(&self) -> Option<u32> {
        let fetches = matches!(
            self.opcode(),
            Opcode::Read | Opcode::CompareSwap | Opcode::FetchAdd
        );
        if self.is_success() && !self.was_unsignalled() && (self.opcode().is_receive() || fetches) {
            Some(self.ending.0 as u32)
        } else {
            None
        }
    }

    /// The number that came with a received message.
    #[inline]
    pub const fn immediate(&self) -> Option<u32> {
        match self.opcode() {
            Opcode::ReceiveWithImmediate | Opcode::ReceiveWriteWithImmediate => Some(self.detail),
            _ => None,
        }
    }

    /// The key of ours that a received message invalidated.
    #[inline]
    pub const fn invalidated(&self) -> Option<RKey> {
        match self.opcode() {
            Opcode::ReceiveWithInvalidate => Some(RKey::new(self.detail)),
            _ => None,
        }
    }

    /// The place of the message's partition in the port's table. Cards report it only on QP1.
    #[inline]
    pub const fn pkey_index(&self) -> Option<u16> {
        match (self.opcode(), self.status()) {
            (Opcode::Receive, Status::Success) => Some(self.detail as u16),
            _ => None,
        }
    }

    /// Who sent a received message.
    #[inline]
    pub const fn source(&self) -> Option<Source> {
        if self.is_success() && self.opcode().is_receive() {
            Some(self.source)
        } else {
            None
        }
    }

    /// Whether the card wrote no entry for it, and a later one proves its success.
    #[inline]
    pub const fn was_unsignalled(&self) -> bool {
        self.ending.0 & Ending::UNSIGNALLED != 0
    }

    /// The vendor's own code for a failure.
    #[inline]
    pub const fn vendor_syndrome(&self) -> Option<u32> {
        if self.is_success() {
            None
        } else {
            Some(self.detail)
        }
    }
}
