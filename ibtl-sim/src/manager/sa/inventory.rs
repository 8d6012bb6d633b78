//! The records of nodes and ports.

use ibmf::Message;
use ibmf::mad::{Components, NodeRecord, PortInfoRecord, Status};

use super::query::{Query, Record};
use crate::manager::subnet::Subnet;

/// The component of a port's capability mask.
const CAPABILITIES: Components = Components::new(1 << 7);
/// In the modifier: a port may have more capabilities than those named.
const AT_LEAST_THESE: u32 = 1 << 31;

impl Record for NodeRecord {
    /// The LID and a gap, NodeInfo, and the description.
    const WIDTHS: &[u16] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
}

impl Record for PortInfoRecord {
    #[rustfmt::skip]
    const WIDTHS: &[u16] = &[
        16, 8, 8,                       // the LID, the port and options
        64, 64, 16, 16, 32, 16, 16,     // PortInfo, from the M_Key to its lease
        8, 8, 8, 8, 4, 4, 4, 4,         // from the local port to the state of a lost link
        2, 3, 3, 4, 4, 4, 4, 4, 4,      // from the M_Key's protection to the kind of initialisation
        8, 8, 8, 4, 4, 3, 5, 4,         // from the limit of high priority to the lanes in use
        1, 1, 1, 1, 16, 16, 16, 8,      // from the enforcement of partitions to the GUID table's size
    ];
}

/// One record for each port that has a LID.
pub(super) fn nodes(subnet: &Subnet, query: &Query<'_, NodeRecord>) -> Result<Message, Status> {
    let records = subnet.by_lid.iter().map(|(&lid, &end)| {
        let node = &subnet.nodes[end.node];
        let mut info = node.info.clone();
        info.set_port_guid(subnet[end].guid)
            .set_local_port(end.port);
        let mut record = NodeRecord::default();
        record
            .set_lid(lid)
            .set_info(&info)
            .set_description(&node.description);
        record
    });
    query.answer(records.filter(query.matcher(Components::NONE)?))
}

/// One record for each port that the sweep read. None shows its M_Key.
pub(super) fn ports(subnet: &Subnet, query: &Query<'_, PortInfoRecord>) -> Result<Message, Status> {
    let records = subnet.ends().map(|end| {
        let mut record = PortInfoRecord::default();
        record
            .set_lid(subnet[subnet.addressed(end)].info.lid())
            .set_port(end.port)
            .set_info(subnet[end].info.clone().set_m_key(0));
        record
    });
    let matches = query.matcher(CAPABILITIES)?;
    let wanted = query.field(CAPABILITIES, |it| it.info().capabilities());
    let allows_more = query.mad.attribute_modifier() & AT_LEAST_THESE != 0;
    query.answer(records.filter(|record| {
        let has = record.info().capabilities();
        matches(record) && wanted.is_none_or(|it| has == it || allows_more && has.contains(it))
    }))
}
