//! Random work for every layer, which checks its own results.
//!
//! An error that the stack reports is returned as [`Trouble`]. A wrong result panics. Nothing here
//! sets a time limit of its own, so a request that never ends fails the testbed's wait.

mod calls;
mod control;
mod ledger;
mod management;
mod reliable;
mod unreliable;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ibcm::Cm;
use ibtl_core::{Hca, Refused, Status};
use ibtl_sim::{Chip, Node, Profile, Signalling, Testbed, TestbedBuilder};

use crate::dice::Dice;
use crate::runner::Totals;

/// Longer than any retry, timewait or sweep that a fault can leave behind.
pub const AFTERMATH: Duration = Duration::from_secs(60);

pub fn builder(seed: u64, signalling: Signalling) -> TestbedBuilder {
    // Small tables make a quick attach, and numbers that are soon used again.
    let profile = Profile::default().qps(64).cqs(64).srqs(16).keys(512);
    let profile = profile.pages(1 << 15).multicast_groups(4);
    let builder = Testbed::builder().seed(seed).signalling(signalling);
    builder.profile(profile).time_limit(10 * AFTERMATH)
}

pub fn testbed(seed: u64, chips: &[Chip], signalling: Signalling) -> Testbed {
    let builder = builder(seed, signalling);
    builder.build(chips.iter().copied()).unwrap()
}

/// Why some traffic did not finish.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Verb(#[from] ibtl_core::Error),
    #[error(transparent)]
    Request(#[from] Status),
    #[error(transparent)]
    Management(#[from] ibmf::Error),
    #[error(transparent)]
    Connection(#[from] ibcm::Error),
    #[error(transparent)]
    Call(#[from] rpcib::Error),
    #[error("an unreliable message did not arrive")]
    Lost,
}

impl<T> From<Refused<T>> for Trouble {
    fn from(refused: Refused<T>) -> Self {
        Self::Verb(refused.error)
    }
}

impl From<ipoib::Error> for Trouble {
    fn from(error: ipoib::Error) -> Self {
        Self::Management(match error {
            ipoib::Error::Verb(error) => error.into(),
            ipoib::Error::Management(error) => error,
            _ => panic!("{error}"),
        })
    }
}

impl Trouble {
    /// One end may keep a connection that the other has forgotten. It finds out when it next calls, or
    /// when the other uses that queue pair's number again.
    fn ends_a_dead_connection(&self) -> bool {
        use ibcm::Error::{BadReply, Rejected};
        match self {
            Self::Connection(error) => matches!(
                *error,
                BadReply(reason) | Rejected { reason, .. } if reason == ibcm::RejectReason::STALE_CONNECTION
            ),
            Self::Call(error) => error.is_connection_lost(),
            _ => false,
        }
    }

    fn total(&self) -> &'static str {
        match self {
            Self::Verb(_) => "errors: verbs",
            Self::Request(_) => "errors: work requests",
            Self::Management(_) => "errors: management",
            Self::Connection(_) => "errors: connections",
            Self::Call(_) => "errors: calls",
            Self::Lost => "unreliable exchanges with a loss",
        }
    }
}

/// One node's stack, with a server for management datagrams and one for calls.
pub struct Side {
    hca: Hca,
    port: ibmf::Port,
    cm: Cm,
    mads: ibmf::Client,
    rpc: rpcib::Transport,
    _server: rpcib::Server,
    /// The next number for a service, an IP address or a call that must be like no other here.
    serial: AtomicU32,
}

impl Side {
    pub fn new(node: &Node) -> Result<Self, Trouble> {
        let (rpc, _server) = calls::serve(node.cm())?;
        Ok(Self {
            hca: node.hca().clone(),
            port: node.port(1).clone(),
            cm: node.cm().clone(),
            mads: management::serve(node.port(1))?,
            rpc,
            _server,
            serial: AtomicU32::new(1),
        })
    }

    /// One for each node.
    pub fn of_each(testbed: &Testbed) -> Vec<Self> {
        Vec::from_iter(testbed.nodes().iter().map(|it| Self::new(it).unwrap()))
    }

    fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A connection through the CM, and every RC operation on it.
    Reliable,
    /// The same, into a shared receive queue.
    Shared,
    Unreliable,
    Datagrams,
    /// Management datagrams, with and without RMPP.
    Transactions,
    /// Paths, multicast groups and IPoIB links from the subnet administrator.
    Administration,
    Calls,
    /// The control verbs that no other kind uses.
    Control,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Reliable,
        Self::Shared,
        Self::Unreliable,
        Self::Datagrams,
        Self::Transactions,
        Self::Administration,
        Self::Calls,
        Self::Control,
    ];
}

/// Some traffic that `near` begins.
pub struct Traffic<'a> {
    pub kind: Kind,
    pub near: &'a Side,
    pub far: &'a Side,
    /// About how many requests it makes.
    pub size: usize,
    pub dice: Dice,
    pub totals: &'a Totals,
}

