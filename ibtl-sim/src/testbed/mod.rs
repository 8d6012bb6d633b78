//! Nodes that run the real drivers on a simulated fabric, for tests.

mod builder;
mod endpoint;
mod failure;
mod node;
mod run;
mod subnet;
mod threads;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ibtl_core::Error;

use crate::device::{Chip, Violation};
use crate::fabric::{FabricGuard, SharedFabric};
use crate::lock;
pub use builder::TestbedBuilder;
pub use endpoint::Endpoint;
pub use failure::{Cause, Failure};
pub use node::Node;

/// Nodes on one subnet, each with a card, its driver and a framework, and with Active ports. The
/// first runs the subnet manager.
///
/// Time is virtual. It passes while a verb waits for firmware, and in
/// [`block_on`](Self::block_on), [`run_for`](Self::run_for) and
/// [`run_until_idle`](Self::run_until_idle). Posting and polling alone move no packet.
///
/// Dropping it detaches every node, so drop their handles first. A broken rule or a leaked page
/// then fails the test, with the seed that replays it.
pub struct Testbed {
    fabric: SharedFabric,
    manager: Mutex<Option<subnet::Seat>>,
    nodes: Vec<Node>,
    is_managed: bool,
    sweep_pause: Option<Duration>,
    /// How many pairs it has made, so that each has a service of its own.
    pairs: AtomicU64,
    seed: u64,
    time_limit: Duration,
    allows_leaks: bool,
}

impl Testbed {
    /// One node for each chip, with the defaults of [`TestbedBuilder`].
    pub fn new(chips: impl IntoIterator<Item = Chip>) -> Result<Self, Failure> {
        Self::builder().build(chips)
    }

    /// A testbed with other settings.
    pub fn builder() -> TestbedBuilder {
        TestbedBuilder::default()
    }

    /// Its nodes, in the order of their chips.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// One of those.
    ///
    /// # Panics
    /// If there is none at `index`.
    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    /// Its fabric, for faults, links, captures and counters. Let go of it before calling a verb.
    pub fn fabric(&self) -> FabricGuard<'_> {
        self.fabric.lock()
    }

    /// The time since it began.
    pub fn now(&self) -> Duration {
        self.fabric.now()
    }

    /// Detaches a node's adapter, unless that has been done, and brings the card up again. If the
    /// subnet manager ran there, a new one starts.
    pub fn reattach(&mut self, node: usize) -> Result<(), Failure> {
        if self.is_managed {
            // Dropped connections end first, or a peer would take the card's next one for stale.
            self.run_to(self.now() + AFTERMATH);
        }
        self.check(self.detach(node))?;
        let attached = self.nodes[node].reattach();
        self.check(attached.map_err(|error| Cause::Attach { node, error }))?;
        if !self.is_managed {
            return Ok(());
        }
        self.open_ports(node)?;
        let seat = lock(&self.manager).take_if(|seat| seat.node == node);
        match seat.map(|seat| seat.port) {
            Some(port) => self.start_manager(node, port),
            None => self.sweep(),
        }
    }

    /// An adapter stays while a freed queue pair's number is in timewait, which a timer ends.
    fn detach(&self, node: usize) -> Result<(), Cause> {
        let end = self.now().saturating_add(self.time_limit);
        loop {
            let Err(error) = self.nodes[node].detach() else {
                return Ok(());
            };
            match self.nodes[node].framework().next_timer() {
                Some(timer) if matches!(error, Error::InUse(_)) && timer.max(self.now()) < end => {
                    self.run_to(timer.max(self.now()) + AFTERMATH);
                }
                _ => return Err(Cause::Detach { node, error }),
            }
        }
    }

    /// The rules broken so far, each with its node. Those taken no longer fail the test.
    pub fn take_violations(&self) -> Vec<(usize, Violation)> {
        let of_cards = self.fabric().take_violations().into_iter();
        let of_cards = of_cards.filter_map(|(card, violation)| {
            let index = self.nodes.iter().position(|it| it.host().card() == card)?;
            Some((index, violation))
        });
        let of_hosts =
            self.nodes.iter().enumerate().flat_map(|(index, node)| {
                std::iter::repeat(index).zip(node.host().take_violations())
            });
        of_hosts.chain(of_cards).collect()
    }

    /// Does what dropping does, and returns the failure in place of a panic.
    pub fn finish(mut self) -> Result<(), Failure> {
        self.tear_down()
    }

    fn tear_down(&mut self) -> Result<(), Failure> {
        lock(&self.manager).take();
        let detached = (0..self.nodes.len()).map(|node| self.detach(node));
        let detached = detached.fold(Ok(()), Result::and);
        // A card that has been told to stop shows now whether it did.
        self.fabric.wait_out(AFTERMATH);
        let obeyed = self.check(detached);

        let hosts = Vec::from_iter(self.nodes.drain(..).map(|node| {
            let (host, framework) = (node.host().clone(), node.framework().clone());
            drop(node);
            // That frees what the node's agents, and any handles that outlived the detach, have left.
            framework.run_deferred();
            host
        }));
        let pages = hosts.iter().map(|host| host.live_pages());
        let leak = pages.enumerate().find(|&(_, pages)| pages > 0);
        let freed = match leak.filter(|_| !self.allows_leaks) {
            Some((node, pages)) => Err(Cause::Leak { node, pages }),
            None => Ok(()),
        };
        let flushed = self.fabric().flush_capture().map_err(Cause::Capture);
        obeyed.and(
            freed
                .and(flushed)
                .map_err(|cause| Failure::new(self.seed, cause)),
        )
    }

    /// A broken rule comes before `outcome`, which it may well have caused.
    fn check<T>(&self, outcome: Result<T, Cause>) -> Result<T, Failure> {
        let broken = self.take_violations().into_iter().next();
        let outcome = broken.map_or(outcome, |(node, violation)| {
            Err(Cause::Violation { node, violation })
        });
        outcome.map_err(|cause| Failure::new(self.seed, cause))
    }
}

/// How long the fabric runs on for the nodes to finish what they have begun.
const AFTERMATH: Duration = Duration::from_millis(1);

impl Drop for Testbed {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return failure::expect(self.tear_down());
        }
        // The stack may be halfway through something, so it is left as it is.
        eprintln!(
            "the testbed had seed {} and time {:?}",
            self.seed,
            self.now()
        );
        for (node, violation) in self.take_violations() {
            eprintln!("node {node}: {violation}");
        }
    }
}

impl std::fmt::Debug for Testbed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Testbed")
            .field("seed", &self.seed)
            .field("nodes", &self.nodes)
            .finish_non_exhaustive()
    }
}
