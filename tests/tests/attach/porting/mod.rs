//! The host check passes good hosts, and names each contract that a bad one breaks.

mod flawed;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ibtl_check::{Breach, check_host, check_transfers};
use ibtl_ci::sync::sleep;
use ibtl_ci::{Error, Features, Host};
use ibtl_core::{Framework, Hca};
use ibtl_sim::{CardFault, Chip, Profile, Signalling};

use crate::rig::{Rig, attach, on_each_card};
use flawed::{Flaw, Flawed};

fn bring_up(rig: &Rig, flaw: Flaw) -> Result<Hca, Breach> {
    let host = Flawed::new(&rig.host, flaw);
    let framework = match flaw {
        Flaw::FrameworkHasAnotherClock => Framework::new(rig.host.clone()),
        _ => Framework::new(host.clone()),
    };
    check_host(&*host, || {
        let hca = framework.attach(attach(rig.host.chip(), host.clone(), &Profile::default())?)?;
        let (target, is_masked) = (
            hca.clone(),
            AtomicBool::new(flaw == Flaw::InterruptNotRouted),
        );
        rig.host.set_interrupt_handler(move || {
            if !is_masked.fetch_or(flaw == Flaw::InterruptNeverEnded, Relaxed) {
                target.interrupt();
            }
        });
        Ok(hca)
    })
}

fn check(rig: &Rig, flaw: Flaw) -> Result<(), Breach> {
    let hca = bring_up(rig, flaw)?;
    sleep(&*rig.host, Duration::from_millis(100));
    let checked = check_transfers(&hca, 1);
    hca.detach().unwrap();
    checked
}

/// Each flaw must be laid to `method`, by a message with the given words.
#[track_caller]
fn assert_named(chips: &[Chip], method: &str, flaws: &[(Flaw, &str)]) {
    for (&chip, &(flaw, words)) in chips
        .iter()
        .flat_map(|chip| flaws.iter().map(move |it| (chip, it)))
    {
        let rig = Rig::new(chip, Signalling::Msix, 0);
        let checked = check(&rig, flaw);
        // A broken host makes the driver break the card's rules.
        rig.host.take_violations();
        rig.host.fabric().lock().take_violations();
        let is_named = |it: &Breach| it.method() == method && it.to_string().contains(words);
        assert!(
            checked.as_ref().is_err_and(is_named),
            "{flaw:?} on {chip}: {checked:?}"
        );
    }
}

const BOTH: &[Chip] = &[Chip::Hermon, Chip::Tavor];
/// For flaws that are found before the driver runs, or that only Hermon shows.
const HERMON: &[Chip] = &[Chip::Hermon];

#[test]
fn good_hosts_pass_break_no_rule_and_get_all_memory_back() {
    for &chip in Chip::ALL {
        let plain = Signalling::ALL
            .iter()
            .map(|&signalling| (signalling, Flaw::None));
        let odd = [Flaw::Minimal, Flaw::CoarseClock].map(|flaw| (Signalling::Msix, flaw));
        for (signalling, flaw) in plain.chain(odd) {
            let rig = Rig::new(chip, signalling, 0);
            assert_eq!(check(&rig, flaw), Ok(()), "{signalling:?}, {flaw:?}");
            assert_eq!(rig.host.live_pages(), 0);
        }
    }
}

#[test]
fn the_host_check_needs_no_cable_and_the_transfers_say_that_they_do() {
    on_each_card(|rig| {
        (rig.host.fabric().lock()).set_link(rig.host.card().port(1), false);
        let breach = check(rig, Flaw::None).unwrap_err().to_string();
        assert_eq!(
            breach,
            "check_transfers: port 1 is not Active, so nothing was checked"
        );
    });
}

#[test]
fn a_host_that_maps_no_heap_offers_no_adopted_memory() {
    on_each_card(|rig| {
        let hca = bring_up(rig, Flaw::Minimal).unwrap();
        let unsupported = Error::Unsupported(Features::ADOPTED_MEMORY);
        assert_eq!(hca.adopt(vec![0; 8]).unwrap_err().error, unsupported);
        hca.detach().unwrap();
    });
}

#[test]
fn broken_configuration_space_is_named() {
    let reads = [
        (Flaw::NoDevice, "0xffffffff"),
        (Flaw::ConfigSwapped, "swapped"),
        (Flaw::ConfigOffsetIgnored, "offsets"),
    ];
    assert_named(HERMON, "Host::read_config", &reads);
    let writes = [Flaw::ConfigWriteLost, Flaw::ConfigWriteSwapped];
    assert_named(
        HERMON,
        "Host::write_config",
        &writes.map(|it| (it, "command register")),
    );
    assert_named(
        HERMON,
        "Host::read_bridge_config",
        &[(Flaw::BridgeIsTheFunction, "header")],
    );
    assert_named(
        BOTH,
        "Host::bar_len",
        &[(Flaw::BarLenHalved, "0x80000 for BAR 0")],
    );
}

