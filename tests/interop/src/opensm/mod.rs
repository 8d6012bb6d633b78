//! The suite `opensm`: OpenSM and Linux's RMPP judge our agents and our client of the administrator.

mod dump;
pub mod manager;
mod registrations;
mod tables;

use anyhow::{Result, ensure};
use ibmf::mad::{Class, Mad, NodeInfo, PortCounters};
use ibmf::{Address, Role};
use ibtl_sim::Chip;

use crate::lab::Lab;
use crate::managed::Managed;
use crate::suites::Boot;

/// Each check takes one of our nodes, and the other.
type Check = fn(&Lab, &Managed, &Managed) -> Result<()>;

const NODES: [Chip; 2] = [Chip::Hermon, Chip::Tavor];

pub fn boot() -> Boot {
    let mut boot = Boot::new("opensm/stack".into(), &[&[Chip::Hermon]], &NODES);
    boot.plan.is_managed = true;
    boot.check("subnet-up", |lab| {
        lab.activate()?.run("opensm_met_no_error").map(drop)
    });
    let checks: [(_, Check); 10] = [
        ("smpquery", smpquery),
        ("perfquery", perfquery),
        ("our-queries", our_queries),
        ("nodes-and-paths", tables::nodes_and_paths),
        ("two-sided", tables::two_sided),
        ("table", |lab, node, _| tables::services(lab, node, 0.0)),
        ("table-loss", |lab, node, _| {
            tables::services(lab, node, 0.05)
        }),
        ("group", registrations::group),
        ("notices", registrations::notices),
        ("restart", registrations::restart),
    ];
    for (index, chip) in NODES.into_iter().enumerate() {
        for (name, check) in checks {
            boot.check(&format!("{chip}/{name}"), move |lab| {
                let lab = &*lab.activate()?;
                check(lab, &lab.managed()[index], &lab.managed()[1 - index])
            });
        }
    }
    boot
}

/// Kills OpenSM, and starts another with these arguments.
pub fn restart(lab: &Lab, arguments: &str) -> Result<()> {
    lab.run("kill -9 $(cat /tmp/opensm.pid)")?;
    lab.run("await 'end of OpenSM' test ! -e /proc/$(cat /tmp/opensm.pid)/exe")?;
    lab.run(&format!("start_opensm {arguments}")).map(drop)
}

/// Our subnet agent answers by LID and by directed route.
fn smpquery(lab: &Lab, node: &Managed, _: &Managed) -> Result<()> {
    let (info, hca) = (node.port.info(), node.port.hca());
    // The guest has the switch's first port, and our nodes follow.
    let exit = if hca == lab.node(0) { 2 } else { 3 };
    for target in [info.lid.to_string(), format!("-D 0,1,{exit}")] {
        let ask = |what| dump::one(lab, &format!("smpquery -t 2000 {what} {target}"));
        let device = hca.info().device.into();
        ask("nodeinfo")?.expect(&[("Guid", hca.guid().get()), ("DevId", device)])?;
        let port = ask("portinfo")?;
        port.expect_text("LinkState", "Active")?;
        port.expect(&[
            ("Lid", info.lid.get().into()),
            ("SMLid", info.sm_lid.get().into()),
        ])?;
    }
    Ok(())
}

/// Our performance agent answers, and counts the queries themselves.
fn perfquery(lab: &Lab, node: &Managed, _: &Managed) -> Result<()> {
    let command = format!("perfquery -t 2000 {} 1", node.port.info().lid);
    let received = || dump::one(lab, &command)?.number("PortRcvPkts");
    let (before, after) = (received()?, received()?);
    ensure!(after > before, "the count went from {before} to {after}");
    Ok(())
}

/// Linux's agents answer us, by LID and by directed route.
fn our_queries(lab: &Lab, node: &Managed, _: &Managed) -> Result<()> {
    let linux = node.port.info().sm_lid;
    let subnet = node.port.register(Class::SUBNET, Role::Manager)?;
    let get = Mad::get::<NodeInfo>(0);
    let directed = get.clone().directed(&[1, 1]).expect("it has two hops");
    for (to, request) in [
        (Address::subnet(linux), get),
        (Address::directed(), directed),
    ] {
        let info: NodeInfo = node.finish(subnet.request(&to, request))?.attribute()?;
        dump::one(lab, "smpquery -D nodeinfo 0")?.expect(&[("Guid", info.node_guid().get())])?;
    }
    let performance = node.port.register(Class::PERFORMANCE, Role::Manager)?;
    let mut query = Mad::get::<PortCounters>(0);
    query.set_attribute(PortCounters::default().set_port(1));
    let response = node.finish(performance.request(&Address::general(linux), query))?;
    let counters: PortCounters = response.attribute()?;
    ensure!(counters.transmit_packets() > 0, "Linux has sent nothing");
    Ok(())
}
