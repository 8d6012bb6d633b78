//! Real threads share two stacks and one completion queue, and one of them detaches an adapter.
//!
//! The seed decides the chips and each thread's steps. The machine decides how those interleave, so a
//! failure may take a few runs to come back.

mod commons;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use futures_lite::future::or;
use ibtl_core::Error;
use ibtl_core::sync::Watched;
use ibtl_sim::{CardFault, Chip, Signalling, Testbed};
use ibtl_tests::Heap;

use crate::dice::Dice;
use crate::runner::{Campaign, Totals};
use crate::traffic::{self, Kind, Side, Traffic};
use commons::Commons;

/// The other node has the subnet manager.
const VICTIM: usize = 1;
const THREADS: usize = 4;
/// Of all the threads together.
const STEPS: usize = 400;
/// About one step in so many is some traffic of the other campaigns'.
const STEPS_PER_TRAFFIC: usize = 12;

#[test]
fn campaign() {
    let campaign = Campaign {
        name: "threads",
        seeds: || (0..200).collect(),
        // That gives each chip each ending.
        quick_stride: 51,
        exercises: &[
            "connections",
            "requests: RPC",
            "shared CQ: handler calls",
            "shared CQ: messages",
            "shared CQ: queue pairs destroyed",
            "shared CQ: steps that met the detach",
        ],
        // Threads free each other's memory, so one thread's count says nothing of leaks.
        case: |seed, totals| Heap::overlook(|| case(seed, totals)),
    };
    campaign.run();
}

struct Run<'a> {
    testbed: &'a Testbed,
    sides: &'a [Side],
    commons: Commons,
    totals: &'a Totals,
    steps: AtomicUsize,
    /// The step that is the detach.
    fatal_step: usize,
    /// The card fails just before, so that deferred work stops it at the same time.
    card_fails: bool,
    is_detached: Watched<bool>,
}

fn case(seed: u64, totals: &Totals) {
    let dice = Dice::new(seed);
    let chips = [
        dice.pick(Chip::ONE_PER_DRIVER),
        Chip::ALL[seed as usize % Chip::ALL.len()],
    ];
    let signalling = dice.pick(Signalling::ALL);
    let testbed = traffic::testbed(seed, &chips, signalling);
    let sides = Side::of_each(&testbed);
    let run = Run {
        testbed: &testbed,
        sides: &sides,
        commons: Commons::new(testbed.node(VICTIM)),
        totals,
        steps: AtomicUsize::new(0),
        fatal_step: STEPS / 2 + dice.below(STEPS / 3),
        card_fails: seed / 2 % 2 == 1,
        is_detached: Watched::new(testbed.node(0).framework(), false),
    };
    testbed.threaded(|| {
        thread::scope(|scope| {
            for dice in [(); THREADS].map(|()| dice.fork()) {
                let run = &run;
                scope.spawn(move || run.work(dice));
            }
            testbed.block_on(run.commons.collect_to_the_end());
        });
    });
    run.finish();
    traffic::finish(testbed, sides);
}

impl Run<'_> {
    fn finish(self) {
        self.commons.close(self.totals);
    }

    fn work(&self, dice: Dice) {
        loop {
            match self.steps.fetch_add(1, Ordering::Relaxed) {
                STEPS.. => return,
                step if step == self.fatal_step => self.detach(),
                _ if dice.one_in(STEPS_PER_TRAFFIC) => self.traffic(dice.fork()),
                _ => self.commons.step(&dice),
            }
        }
    }

    fn traffic(&self, dice: Dice) {
        let kind = dice.pick(&[
            Kind::Reliable,
            Kind::Shared,
            Kind::Calls,
            Kind::Calls,
            Kind::Transactions,
            Kind::Control,
        ]);
        let [near, far] = match kind {
            // A card that is well may not be detached while a connection of its own is in timewait.
            Kind::Reliable | Kind::Shared if !self.card_fails => [0, 0],
            _ => dice.pick(&[[0, VICTIM], [VICTIM, 0]]),
        };
        let traffic = Traffic {
            kind,
            near: &self.sides[near],
            far: &self.sides[far],
            size: 1,
            dice,
            totals: self.totals,
        };
        // Time limits are in real time here, so a busy machine can cause trouble at any step. After
        // the detach, the survivor's requests are dropped, since they would wait those limits out.
        self.testbed.block_on(or(
            async { _ = traffic.run().await },
            self.is_detached.wait(|&mut it| it.then_some(())),
        ));
    }

    fn detach(&self) {
        let victim = self.testbed.node(VICTIM);
        self.commons.expect_errors();
        if self.card_fails {
            victim.inject(CardFault::Catastrophe);
        }
        let since = self.testbed.now();
        while let Err(error) = victim.detach() {
            let waited = self.testbed.now() - since;
            assert!(matches!(error, Error::InUse(_)) && waited < traffic::AFTERMATH);
            self.testbed.run_for(Duration::from_millis(10));
        }
        self.is_detached.update(|it| *it = true);
    }
}
