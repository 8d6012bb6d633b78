//! The states of a queue pair, its events, and path migration.

use super::QpEvent::*;
use super::Report::*;
use super::*;

#[test]
fn the_first_packet_in_rtr_establishes_communication_once() {
    let mut pair = Pair::rc();
    pair.b.bring_up(pair.b.attributes(), 2);
    pair.a.post(write(0), memory(0, 3 * MTU));
    pair.b.post(write(0), memory(0, 8));
    pair.run();
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (vec![Sent(1)], vec![Raised(CommunicationEstablished)])
    );
}

#[test]
fn draining_finishes_what_has_started_and_starts_nothing() {
    let mut pair = Pair::rc();
    pair.a.post(write(0), memory(0, 8));
    pair.run_until(Duration::ZERO, |_, _| 0);
    pair.a
        .modify(Transition::RtsToSqd { notify: true }, |_| {})
        .unwrap();
    pair.a.post(write(0), memory(0, 8));
    assert_eq!(
        (pair.a.modify(Transition::SqdToRts, |_| {}), pair.a.state()),
        (Err(WrongState), QpState::Draining)
    );
    pair.run();
    assert_eq!(
        (pair.a.reports(), pair.a.state()),
        (vec![Sent(1), Raised(SendQueueDrained)], QpState::Sqd)
    );
    pair.a.modify(Transition::SqdToRts, |_| {}).unwrap();
    pair.run();
    assert_eq!(pair.a.reports(), [Sent(2)]);
}

#[test]
fn error_flushes_what_is_posted_before_and_after() {
    let mut pair = Pair::rc();
    pair.a.post(write(0), memory(0, 8));
    pair.run_until(Duration::ZERO, |_, _| 0);
    pair.a.modify(Transition::ToError, |_| {}).unwrap();
    pair.a.post_receive(memory(0, 8));
    assert_eq!(
        pair.a.reports(),
        [1, 2].map(|id| Failed(id, Failure::Flushed))
    );
    pair.run();
    assert_eq!((pair.wire.len(), pair.now), (1, Duration::ZERO));
}

#[test]
fn a_shared_queue_gives_no_credits_keeps_its_receives_and_has_a_last_wqe() {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.uses_srq = true);
    pair.b.post_receive(memory(0, 8));
    pair.a.post(write(0), memory(0, 8));
    pair.run();
    for _ in 0..2 {
        pair.b.modify(Transition::ToError, |_| {}).unwrap();
    }
    assert_eq!(
        (pair.syndromes(), pair.b.reports()),
        (vec![0x1f], vec![Raised(LastWqeReached)])
    );
}

#[test]
fn a_reset_leaves_no_timer_and_no_work() {
    let mut pair = Pair::rc();
    pair.a.post(write(0), memory(0, 8));
    pair.run_until(Duration::ZERO, |_, _| 0);
    pair.a.post(write(0), memory(0, 8));
    pair.a.modify(Transition::ToReset, |_| {}).unwrap();
    assert_eq!(
        (pair.a.engine.next_deadline(), pair.a.engine.query(QPN)),
        (None, None)
    );
}

fn armed() -> Pair {
    let mut pair = Pair::new(Transport::Rc, |qp| qp.migration = Migration::Rearm);
    pair.a.post(write(0), memory(0, 8));
    pair.run();
    assert_eq!(
        [&pair.a, &pair.b].map(|node| node.attributes().migration),
        [Migration::Armed; 2]
    );
    pair.a.reports();
    pair
}

fn assert_migrated(pair: &mut Pair) {
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (
            vec![Raised(PathMigrated), Sent(2)],
            vec![Raised(PathMigrated)]
        )
    );
    assert_eq!(
        [&pair.a, &pair.b].map(|node| node.attributes().path),
        [path_to(2, 2), path_to(1, 2)]
    );
}

#[test]
fn both_ends_migrate_when_the_primary_path_dies() {
    let mut pair = armed();
    pair.a.post(write(0), memory(0, 8));
    pair.run_until(Duration::MAX, |_, headers| {
        usize::from(headers.lrh.source.get() & 0xf == 2)
    });
    assert_migrated(&mut pair);
    assert_eq!(pair.now, ACK_TIMEOUT * 8);
}

#[test]
fn a_forced_migration_takes_the_peer_along() {
    let mut pair = armed();
    pair.a
        .modify(Transition::RtsToRts, |qp| {
            qp.migration = Migration::Migrated
        })
        .unwrap();
    pair.a.post(write(0), memory(0, 8));
    pair.run();
    assert_migrated(&mut pair);
}

#[test]
fn a_migration_request_off_the_alternate_path_fails_once() {
    let mut pair = armed();
    for _ in 0..2 {
        pair.b.inject(0x0a, FIRST_PSN.after(1), &[], |headers| {
            headers.bth.migrated = true
        });
    }
    assert_eq!(
        (pair.b.reports(), pair.b.attributes().migration),
        (vec![Raised(PathMigrationFailed)], Migration::Armed)
    );
}
