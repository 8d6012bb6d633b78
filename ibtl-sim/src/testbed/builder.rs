//! A testbed's settings, and its cabling.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mlx_common::Profile;

use super::{Cause, Failure, Node, Testbed};
use crate::device::Chip;
use crate::fabric::{Fabric, PortId, SharedFabric};
use crate::host::{Signalling, SimHost};
use crate::topology::{End, Kind, Topology};

/// The adapter ports on one switch, which keeps one more for the way to the others.
const PORTS_PER_LEAF: usize = 64;

#[derive(Clone, Debug)]
enum Capture {
    Path(PathBuf),
    File(Arc<File>),
}

/// The hosts on a fabric, and the ports of theirs that have a cable.
struct Cabling {
    hosts: Vec<Arc<SimHost>>,
    cabled: Vec<(usize, u8)>,
}

/// The settings of a [`Testbed`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestbedBuilder {
    seed: u64,
    signalling: Signalling,
    profile: Profile,
    capture: Option<Capture>,
    is_managed: bool,
    sweep_pause: Option<Duration>,
    cabled_ports: u8,
    time_limit: Duration,
    allows_leaks: bool,
}

impl Default for TestbedBuilder {
    fn default() -> Self {
        Self {
            seed: 0,
            signalling: Signalling::default(),
            profile: Profile::default(),
            capture: None,
            is_managed: true,
            sweep_pause: None,
            cabled_ports: 1,
            time_limit: Duration::from_secs(120),
            allows_leaks: false,
        }
    }
}

impl TestbedBuilder {
    /// Decides every random choice. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How the nodes take interrupts. The default is MSI-X.
    pub fn signalling(self, signalling: Signalling) -> Self {
        Self { signalling, ..self }
    }

    /// The sizes of the drivers' tables.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Records every packet in a pcap file, which replaces any at `path`.
    pub fn capture(self, path: impl Into<PathBuf>) -> Self {
        let capture = Some(Capture::Path(path.into()));
        Self { capture, ..self }
    }

    /// [`capture`](Self::capture), into a file that is open.
    pub fn capture_into(self, file: File) -> Self {
        let capture = Some(Capture::File(Arc::new(file)));
        Self { capture, ..self }
    }

    /// Runs no subnet manager, and opens no port. LIDs, Active ports and routes are preset, and QP0
    /// and QP1 are left to the test.
    pub fn unmanaged(mut self) -> Self {
        self.is_managed = false;
        self
    }

    /// Has the subnet manager sweep by the clock too, as a real one does. Where links flap and the
    /// fabric is partitioned, nothing else makes up for a lost trap. A future that is stuck then fails at the
    /// time limit, and not at once.
    pub fn sweep_every(mut self, pause: Duration) -> Self {
        self.sweep_pause = Some(pause);
        self
    }

    /// Cables each card's second port too.
    pub fn both_ports(mut self) -> Self {
        self.cabled_ports = 2;
        self
    }

    /// How much of the testbed's time one `block_on` or `run_until_idle` may take. The default is
    /// two minutes.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Lets DMA memory outlive the testbed, for a test that forgets a handle on purpose.
    pub fn allow_leaks(mut self) -> Self {
        self.allows_leaks = true;
        self
    }

    /// Brings up one node for each chip.
    ///
    /// # Panics
    /// If there are more than 16,000 cables.
    pub fn build(self, chips: impl IntoIterator<Item = Chip>) -> Result<Testbed, Failure> {
        self.assemble(|fabric| {
            let hosts = Vec::from_iter(chips.into_iter().map(|chip| self.host(fabric, chip)));
            let ports = |node| (1..=self.cabled_ports).map(move |port| (node, port));
            let cabled = Vec::from_iter((0..hosts.len()).flat_map(ports));
            let ports = cabled
                .iter()
                .map(|&(node, port)| hosts[node].card().port(port));
            cable(&mut fabric.lock(), &Vec::from_iter(ports));
            Cabling { hosts, cabled }
        })
    }

