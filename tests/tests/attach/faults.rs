//! Cards and hosts that fail.

use std::time::Duration;

use ibtl_ci::driver::{Adapter, Event};
use ibtl_ci::{Error, PAGE_SIZE, Resource};
use ibtl_sim::{CardFault, Chip, Profile, Signalling};

use crate::rig::{INTERNAL_ERROR, Rig, on_each_card, register};

/// Keeps the runs that attach once for each point of failure short.
fn small() -> Profile {
    Profile::default().qps(8).cqs(8).srqs(8).multicast_groups(1)
}

fn failures(rig: &Rig, adapter: &dyn Adapter) -> Vec<Error> {
    let failure = |event| match event {
        Event::Fatal(error) => Some(error),
        _ => None,
    };
    rig.events(adapter)
        .into_iter()
        .filter_map(failure)
        .collect()
}

#[test]
fn a_command_that_takes_five_seconds_succeeds() {
    on_each_card(|rig| {
        let five_seconds = CardFault::SlowCommand(Duration::from_secs(5));
        let adapter = rig.attach();
        rig.inject(five_seconds);
        let (port, time) = rig.timed(|| adapter.query_port(1));
        assert_eq!((port.is_ok(), time.as_secs()), (true, 5));

        // The teardown's commands are polled.
        rig.inject(five_seconds);
        let ((), time) = rig.timed(|| rig.shut_down(&*adapter));
        assert_eq!(time.as_secs(), 5 + u64::from(rig.is_hermon()));
    });
}

#[test]
fn a_hung_command_fails_the_card_and_nothing_is_freed_before_the_reset() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let (pd, memory) = (
            adapter.allocate_pd().unwrap(),
            adapter.allocate_dma(PAGE_SIZE).unwrap(),
        );
        let pages = rig.host.live_pages();
        rig.inject(CardFault::HungCommand);
        let (region, time) = rig.timed(|| register(&*adapter, pd, &*memory, 4096));
        assert!(matches!(region, Err(Error::TimedOut { .. })) && time.as_secs() == 60);
        // On Hermon the command is MAP_ICM, whose pages the card may yet take.
        assert_eq!(rig.host.live_pages() > pages, rig.is_hermon());

        let cause = "a firmware command timed out";
        let failed = Error::AdapterFailed { cause };
        assert_eq!(
            rig.timed(|| adapter.query_port(1)),
            (Err(failed), Duration::ZERO)
        );
        assert_eq!(failures(rig, &*adapter), [failed]);
        assert_eq!(failures(rig, &*adapter), []);
        drop(memory);
        rig.shut_down(&*adapter);
        rig.attach().query_port(1).unwrap();
    });
}

#[test]
fn a_command_that_hangs_in_the_teardown_leads_to_a_reset() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        rig.inject(CardFault::HungCommand);
        rig.shut_down(&*adapter);
        rig.attach().query_port(1).unwrap();
    });
}

#[test]
fn a_catastrophic_error_is_found_by_deferred_work_and_by_a_waiter() {
    on_each_card(|rig| {
        for waiter_first in [false, true] {
            let adapter = rig.attach();
            rig.inject(CardFault::Catastrophe);
            if waiter_first {
                let (port, time) = rig.timed(|| adapter.query_port(1));
                assert!(matches!(port, Err(Error::AdapterFailed { .. })) && time.as_secs() == 0);
            }
            let reported = failures(rig, &*adapter);
            assert_eq!(reported, [adapter.query_port(1).unwrap_err()]);
            assert!(reported[0].to_string().contains("catastrophic"));
            rig.shut_down(&*adapter);
        }
    });
}

#[test]
fn a_card_that_vanishes_cannot_be_proved_quiet_so_its_memory_is_leaked() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let pages = rig.host.live_pages();
        rig.inject(CardFault::Vanish);
        let cause = "the card has left the bus";
        let gone = Error::AdapterFailed { cause };
        assert_eq!(adapter.query_port(1), Err(gone));
        assert_eq!(failures(rig, &*adapter), [gone]);
        assert_eq!([adapter.shut_down(), adapter.shut_down()], [Err(gone); 2]);
        drop(adapter);
        assert_eq!(rig.host.live_pages(), pages);
    });
}

#[test]
fn an_attach_survives_the_failure_of_each_allocation() {
    on_each_card(|rig| {
        drop(rig.attach_with(&small()).unwrap());
        for successes in 0..rig.host.allocations() {
            rig.host.fail_allocation_after(successes);
            let error = rig.attach_with(&small()).err();
            assert_eq!(error, Some(Error::Exhausted(Resource::DmaMemory)));
            assert_eq!(rig.host.live_pages(), 0);
        }
        rig.attach().query_port(1).unwrap();
    });
}

#[test]
fn an_attach_and_a_teardown_survive_the_failure_of_each_command() {
    on_each_card(|rig| {
        let adapter = rig.attach_with(&small()).unwrap();
        let attaching = adapter.counters().commands as u32;
        rig.shut_down(&*adapter);
        let closing = adapter.counters().commands as u32 - attaching;

        for after in 0..attaching {
            rig.fail_command(after);
            let error = rig.attach_with(&small()).err();
            assert!(
                matches!(
                    error,
                    Some(Error::Firmware {
                        status: INTERNAL_ERROR,
                        ..
                    })
                ),
                "{after}: {error:?}"
            );
            assert_eq!(rig.host.live_pages(), 0);
        }
        for after in 0..closing {
            let adapter = rig.attach_with(&small()).unwrap();
            let refused = adapter.counters().failed_commands;
            rig.fail_command(after);
            rig.shut_down(&*adapter);
            assert_eq!(adapter.counters().failed_commands, refused + 1);
        }
    });
}

#[test]
fn a_registration_that_fails_at_any_command_leaves_nothing_behind() {
    on_each_card(|rig| {
        // There is room for one such region, and one key.
        let adapter = rig.attach_with(&small().keys(1).pages(8192)).unwrap();
        let (pd, memory) = (
            adapter.allocate_pd().unwrap(),
            adapter.allocate_dma(PAGE_SIZE).unwrap(),
        );
        let pages = rig.host.live_pages();
        let region = (0..100).find_map(|after| {
            assert_eq!(rig.host.live_pages(), pages);
            rig.fail_command(after);
            register(&*adapter, pd, &*memory, 4096).ok()
        });

        // The fault that no step of the registration met is still to come.
        let region = region.unwrap();
        assert!(matches!(
            region.destroy(),
            Err(Error::Firmware {
                command: "HW2SW_MPT",
                ..
            })
        ));
        region.destroy().unwrap();
        assert_eq!(rig.host.live_pages(), pages);
    });
}

#[test]
fn hermon_attaches_when_its_firmware_will_not_change_the_page_size() {
    const BAD_PARAMETER: u8 = 3;
    let rig = Rig::new(Chip::Hermon, Signalling::Msix, 0);
    let refusing = |after| {
        let status = BAD_PARAMETER;
        rig.inject(CardFault::FailedCommand { after, status });
        match rig.attach_with(&small()) {
            Err(Error::Firmware { command, .. }) => Some(command),
            attached => attached.map(|_| None).unwrap(),
        }
    };
    let run_firmware = (0..100).find(|&after| refusing(after) == Some("RUN_FW"));
    assert_eq!(
        [1, 2].map(|later| refusing(run_firmware.unwrap() + later)),
        [None, Some("QUERY_DEV_CAP")]
    );
}
