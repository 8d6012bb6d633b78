//! Ports, which are read and set through the firmware's management agents.

use alloc::vec::Vec;

use ibtl_ci::sync::WaitLock;
use ibtl_ci::sync::atomic::{AtomicU8, AtomicU16, Ordering};
use ibtl_ci::{AdapterInfo, Error, Host, MadSender, PortInfo};
use ibtl_wire::mad::{
    self, Attribute, GuidInfo, Mad, Method, NodeInfo, PKeyTable, PortCapabilities, SlToVlTable,
};
use ibtl_wire::{Gid, Guid, PKey, ServiceLevel};

use crate::device::Device;
use crate::firmware::{Command, Firmware, is_refusal};
use crate::hw::command::{Opcode, Status};
use crate::hw::{mad_ifc, set_port};

/// What QP0 and QP1 need of one port to build their headers.
struct Tables {
    pkeys: Vec<AtomicU16>,
    lanes: [AtomicU8; SlToVlTable::ENTRIES],
}

/// The driver's copies of each port's tables.
pub(crate) struct PortTables {
    ports: Vec<Tables>,
    /// Held from reading something of a port to acting on it.
    changing: WaitLock<()>,
}

impl PortTables {
    pub fn new(info: &AdapterInfo) -> Result<Self, Error> {
        let tables = |_| {
            let mut pkeys = Vec::new();
            pkeys.try_reserve_exact(info.pkeys.into())?;
            pkeys.resize_with(info.pkeys.into(), AtomicU16::default);
            let lanes = Default::default();
            Ok(Tables { pkeys, lanes })
        };
        Ok(Self {
            ports: (0..info.ports).map(tables).collect::<Result<_, Error>>()?,
            changing: WaitLock::new(()),
        })
    }

    #[inline]
    fn of(&self, port: u8) -> Option<&Tables> {
        self.ports.get(usize::from(port).checked_sub(1)?)
    }

    #[inline]
    pub fn pkey(&self, port: u8, index: u16) -> Option<PKey> {
        let entry = self.of(port)?.pkeys.get(usize::from(index))?;
        Some(PKey::new(entry.load(Ordering::Relaxed)))
    }

    #[inline]
    pub fn lane(&self, port: u8, level: ServiceLevel) -> u8 {
        let lane = |tables: &Tables| tables.lanes[usize::from(level.get())].load(Ordering::Relaxed);
        self.of(port).map_or(0, lane)
    }
}

/// Control: MAD_IFC. With no `sender`, the firmware has nobody to send a trap about, and checks no key.
fn ask_agent<H: Host>(
    firmware: &Firmware<H>,
    port: u8,
    request: &Mad,
    sender: Option<(&MadSender, u16)>,
) -> Result<Mad, Error> {
    let mut input = [0; mad_ifc::SIZE];
    mad_ifc::MAD.set(&mut input, *request.as_bytes());
    let mut modifier = mad_ifc::modifier::PORT.place(port.into());
    let mut variant = mad_ifc::SKIP_MKEY_CHECK | mad_ifc::SKIP_BKEY_CHECK;
    if let Some((sender, pkey_index)) = sender {
        describe_sender(&mut input, sender, pkey_index);
        modifier |= mad_ifc::modifier::REMOTE_LID.place(sender.source.lid().get().into());
        variant = mad_ifc::WITH_SENDER;
    }
    let mut reply = [0; Mad::SIZE];
    let command = Command::new(Opcode::MadIfc).variant(variant);
    firmware.run(command.modifier(modifier).input(&input).output(&mut reply))?;
    Ok(Mad::from_bytes(reply))
}

fn describe_sender(input: &mut [u8], sender: &MadSender, pkey_index: u16) {
    let source = sender.source;
    mad_ifc::LOCAL_QPN.set(input, sender.local_qpn.get());
    mad_ifc::REMOTE_QPN.set(input, source.qpn().get());
    mad_ifc::SL.set(input, source.service_level().get().into());
    mad_ifc::PATH_BITS.set(input, source.path_bits().into());
    mad_ifc::REMOTE_LID.set(input, source.lid().get().into());
    mad_ifc::PKEY_INDEX.set(input, pkey_index.into());
    if let Some((theirs, ours)) = sender.gids {
        mad_ifc::HAS_GRH.set(input, true);
        mad_ifc::SOURCE_GID.set(input, theirs.to_bytes());
        mad_ifc::DESTINATION_GID.set(input, ours.to_bytes());
    }
}

/// Control: asks for an attribute of the local node. The inner error is the agent's refusal.
fn ask<A: Attribute, H: Host>(
    firmware: &Firmware<H>,
    port: u8,
    modifier: u32,
) -> Result<Result<A, Error>, Error> {
    let reply = ask_agent(firmware, port, &Mad::get::<A>(modifier), None)?;
    Ok(match reply.status().get() {
        0 => Ok(reply.attribute()),
        status => Err(Error::Firmware {
            command: Opcode::MadIfc.name(),
            cause: "its subnet agent turned a query down",
            status: status as u8,
        }),
    })
}

/// Control: reads an attribute of the local node.
fn get<A: Attribute, H: Host>(firmware: &Firmware<H>, port: u8, modifier: u32) -> Result<A, Error> {
    ask(firmware, port, modifier)?
}

/// Control: reads a block of a table. The capabilities give the most entries that a port can have,
/// and its own table may end sooner, so a later block that it refuses is empty.
fn get_block<A: Attribute, H: Host>(
    firmware: &Firmware<H>,
    port: u8,
    block: u32,
) -> Result<A, Error> {
    match ask(firmware, port, block)? {
        Err(_) if block > 0 => Ok(A::default()),
        answer => answer,
    }
}