impl<'a> Traffic<'a> {
    /// Each kind in each direction between two sides.
    pub fn of_every_kind(
        sides: [&'a Side; 2],
        size: usize,
        dice: &Dice,
        totals: &'a Totals,
    ) -> Vec<Self> {
        let [one, other] = sides;
        let both_ways = |kind| {
            [(one, other), (other, one)].map(|(near, far)| Self {
                kind,
                near,
                far,
                size,
                dice: dice.fork(),
                totals,
            })
        };
        Kind::ALL.into_iter().flat_map(both_ways).collect()
    }

    pub async fn run(&self) -> Result<(), Trouble> {
        let outcome = match self.kind {
            Kind::Reliable | Kind::Shared => Box::pin(self.reliable()).await,
            Kind::Unreliable | Kind::Datagrams => Box::pin(self.unreliable()).await,
            Kind::Transactions => Box::pin(self.transactions()).await,
            Kind::Administration => Box::pin(self.administration()).await,
            Kind::Calls => Box::pin(self.calls()).await,
            Kind::Control => Box::pin(self.control()).await,
        };
        outcome.inspect_err(|trouble| self.totals.add(trouble.total(), 1))
    }

    async fn sleep(&self, time: Duration) {
        self.near.hca.framework().sleep(time).await;
    }
}

/// Runs all of `traffic` at once, and gives the troubles.
pub async fn troubles_of(traffic: &[Traffic<'_>]) -> Vec<(Kind, Trouble)> {
    let run = async |it: &Traffic<'_>| Some((it.kind, it.run().await.err()?));
    let troubles = ibtl_tests::all(traffic.iter().map(run)).await;
    troubles.into_iter().flatten().collect()
}

/// Checks that every kind of traffic passes both ways, now that the faults are over.
#[track_caller]
pub fn assert_works(testbed: &Testbed, sides: [&Side; 2], dice: &Dice) {
    const ATTEMPTS: usize = 3;
    let uncounted = Totals::new();
    let traffic = Traffic::of_every_kind(sides, 1, dice, &uncounted);
    let attempt = async |traffic: &Traffic<'_>| {
        for _ in 1..ATTEMPTS {
            match traffic.run().await {
                Err(trouble) if trouble.ends_a_dead_connection() => {}
                outcome => return outcome,
            }
        }
        traffic.run().await
    };
    let outcomes = testbed.block_on(ibtl_tests::all(traffic.iter().map(attempt)));
    for (traffic, outcome) in traffic.iter().zip(outcomes) {
        if let Err(trouble) = outcome {
            let (kind, from) = (traffic.kind, &traffic.near.hca);
            panic!("with no fault left, {kind:?} from {from:?} fails: {trouble:?}");
        }
    }
}

/// Checks that all connections end, and that no DMA memory is left and no rule was broken.
#[track_caller]
pub fn finish(testbed: Testbed, sides: Vec<Side>) {
    drop(sides);
    testbed.run_for(AFTERMATH);
    for node in testbed.nodes() {
        assert_eq!(
            node.cm().connection_count(),
            0,
            "{node:?} keeps connections"
        );
    }
    testbed.finish().unwrap();
}
