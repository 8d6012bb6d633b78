//! What an adapter and its ports say of themselves.

use core::fmt;

use ibtl_wire::mad::PortCapabilities;
use ibtl_wire::{Gid, Guid, Lid, Mtu, PKey, PortState, Qpn, ServiceLevel};

bitflags::bitflags! {
    /// What not every adapter can do.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u64 {
        /// Compare-and-swap and fetch-and-add.
        const ATOMICS = 1 << 0;
        /// Shared receive queues.
        const SRQ = 1 << 1;
        /// Multicast on UD queue pairs.
        const MULTICAST = 1 << 2;
        /// Type 1 memory windows.
        const MEMORY_WINDOWS = 1 << 3;
        /// Registering memory by a work request.
        const FAST_REGISTRATION = 1 << 4;
        /// Invalidating a key by a work request, local or remote.
        const INVALIDATION = 1 << 5;
        /// Holding back completion events by count and time.
        const CQ_MODERATION = 1 << 6;
        /// Resizing a completion queue.
        const CQ_RESIZE = 1 << 7;
        /// Resizing the queues of a queue pair.
        const QP_RESIZE = 1 << 8;
        /// Packets of 4096 bytes.
        const MTU_4096 = 1 << 9;
        /// Alternate paths.
        const PATH_MIGRATION = 1 << 10;
        /// Moving a paused queue pair to another port.
        const PORT_CHANGE = 1 << 11;
        /// Registering memory that the kernel already owns. It needs a host that can map it.
        const ADOPTED_MEMORY = 1 << 12;
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::error::write_flags(self, f)
    }
}

/// An adapter's identity and limits, as its profile leaves them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibt_hca_attr_t", alias = "ibv_device_attr")]
pub struct AdapterInfo {
    /// The chip's name.
    pub name: &'static str,
    /// The PCI vendor id.
    pub vendor: u16,
    /// The PCI device id.
    pub device: u16,
    /// The firmware's major, minor and subminor version.
    pub firmware: [u16; 3],
    /// The bytes of DMA memory that the firmware has demanded for its own use.
    pub firmware_memory: usize,
    /// The node's GUID.
    pub guid: Guid,
    /// The number of ports. They count from 1.
    pub ports: u8,
    /// What it can do.
    pub features: Features,
    /// Protection domains.
    pub max_pds: usize,
    /// Queue pairs, the special ones aside.
    pub max_qps: usize,
    /// Completion queues.
    pub max_cqs: usize,
    /// Shared receive queues.
    pub max_srqs: usize,
    /// Regions and windows together.
    pub max_keys: usize,
    /// Requests in one queue of a queue pair.
    pub max_qp_requests: usize,
    /// Segments in a send request.
    pub max_send_segments: usize,
    /// Segments in a receive request.
    pub max_receive_segments: usize,
    /// Entries in a completion queue.
    pub max_cq_entries: usize,
    /// Requests in a shared receive queue.
    pub max_srq_requests: usize,
    /// Segments in one of those.
    pub max_srq_segments: usize,
    /// Pages in one fast registration.
    pub max_fast_pages: usize,
    /// Reads and atomics that a queue pair may have outstanding.
    pub max_initiator_depth: u8,
    /// Reads and atomics that a queue pair can serve at once.
    pub max_responder_depth: u8,
    /// Multicast groups.
    pub max_multicast_groups: usize,
    /// Queue pairs in each.
    pub max_multicast_members: usize,
    /// Bytes in a message.
    pub max_message: u32,
    /// Entries in each port's P_Key table.
    pub pkeys: u16,
    /// Entries in each port's GID table.
    pub gids: u16,
    /// The adapter acknowledges within 4.096 µs times 2 to this power.
    pub ack_delay: u8,
}

/// A port's state, and what the subnet manager has set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibt_hca_portinfo_t", alias = "ibv_port_attr")]
pub struct PortInfo {
    /// The logical state.
    pub state: PortState,
    /// The base LID.
    pub lid: Lid,
    /// How many low bits of a LID select a path to this port.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: Lid,
    /// The service level towards the subnet manager.
    pub sm_service_level: ServiceLevel,
    /// The largest packet that the port can carry.
    pub max_mtu: Mtu,
    /// The largest packet that the link carries.
    pub active_mtu: Mtu,
    /// The link's width, as PortInfo codes it.
    pub active_width: u8,
    /// The link's speed, as PortInfo codes it.
    pub active_speed: u8,
    /// What it, and the software behind it, can do.
    pub capabilities: PortCapabilities,
    /// A packet crosses the subnet within 4.096 µs times 2 to this power.
    pub subnet_timeout: u8,
    /// Packets dropped for their P_Key.
    pub pkey_violations: u16,
    /// Packets dropped for their Q_Key.
    pub qkey_violations: u16,
}

impl Default for PortInfo {
    fn default() -> Self {
        Self {
            state: PortState::Down,
            lid: Lid::default(),
            lmc: 0,
            sm_lid: Lid::default(),
            sm_service_level: ServiceLevel::default(),
            max_mtu: Mtu::Bytes256,
            active_mtu: Mtu::Bytes256,
            active_width: 0,
            active_speed: 0,
            capabilities: PortCapabilities::empty(),
            subnet_timeout: 0,
            pkey_violations: 0,
            qkey_violations: 0,
        }
    }
}

/// Who sent a management datagram, for the firmware's key checks and traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MadSender {
    /// The queue pair that received it: QP0 or QP1.
    pub local_qpn: Qpn,
    /// What the receive completion says of the sender.
    pub source: crate::Source,
    /// The partition in which it came.
    pub pkey: PKey,
    /// The sender's GID and ours, if it came with a GRH.
    pub gids: Option<(Gid, Gid)>,
}

impl Default for MadSender {
    fn default() -> Self {
        Self {
            local_qpn: Qpn::SMI,
            source: crate::Source::default(),
            pkey: PKey::INVALID,
            gids: None,
        }
    }
}