impl<H: Host> Device<H> {
    pub(crate) fn node_guid(&self) -> Result<Guid, Error> {
        Ok(get::<NodeInfo, H>(&self.firmware, 1, 0)?.node_guid())
    }

    fn port_info(&self, port: u8) -> Result<mad::PortInfo, Error> {
        get(&self.firmware, port, port.into())
    }

    /// Control: lets a port's link come up, and copies its tables.
    pub(crate) fn open_port(&self, port: u8) -> Result<(), Error> {
        let capabilities = self.port_info(port)?.capabilities();
        self.chip.open_port(port, capabilities.bits())?;
        let blocks = u32::from(self.info().pkeys).div_ceil(PKeyTable::ENTRIES as u32);
        (0..blocks).try_for_each(|block| self.copy_pkeys(port, block))?;
        // A port with one data lane need not have the table.
        if capabilities.contains(mad::PortCapabilities::SL_MAPPING) {
            self.copy_lanes(port)?;
        }
        Ok(())
    }

    fn tables(&self, port: u8) -> Result<&Tables, Error> {
        self.ports.of(port).ok_or(Error::NoSuchPort(port))
    }

    fn copy_pkeys(&self, port: u8, block: u32) -> Result<(), Error> {
        let mut blocks = self.tables(port)?.pkeys.chunks(PKeyTable::ENTRIES);
        if let Some(copies) = blocks.nth(block as usize) {
            let _changing = self.ports.changing.lock(self.host());
            let table: PKeyTable = get_block(&self.firmware, port, block)?;
            for (copy, pkey) in copies.iter().zip(table.entries()) {
                copy.store(pkey.get(), Ordering::Relaxed);
            }
        }
        Ok(())
    }

    fn copy_lanes(&self, port: u8) -> Result<(), Error> {
        let _changing = self.ports.changing.lock(self.host());
        // Without the table, lane 0 is the one that every port has.
        let table: SlToVlTable = ask(&self.firmware, port, 0)?.unwrap_or_default();
        for (copy, lane) in self.tables(port)?.lanes.iter().zip(table.entries()) {
            copy.store(lane, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) fn query_port(&self, port: u8) -> Result<PortInfo, Error> {
        let wire = self.port_info(port)?;
        let mut info = PortInfo::default();
        info.state = wire.state().unwrap_or(info.state);
        info.lid = wire.lid();
        info.lmc = wire.lmc();
        info.sm_lid = wire.sm_lid();
        info.sm_service_level = wire.sm_service_level();
        info.max_mtu = wire.mtu_capacity().unwrap_or(info.max_mtu);
        info.active_mtu = wire.neighbor_mtu().unwrap_or(info.active_mtu);
        info.active_width = wire.active_width();
        info.active_speed = wire.active_speed();
        info.capabilities = wire.capabilities();
        info.subnet_timeout = wire.subnet_timeout();
        info.pkey_violations = wire.pkey_violations();
        info.qkey_violations = wire.qkey_violations();
        Ok(info)
    }

    pub(crate) fn read_pkeys(&self, port: u8, table: &mut [PKey]) -> Result<(), Error> {
        for (block, pkeys) in (0..).zip(table.chunks_mut(PKeyTable::ENTRIES)) {
            let read: PKeyTable = get_block(&self.firmware, port, block)?;
            (pkeys.iter_mut().zip(read.entries())).for_each(|(entry, pkey)| *entry = pkey);
        }
        Ok(())
    }

    pub(crate) fn read_gids(&self, port: u8, table: &mut [Gid]) -> Result<(), Error> {
        let prefix = self.port_info(port)?.gid_prefix();
        for (block, gids) in (0..).zip(table.chunks_mut(GuidInfo::ENTRIES)) {
            let read: GuidInfo = get_block(&self.firmware, port, block)?;
            for (entry, guid) in gids.iter_mut().zip(read.entries()) {
                *entry = Gid::new(prefix, guid);
            }
        }
        Ok(())
    }

    pub(crate) fn change_port_capabilities(
        &self,
        port: u8,
        set: PortCapabilities,
        clear: PortCapabilities,
    ) -> Result<(), Error> {
        let _changing = self.ports.changing.lock(self.host());
        let mask = (self.port_info(port)?.capabilities() | set).difference(clear);
        let mut input = [0; set_port::SIZE];
        set_port::CAPABILITY_MASK.set(&mut input, mask.bits());
        let command = Command::new(Opcode::SetPort).modifier(port.into());
        self.run(command.input(&input)).map(drop)
    }

    pub(crate) fn process_mad(
        &self,
        port: u8,
        sender: Option<&MadSender>,
        mad: &mut Mad,
    ) -> Result<bool, Error> {
        let pkeys = &self.tables(port)?.pkeys;
        let sender = sender.map(|sender| {
            let is_theirs = |pkey: &AtomicU16| pkey.load(Ordering::Relaxed) == sender.pkey.get();
            (sender, pkeys.iter().position(is_theirs).unwrap_or(0) as u16)
        });
        let reply = match ask_agent(&self.firmware, port, mad, sender) {
            Err(error) if is_refusal(&error, Status::BadMad) => return Ok(false),
            reply => reply?,
        };
        let request = core::mem::replace(mad, reply);

        let accepted = mad.status().get() == 0;
        if accepted && request.class().is_subnet() && request.method() == Method::SET {
            // The top of the modifier names a switch's port, which an adapter ignores.
            let block = request.attribute_modifier() & u32::from(u16::MAX);
            match request.attribute_id() {
                id if id == PKeyTable::ID => self.copy_pkeys(port, block)?,
                id if id == SlToVlTable::ID => self.copy_lanes(port)?,
                _ => {}
            }
        }
        Ok(true)
    }
}
