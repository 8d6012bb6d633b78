//! Attaching and shutting down a card that works.

use std::sync::Arc;
use std::time::Duration;

use hermon_driver::Hermon;
use ibtl_ci::driver::Adapter;
use ibtl_ci::{Error, Features, PAGE_SIZE};
use ibtl_sim::{Chip, Profile, Signalling, Testbed};
use tavor_driver::Tavor;

use crate::altered::Altered;
use crate::rig::{Rig, attach, on_each_card, register};

#[test]
fn a_teardown_returns_every_page_without_a_reset_whatever_the_firmware_reserves() {
    for (&chip, seed) in Chip::ALL
        .iter()
        .flat_map(|chip| (0..8).map(move |n| (chip, n)))
    {
        let rig = Rig::new(chip, Signalling::Msix, seed);
        let adapter = rig.attach();
        assert_ne!(rig.host.live_pages(), 0);
        let ((), time) = rig.timed(|| rig.shut_down(&*adapter));
        // A reset takes a second, and so does giving up Hermon's ownership.
        assert_eq!(time.as_secs(), u64::from(rig.is_hermon()));
    }
}

#[test]
fn only_hermons_firmware_demands_host_memory() {
    on_each_card(|rig| {
        // The model asks for 9 to 40 pages, and for 1 to 7 auxiliary ones.
        let expected = if rig.is_hermon() { 10..=47 } else { 0..=0 };
        let pages = rig.attach().info().firmware_memory / PAGE_SIZE;
        assert!(expected.contains(&pages), "{pages}");
    });
}

#[test]
fn a_card_attaches_again_after_a_shut_down_and_after_a_drop() {
    on_each_card(|rig| {
        let first = rig.attach();
        rig.shut_down(&*first);
        assert_eq!(rig.attach().info(), first.info());
        assert_eq!(rig.host.live_pages(), 0);
        assert_eq!(rig.attach().info(), first.info());
    });
}

#[test]
fn one_testbed_holds_both_chips_and_attaches_each_again() {
    let mut testbed = Testbed::builder()
        .unmanaged()
        .build([Chip::Hermon, Chip::Tavor])
        .unwrap();
    for node in 0..2 {
        let guid = testbed.node(node).hca().guid();
        testbed.reattach(node).unwrap();
        assert_eq!(testbed.node(node).hca().guid(), guid);
    }
    testbed.finish().unwrap();
}

#[test]
fn a_hermon_that_another_driver_owns_is_left_alone() {
    let rig = Rig::new(Chip::Hermon, Signalling::Msix, 0);
    let owner = rig.attach();
    let cause = "another driver owns it";
    let second = rig.attach_with(&Profile::default());
    assert_eq!(second.err(), Some(Error::UnusableDevice { cause }));
    owner.query_port(1).unwrap();
}

#[test]
fn each_driver_lists_its_ids_and_refuses_the_others_by_name() {
    for device in [
        0x6340, 0x634a, 0x6354, 0x6732, 0x673c, 0x6746, 0x1003, 0x1007,
    ] {
        assert!(Hermon::takes(0x15b3, device) && !Tavor::takes(0x15b3, device));
    }
    for (vendor, device) in [(0x15b3, 0x5a44), (0x15b3, 0x6278), (0x1867, 0x5a44)] {
        assert!(Tavor::takes(vendor, device) && !Hermon::takes(vendor, device));
    }
    for (driver, id, message) in [
        (
            Chip::Hermon,
            0x5a44_15b3,
            "hermon driver does not take PCI device 15b3:5a44 (an InfiniHost, which the tavor driver takes)",
        ),
        (
            Chip::Hermon,
            0x1004_15b3,
            "15b3:1004 (a ConnectX virtual function)",
        ),
        (
            Chip::Hermon,
            0x1003_8086,
            "8086:1003 (not a Mellanox device)",
        ),
        (
            Chip::Tavor,
            0x1003_15b3,
            "15b3:1003 (a ConnectX, which the hermon driver takes)",
        ),
        (
            Chip::Tavor,
            0x6282_15b3,
            "15b3:6282 (a memory-free InfiniHost III)",
        ),
        (Chip::Tavor, 0xffff_ffff, "ffff:ffff (no device answers)"),
    ] {
        let rig = Rig::new(driver, Signalling::Msix, 0);
        let host = Altered::new(&rig, |host| host.id = Some(id));
        let error = attach(driver, host, &Profile::default()).err().unwrap();
        assert!(error.to_string().ends_with(message), "{error}");
        assert_eq!(rig.host.allocations(), 0);
    }
}

