//! The nodes and cables that the lines so far have named, and the checks of the whole.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ibtl_wire::Guid;
use ibtl_wire::mad::{Mad, NodeDescription};

use super::line::{Line, Listed, Species};
use super::{End, Kind, Topology, TopologyError};
use crate::device::{Chip, Label};

const ADAPTER_PORTS: u8 = 2;

struct Device {
    /// The line that first names it.
    line: usize,
    /// Unknown while only a cable has named it.
    kind: Option<Kind>,
    /// Another may have it, if it is only a guess.
    guid: u64,
    description: NodeDescription,
    port_guids: BTreeMap<u8, Guid>,
}

#[derive(Default)]
pub(super) struct Draft {
    devices: Vec<Device>,
    names: BTreeMap<String, usize>,
    counts: BTreeMap<Species, usize>,
    /// The far end of each cabled port, and the line that says so.
    cables: BTreeMap<End, (End, usize)>,
    /// The line that is being read.
    line: usize,
    /// The node whose cables follow.
    current: Option<usize>,
    device_id: Option<u16>,
}

impl Draft {
    pub fn add(&mut self, number: usize, line: Line<'_>) -> Result<(), String> {
        self.line = number;
        match line {
            Line::Nothing => {}
            Line::DeviceId(id) => self.device_id = Some(id),
            Line::Node {
                species,
                ports,
                name,
                description,
            } => {
                let device = self.named(name)?;
                if self.devices[device].kind.is_some() {
                    return Err("this node has been described before".into());
                }
                self.describe(device, species, ports, description)?;
                self.current = Some(device);
            }
            Line::Cable { near, name, far } => {
                let device = self.current.ok_or("a cable comes before any node")?;
                let (near, peer) = (self.end(device, near)?, self.named(name)?);
                let far = self.end(peer, far)?;
                self.join(near, far)?;
            }
            Line::Port(near, far) => {
                let near = self.listed(&near)?;
                if let Some(far) = far {
                    let far = self.listed(&far)?;
                    self.join(near, far)?;
                }
            }
        }
        Ok(())
    }

    /// A name is a letter, a dash and the node's GUID.
    fn named(&mut self, name: &str) -> Result<usize, String> {
        if let Some(&device) = self.names.get(name) {
            return Ok(device);
        }
        let (adapters, switches) = (Topology::MAX_ADAPTERS, Topology::MAX_SWITCHES);
        if self.devices.len() == adapters + switches {
            return Err(format!(
                "more than {adapters} adapters or {switches} switches"
            ));
        }
        let guid = name.split_once('-');
        let guid = guid.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
        self.devices.push(Device {
            line: self.line,
            kind: None,
            guid: guid.unwrap_or((self.devices.len() as u64 + 1) << 8),
            description: NodeDescription::default(),
            port_guids: BTreeMap::new(),
        });
        self.names.insert(name.into(), self.devices.len() - 1);
        Ok(self.devices.len() - 1)
    }

    fn describe(
        &mut self,
        device: usize,
        species: Species,
        ports: u8,
        text: &str,
    ) -> Result<(), String> {
        let chip = self.device_id.take().and_then(Chip::with_device_id);
        let (kind, limit, plural) = match species {
            Species::Switch => (Kind::Switch { ports }, Topology::MAX_SWITCHES, "switches"),
            Species::Adapter => (
                Kind::Adapter(chip.unwrap_or(Chip::Hermon)),
                Topology::MAX_ADAPTERS,
                "adapters",
            ),
        };
        let count = self.counts.entry(species).or_default();
        *count += 1;
        if *count > limit {
            return Err(format!("more than {limit} {plural}"));
        }
        self.devices[device].kind = Some(kind);
        self.devices[device].description = NodeDescription::new(text);
        Ok(())
    }

    /// The `-p` form has no adapter's own GUID. Mellanox's is its port's, less the port's number.
    fn listed(&mut self, listed: &Listed<'_>) -> Result<End, String> {
        let guid = listed.guid.get();
        let device = self.named(&match listed.species {
            Species::Adapter => format!("H-{:016x}", guid.wrapping_sub(listed.port.into())),
            Species::Switch => format!("S-{guid:016x}"),
        })?;
        match &mut self.devices[device].kind {
            None => self.describe(device, listed.species, listed.port, listed.description)?,
            Some(Kind::Switch { ports }) => *ports = listed.port.max(*ports),
            Some(Kind::Adapter(_)) => {}
        }
        self.end(device, (listed.port, Some(listed.guid)))
    }

