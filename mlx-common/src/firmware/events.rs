//! The adapter's one event queue, and the events that wait for deferred work.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;

use ibtl_ci::driver::Event;
use ibtl_ci::{CqEvent, Error, Host, PortEvent, QpEvent, SrqEvent};
use ibtl_wire::Qpn;

use super::command::Outcome;
use super::tokens::Tokens;
use crate::card::{Card, Dma};
use crate::device::Table;
use crate::hw::eqe::{self, EventType};

/// How many entries are taken before the card is told. Until then it counts them as unread, and the
/// queue has only so many to spare.
const PUBLISH_INTERVAL: u32 = 128;
/// How often one drain arms the queue, if it finds more entries each time.
const MAX_ARMINGS: usize = 3;

/// A chip's way of taking entries out of an event queue. It is called under a spin lock.
pub trait EventRing: Send {
    /// Takes the next entry, if the card has written it.
    fn pop(&mut self) -> Option<[u8; eqe::SIZE]>;

    /// Tells the card which entries have been taken.
    fn publish(&mut self);

    /// Asks for one interrupt.
    fn arm(&mut self);
}

/// The memory of an event queue, and the count of entries taken from it.
pub struct EventQueue<H: Host> {
    card: Arc<Card<H>>,
    ring: Arc<Dma<H>>,
    consumed: u32,
}

impl<H: Host> EventQueue<H> {
    /// Over all of `ring`, whose size is a power of two.
    pub(crate) fn new(card: Arc<Card<H>>, ring: Arc<Dma<H>>) -> Self {
        let consumed = 0;
        Self {
            card,
            ring,
            consumed,
        }
    }

    /// How many entries it has.
    pub fn entries(&self) -> u32 {
        (self.ring.size() / eqe::SIZE) as u32
    }

    /// The running count of entries taken.
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    fn offset(&self, index: u32) -> usize {
        (index & (self.entries() - 1)) as usize * eqe::SIZE
    }

    /// Takes the next entry if its owner bit is `written`.
    pub fn take_if(&mut self, written: bool) -> Option<[u8; eqe::SIZE]> {
        let offset = self.offset(self.consumed);
        if eqe::OWNER.extract(self.ring.load(offset + eqe::OWNER.offset())) != written {
            return None;
        }
        self.card.host().dma_read_barrier();
        let mut entry = [0; eqe::SIZE];
        self.ring.read(offset, &mut entry);
        // The card may write over the entry once it hears that it has been taken.
        self.card.host().dma_read_barrier();
        self.consumed = self.consumed.wrapping_add(1);
        Some(entry)
    }

    /// Sets the owner bit of the entry with this running index.
    pub fn set_owner(&self, index: u32) {
        let word = self.offset(index) + eqe::OWNER.offset();
        self.ring.store(word, eqe::OWNER.mask());
    }
}

/// An [`Event`] in a few bytes, for the backlog.
#[derive(Clone, Copy, Debug)]
enum Notice {
    Completion(u32),
    Cq(u32, CqEvent),
    Qp(u32, QpEvent),
    Srq(u32, SrqEvent),
    Port(u8, PortEvent),
}

impl From<Notice> for Event {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Completion(cqn) => Self::Completion(cqn),
            Notice::Cq(cqn, event) => Self::Cq(cqn, event),
            Notice::Qp(qpn, event) => Self::Qp(Qpn::new(qpn), event),
            Notice::Srq(srqn, event) => Self::Srq(srqn, event),
            Notice::Port(port, event) => Self::Port(port, event),
        }
    }
}

const QP_EVENTS: [(EventType, QpEvent); 8] = [
    (EventType::PathMigrated, QpEvent::PathMigrated),
    (EventType::CommunicationEstablished, QpEvent::Established),
    (EventType::SendQueueDrained, QpEvent::SendQueueDrained),
    (EventType::QpCatastrophic, QpEvent::Fatal),
    (EventType::PathMigrationFailed, QpEvent::PathMigrationFailed),
    (EventType::QpInvalidRequest, QpEvent::InvalidRequest),
    (EventType::QpAccessViolation, QpEvent::AccessViolation),
    (EventType::LastWqeReached, QpEvent::LastWqeReached),
];

/// The mask of the events that MAP_EQ routes to the queue. Completions come by each CQ's context.
pub(crate) fn routed_events(srqs: bool) -> u64 {
    use EventType::*;
    let all = (QP_EVENTS.map(|(kind, _)| kind).into_iter()).chain([
        CqError,
        LocalCatastrophic,
        PortChange,
        Command,
        SrqCatastrophic,
        SrqLimit,
    ]);
    all.filter(|kind| srqs || !matches!(kind, LastWqeReached | SrqCatastrophic | SrqLimit))
        .fold(0, |mask, kind| mask | kind.mask())
}

/// What an entry says about a queue or a port.
fn notice_of(kind: EventType, entry: &[u8]) -> Option<Notice> {
    let number = eqe::NUMBER.get(entry);
    let port = eqe::PORT.get(entry) as u8;
    Some(match kind {
        EventType::Completion => Notice::Completion(number),
        EventType::CqError => match eqe::CQ_SYNDROME.get(entry) {
            eqe::CQ_OVERRUN => Notice::Cq(number, CqEvent::Overrun),
            _ => Notice::Cq(number, CqEvent::Fatal),
        },
        EventType::SrqLimit => Notice::Srq(number, SrqEvent::LimitReached),
        EventType::SrqCatastrophic => Notice::Srq(number, SrqEvent::Fatal),
        EventType::PortChange => match eqe::SUBTYPE.get(entry) {
            eqe::PORT_ACTIVE => Notice::Port(port, PortEvent::Active),
            eqe::PORT_DOWN => Notice::Port(port, PortEvent::Down),
            _ => return None,
        },
        _ => Notice::Qp(number, QP_EVENTS.iter().find(|row| row.0 == kind)?.1),
    })
}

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
    use alloc::vec::Vec;
    use core::sync::atomic::{AtomicBool, Ordering};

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
