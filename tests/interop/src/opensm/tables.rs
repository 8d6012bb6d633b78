//! Tables that come from Linux over RMPP, held against `saquery`'s.

use anyhow::{Context, Result, ensure};
use ibmf::Message;
use ibmf::mad::{
    Attribute, AttributeId, Class, Components, Mad, Method, NodeRecord, PathRecord, PortInfoRecord,
    ServiceRecord, Status,
};
use ibtl_sim::Faults;

use super::dump::{self, Dump};
use crate::lab::Lab;
use crate::managed::Managed;

const SERVICES: u64 = 120;

/// The same records, in the same order.
fn compare<R>(ours: &[R], theirs: &[Dump], same: impl Fn(&R, &Dump) -> Result<()>) -> Result<()> {
    let (found, wanted) = (ours.len(), theirs.len());
    ensure!(found == wanted && found > 0, "{found} records for {wanted}");
    let mut pairs = ours.iter().zip(theirs);
    pairs.try_for_each(|(ours, theirs)| same(ours, theirs))
}

fn whole_table<R: Attribute>(node: &Managed) -> Result<Vec<R>> {
    node.finish(node.port.sa()?.table(&R::default(), Components::NONE))
}

pub fn nodes_and_paths(lab: &Lab, node: &Managed, other: &Managed) -> Result<()> {
    let nodes = dump::all(lab, "saquery NodeRecord")?;
    compare(&whole_table(node)?, &nodes, |ours: &NodeRecord, theirs| {
        let (info, description) = (ours.info(), ours.description());
        theirs.expect_text("NodeDescription", str::from_utf8(description.text())?)?;
        theirs.expect(&[
            ("lid", ours.lid().get().into()),
            ("node_guid", info.node_guid().get()),
            ("port_guid", info.port_guid().get()),
            ("vendor_id", info.vendor_id().into()),
        ])
    })?;
    let ports: Vec<PortInfoRecord> = whole_table(node)?;
    let own = ports.iter().find(|it| it.lid() == node.port.info().lid);
    let own = own.context("our port has no record")?;
    ensure!((own.port(), own.info().sm_lid()) == (1, node.port.info().sm_lid));

    let (sa, source, destination) = (node.port.sa()?, node.port.gid()?, other.port.gid()?);
    let same_path = |ours: &PathRecord, theirs: &Dump| {
        theirs.expect_text("dgid", &ours.destination().to_string())?;
        let exactly = |code: u8| u64::from(ours.mtu_selector().get() << 6 | code);
        theirs.expect(&[
            ("dlid", ours.destination_lid().get().into()),
            ("slid", ours.source_lid().get().into()),
            ("pkey", ours.pkey().get().into()),
            ("mtu", exactly(ours.mtu().context("no MTU")?.code())),
            ("rate", exactly(ours.rate())),
            ("pkt_life", exactly(ours.lifetime())),
        ])
    };
    let from_here = dump::all(lab, &format!("saquery -p --sgid {source}"))?;
    compare(&node.finish(sa.paths_from(source))?, &from_here, same_path)?;
    let one = dump::all(
        lab,
        &format!("saquery -p --sgid {source} --dgid {destination}"),
    )?;
    compare(&[node.finish(sa.path_to(destination))?], &one, same_path)?;
    let between = node.finish(sa.paths_between(source, destination, 8))?;
    compare(&between, &one, same_path)
}

/// A MultiPathRecord request, padded to several windows, has Linux receive a transfer of ours.
pub fn two_sided(_: &Lab, node: &Managed, other: &Managed) -> Result<()> {
    const MULTI_PATH_RECORD: AttributeId = AttributeId::new(0x3a);
    const GID_COUNTS: Components = Components::new(1 << 19 | 1 << 20);
    const SOURCE_COUNT: usize = 15;
    const GIDS: usize = 24;
    let mut record = vec![0; 30_000];
    record[SOURCE_COUNT..][..2].fill(1);
    let ends = [node.port.gid()?, other.port.gid()?].map(|gid| gid.to_bytes());
    record[GIDS..][..32].copy_from_slice(ends.as_flattened());
    let class = Class::SUBNET_ADMINISTRATION;
    let mut headers = Mad::new(class, Method::GET_MULTI, MULTI_PATH_RECORD, 0);
    headers.set_components(GID_COUNTS);

    let sa = node.port.sa()?;
    let response = node.finish(sa.request(Message::segmented(headers, record)))?;
    let status = response.mad().status();
    ensure!(status == Status::SUCCESS, "{status:?}");
    ensure!(response.is_segmented(), "the response is one datagram");
    let found = PathRecord::from_prefix(response.data()).destination_lid();
    ensure!(found == other.port.info().lid, "a path to LID {found}");
    Ok(())
}

pub fn service(id: u64) -> ServiceRecord {
    let mut record = ServiceRecord::default();
    record
        .set_service_id(id)
        .set_data(std::array::from_fn(|at| (id as u8).wrapping_add(at as u8)))
        .set_name(&format!("ibtl-{id}"));
    record
}

fn same_service(ours: &ServiceRecord, theirs: &Dump) -> Result<()> {
    theirs.expect_text("ServiceGID", &ours.gid().to_string())?;
    theirs.expect_text("ServiceName", str::from_utf8(ours.name())?)?;
    theirs.expect(&[
        ("ServiceID", ours.service_id()),
        ("ServiceP_Key", ours.pkey().get().into()),
        ("ServiceLease", ours.lease().into()),
    ])?;
    ensure!(ours.data() == service(ours.service_id()).data(), "{ours:?}");
    for (quarter, width) in ours.data().chunks(16).zip([1, 2, 4, 8]) {
        for (number, word) in (1..).zip(quarter.chunks(width)) {
            let word = word.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            theirs.expect(&[(&format!("ServiceData{}.{number}", 8 * width), word)])?;
        }
    }
    Ok(())
}

/// Offers many services, reads them back at this rate of `loss`, and withdraws them.
pub fn services(lab: &Lab, node: &Managed, loss: f64) -> Result<()> {
    let sa = node.port.sa()?;
    let offer = |id| node.finish(sa.offer(&service(id)));
    let offered = (1..=SERVICES).map(offer).collect::<Result<Vec<_>>>()?;

    let dropped = || lab.fabric.lock().counters().dropped;
    let before = dropped();
    let faults = Faults::default().loss(loss).sparing_subnet_management();
    lab.fabric.lock().set_faults(faults);
    let table = whole_table(node);
    lab.fabric.lock().set_faults(Faults::default());
    let (table, lost) = (table?, dropped() - before);
    ensure!((lost > 0) == (loss > 0.0), "{lost} packets were lost");
    ensure!(table.len() as u64 == SERVICES, "{} records", table.len());
    compare(&table, &dump::all(lab, "saquery -S")?, same_service)?;

    let named = node.finish(sa.services_named("ibtl-77"))?;
    ensure!(named.len() == 1 && named == node.finish(sa.services_with_id(77))?);
    let mut offered = offered.into_iter();
    offered.try_for_each(|service| node.finish(service.withdraw()))?;
    ensure!(whole_table::<ServiceRecord>(node)?.is_empty());
    Ok(())
}
