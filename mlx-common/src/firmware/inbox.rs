//! Draining the event queue, and the events that then wait for deferred work.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use ibtl_ci::Error;
use ibtl_ci::driver::Event;

use super::command::Outcome;
use super::notice::{Notice, notice_of};
use super::ring::EventRing;
use super::tokens::Tokens;
use crate::device::Table;
use crate::hw::eqe::{self, EventType};

/// How many entries are taken before the card is told. Until then it counts them as unread, and the
/// queue has only so many to spare.
const PUBLISH_INTERVAL: u32 = 128;
/// How often one drain arms the queue, if it finds more entries each time.
const MAX_ARMINGS: usize = 3;

/// What one pass over the event queue found.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Drained {
    pub entries: u32,
    pub commands: bool,
    /// Why the card cannot go on, if an entry says so.
    pub failure: Option<&'static str>,
}

/// The event queue while there is one, and the events that have been taken from it.
#[derive(Default)]
pub(super) struct Inbox {
    ring: Option<Box<dyn EventRing>>,
    /// The size of the ring. The backlog holds as many, and twice as many more of CQs' events.
    entries: u32,
    backlog: VecDeque<Notice>,
    lost: bool,
}

impl Inbox {
    pub fn new(ring: Box<dyn EventRing>, entries: u32) -> Result<Self, Error> {
        let mut backlog = VecDeque::new();
        backlog.try_reserve_exact(3 * entries as usize)?;
        Ok(Self {
            ring: Some(ring),
            entries,
            backlog,
            lost: false,
        })
    }

    pub fn is_open(&self) -> bool {
        self.ring.is_some()
    }

    fn push(&mut self, notice: Notice) {
        // Hermon's arming counts a CQ's events, and nothing else shows that a CQ has failed, so none
        // may go missing. A CQ raises one completion event at a time, and fails once.
        let rings = match notice {
            Notice::Completion(_) | Notice::Cq(..) => 3,
            _ => 1,
        };
        if self.backlog.len() < rings * self.entries as usize {
            self.backlog.push_back(notice);
        } else {
            self.lost = true;
        }
    }

    /// Drops the events of one queue.
    pub fn forget(&mut self, table: Table, number: u32) {
        self.backlog.retain(|notice| match *notice {
            Notice::Completion(its) | Notice::Cq(its, _) => (table, number) != (Table::Cq, its),
            Notice::Qp(its, _) => (table, number) != (Table::Qp, its),
            Notice::Srq(its, _) => (table, number) != (Table::Srq, its),
            Notice::Port(..) => true,
        });
    }

    pub fn pop(&mut self) -> Option<Event> {
        let lost = || core::mem::take(&mut self.lost).then_some(Event::Lost);
        self.backlog.pop_front().map(Event::from).or_else(lost)
    }

    /// Takes what the card has written, and leaves the queue armed if `arm`.
    pub fn drain(&mut self, tokens: &mut Tokens, arm: bool) -> Drained {
        let mut drained = Drained::default();
        self.take_entries(tokens, &mut drained);
        for armings in 1..=MAX_ARMINGS {
            let Some(ring) = self.ring.as_mut().filter(|_| arm) else {
                break;
            };
            ring.arm();
            // Linux counts on the card to interrupt for an entry that came just before the doorbell,
            // so looking again is only a precaution. Taking one rings again, and an arming must be
            // the last that the card hears.
            if armings == MAX_ARMINGS || !self.take_entries(tokens, &mut drained) {
                break;
            }
        }
        drained
    }

    /// Takes one ring's worth at most, so that no card can hold the caller for ever. It says whether
    /// there was any.
    fn take_entries(&mut self, tokens: &mut Tokens, drained: &mut Drained) -> bool {
        let before = drained.entries;
        for taken in 1..=self.entries {
            let Some(entry) = self.ring.as_mut().and_then(|ring| ring.pop()) else {
                break;
            };
            drained.entries += 1;
            if taken.is_multiple_of(PUBLISH_INTERVAL) {
                self.publish();
            }
            match EventType::from_code(eqe::TYPE.get(&entry) as u8) {
                Some(EventType::Command) => {
                    let outcome = Outcome {
                        status: eqe::COMMAND_STATUS.get(&entry) as u8,
                        value: eqe::COMMAND_OUTPUT.get(&entry),
                    };
                    tokens.complete(eqe::COMMAND_TOKEN.get(&entry) as u16, outcome);
                    drained.commands = true;
                }
                // Nothing says which commands have ended, or which CQs can be armed again.
                Some(EventType::EqOverrun) => drained.failure = Some("its event queue overran"),
                Some(EventType::LocalCatastrophic) => {
                    drained.failure = Some("the card reported a catastrophic error");
                }
                kind => {
                    if let Some(notice) = kind.and_then(|kind| notice_of(kind, &entry)) {
                        self.push(notice);
                    }
                }
            }
        }
        let found = drained.entries != before;
        if found {
            self.publish();
        }
        found
    }

