//! One port: its state machine, addresses and tables.

use std::time::Duration;

use ibtl_wire::mad::{PhysicalState, PortCapabilities, PortInfo};
use ibtl_wire::packet::Lrh;
use ibtl_wire::{Gid, Guid, Lid, Mtu, PKey, PortState, ServiceLevel};

use super::RESPONSE_TIME;
use super::counters::Counters;

const DATA_LANES: u8 = 8;
/// PortInfo's code for [`DATA_LANES`].
const DATA_LANES_CODE: u8 = 4;
/// The length of each of the two arbitration tables.
pub(super) const ARBITRATION_ENTRIES: usize = 8;
const WIDTH_1X: u8 = 1;
const WIDTH_4X: u8 = 2;
/// Links do not negotiate, so each reports the one speed that all ports have.
const SPEED_SDR: u8 = 1;

/// The flags that say what the host's software serves, rather than what the firmware does.
const HOST_CAPABILITIES: PortCapabilities = PortCapabilities::SUBNET_MANAGER
    .union(PortCapabilities::SUBNET_MANAGER_DISABLED)
    .union(PortCapabilities::CONNECTION_MANAGER)
    .union(PortCapabilities::SNMP_TUNNEL)
    .union(PortCapabilities::DEVICE_MANAGEMENT)
    .union(PortCapabilities::VENDOR_CLASS);

/// What a node's ports are able to do.
#[derive(Clone, Copy)]
pub(crate) struct PortLimits {
    pub mtu: Mtu,
    /// The length of the P_Key table.
    pub p_keys: u16,
    /// The length of the GUID table.
    pub guids: u8,
    /// The mask of [`PortInfo::supported_speed`].
    pub speed: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// An adapter's port.
    Adapter,
    /// A switch's port 0, which has addresses but no link.
    Management,
    /// A switch's other ports, which have a link but no addresses.
    External,
}

impl Role {
    fn capabilities(self) -> PortCapabilities {
        let common = PortCapabilities::TRAP
            | PortCapabilities::SL_MAPPING
            | PortCapabilities::SYSTEM_IMAGE_GUID;
        match self {
            Self::Adapter => {
                common
                    | PortCapabilities::AUTOMATIC_MIGRATION
                    | PortCapabilities::CAPABILITY_NOTICE
                    | PortCapabilities::CLIENT_REREGISTER
            }
            Self::Management => common,
            Self::External => PortCapabilities::empty(),
        }
    }
}

/// A port of an adapter or a switch.
pub(crate) struct Port {
    pub(super) role: Role,
    limits: PortLimits,
    /// Whether the fabric has a working link here.
    linked: bool,
    /// Whether the driver lets the port train.
    open: bool,
    preset: Option<Lid>,
    pub(super) info: PortInfo,
    /// When the M_Key's protection lapses, once a wrong key has started the lease.
    pub(super) lease_end: Option<Duration>,
    pub(super) guids: Vec<Guid>,
    pub(super) p_keys: Vec<PKey>,
    /// The lane of each service level, by input port. An adapter uses only the first.
    lanes: Vec<[u8; 16]>,
    /// Low priority, then high. Kept for the subnet manager; links have one queue.
    pub(super) arbitration: [[u16; ARBITRATION_ENTRIES]; 2],
    pub(super) counters: Counters,
}

const DEFAULT_LANES: [u8; 16] = {
    let mut lanes = [0; 16];
    let mut level = 0;
    while level < 16 {
        lanes[level as usize] = level % DATA_LANES;
        level += 1;
    }
    lanes
};

impl Port {
    pub(super) fn new(role: Role, guid: Guid, limits: PortLimits) -> Self {
        let mut info = PortInfo::default();
        info.set_gid_prefix(Gid::DEFAULT_PREFIX)
            .set_capabilities(role.capabilities())
            .set_supported_width(WIDTH_1X | WIDTH_4X)
            .set_enabled_width(WIDTH_1X | WIDTH_4X)
            .set_active_width(WIDTH_4X)
            .set_supported_speed(limits.speed)
            .set_enabled_speed(limits.speed)
            .set_active_speed(SPEED_SDR)
            .set_state(Some(PortState::Down))
            .set_link_down_state(PhysicalState::POLLING)
            .set_mtu_capacity(Some(limits.mtu))
            .set_neighbor_mtu(Some(limits.mtu))
            .set_vl_capacity(DATA_LANES_CODE)
            .set_operational_vls(DATA_LANES_CODE)
            .set_arbitration_low_capacity(ARBITRATION_ENTRIES as u8)
            .set_arbitration_high_capacity(ARBITRATION_ENTRIES as u8)
            .set_guid_capacity(limits.guids)
            .set_response_time(RESPONSE_TIME);
        let mut guids = vec![guid];
        guids.resize(limits.guids.max(1).into(), Guid::default());
        let mut p_keys = vec![PKey::DEFAULT];
        p_keys.resize(limits.p_keys.into(), PKey::INVALID);
        let mut port = Self {
            role,
            limits,
            linked: role == Role::Management,
            open: role != Role::Adapter,
            preset: None,
            info,
            lease_end: None,
            guids,
            p_keys,
            lanes: Vec::new(),
            arbitration: Default::default(),
            counters: Counters::default(),
        };
        port.settle();
        port
    }

    pub(super) fn reset(&mut self) {
        *self = Self {
            linked: self.linked,
            preset: self.preset,
            ..Self::new(self.role, self.guids[0], self.limits)
        };
        self.settle();
    }

