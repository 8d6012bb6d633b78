//! Our own subnet manager in OpenSM's place, with Linux as its client.

use anyhow::{Result, ensure};
use ibmf::mad::{MulticastMember, PortCapabilities};
use ibtl_sim::Chip;
use ibtl_wire::{Gid, Guid};

use super::{NODES, dump, tables};
use crate::lab::Lab;
use crate::suites::Boot;

const BROADCAST: Gid = Gid::new(0xff12_401b_ffff_0000, Guid::new(0xffff_ffff));

pub fn boot() -> Boot {
    let guests: [&[Chip]; 2] = [&[Chip::Hermon], &[Chip::Tavor]];
    let mut boot = Boot::new("opensm/our-manager".into(), &guests, &NODES);
    (boot.plan.is_managed, boot.plan.has_our_manager) = (true, true);
    boot.check("found", |lab| is_found(lab.activate()?));
    boot.check("nodes-and-paths", |lab| {
        let lab = &*lab.activate()?;
        tables::nodes_and_paths(lab, &lab.managed()[1], &lab.managed()[0])
    });
    boot.check("table", |lab| {
        let lab = &*lab.activate()?;
        tables::services(lab, &lab.managed()[1], 0.0)
    });
    boot.check("ipoib", |lab| ipoib(lab.activate()?));
    boot
}

/// Linux finds the manager by its port's settings, and by its record.
fn is_found(lab: &Lab) -> Result<()> {
    let port = &lab.managed()[0].port;
    let lid = port.info().lid.get().into();
    dump::one(lab, "smpquery -D portinfo 0")?.expect(&[("SMLid", lid)])?;
    let record = dump::one(lab, "saquery -s")?;
    record.expect(&[("EndPortLid", lid)])?;
    let flags = PortCapabilities::from_bits_retain(record.number("capability_mask")? as u32);
    ensure!(
        flags.contains(PortCapabilities::SUBNET_MANAGER),
        "{flags:?}"
    );
    Ok(())
}

/// Two Linux guests join our broadcast group, find each other through it, and use our paths.
fn ipoib(lab: &Lab) -> Result<()> {
    lab.guest(0).run("start_ipoib 10.0.0.1")?;
    lab.guest(1).run("start_ipoib 10.0.0.2")?;
    lab.run("reach 10.0.0.2")?;

    let (node, mut template) = (&lab.managed()[1], MulticastMember::default());
    let linux = dump::one(lab, "smpquery -D nodeinfo 0")?.number("PortGuid")?;
    let linux = Gid::new(Gid::DEFAULT_PREFIX, Guid::new(linux));
    template.set_group(BROADCAST).set_port(linux);
    let components = MulticastMember::GROUP | MulticastMember::PORT;
    node.finish(node.port.sa()?.get(&template, components))
        .map(drop)
}
