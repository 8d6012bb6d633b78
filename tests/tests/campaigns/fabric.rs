//! Random traffic between two or three nodes, on a fabric that harms it in every way.

use std::time::Duration;

use futures_lite::future::or;
use ibtl_core::Status;
use ibtl_sim::{Chip, Counters, Faults, Signalling};
use ibtl_wire::packet::{Packet, seal};

use crate::dice::Dice;
use crate::runner::{Campaign, Totals};
use crate::traffic::{self, AFTERMATH, Kind, Side, Traffic, Trouble};

/// Each has faults of its own.
const STORMS: usize = 3;
const AT_ONCE: usize = 5;

#[test]
fn campaign() {
    let campaign = Campaign {
        name: "fabric",
        seeds: || (0..10_000).collect(),
        quick_stride: 3334,
        exercises: &[
            "errors: work requests",
            "faults: corrupted",
            "faults: delayed",
            "faults: dropped",
            "faults: duplicated",
            "faults: link flaps",
            "faults: partitions",
            "faults: reordered",
            "requests: MAD",
            "requests: RC",
            "requests: RPC",
            "requests: SA and ARP",
            "requests: UC",
            "requests: UD",
        ],
        case,
    };
    campaign.run();
}

fn case(seed: u64, totals: &Totals) {
    let dice = Dice::new(seed);
    let chips = [Chip::Hermon, Chip::Hermon, Chip::Tavor, Chip::Arbel];
    let chips = Vec::from_iter((0..dice.pick(&[2, 2, 3])).map(|_| dice.pick(&chips)));
    let builder = traffic::builder(seed, dice.pick(&[Signalling::Msix, Signalling::Intx]));
    let testbed = builder.sweep_every(AFTERMATH).build(chips).unwrap();
    let sides = Side::of_each(&testbed);
    let two_sides = || {
        let near = dice.below(sides.len());
        [near, near + 1 + dice.below(sides.len() - 1)].map(|index| &sides[index % sides.len()])
    };
    for _ in 0..STORMS {
        testbed.fabric().set_faults(storm(&dice));
        let traffic = [(); AT_ONCE].map(|()| {
            let [near, far] = two_sides();
            let (kind, size) = (dice.pick(&Kind::ALL), 1 + dice.below(10));
            Traffic {
                kind,
                near,
                far,
                size,
                dice: dice.fork(),
                totals,
            }
        });
        for (kind, trouble) in testbed.block_on(traffic::troubles_of(&traffic)) {
            assert!(is_the_fabrics_doing(&trouble), "{kind:?}: {trouble:?}");
            assert!(
                has_done_harm(&testbed.fabric().counters(), kind),
                "{kind:?}: {trouble:?}"
            );
        }
    }

    testbed.fabric().set_faults(Faults::default());
    let counters = testbed.fabric().counters();
    for (name, count) in [
        ("packets", counters.packets),
        ("packets sent again", counters.retransmissions),
        ("faults: dropped", counters.dropped),
        ("faults: duplicated", counters.duplicated),
        ("faults: reordered", counters.reordered),
        ("faults: corrupted", counters.corrupted),
        ("faults: delayed", counters.delayed),
        ("faults: link flaps", counters.flaps),
        ("faults: partitions", counters.partitions),
    ] {
        totals.add(name, count);
    }
    testbed.run_for(AFTERMATH);
    testbed.sweep().unwrap();
    traffic::assert_works(&testbed, two_sides(), &dice);
    traffic::finish(testbed, sides);
}

/// Each fault is absent from about half the storms. An outage may be far shorter than the retries of
/// a connection, or longer.
fn storm(dice: &Dice) -> Faults {
    let chance = |most: f64| most * dice.pick(&[0.0, 0.0, 0.0, 0.05, 0.3, 1.0]);
    let outage = || dice.time(&[200, 50_000, 3_000_000]) + Duration::from_micros(10);
    Faults::default()
        .loss(chance(0.2))
        .duplicate(chance(0.3))
        .reorder(chance(0.3))
        .corrupt(chance(0.1))
        .delay(chance(0.05), dice.time(&[100, 200_000]))
        .flap(chance(0.01), outage())
        .partition(chance(0.01), outage())
}