#[test]
fn only_tavors_own_bridge_is_restored_and_its_command_register_last() {
    for (chip, bridge, restored) in [
        (Chip::Tavor, 0x5a46_15b3, true),
        (Chip::Tavor, 0x244e_8086, false),
        (Chip::Hermon, 0x5a46_15b3, false),
    ] {
        let rig = Rig::new(chip, Signalling::Msix, 0);
        let host = Altered::new(&rig, |host| host.bridge_id = Some(bridge));
        attach(chip, host.clone(), &Profile::default()).unwrap();
        let header = (0x08..0x40).step_by(4).chain([0x04]);
        let expected = header.map(|at| (at, at.into())).filter(|_| restored);
        assert_eq!(host.take_bridge_writes(), Vec::from_iter(expected));
    }
}

#[test]
fn what_a_chip_lacks_is_reported_and_refused_by_name() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let hermons = Features::FAST_REGISTRATION
            | Features::INVALIDATION
            | Features::CQ_MODERATION
            | Features::MTU_4096;
        let expected = if rig.is_hermon() {
            hermons
        } else {
            Features::empty()
        };
        assert_eq!(adapter.info().features & hermons, expected);
        let key = adapter.create_fast_key(adapter.allocate_pd().unwrap(), 4);
        let refusal = Error::Unsupported(Features::FAST_REGISTRATION);
        assert_eq!(
            key.and_then(|key| key.destroy()).err(),
            (!rig.is_hermon()).then_some(refusal)
        );
    });
}

#[test]
fn with_an_object_left_a_shut_down_resets_the_card_and_later_verbs_are_refused() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let (pd, memory) = (
            adapter.allocate_pd().unwrap(),
            adapter.allocate_dma(PAGE_SIZE).unwrap(),
        );
        let region = register(&*adapter, pd, &*memory, 1).unwrap();
        let (result, time) = rig.timed(|| adapter.shut_down());
        assert_eq!(
            (result, time.as_secs()),
            (Ok(()), 1 + u64::from(rig.is_hermon()))
        );
        assert_eq!(rig.host.live_pages(), 1);

        assert_eq!(region.destroy(), Ok(()));
        assert_eq!(adapter.query_port(1), Err(Error::AdapterGone));
        assert_eq!(adapter.create_window(pd).err(), Some(Error::AdapterGone));
        assert_eq!((adapter.next_event(), adapter.shut_down()), (None, Ok(())));
    });
}

#[test]
fn commands_end_by_each_kind_of_interrupt_and_by_none() {
    for &chip in Chip::ALL {
        for signalling in [Signalling::Msix, Signalling::Intx, Signalling::Polled] {
            let rig = Rig::new(chip, signalling, 0);
            let adapter: Arc<dyn Adapter> = rig.attach().into();
            let target = adapter.clone();
            rig.host
                .set_interrupt_handler(move || _ = target.interrupt());
            adapter.query_port(1).unwrap();
            assert_eq!(rig.host.interrupts_taken(), 0);

            let interrupts = signalling != Signalling::Polled;
            assert_eq!(adapter.enable_interrupts(), Ok(interrupts));
            let ((), time) = rig.timed(|| (0..10).for_each(|_| _ = adapter.query_port(1).unwrap()));
            // A waiter that misses its interrupt sleeps for 100 ms.
            assert!(
                time < Duration::from_millis(50),
                "{signalling:?} took {time:?}"
            );
            assert_eq!(adapter.counters().interrupts >= 10, interrupts);
            rig.shut_down(&*adapter);
        }
    }
}

#[test]
fn tavor_disowns_an_interrupt_on_a_shared_line() {
    let rig = Rig::new(Chip::Tavor, Signalling::Intx, 0);
    assert!(!rig.attach().interrupt());
}

#[test]
fn more_threads_than_tokens_each_get_their_own_answers() {
    on_each_card(|rig| {
        let adapter = rig.attach();
        let expected = [1, 2].map(|port| adapter.query_port(port).unwrap().lid);
        assert_ne!(expected[0], expected[1]);
        let clock = rig.host.fabric().follow_wall_clock();
        std::thread::scope(|scope| {
            for (port, lid) in (1..=2).zip(expected).cycle().take(12) {
                let query =
                    move |adapter: &dyn Adapter| adapter.query_port(port).unwrap().lid == lid;
                let adapter = &*adapter;
                scope.spawn(move || assert!((0..20).all(|_| query(adapter))));
            }
        });
        drop(clock);
        rig.shut_down(&*adapter);
    });
}
