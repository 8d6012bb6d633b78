# shellcheck shell=bash
# Each ordering, lock and second look that a model guards, and how it is weakened.

sync=ibtl-ci/src/sync/mod.rs
deferred=ibtl-core/src/framework/deferred.rs
cq=mlx-common/src/queue/cq

weakening leaver-misses-the-ticket gate::a_gate_of_one
swap $sync 'Ordering::SeqCst' 'Ordering::Acquire' $'.arrived\n            .load('

weakening leaving-is-relaxed gate::a_gate_of_one
swap $sync 'Ordering::SeqCst' 'Ordering::Relaxed' '.fetch_add(places'

weakening gate-admits-one-more gate::a_gate_of_two
swap $sync 'admitted.wrapping_sub(ticket)' 'admitted.wrapping_sub(ticket).wrapping_add(1)'

weakening widening-wakes-nobody gate::a_raised_limit
omit $sync 'scheduler.wake(&self.admitted);'

weakening no-look-after-the-waker waking::a_future_hears
swap ibtl-core/src/sync.rs 'self.with(&mut ready).map_or(Poll::Pending, Poll::Ready)' 'Poll::Pending'

weakening signal-is-relaxed waking::a_future_hears
swap $sync 'Ordering::AcqRel' 'Ordering::Relaxed' 'self.0.fetch_add(1, '

weakening run-is-not-handed-on waking::a_thread_that_is_turned_away
omit $deferred 'self.0.raise_work();'

weakening wake-during-a-poll-is-dropped waking::a_task_that_is_woken
precede ibtl-core/src/framework/task.rs 'if progress.is_pending()' 'self.timer.cancel();'

weakening work-is-served-after-the-run arming::a_handler
swap $deferred 'self.next_deadline()' \
    'self.0.deferred.served.store(self.0.work.read(), Ordering::Release); self.next_deadline()' \
    'self.0.timers.wake_through('

weakening spent-alarm-replaces-a-later-one waking::a_timer_fires
swap ibtl-core/src/framework/timer.rs 'slot.as_ref().map(serial) > Some(serial(&alarm))' 'false'

weakening no-poll-after-arming arming::a_future_gets
precede ibtl-core/src/cq/poll.rs '// A completion that landed' 'return Poll::Pending;'

weakening interrupt-raises-no-work arming::a_handler
omit ibtl-core/src/hca/mod.rs 'self.framework().raise_work();' 'if claimed {'

weakening worker-sleeps-on-work arming::a_handler
swap $deferred 'self.has_work()' 'false'

weakening no-look-after-arming-events arming::a_verb_hears
swap mlx-common/src/firmware/inbox.rs 'armings == MAX_ARMINGS' 'true'

weakening detach-wakes-nobody arming::a_detach_fails_a_future
omit ibtl-core/src/cq/events.rs 'self.waiters.wake_through(scheduler, ());' 'self.health.store(ADAPTER_LOST'

weakening detach-trusts-the-other-thread arming::a_detach_fails_the_queues
omit ibtl-core/src/hca/events.rs 'self.fail_waiters();'

weakening hint-stays-during-a-purge destroying::each_buffer
omit $cq/mod.rs 'self.hint.withdraw();' '.for_each(|id| returned.push('

weakening cursor-read-outside-the-lock destroying::each_buffer
edit $cq/poll.rs 'let mut guard =' 'let early = self.polled.lock(chip.host()).cursor.index; let mut guard ='
swap $cq/poll.rs 'polled.cursor.index' 'early' 'let first ='

weakening purge-before-the-reset destroying::an_entry_that_lands
precede mlx-common/src/queue/qp/mod.rs 'let reset = self' 'self.empty(holdings, returned);'
omit mlx-common/src/queue/qp/mod.rs 'self.empty(holdings, returned);' 'holdings.state = QpState::Reset;'

weakening no-release-fence empty_poll::two_pollers
omit $cq/hint.rs 'fence(Ordering::Release);'

weakening no-acquire-fence empty_poll::two_pollers
omit $cq/hint.rs 'fence(Ordering::Acquire);'

weakening entry-handed-back-before-the-hint empty_poll::two_pollers
precede $cq/poll.rs 'self.hint.point_at' 'polled.cursor.hand_back(chip, first, done);'

weakening hint-stays-during-a-resize empty_poll::a_resize
omit $cq/mod.rs 'self.hint.withdraw();' 'polled.cursor.next_ring = Some(next_ring);'
