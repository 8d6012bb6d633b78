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

/// The adapter ports on one switch, which keeps one more for the way to the others.
const PORTS_PER_LEAF: usize = 64;

/// The settings of a [`Testbed`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestbedBuilder {
    seed: u64,
    signalling: Signalling,
    profile: Profile,
    capture: Option<PathBuf>,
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
        let capture = Some(path.into());
        Self { capture, ..self }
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
        let mut testbed = Testbed {
            fabric: SharedFabric::new(Fabric::new(self.seed)),
            nodes: Vec::new(),
            seed: self.seed,
            time_limit: self.time_limit,
            allows_leaks: self.allows_leaks,
        };
        match self.populate(&mut testbed, chips) {
            Ok(()) => Ok(testbed),
            Err(failure) => {
                // Whatever else the teardown finds follows from the first failure.
                let _ = testbed.finish();
                Err(failure)
            }
        }
    }

    fn populate(
        &self,
        testbed: &mut Testbed,
        chips: impl IntoIterator<Item = Chip>,
    ) -> Result<(), Failure> {
        let fail = |cause| Failure::new(self.seed, cause);
        if let Some(path) = &self.capture {
            let started = File::create(path).and_then(|file| testbed.fabric().capture(file));
            started.map_err(Cause::Capture).map_err(fail)?;
        }
        let host = |chip| Arc::new(SimHost::new(&testbed.fabric, chip, self.signalling));
        let hosts = Vec::from_iter(chips.into_iter().map(host));
        let ports = hosts
            .iter()
            .flat_map(|host| (1..=self.cabled_ports).map(|port| host.card().port(port)));
        cable(&mut testbed.fabric(), &Vec::from_iter(ports));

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
    fabric.preset_subnet();
}