    fn end(&mut self, device: usize, (port, guid): (u8, Option<Guid>)) -> Result<End, String> {
        let known = guid.map(|it| *self.devices[device].port_guids.entry(port).or_insert(it));
        match known.filter(|&it| Some(it) != guid) {
            Some(other) => Err(format!("port {port} had the GUID {other} before")),
            None => Ok(End { device, port }),
        }
    }

    /// Each cable may be listed from both ends.
    fn join(&mut self, near: End, far: End) -> Result<(), String> {
        if near == far {
            return Err("a port is cabled to itself".into());
        }
        for (end, peer) in [(near, far), (far, near)] {
            let (known, line) = *self.cables.entry(end).or_insert((peer, self.line));
            if known != peer {
                return Err(format!(
                    "port {} has another cable on line {line}",
                    end.port
                ));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Topology, TopologyError> {
        let devices = self.labelled()?;
        let kind = |end: &End| devices[end.device].0;
        let mut owners = BTreeMap::new();
        for (end, &(_, line)) in &self.cables {
            let label = &devices[end.device].1;
            let (ports, owner, guid) = match kind(end) {
                Kind::Switch { ports } => (ports, 0, Some(&label.guid)),
                Kind::Adapter(_) => (
                    ADAPTER_PORTS,
                    end.port,
                    label.port_guids.get(usize::from(end.port) - 1),
                ),
            };
            let Some(&guid) = guid.filter(|_| end.port <= ports) else {
                return Err(at(
                    line,
                    format!("port {} is on a node that has {ports}", end.port),
                ));
            };
            let owner = (end.device, owner);
            if *owners.entry(guid).or_insert(owner) != owner {
                return Err(at(line, format!("two ports have the GUID {guid}")));
            }
        }
        self.check_reach(|end| matches!(kind(end), Kind::Switch { .. }))?;
        let cables = self.cables.iter().map(|(&near, &(far, _))| [near, far]);
        let cables = cables.filter(|[near, far]| near < far).collect();
        Ok(Topology { devices, cables })
    }

    /// Switches take their GUIDs first, because an adapter's may be a guess.
    fn labelled(&self) -> Result<Vec<(Kind, Label)>, TopologyError> {
        let mut order = Vec::from_iter(self.devices.iter().enumerate());
        order.sort_by_key(|(_, it)| matches!(it.kind, Some(Kind::Adapter(_))));
        let (mut taken, mut devices) = (BTreeSet::from([0]), BTreeMap::new());
        for (index, device) in order {
            let undescribed = || at(device.line, "the cable's far node is never described");
            let kind = device.kind.ok_or_else(undescribed)?;
            let mut guid = device.guid;
            while !taken.insert(guid) {
                guid = guid.wrapping_sub(1);
            }
            let port_guid = |port: u8| {
                let usual = Guid::new(guid.wrapping_add(port.into()));
                device.port_guids.get(&port).copied().unwrap_or(usual)
            };
            let label = Label {
                guid: Guid::new(guid),
                port_guids: match kind {
                    Kind::Adapter(_) => (1..=ADAPTER_PORTS).map(port_guid).collect(),
                    Kind::Switch { .. } => vec![Guid::new(guid)],
                },
                description: device.description.clone(),
            };
            devices.insert(index, (kind, label));
        }
        Ok(devices.into_values().collect())
    }

    /// The manager runs on the first adapter, and only switches pass its packets on.
    fn check_reach(&self, is_on_switch: impl Fn(&End) -> bool) -> Result<(), TopologyError> {
        let home = self.cables.keys().find(|end| !is_on_switch(end));
        let mut frontier = VecDeque::from([(*home.ok_or(TopologyError::NoAdapter)?, 1)]);
        let (mut ends, mut devices) = (BTreeSet::new(), BTreeSet::new());
        while let Some((near, hops)) = frontier.pop_front_if(|it| it.1 <= Mad::MAX_HOPS) {
            let far = self.cables[&near].0;
            ends.extend([near, far]);
            devices.insert(near.device);
            if devices.insert(far.device) && is_on_switch(&far) {
                let ports = End { port: 0, ..far }..=End {
                    port: u8::MAX,
                    ..far
                };
                frontier.extend(self.cables.range(ports).map(|(&end, _)| (end, hops + 1)));
            }
        }
        let cables = self.cables.iter().filter(|(end, _)| !ends.contains(end));
        let nodes = (0..)
            .zip(&self.devices)
            .filter(|it| !devices.contains(&it.0));
        match (cables.map(|(_, it)| it.1).chain(nodes.map(|it| it.1.line))).min() {
            Some(line) => Err(at(
                line,
                "the first adapter cannot reach this in 63 links through switches",
            )),
            None => Ok(()),
        }
    }
}

fn at(line: usize, cause: impl Into<String>) -> TopologyError {
    let cause = cause.into();
    TopologyError::Line { line, cause }
}