#[test]
fn broken_mappings_and_registers_are_named() {
    let mappings = [
        (Flaw::BarUnassigned, "BAR 2 has not been assigned"),
        (Flaw::MappingRefused, "as Uncached"),
        (Flaw::WriteCombiningRefused, "as WriteCombining"),
        (Flaw::MappingUnaligned, "start on a page"),
        (Flaw::MappingOffsetIgnored, "two offsets"),
        (Flaw::MappingBarIgnored, "two BARs"),
        (Flaw::MappingOfNothing, "all ones"),
        (Flaw::MappingLengthIgnored, "disagree"),
        (Flaw::MappingOfRam, "timed out"),
    ];
    assert_named(BOTH, "Host::map_bar", &mappings);
    assert_named(
        HERMON,
        "Host::read_register",
        &[(Flaw::RegistersSwapped, "swaps")],
    );
    assert_named(
        HERMON,
        "Host::write_register",
        &[(Flaw::RegisterWriteLost, "after a write")],
    );
}

#[test]
fn lost_doorbells_are_named() {
    assert_named(HERMON, "Host::ring64", &[(Flaw::Ring64Lost, "arms")]);
    assert_named(
        HERMON,
        "Host::write_block",
        &[(Flaw::BlockLost, "did not run")],
    );
    assert_named(
        BOTH,
        "Host::ring32 or Host::ring64",
        &[(Flaw::SendDoorbellLost, "did not run")],
    );
}

#[test]
fn broken_dma_memory_is_named() {
    let allocations = [
        (Flaw::DmaRefused, "refuses 4096"),
        (Flaw::DmaShort, "4096 bytes for 12288"),
        (Flaw::DmaLong, "16384 bytes for 12288"),
        (Flaw::DmaUnaligned, "start on a page"),
        (Flaw::DmaOverlaps, "overlap"),
        (Flaw::DmaLengthWraps, "grants"),
    ];
    assert_named(HERMON, "Host::allocate_dma", &allocations);
    assert_named(
        HERMON,
        "DmaMemory::bytes",
        &[(Flaw::BytesChange, "changes")],
    );
    let addresses = [
        (Flaw::BusChanges, "changes"),
        (Flaw::BusOffsetDropped, "not contiguous"),
        (Flaw::BusPageRepeated, "two pages"),
        (Flaw::BusCutTo32Bits, "driver's error"),
        // Which access first meets a gap depends on where the simulator puts the pages.
        (Flaw::BusAssumedContiguous, "error"),
        (Flaw::BusPageMisplaced, "byte 8192"),
    ];
    assert_named(BOTH, "DmaMemory::bus_address", &addresses);
    let mappings = [
        (Flaw::HeapRefused, "refuses"),
        (Flaw::HeapBounced, "another range"),
        (Flaw::HeapOffsetDropped, "into its page"),
        (Flaw::HeapPageMisplaced, "is wrong"),
    ];
    assert_named(BOTH, "Host::map_dma", &mappings);
}

#[test]
fn broken_clocks_waits_and_hooks_are_named() {
    let clocks = [
        (Flaw::ClockStands, "stands"),
        (Flaw::ClockRunsBack, "went back"),
        (Flaw::FrameworkHasAnotherClock, "framework's clock"),
    ];
    assert_named(HERMON, "Scheduler::now", &clocks);
    let waits = [
        (Flaw::DeadlineIgnored, "2ms ahead"),
        (Flaw::DeadlineTakenForLength, "2ms ahead"),
        (Flaw::PastDeadlineSleeps, "0ns ahead"),
        (Flaw::WordIgnored, "already changed"),
    ];
    assert_named(HERMON, "Scheduler::wait", &waits);
    assert_named(
        BOTH,
        "Scheduler::wake",
        &[(Flaw::WakeLost, "ran to their deadline")],
    );
    assert_named(
        HERMON,
        "Scheduler::current_thread",
        &[(Flaw::ThreadNumberChanges, "several")],
    );
    assert_named(
        HERMON,
        "Scheduler::enable_preemption",
        &[(Flaw::PreemptionDoesNotNest, "nested")],
    );
}

#[test]
fn broken_interrupts_are_named() {
    let flaws = [
        (Flaw::InterruptsChange, "changes"),
        (Flaw::MessageAddressUnaligned, "0x41"),
        (Flaw::InterruptNotRouted, "no interrupt reaches"),
        (Flaw::InterruptNeverEnded, "have stopped"),
    ];
    assert_named(BOTH, "Host::interrupts", &flaws);
}

#[test]
fn a_card_that_cannot_be_reset_is_no_longer_a_bus_master() {
    on_each_card(|rig| {
        let is_bus_master = || rig.host.read_config(0x04) & 1 << 2 != 0;
        let host = Flawed::new(&rig.host, Flaw::StuckCard);
        let adapter = attach(rig.host.chip(), host.clone(), &Profile::default()).unwrap();
        let pages = rig.host.live_pages();
        assert!(is_bus_master());
        rig.inject(CardFault::Catastrophe);
        adapter.query_port(1).unwrap_err();
        host.stuck.store(true, Relaxed);
        assert!(matches!(adapter.shut_down(), Err(Error::TimedOut { .. })));
        assert!(!is_bus_master());
        assert_eq!(rig.host.live_pages(), pages);
    });
}
