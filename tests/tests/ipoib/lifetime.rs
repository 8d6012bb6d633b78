//! Links while the subnet, the peer or the adapter changes.

use std::time::Duration;

use ibmf::Error;
use ibtl_core::PKey;
use ibtl_sim::CardFault;
use ipoib::Link;

use crate::rig::{ANNOUNCING, FAR, NEAR, both, config, on_each_chip, open, ping, resolve};

#[test]
fn the_group_is_joined_again_after_the_manager_restarts() {
    on_each_chip(|testbed| {
        let (near, far) = both(testbed);
        ping(testbed, &near, &far);
        testbed.stop_manager();
        ping(testbed, &near, &far);
        testbed.start_manager(1, 1).unwrap();
        testbed.run_until_idle();
        assert!(near.is_up() && far.is_up());
        // By now only a broadcast can confirm an address.
        testbed.run_for(Duration::from_secs(31));
        assert_eq!(resolve(testbed, &near, FAR), Ok(far.address().gid()));
        ping(testbed, &far, &near);
    });
}

#[test]
fn a_link_returns_with_its_cable() {
    on_each_chip(|testbed| {
        let (near, far) = both(testbed);
        ping(testbed, &near, &far);
        for up in [false, true] {
            testbed.node(1).set_link(1, up);
            testbed.run_for(Duration::from_secs(40));
            assert_eq!(far.is_up(), up);
        }
        assert_eq!(resolve(testbed, &near, FAR), Ok(far.address().gid()));
        ping(testbed, &near, &far);
    });
}

#[test]
fn a_neighbour_learns_at_once_that_an_address_has_moved() {
    on_each_chip(|testbed| {
        let (near, far) = both(testbed);
        ping(testbed, &near, &far);
        let moved = open(testbed, 0, &config(FAR));
        testbed.run_for(ANNOUNCING);
        assert_eq!(far.counters().conflicts, 2);
        drop(far);
        ping(testbed, &near, &moved);
        drop(moved);
        let again = open(testbed, 1, &config(FAR));
        testbed.run_for(Duration::from_millis(10));
        ping(testbed, &near, &again);
    });
}

#[test]
fn a_detach_ends_those_who_wait() {
    on_each_chip(|testbed| {
        let (_near, far) = both(testbed);
        let (waiter, (sender, outcome)) = (far.clone(), std::sync::mpsc::channel());
        let _task = testbed.node(1).framework().spawn(async move {
            sender.send(waiter.readable().await).unwrap();
        });
        testbed.run_until_idle();
        testbed.node(1).detach().unwrap();
        testbed.run_until_idle();
        let gone = Error::Verb(ibtl_core::Error::AdapterGone);
        assert_eq!(outcome.try_recv(), Ok(Err(gone.into())));
        assert_eq!(
            (resolve(testbed, &far, NEAR), far.is_up()),
            (Err(gone), false)
        );
    });
}

#[test]
fn a_failed_card_ends_those_who_wait() {
    on_each_chip(|testbed| {
        let (_near, far) = both(testbed);
        testbed.node(1).inject(CardFault::Catastrophe);
        let Err(ipoib::Error::Verb(error)) = testbed.block_on(far.readable()) else {
            panic!("it has not failed with its card");
        };
        assert_eq!(
            (resolve(testbed, &far, NEAR), far.is_up()),
            (Err(error.into()), false)
        );
    });
}

#[test]
fn a_foreign_partition_is_refused() {
    on_each_chip(|testbed| {
        let mut config = config(NEAR);
        config.pkey = PKey::new(0x8123);
        let link = testbed.block_on(Link::open(testbed.node(0).port(1), &config));
        assert_eq!(link.unwrap_err(), Error::NotInPartition(config.pkey).into());
    });
}

#[test]
fn a_failed_completion_queue_ends_the_link_and_another_takes_its_place() {
    on_each_chip(|testbed| {
        let (near, far) = both(testbed);
        // Management makes its own queue anew, and the next link needs it.
        for qpn in [far.address().qpn(), ibtl_core::Qpn::GSI] {
            (testbed.node(1)).inject(CardFault::FailedCompletionQueue { port: 1, qpn });
        }
        let failed = ibtl_core::Error::CqFailed.into();
        assert_eq!(testbed.block_on(far.readable()), Err(failed));
        drop(far);
        let far = open(testbed, 1, &config(FAR));
        assert_eq!(resolve(testbed, &far, NEAR), Ok(near.address().gid()));
    });
}
