//! The n-th DMA allocation or firmware command fails, anywhere from an attach to its teardown.
//!
//! In decimal, a seed is the testbed's seed, a digit for the chip, a digit for what fails, and four
//! digits for n.

use ibtl_ci::{Error, Resource};
use ibtl_sim::{CardFault, Cause, Chip, Signalling, Testbed};

use crate::dice::Dice;
use crate::journal::journal_of;
use crate::obituaries::Obituaries;
use crate::runner::{Campaign, Totals};
use crate::traffic::{self, AFTERMATH, Side, Traffic};

/// The other node has the subnet manager.
const VICTIM: usize = 1;
const INTERNAL_ERROR: u8 = 1;
const ALLOCATION: u64 = 0;
const COMMAND: u64 = 1;

#[test]
fn campaign() {
    let campaign = Campaign {
        name: "host",
        seeds,
        quick_stride: 641,
        exercises: &[
            "faults: allocations",
            "faults: commands",
            "reported by the traffic",
        ],
        case,
    };
    campaign.run();
}

/// Every n that a life with no fault reaches.
fn seeds() -> Vec<u64> {
    let of_chip = |chip| {
        let mut life = Life::new(0, chip);
        let allocations = life.victim().host().allocations();
        assert_eq!(life.live(&Totals::new()), None);
        let allocations = life.victim().host().allocations() - allocations;
        let counts = [
            (ALLOCATION, allocations),
            (COMMAND, life.victim().hca().counters().commands),
        ];
        let seeds = move |(what, count)| (0..count).map(move |n| (chip * 10 + what) * 10_000 + n);
        counts.into_iter().flat_map(seeds)
    };
    (0..Chip::ALL.len() as u64).flat_map(of_chip).collect()
}

fn case(seed: u64, totals: &Totals) {
    let (what, n) = (seed / 10_000 % 10, seed % 10_000);
    let mut life = Life::new(seed / 1_000_000, seed / 100_000 % 10);
    if what == ALLOCATION {
        life.victim().host().fail_allocation_after(n);
        totals.add("faults: allocations", 1);
    } else {
        let (after, status) = (n as u32, INTERNAL_ERROR);
        life.victim()
            .inject(CardFault::FailedCommand { after, status });
        totals.add("faults: commands", 1);
    }
    let (reporter, journal) = journal_of(|| life.live(totals));
    let is_the_fault =
        |line: &String| line.contains("internal error") || line.contains("DMA memory");
    let is_logged = journal.iter().any(is_the_fault);
    assert!(reporter.is_some() || is_logged, "the fault was swallowed");
    totals.add(reporter.unwrap_or("overcome, and logged"), 1);

    // A fault that had not struck yet would strike here.
    let Life {
        mut testbed,
        peer,
        dice,
    } = life;
    testbed.reattach(VICTIM).unwrap();
    let side = Side::new(testbed.node(VICTIM)).unwrap();
    testbed.run_for(AFTERMATH);
    traffic::assert_works(&testbed, [&peer, &side], &dice);
    traffic::finish(testbed, vec![peer, side]);
}

/// Fields drop in their order.
struct Life {
    peer: Side,
    testbed: Testbed,
    dice: Dice,
}

impl Life {
    /// With the victim's card detached.
    fn new(seed: u64, chip: u64) -> Self {
        let chips = [
            Chip::ONE_PER_DRIVER[chip as usize % 2],
            Chip::ALL[chip as usize],
        ];
        let signalling = [Signalling::Msix, Signalling::Intx][(seed + chip) as usize % 2];
        let testbed = traffic::testbed(seed, &chips, signalling);
        testbed.node(VICTIM).detach().unwrap();
        Self {
            peer: Side::new(testbed.node(0)).unwrap(),
            testbed,
            dice: Dice::new(seed),
        }
    }

    fn victim(&self) -> &ibtl_sim::Node {
        self.testbed.node(VICTIM)
    }

    /// Attaches, uses every layer and detaches. It says who reported an error, if anyone did.
    fn live(&mut self, totals: &Totals) -> Option<&'static str> {
        let obituaries = Obituaries::of(self.victim());
        let has_failed = || !obituaries.read().is_empty();
        let reporter = self.attach().or_else(|| self.work(totals, has_failed));
        self.testbed.run_for(AFTERMATH);
        self.victim().detach().unwrap();
        reporter.or(has_failed().then_some("reported as a failed adapter"))
    }

    fn attach(&mut self) -> Option<&'static str> {
        let pages = self.victim().host().live_pages();
        match self.testbed.reattach(VICTIM).err()?.cause() {
            Cause::Attach { error, .. } => {
                assert_is_the_fault(error);
                assert!(self.victim().host().live_pages() <= pages);
            }
            Cause::Subnet {
                error: ibcm::Error::Verb(error),
                ..
            } => assert_is_the_fault(error),
            cause => panic!("{cause}"),
        }
        Some("reported by the attach")
    }

    fn work(&self, totals: &Totals, has_failed: impl Fn() -> bool) -> Option<&'static str> {
        // A port whose set-up met the fault becomes Active at the manager's next try.
        self.testbed.run_for(AFTERMATH);
        let side = match Side::new(self.victim()) {
            Ok(side) => {
                let traffic = Traffic::of_every_kind([&self.peer, &side], 2, &self.dice, totals);
                let troubles = self.testbed.block_on(traffic::troubles_of(&traffic));
                if troubles.is_empty() {
                    return None;
                }
                drop(traffic);
                Some(side)
            }
            Err(_) => None,
        };
        // One refusal must leave nothing broken behind.
        self.testbed.run_for(AFTERMATH);
        if !has_failed() {
            let side = side.unwrap_or_else(|| Side::new(self.victim()).unwrap());
            traffic::assert_works(&self.testbed, [&self.peer, &side], &self.dice);
        }
        Some("reported by the traffic")
    }
}

#[track_caller]
fn assert_is_the_fault(error: &Error) {
    use Error::{Exhausted, Firmware};
    let is_it = matches!(
        error,
        Exhausted(Resource::DmaMemory)
            | Firmware {
                status: INTERNAL_ERROR,
                ..
            }
    );
    assert!(is_it, "{error}");
}
