//! Futures, timers and deferred work on several threads, with no card.

use std::sync::Arc;
use std::time::Duration;

use ibtl_core::Framework;
use ibtl_core::sync::Watched;
use loom::sync::atomic::{AtomicU32, Ordering};

use crate::explore::{explore, spawn_with};
use crate::scheduler::Kernel;

type Count = Arc<Watched<u32>>;

fn framework() -> (Framework, Count) {
    let framework = Framework::new(Arc::new(Kernel::default()));
    let count = Arc::new(Watched::new(&framework, 0));
    (framework, count)
}

fn step(count: Count) {
    count.update(|count| *count += 1);
}

async fn reaches(count: &Count, wanted: u32) {
    count.wait(|count| (*count == wanted).then_some(())).await;
}

#[test]
fn a_future_hears_of_a_change_on_another_thread() {
    explore(3, || {
        let (framework, count) = framework();
        let other = spawn_with(&count, step);
        framework.block_on(reaches(&count, 1)).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn a_thread_that_is_turned_away_from_deferred_work_gets_its_turn() {
    explore(3, || {
        let (framework, count) = framework();
        let stepped = count.clone();
        let timer = framework.timer(move || step(stepped.clone()));
        let other = spawn_with(&framework, |framework| framework.run_deferred());
        timer.set_deadline(Duration::ZERO);
        framework.block_on(reaches(&count, 1)).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn a_task_that_is_woken_while_it_is_polled_runs_again() {
    explore(2, || {
        let (framework, count) = framework();
        let shared = count.clone();
        let _task = framework.spawn(async move {
            reaches(&shared, 1).await;
            step(shared);
        });
        let other = spawn_with(&count, step);
        framework.block_on(reaches(&count, 2)).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn a_tasks_future_goes_with_the_task_and_never_with_a_wake() {
    explore(3, || {
        let (framework, count) = framework();
        let shared = count.clone();
        let task = framework.spawn(async move { reaches(&shared, 2).await });
        framework.run_deferred();
        let holders = Arc::strong_count(&count);
        let for_other = Arc::new(count.clone());
        let other = spawn_with(&for_other, |count| count.update(|count| *count += 1));
        drop(task);
        assert_eq!(Arc::strong_count(&count), holders);
        other.join().unwrap();
    });
}

#[test]
fn a_timer_fires_after_the_later_of_two_settings() {
    explore(2, || {
        let (framework, _) = framework();
        let counts = Arc::new([(); 2].map(|()| AtomicU32::new(0)));
        let shared = counts.clone();
        let timer = Arc::new(framework.timer(move || {
            let [asked, served] = &*shared;
            served.store(asked.load(Ordering::Relaxed), Ordering::Relaxed);
        }));
        let [asked, served] = &*counts;
        asked.store(1, Ordering::Relaxed);
        let other = spawn_with(&timer, |timer| timer.set_deadline(Duration::ZERO));
        framework.run_deferred();
        asked.store(2, Ordering::Relaxed);
        timer.set_deadline(Duration::ZERO);
        other.join().unwrap();
        framework.run_deferred();
        assert_eq!(served.load(Ordering::Relaxed), 2);
    });
}
