//! A card misbehaves at a random moment, in the middle of every kind of traffic.
//!
//! The seed's remainders choose the fault and the chip, so that any 36 seeds in a row have each pair.

mod strike;
mod witness;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_lite::future::zip;
use ibtl_core::Error;
use ibtl_sim::{CardFault, Chip, Signalling, Testbed};
use ibtl_wire::packet::Packet;

use crate::dice::Dice;
use crate::obituaries::Obituaries;
use crate::runner::{Campaign, Totals};
use crate::traffic::{self, AFTERMATH, Side, Traffic};
use strike::{Fault, Harm, Strike};

/// The other node has the subnet manager.
const VICTIM: usize = 1;

#[test]
fn campaign() {
    let campaign = Campaign {
        name: "device",
        seeds: || (0..3600).collect(),
        quick_stride: 301,
        exercises: const { &names() },
        case,
    };
    campaign.run();
}

const fn names() -> [&'static str; Fault::ALL.len()] {
    let (mut names, mut index) = ([""; _], 0);
    while index < names.len() {
        names[index] = Fault::ALL[index].1;
        index += 1;
    }
    names
}

fn case(seed: u64, totals: &Totals) {
    let (dice, index) = (Dice::new(seed), seed as usize);
    let (fault, name) = Fault::ALL[index % Fault::ALL.len()];
    let chips = [
        dice.pick(Chip::ONE_PER_DRIVER),
        Chip::ALL[index / Fault::ALL.len() % Chip::ALL.len()],
    ];
    let signalling = dice.pick(&[Signalling::Msix, Signalling::Intx]);
    let mut testbed = traffic::testbed(seed, &chips, signalling);
    let mut sides = Side::of_each(&testbed);
    totals.add(name, 1);

    let obituaries = Obituaries::of(testbed.node(VICTIM));
    let strike = Strike::prepare(&testbed, fault, dice.fork(), watch_qpns(&testbed));
    let traffic = Traffic::of_every_kind([&sides[0], &sides[VICTIM]], 3, &dice, totals);
    let (troubles, ()) = testbed.block_on(zip(traffic::troubles_of(&traffic), strike.land()));
    testbed.run_for(AFTERMATH);
    let told = obituaries.read();
    match fault.harm() {
        Harm::None => assert!(
            troubles.is_empty() && told.is_empty(),
            "{troubles:?} {told:?}"
        ),
        Harm::Queue => assert_eq!(told, []),
        Harm::Adapter(cause) => assert_eq!(told, [Error::AdapterFailed { cause }]),
    }
    strike.clear_up();
    drop((traffic, obituaries));

    sides.truncate(VICTIM);
    testbed.reattach(VICTIM).unwrap();
    sides.push(Side::new(testbed.node(VICTIM)).unwrap());
    testbed.run_for(AFTERMATH);
    traffic::assert_works(&testbed, [&sides[0], &sides[VICTIM]], &dice);
    traffic::finish(testbed, sides);
}

/// The victim's queue pair that the latest packet was for, whichever layer owns it.
fn watch_qpns(testbed: &Testbed) -> Arc<AtomicU32> {
    let (latest, lid) = (Arc::new(AtomicU32::new(1)), testbed.node(VICTIM).lid(1));
    let shared = latest.clone();
    testbed.fabric().set_filter(move |bytes| {
        let headers = *Packet::parse(bytes).unwrap().headers();
        if headers.lrh.destination == lid {
            shared.store(headers.bth.destination.get(), Ordering::Relaxed);
        }
        true
    });
    latest
}

#[test]
fn each_chip_is_recovered_from_an_overrun_of_its_event_queue() {
    let first = Fault::ALL.iter().position(|it| it.0 == Fault::EqOverrun);
    for seed in (first.unwrap()..)
        .step_by(Fault::ALL.len())
        .take(Chip::ALL.len())
    {
        case(seed as u64, &Totals::new());
    }
}

#[test]
fn a_flood_of_events_does_not_hide_a_catastrophe() {
    for &chip in Chip::ONE_PER_DRIVER {
        let testbed = Testbed::builder().unmanaged().build([chip]).unwrap();
        let (node, obituaries) = (testbed.node(0), Obituaries::of(testbed.node(0)));
        // More than one run of deferred work takes, and fewer than the queue holds.
        (0..3000).for_each(|_| node.inject(CardFault::WildEvent));
        node.inject(CardFault::Catastrophe);
        node.framework().run_deferred();
        let cause = "the card reported a catastrophic internal error";
        assert_eq!(obituaries.read(), [Error::AdapterFailed { cause }]);
    }
}
