//! Gets and sets of the subnet management class.

use ibtl_wire::mad::{
    Attribute, AttributeId, GuidInfo, LinearForwardingTable, Mad, Method, MulticastForwardingTable,
    NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVlTable, Status, SwitchInfo,
    VlArbitrationTable,
};

use super::Agent;
use super::port::{Port, Role};
use super::port_info::KeyAccess;

/// Mellanox's own extension of PortInfo. All zeros says that the port has no FDR10.
const EXTENDED_PORT_INFO: AttributeId = AttributeId::new(0xff90);

/// The entries that block `number` of a table covers. The last block may be short.
pub(super) fn block<T>(table: &mut [T], size: usize, number: u32) -> Result<&mut [T], Status> {
    let mut blocks = table.chunks_mut(size);
    blocks.nth(number as usize).ok_or(Status::INVALID_VALUE)
}

/// Serves a request for a block of a table: a set stores it first, and both read it back.
pub(super) fn exchange<A, T>(
    entries: &mut [T],
    request: &Mad,
    wanted: impl Iterator<Item = T>,
    response: &mut Mad,
) where
    A: Attribute + FromIterator<T>,
    T: Copy,
{
    if request.method() == Method::SET {
        (entries.iter_mut().zip(wanted)).for_each(|(entry, value)| *entry = value);
    }
    response.set_attribute(&entries.iter().copied().collect::<A>());
}

impl Agent {
    pub(super) fn serve_subnet(
        &mut self,
        arrival: u8,
        request: &Mad,
        key: KeyAccess,
        response: &mut Mad,
    ) -> Result<(), Status> {
        let is_get = request.method() == Method::GET;
        let modifier = request.attribute_modifier();
        let [_, high, middle, low] = modifier.to_be_bytes();
        match request.attribute_id() {
            NodeDescription::ID if is_get => {
                response.set_attribute(&self.description);
            }
            NodeInfo::ID if is_get => {
                let guid = self.addressed(arrival, 0)?.guids[0];
                let mut node = self.node.clone();
                response.set_attribute(node.set_port_guid(guid).set_local_port(arrival));
            }
            PortInfo::ID => return self.serve_port_info(arrival, request, key, response),
            EXTENDED_PORT_INFO if is_get => {
                response.set_attribute(&PortInfo::default());
            }
            GuidInfo::ID => {
                let guids = &mut self.addressed(arrival, 0)?.guids;
                let own = guids[0];
                let mut wanted: Vec<_> = request.attribute::<GuidInfo>().entries().collect();
                if modifier == 0 {
                    wanted[0] = own;
                }
                let entries = block(guids, GuidInfo::ENTRIES, modifier)?;
                exchange::<GuidInfo, _>(entries, request, wanted.into_iter(), response);
            }
            PKeyTable::ID => {
                let port = self.addressed(arrival, high)?;
                if port.role == Role::External {
                    return Err(Status::INVALID_VALUE);
                }
                let entries = block(&mut port.p_keys, PKeyTable::ENTRIES, modifier & 0xffff)?;
                let wanted = request.attribute::<PKeyTable>();
                exchange::<PKeyTable, _>(entries, request, wanted.entries(), response);
            }
            SlToVlTable::ID => {
                let input = self.forwarding.as_ref().map_or(0, |_| middle);
                self.addressed(arrival, input)?;
                let entries = self.addressed(arrival, low)?.lanes_mut(input);
                let wanted = request.attribute::<SlToVlTable>();
                exchange::<SlToVlTable, _>(entries, request, wanted.entries(), response);
            }
            VlArbitrationTable::ID => {
                let [low_priority, high_priority] = &mut self.addressed(arrival, low)?.arbitration;
                let entries = match modifier >> 16 {
                    1 => low_priority,
                    3 => high_priority,
                    _ => return Err(Status::INVALID_VALUE),
                };
                let wanted = request.attribute::<VlArbitrationTable>();
                exchange::<VlArbitrationTable, _>(entries, request, wanted.entries(), response);
            }
            SwitchInfo::ID | LinearForwardingTable::ID | MulticastForwardingTable::ID => {
                let forwarding = self.forwarding_mut().ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
                return forwarding.serve(request, response);
            }
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
        Ok(())
    }

    /// The port that a request means: on a switch the one it names, else the one it came in by.
    fn addressed(&mut self, arrival: u8, named: u8) -> Result<&mut Port, Status> {
        let number = self.forwarding.as_ref().map_or(arrival, |_| named);
        self.port_mut(number).ok_or(Status::INVALID_VALUE)
    }

    fn serve_port_info(
        &mut self,
        arrival: u8,
        request: &Mad,
        key: KeyAccess,
        response: &mut Mad,
    ) -> Result<(), Status> {
        // The modifier's top bits only say what the manager understands.
        let number = match request.attribute_modifier() as u8 {
            0 => self.end_port(arrival),
            number => number,
        };
        // An adapter's ports may lie in different subnets, each with its own manager and key.
        let is_own = self.forwarding.is_some() || number == arrival;
        let wanted = request.attribute::<PortInfo>();
        let is_set = request.method() == Method::SET;
        let outcome = match (is_set, is_own) {
            (false, _) => Ok(()),
            (true, true) => self
                .change(number, |port| port.write_info(&wanted))
                .unwrap_or(Err(Status::INVALID_VALUE)),
            (true, false) => Err(Status::INVALID_VALUE),
        };
        let mut info = self.port(number).ok_or(Status::INVALID_VALUE)?.info.clone();
        if key == KeyAccess::Hidden || !is_own {
            info.set_m_key(0);
        }
        info.set_local_port(arrival)
            .set_client_reregister(is_set && wanted.client_reregister());
        response.set_attribute(&info);
        outcome
    }
}
