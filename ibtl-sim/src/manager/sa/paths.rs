//! Path records. Two ports have one path, which is reversible and in the default partition.

use ibmf::Message;
use ibmf::mad::{PathRecord, Status};
use ibtl_wire::{Gid, Lid, PKey};

use super::demand::Rated;
use super::groups::Groups;
use super::query::Query;
use crate::manager::subnet::{End, Subnet};

type Path = PathRecord;

pub(super) fn find(
    subnet: &Subnet,
    groups: &Groups,
    query: &Query<'_, Path>,
) -> Result<Message, Status> {
    let demands = Path::demands(query)?;
    let gid = query.field(Path::SOURCE, Path::source);
    let lid = query.field(Path::SOURCE_LID, Path::source_lid);
    let mut sources = ports(subnet, gid, lid);
    let is_other_partition = |pkey: PKey| !pkey.matches(PKey::DEFAULT);
    if query
        .field(Path::PKEY, Path::pkey)
        .is_some_and(is_other_partition)
        || query.field(Path::RAW, Path::is_raw) == Some(true)
    {
        sources.clear();
    }
    let from = |source: End| {
        let mut path = granted(query);
        path.set_source(subnet[source].gid())
            .set_source_lid(subnet[source].info.lid());
        path
    };

    let gid = query.field(Path::DESTINATION, Path::destination);
    let lid = query.field(Path::DESTINATION_LID, Path::destination_lid);
    if let Some(group) = gid.and_then(|gid| groups.get(gid)) {
        sources.retain(|_| demands.admit(group.capacity));
        return query.answer(sources.into_iter().map(|source| {
            let mut path = from(source);
            path.set_destination(group.record.group())
                .set_destination_lid(group.record.lid())
                .set_service_level(group.record.service_level())
                .set_traffic_class(group.record.traffic_class())
                .set_flow_label(group.record.flow_label())
                .set_hop_limit(group.record.hop_limit())
                .set_capacity(group.capacity);
            path
        }));
    }
    let destinations = ports(subnet, gid, lid);
    let pairs =
        (sources.iter()).flat_map(|&one| destinations.iter().map(move |&other| (one, other)));
    query.answer(pairs.filter_map(|(source, destination)| {
        let capacity = demands.best_within(subnet.capacity_between(source, destination)?)?;
        let mut path = from(source);
        path.set_destination(subnet[destination].gid())
            .set_destination_lid(subnet[destination].info.lid())
            .set_reversible(true)
            .set_capacity(capacity);
        Some(path)
    }))
}

/// The ports that have this GID and this LID, so far as those are named.
fn ports(subnet: &Subnet, gid: Option<Gid>, lid: Option<Lid>) -> Vec<End> {
    let mut ends = match gid {
        Some(gid) => Vec::from_iter(subnet.find(gid)),
        None => Vec::from_iter(subnet.by_lid.values().copied()),
    };
    ends.retain(|&end| lid.is_none_or(|lid| subnet[end].info.lid() == lid));
    ends
}

/// A path with the settings that the requester may choose freely.
fn granted(query: &Query<'_, Path>) -> Path {
    let mut path = Path::default();
    path.set_service_id(query.field(Path::SERVICE_ID, Path::service_id).unwrap_or(0))
        .set_flow_label(query.field(Path::FLOW_LABEL, Path::flow_label).unwrap_or(0))
        .set_traffic_class(
            query
                .field(Path::TRAFFIC_CLASS, Path::traffic_class)
                .unwrap_or(0),
        )
        .set_service_level(
            query
                .field(Path::SERVICE_LEVEL, Path::service_level)
                .unwrap_or_default(),
        )
        .set_pkey(query.field(Path::PKEY, Path::pkey).unwrap_or(PKey::DEFAULT));
    path
}
