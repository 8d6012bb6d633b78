//! A logger is safe code, and so may panic while the card holds memory.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ibtl_ci::driver::Adapter;
use ibtl_ci::sync::sleep;
use ibtl_ci::{Access, Error, PAGE_SIZE};
use ibtl_core::{Framework, Hca};
use ibtl_sim::CardFault;
use log::Level;

use crate::rig::{Rig, on_each_card, register};

thread_local!(static PANICS_AT: Cell<Option<Level>> = const { Cell::new(None) });

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if PANICS_AT.get() == Some(record.level()) {
            PANICS_AT.set(None);
            panic!("{}", record.args());
        }
    }

    fn flush(&self) {}
}

/// Runs `action` up to its first message of `level`.
#[track_caller]
fn cut_short<T>(level: Level, action: impl FnOnce() -> T) {
    _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Debug);
    PANICS_AT.set(Some(level));
    assert!(catch_unwind(AssertUnwindSafe(action)).is_err());
}

#[track_caller]
fn frees_nothing<T>(rig: &Rig, level: Level, action: impl FnOnce() -> T) {
    let pages = rig.host.live_pages();
    cut_short(level, action);
    assert!(rig.host.live_pages() >= pages);
}

fn open(rig: &Rig) -> Hca {
    let framework = Framework::new(rig.host.clone());
    framework.attach(rig.attach()).unwrap()
}

#[test]
fn a_dropped_region_that_the_card_keeps_is_not_freed() {
    on_each_card(|rig| {
        let hca = open(rig);
        let (pd, memory) = (hca.create_pd().unwrap(), hca.allocate(PAGE_SIZE).unwrap());
        let region = pd.expose(memory, Access::REMOTE_WRITE).unwrap();
        // The port's coming up takes commands.
        sleep(&*rig.host, Duration::from_millis(100));
        hca.framework().run_deferred();
        drop(region);
        rig.fail_command(0);
        frees_nothing(rig, Level::Error, || hca.framework().run_deferred());
        hca.detach().unwrap();
    });
}

#[test]
fn memory_whose_registration_hangs_is_not_freed_and_the_adapter_still_detaches() {
    on_each_card(|rig| {
        let hca = open(rig);
        let pd = hca.create_pd().unwrap();
        let memory = hca.allocate(64 * PAGE_SIZE).unwrap();
        rig.inject(CardFault::HungCommand);
        frees_nothing(rig, Level::Error, || {
            pd.expose(memory, Access::REMOTE_WRITE)
        });
        hca.detach().unwrap();
    });
}

#[test]
fn memory_whose_revocation_hangs_is_not_freed_before_the_reset() {
    on_each_card(|rig| {
        let hca = open(rig);
        let (pd, memory) = (hca.create_pd().unwrap(), hca.allocate(PAGE_SIZE).unwrap());
        let region = pd.expose(memory, Access::REMOTE_WRITE).unwrap();
        rig.inject(CardFault::HungCommand);
        let pages = rig.host.live_pages();
        frees_nothing(rig, Level::Error, || region.revoke());
        // It disposes of what has been dropped first.
        hca.create_cq(1).unwrap_err();
        assert!(rig.host.live_pages() >= pages);
        hca.detach().unwrap();
    });
}

/// Makes a queue, and gives the call that destroys it. Keep that until the adapter is shut down.
fn queue_to_destroy(adapter: &dyn Adapter, is_srq: bool) -> impl Fn() -> Result<(), Error> + use<> {
    let pd = adapter.allocate_pd().unwrap();
    // SAFETY: the caller keeps the queues until the adapter has been shut down.
    let (cq, srq) = unsafe { (adapter.create_cq(1), adapter.create_srq(pd, 1, 1)) };
    let (cq, srq) = (cq.unwrap(), srq.unwrap());
    move || match is_srq {
        true => srq.destroy(&mut Vec::new()),
        false => cq.destroy(),
    }
}

#[test]
fn a_queue_that_the_card_has_given_up_is_not_asked_for_again() {
    for is_shared_receive_queue in [false, true] {
        on_each_card(|rig| {
            let adapter = rig.attach();
            let destroy = queue_to_destroy(&*adapter, is_shared_receive_queue);
            let memory = adapter.allocate_dma(PAGE_SIZE).unwrap();
            drop(register(&*adapter, adapter.allocate_pd().unwrap(), &*memory, 1).unwrap());
            // The command after the queue's own takes the dropped key back.
            rig.fail_command(1);
            cut_short(Level::Debug, &destroy);
            let again = destroy();
            adapter.shut_down().unwrap();
            assert_eq!(again, Ok(()));
        });
    }
}

#[test]
fn a_queue_whose_destruction_is_cut_short_does_not_pass_for_destroyed() {
    for is_shared_receive_queue in [false, true] {
        on_each_card(|rig| {
            let adapter = rig.attach();
            let destroy = queue_to_destroy(&*adapter, is_shared_receive_queue);
            rig.inject(CardFault::HungCommand);
            frees_nothing(rig, Level::Error, &destroy);
            let again = destroy();
            adapter.shut_down().unwrap();
            assert!(again.is_err() && destroy().is_ok());
        });
    }
}

#[test]
fn a_teardown_that_is_cut_short_while_the_card_still_runs_frees_nothing() {
    for is_tried_again in [false, true] {
        on_each_card(|rig| {
            let adapter = rig.attach();
            let pd = adapter.allocate_pd().unwrap();
            let memory = adapter.allocate_dma(PAGE_SIZE).unwrap();
            drop(register(&*adapter, pd, &*memory, 1).unwrap());
            rig.fail_command(0);
            if is_tried_again {
                frees_nothing(rig, Level::Debug, || adapter.shut_down());
                adapter.shut_down().unwrap();
                drop(memory);
                assert_eq!(rig.host.live_pages(), 0);
            } else {
                frees_nothing(rig, Level::Debug, || drop(adapter));
                std::mem::forget(memory);
            }
        });
    }
}