/// Whether anything has happened that could excuse an error. A duplicate excuses none, but for UC,
/// which takes it for a gap.
fn has_done_harm(faults: &Counters, kind: Kind) -> bool {
    let lost = faults.dropped + faults.corrupted + faults.flaps + faults.partitions;
    lost + faults.reordered + faults.delayed > 0
        || kind == Kind::Unreliable && faults.duplicated > 0
}

/// Whether silence explains it. No fault of the fabric may pass for a peer's or a caller's mistake.
fn is_the_fabrics_doing(trouble: &Trouble) -> bool {
    let of_status = |status| matches!(status, Status::RetryExceeded | Status::Flushed);
    let of_management = |error| {
        use ibmf::Error::*;
        use ibmf::mad::RmppStatus as Rmpp;
        matches!(
            error,
            TimedOut
                | NoManager
                | NoRecords
                | InvalidGid
                | Unresolved
                | Aborted(Rmpp::TOO_MANY_RETRIES | Rmpp::TOO_LONG)
        )
    };
    let of_connection = |error: &ibcm::Error| {
        use ibcm::Error::*;
        use ibcm::RejectReason as Reason;
        match *error {
            Management(error) => of_management(error),
            Rejected { reason, .. } => matches!(reason, Reason::TIMEOUT | Reason::INVALID_ID),
            _ => matches!(error, TimedOut | NoActivePort | Disconnected),
        }
    };
    match trouble {
        Trouble::Verb(_) => false,
        Trouble::Request(status) | Trouble::Call(rpcib::Error::Broken(status)) => {
            of_status(*status)
        }
        Trouble::Management(error) => of_management(*error),
        Trouble::Connection(error)
        | Trouble::Call(rpcib::Error::Connect(error) | rpcib::Error::Disconnected(error)) => {
            of_connection(error)
        }
        Trouble::Call(error) => matches!(error, rpcib::Error::TimedOut | rpcib::Error::Stalled),
        Trouble::Lost => true,
    }
}

/// Runs one kind of traffic through a fabric that changes a byte of each long payload and mends both
/// CRCs, which nothing in the stack can notice.
fn tamper_with(kind: Kind) {
    let testbed = traffic::testbed(0, Chip::ONE_PER_DRIVER, Signalling::Msix);
    let (sides, totals) = (Side::of_each(&testbed), Totals::new());
    let (to_tamperer, held) = std::sync::mpsc::channel();
    let ports = [0, 1].map(|it| {
        (
            testbed.node(it).lid(1),
            testbed.node(it).host().card().port(1),
        )
    });
    testbed.fabric().set_filter(move |bytes| {
        let packet = Packet::parse(bytes).unwrap();
        let (payload, source) = (packet.payload(), packet.headers().lrh.source);
        let is_ours = packet.headers().bth.destination.get() > 1 || payload[1] == 0x32;
        if is_ours && payload.len() >= 256 {
            let (mut forged, place) = (bytes.to_vec(), bytes.len() - 20);
            forged[place] ^= source.get() as u8;
            seal(&mut forged);
            let from = ports.iter().find(|port| port.0 == source).unwrap().1;
            return to_tamperer.send((from, forged)).is_err();
        }
        true
    });
    let tamper = async {
        loop {
            testbed
                .node(0)
                .framework()
                .sleep(Duration::from_micros(20))
                .await;
            held.try_iter()
                .for_each(|(from, packet)| testbed.fabric().inject(from, packet));
        }
    };
    let (near, far, dice) = (&sides[0], &sides[1], Dice::new(0));
    let traffic = Traffic {
        kind,
        near,
        far,
        size: 6,
        dice,
        totals: &totals,
    };
    let _ = testbed.block_on(or(traffic.run(), tamper));
}

#[test]
#[should_panic(expected = "value: Wrong")]
fn a_changed_byte_of_rc_fails_the_campaign() {
    tamper_with(Kind::Reliable);
}

#[test]
#[should_panic(expected = "== messages[index]")]
fn a_changed_byte_of_a_datagram_fails_the_campaign() {
    tamper_with(Kind::Datagrams);
}

#[test]
#[should_panic(expected = "a response differs")]
fn a_changed_byte_of_a_mad_fails_the_campaign() {
    tamper_with(Kind::Transactions);
}

#[test]
#[should_panic(expected = "the results differ")]
fn a_changed_byte_of_a_call_fails_the_campaign() {
    tamper_with(Kind::Calls);
}