    /// Moves to the state that the link, the driver and any preset allow.
    pub(super) fn settle(&mut self) {
        let up = self.linked && self.wants_link();
        if self.info.physical_state() != PhysicalState::DISABLED {
            self.info.set_physical_state(match up {
                true => PhysicalState::LINK_UP,
                false => PhysicalState::POLLING,
            });
        }
        if let Some(lid) = self.preset.filter(|_| !self.lid().is_unicast()) {
            self.info.set_lid(lid);
        }
        let unmanaged = self.preset.is_some() || self.role == Role::Management;
        let state = match self.state() {
            _ if !up => PortState::Down,
            PortState::Down | PortState::Init if unmanaged => PortState::Active,
            PortState::Down => PortState::Init,
            state => state,
        };
        self.info.set_state(Some(state));
    }

    pub(super) fn set_link(&mut self, up: bool) {
        if !up && self.state() != PortState::Down {
            self.counters.count_link_down();
        }
        self.linked = up;
        self.settle();
    }

    pub(super) fn set_open(&mut self, open: bool) {
        self.open = open;
        self.settle();
    }

    pub(super) fn preset(&mut self, lid: Lid) {
        self.preset = Some(lid);
        self.info.set_lid(lid);
        self.settle();
    }

    pub(super) fn set_host_capabilities(&mut self, capabilities: PortCapabilities) {
        self.info
            .set_capabilities(self.role.capabilities() | capabilities & HOST_CAPABILITIES);
    }

    pub(super) fn set_mtu_capacity(&mut self, mtu: Mtu) {
        let mtu = Some(mtu.min(self.limits.mtu));
        self.info.set_mtu_capacity(mtu);
        if self.state() == PortState::Down || self.info.neighbor_mtu() > mtu {
            self.info.set_neighbor_mtu(mtu);
        }
    }

    pub(super) fn reset_qkey_violations(&mut self) {
        self.info.set_qkey_violations(0);
    }

    pub(super) fn lanes(&self, input: u8) -> &[u8; 16] {
        self.lanes.get(usize::from(input)).unwrap_or(&DEFAULT_LANES)
    }

    pub(super) fn lanes_mut(&mut self, input: u8) -> &mut [u8; 16] {
        let input = usize::from(input);
        if self.lanes.len() <= input {
            self.lanes.resize(input + 1, DEFAULT_LANES);
        }
        &mut self.lanes[input]
    }

    pub(super) fn m_key(&self) -> u64 {
        self.info.m_key()
    }

    /// Whether this end takes part in training a link.
    pub fn wants_link(&self) -> bool {
        self.open && self.info.physical_state() != PhysicalState::DISABLED
    }

    pub fn state(&self) -> PortState {
        self.info.state().unwrap_or(PortState::Down)
    }

    /// The lowest of its LIDs, or 0.
    pub fn lid(&self) -> Lid {
        self.info.lid()
    }

    pub fn lmc(&self) -> u8 {
        self.info.lmc()
    }

    /// Whether `lid` is one of the port's own.
    pub fn owns_lid(&self, lid: Lid) -> bool {
        self.lid().is_unicast() && (lid.get() ^ self.lid().get()) >> self.lmc() == 0
    }

    pub fn sm_lid(&self) -> Lid {
        self.info.sm_lid()
    }

    pub fn capabilities(&self) -> PortCapabilities {
        self.info.capabilities()
    }

    /// The MTU in use on its link.
    pub fn mtu(&self) -> Mtu {
        self.info.neighbor_mtu().unwrap_or(self.limits.mtu)
    }

    /// The GID at `index`, unless that entry is empty.
    pub fn gid(&self, index: usize) -> Option<Gid> {
        let guid = self.guids.get(index).filter(|guid| guid.get() != 0)?;
        Some(Gid::new(self.info.gid_prefix(), *guid))
    }

    /// Where `gid` stands in the table. The link-local prefix always reaches a port.
    pub fn gid_index(&self, gid: Gid) -> Option<usize> {
        let prefixes = [self.info.gid_prefix(), Gid::DEFAULT_PREFIX];
        let index = self.guids.iter().position(|&guid| guid == gid.guid());
        index.filter(|_| gid.guid().get() != 0 && prefixes.contains(&gid.prefix()))
    }

    pub fn p_key(&self, index: usize) -> Option<PKey> {
        self.p_keys.get(index).copied()
    }

    /// The first entry that admits a packet with `key`.
    pub fn p_key_index(&self, key: PKey) -> Option<usize> {
        self.p_keys.iter().position(|entry| entry.matches(key))
    }

    /// The lane that an adapter's packets of `level` leave on. `None` discards them.
    pub fn virtual_lane(&self, level: ServiceLevel) -> Option<u8> {
        self.switched_lane(0, level)
    }

    /// The same for a switch's packets that came in by the port `input`.
    pub fn switched_lane(&self, input: u8, level: ServiceLevel) -> Option<u8> {
        Some(self.lanes(input)[usize::from(level.get())])
            .filter(|&lane| lane != Lrh::MANAGEMENT_LANE)
    }

    /// Whether its state lets a packet leave on `lane`.
    pub fn may_send(&self, lane: u8) -> bool {
        self.carries(lane, PortState::Active)
    }

    /// Whether its state lets a packet in on `lane`.
    pub fn may_receive(&self, lane: u8) -> bool {
        self.carries(lane, PortState::Armed)
    }

    fn carries(&self, lane: u8, data_from: PortState) -> bool {
        match lane {
            Lrh::MANAGEMENT_LANE => self.state() >= PortState::Init,
            _ => self.state() >= data_from,
        }
    }
}