    fn publish(&mut self) {
        if let Some(ring) = &mut self.ring {
            ring.publish();
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::sync::Arc;
    use alloc::vec::Vec;
    use core::sync::atomic::{AtomicBool, Ordering};

    use ibtl_ci::{CqEvent, PortEvent, QpEvent};
    use ibtl_wire::Qpn;

    use super::*;

    /// A ring that gives entries from an iterator over their first four words.
    struct Script<I>(I);

    impl<I: Iterator<Item = [u32; 4]> + Send> EventRing for Script<I> {
        fn pop(&mut self) -> Option<[u8; eqe::SIZE]> {
            let mut entry = [0; eqe::SIZE];
            entry[..16].copy_from_slice(self.0.next()?.map(u32::to_be_bytes).as_flattened());
            Some(entry)
        }
        fn publish(&mut self) {}
        fn arm(&mut self) {}
    }

    fn inbox(script: impl Iterator<Item = [u32; 4]> + Send + 'static, entries: u32) -> Inbox {
        Inbox::new(Box::new(Script(script)), entries).unwrap()
    }

    fn events(inbox: &mut Inbox) -> Vec<Event> {
        core::iter::from_fn(|| inbox.pop()).collect()
    }

    #[test]
    fn other_events_are_set_aside_in_order_and_unknown_ones_dropped() {
        let mut tokens = Tokens::new();
        let token = tokens.take().get();
        let script = [
            [0x0009_0004, 0, 0, 0x2000_0000],
            [0x000a_0000, token.into(), 0, 0x30],
            [0x00ee_0000, 1, 2, 3],
            [0x0004_0000, 0xff00_0080, 0, 1],
            [0x0013_0000, 0x48, 0, 0],
        ];
        let mut inbox = inbox(script.into_iter(), 8);
        assert!(inbox.drain(&mut tokens, false).commands);
        assert_eq!(tokens.outcome(token).unwrap().status, 0x30);
        let expected = [
            Event::Port(2, PortEvent::Active),
            Event::Cq(0x80, CqEvent::Overrun),
            Event::Qp(Qpn::new(0x48), QpEvent::LastWqeReached),
        ];
        assert_eq!(events(&mut inbox), expected);
    }

    #[test]
    fn an_endless_flood_is_cut_off_and_reported_as_lost() {
        let mut inbox = inbox(core::iter::repeat([0, 7, 0, 0]), 1);
        for _ in 0..3 {
            inbox.drain(&mut Tokens::new(), true);
        }
        let kept = Event::Completion(7);
        assert_eq!(events(&mut inbox), [kept, kept, kept, Event::Lost]);
    }

    #[test]
    fn a_full_backlog_still_takes_the_failure_of_a_cq() {
        let (port, overrun) = ([0x0009_0004, 0, 0, 0x2000_0000], [0x0004_0000, 7, 0, 1]);
        let mut inbox = inbox([port, port, [0, 7, 0, 0], overrun].into_iter(), 1);
        for _ in 0..4 {
            inbox.drain(&mut Tokens::new(), false);
        }
        let expected = [
            Event::Port(2, PortEvent::Active),
            Event::Completion(7),
            Event::Cq(7, CqEvent::Overrun),
            Event::Lost,
        ];
        assert_eq!(events(&mut inbox), expected);
    }

    /// A ring that gains `burst` entries at first and at each of its next `bursts` armings.
    struct Bursts {
        waiting: u32,
        burst: u32,
        bursts: u32,
        unpublished: u32,
        is_armed: Arc<AtomicBool>,
    }

    impl EventRing for Bursts {
        fn pop(&mut self) -> Option<[u8; eqe::SIZE]> {
            self.waiting = self.waiting.checked_sub(1)?;
            self.unpublished += 1;
            assert!(self.unpublished <= 128, "the spare entries are used up");
            Some([0; eqe::SIZE])
        }

        fn publish(&mut self) {
            self.unpublished = 0;
            self.is_armed.store(false, Ordering::Relaxed);
        }

        fn arm(&mut self) {
            self.is_armed.store(true, Ordering::Relaxed);
            if let Some(later) = self.bursts.checked_sub(1) {
                (self.waiting, self.bursts) = (self.burst, later);
            }
        }
    }

    #[test]
    fn the_card_hears_of_progress_in_a_long_drain_and_is_armed_last() {
        for (bursts, taken) in [(0, 300), (1, 600), (u32::MAX, 900)] {
            let is_armed = Arc::new(AtomicBool::new(false));
            let ring = Bursts {
                waiting: 300,
                burst: 300,
                bursts,
                unpublished: 0,
                is_armed: is_armed.clone(),
            };
            let mut inbox = Inbox::new(Box::new(ring), 512).unwrap();
            assert_eq!(inbox.drain(&mut Tokens::new(), true).entries, taken);
            assert!(is_armed.load(Ordering::Relaxed));
        }
    }

    #[test]
    fn an_overrun_of_the_ring_is_a_failure_of_the_card() {
        let mut inbox = inbox([[0x000f_0000, 0, 0, 0]].into_iter(), 8);
        let drained = inbox.drain(&mut Tokens::new(), false);
        assert_eq!(drained.failure, Some("its event queue overran"));
    }
}