    /// Brings up one node for each adapter of `topology`, in the order in which it names them, with
    /// its switches and its cables.
    pub fn build_topology(self, topology: &Topology) -> Result<Testbed, Failure> {
        self.assemble(|fabric| {
            let (mut hosts, mut cabled, mut devices) = (Vec::new(), Vec::new(), Vec::new());
            for (kind, label) in &topology.devices {
                let (first_port, node) = match *kind {
                    Kind::Switch { ports } => (fabric.lock().add_switch(ports).port(1), None),
                    Kind::Adapter(chip) => {
                        let host = hosts.push_mut(self.host(fabric, chip));
                        (host.card().port(1), Some(hosts.len() - 1))
                    }
                };
                fabric.lock().set_label(first_port, label);
                devices.push((first_port, node));
            }
            for ends in &topology.cables {
                let [one, other] = ends.map(|End { device, port }| {
                    let (first_port, node) = devices[device];
                    cabled.extend(node.map(|node| (node, port)));
                    first_port.sibling(port)
                });
                fabric.lock().connect(one, other);
            }
            cabled.sort_unstable();
            Cabling { hosts, cabled }
        })
    }

    fn host(&self, fabric: &SharedFabric, chip: Chip) -> Arc<SimHost> {
        let host = SimHost::new(fabric, chip, self.signalling);
        host.check_barriers(true);
        Arc::new(host)
    }

    fn assemble(&self, lay: impl FnOnce(&SharedFabric) -> Cabling) -> Result<Testbed, Failure> {
        let mut testbed = Testbed {
            fabric: SharedFabric::new(Fabric::new(self.seed)),
            manager: Default::default(),
            nodes: Vec::new(),
            is_managed: self.is_managed,
            sweep_pause: self.sweep_pause,
            pairs: Default::default(),
            seed: self.seed,
            time_limit: self.time_limit,
            allows_leaks: self.allows_leaks,
        };
        let cabling = lay(&testbed.fabric);
        match self.populate(&mut testbed, cabling) {
            Ok(()) => Ok(testbed),
            Err(failure) => {
                // Whatever else the teardown finds follows from the first failure.
                let _ = testbed.finish();
                Err(failure)
            }
        }
    }

    fn populate(&self, testbed: &mut Testbed, cabling: Cabling) -> Result<(), Failure> {
        let Cabling { hosts, cabled } = cabling;
        let fail = |cause| Failure::new(self.seed, cause);
        if let Some(capture) = &self.capture {
            let file = match capture {
                Capture::Path(path) => File::create(path).map(Arc::new),
                Capture::File(file) => Ok(file.clone()),
            };
            let started = file.and_then(|file| testbed.fabric().capture(file));
            started.map_err(Cause::Capture).map_err(fail)?;
        }
        if !self.is_managed {
            testbed.fabric().preset_subnet();
        }
        for (node, host) in hosts.into_iter().enumerate() {
            match Node::attach(host.clone(), &self.profile) {
                Ok(attached) => testbed.nodes.push(attached),
                Err(error) => {
                    let of_card = testbed.fabric().take_violations().into_iter();
                    let of_card = of_card.filter(|it| it.0 == host.card()).map(|it| it.1);
                    let broken = host.take_violations().into_iter().chain(of_card).next();
                    return Err(fail(match broken {
                        Some(violation) => Cause::Violation { node, violation },
                        None => Cause::Attach { node, error },
                    }));
                }
            }
        }
        if self.is_managed {
            testbed.bring_up_subnet(&cabled)?;
        }
        testbed.check(testbed.settle())
    }
}

/// Joins the ports by one switch, or by a tree of them if one is too small.
fn cable(fabric: &mut Fabric, ports: &[PortId]) {
    let leaves = ports.chunks(PORTS_PER_LEAF);
    let count = u8::try_from(leaves.len()).ok().filter(|&it| it < u8::MAX);
    let count = count.expect("too many cables for one testbed");
    let spine = (count > 1).then(|| fabric.add_switch(count));
    for (branch, ports) in (1..).zip(leaves) {
        let uplink = ports.len() as u8 + 1;
        let leaf = fabric.add_switch(uplink);
        for (number, &port) in (1..).zip(ports) {
            fabric.connect(port, leaf.port(number));
        }
        if let Some(spine) = spine {
            fabric.connect(leaf.port(uplink), spine.port(branch));
        }
    }
}
