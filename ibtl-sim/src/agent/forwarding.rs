//! A switch's forwarding tables, and SwitchInfo.

use ibtl_wire::Lid;
use ibtl_wire::mad::{
    Attribute, LinearForwardingTable, Mad, Method, MulticastForwardingTable, Status, SwitchInfo,
};

use super::subnet::{block, exchange};

/// Every unicast LID has an entry.
const LINEAR_CAPACITY: u16 = Lid::FIRST_MULTICAST.get();
const MULTICAST_CAPACITY: u16 = 1024;
const NO_ROUTE: u8 = 0xff;
const PORTS_PER_MASK: u8 = 16;

/// Where a switch sends each LID.
pub(crate) struct Forwarding {
    info: SwitchInfo,
    linear: Vec<u8>,
    /// For each group of 16 ports, each multicast LID's mask.
    multicast: Vec<Vec<u16>>,
}

fn multicast_index(lid: Lid) -> Option<usize> {
    let index = lid.get().checked_sub(Lid::FIRST_MULTICAST.get())?;
    (index < MULTICAST_CAPACITY).then_some(index.into())
}

impl Forwarding {
    pub(super) fn new(port_count: u8) -> Self {
        let mut info = SwitchInfo::default();
        info.set_linear_capacity(LINEAR_CAPACITY)
            .set_multicast_capacity(MULTICAST_CAPACITY)
            .set_default_multicast_port(NO_ROUTE)
            .set_other_multicast_port(NO_ROUTE);
        let masks = usize::from(port_count / PORTS_PER_MASK) + 1;
        Self {
            info,
            linear: vec![NO_ROUTE; LINEAR_CAPACITY.into()],
            multicast: vec![vec![0; MULTICAST_CAPACITY.into()]; masks],
        }
    }

    /// The output port of a unicast LID.
    pub fn route(&self, lid: Lid) -> Option<u8> {
        let port = *self.linear.get(usize::from(lid.get()))?;
        (lid <= self.info.linear_top() && port != NO_ROUTE).then_some(port)
    }

    /// Whether a multicast LID is copied to `port`.
    pub fn copies(&self, lid: Lid, port: u8) -> bool {
        let masks = self.multicast.get(usize::from(port / PORTS_PER_MASK));
        (masks.zip(multicast_index(lid)))
            .is_some_and(|(masks, index)| masks[index] >> (port % PORTS_PER_MASK) & 1 != 0)
    }

    pub fn set_route(&mut self, lid: Lid, port: u8) {
        if let Some(entry) = self.linear.get_mut(usize::from(lid.get())) {
            *entry = port;
            self.info.set_linear_top(lid.max(self.info.linear_top()));
        }
    }

    pub fn set_multicast(&mut self, lid: Lid, ports: &[u8]) {
        let Some(index) = multicast_index(lid) else {
            return;
        };
        for (group, masks) in (0..).zip(&mut self.multicast) {
            let members = ports.iter().filter(|&port| port / PORTS_PER_MASK == group);
            masks[index] = members.fold(0, |mask, port| mask | 1 << (port % PORTS_PER_MASK));
        }
    }

    pub(super) fn note_port_state_change(&mut self) {
        self.info.set_port_state_changed(true);
    }

    pub(super) fn serve(&mut self, request: &Mad, response: &mut Mad) -> Result<(), Status> {
        let modifier = request.attribute_modifier();
        match request.attribute_id() {
            LinearForwardingTable::ID => {
                let entries = block(&mut self.linear, LinearForwardingTable::ENTRIES, modifier)?;
                let wanted = request.attribute::<LinearForwardingTable>();
                exchange::<LinearForwardingTable, _>(entries, request, wanted.entries(), response);
                Ok(())
            }
            MulticastForwardingTable::ID => {
                type Table = MulticastForwardingTable;
                let (group, number) = (modifier >> 28, modifier & 0x1ff);
                let masks = self.multicast.get_mut(group as usize);
                let entries = block(masks.ok_or(Status::INVALID_VALUE)?, Table::ENTRIES, number)?;
                let wanted = request.attribute::<Table>();
                exchange::<Table, _>(entries, request, wanted.entries(), response);
                Ok(())
            }
            _ => {
                let outcome = match request.method() {
                    Method::SET => self.write_info(&request.attribute()),
                    _ => Ok(()),
                };
                response.set_attribute(&self.info);
                outcome
            }
        }
    }

    fn write_info(&mut self, wanted: &SwitchInfo) -> Result<(), Status> {
        if wanted.linear_top().get() >= LINEAR_CAPACITY {
            return Err(Status::INVALID_VALUE);
        }
        let changed = self.info.port_state_changed() && !wanted.port_state_changed();
        self.info
            .set_linear_top(wanted.linear_top())
            .set_lifetime(wanted.lifetime())
            .set_port_state_changed(changed);
        Ok(())
    }
}
