//! The faults, and what each must do to those who wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_lite::future::{or, zip};
use ibcm::ServiceId;
use ibtl_ci::Host;
use ibtl_core::{CqEvent, Error, QpEvent, Qpn, SrqEvent, Status};
use ibtl_sim::{CardFault, Node, Testbed};

use super::VICTIM;
use super::witness::{Heard, RECEIVES, Witness};
use crate::dice::Dice;

/// In microseconds: the traffic lasts about this long.
const TRAFFIC_TIME: usize = 12_000;
const REPEATS: u64 = 20;
/// Enough for an event to reach its handler.
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    HungCommand,
    Catastrophe,
    Vanishing,
    EqOverrun,
    CqOverrun,
    FailedCq,
    FailedSrq,
    LostInterrupts,
    SpuriousInterrupts,
    WildQpNumbers,
    WildIndices,
    WildEvents,
}

/// What a fault may cost.
pub enum Harm {
    None,
    /// The traffic on the queues that it hits.
    Queue,
    /// The adapter, with this cause.
    Adapter(&'static str),
}

impl Fault {
    pub const ALL: [(Self, &str); 12] = [
        (Self::HungCommand, "faults: a hung command"),
        (Self::Catastrophe, "faults: a catastrophic error"),
        (Self::Vanishing, "faults: a card that vanishes"),
        (Self::EqOverrun, "faults: EQ overrun"),
        (Self::CqOverrun, "faults: CQ overrun"),
        (Self::FailedCq, "faults: a CQ that fails"),
        (Self::FailedSrq, "faults: an SRQ that fails"),
        (Self::LostInterrupts, "faults: lost interrupts"),
        (Self::SpuriousInterrupts, "faults: spurious interrupts"),
        (Self::WildQpNumbers, "faults: wild QP numbers"),
        (Self::WildIndices, "faults: wild indices"),
        (Self::WildEvents, "faults: wild events"),
    ];

    pub fn harm(self) -> Harm {
        match self {
            Self::HungCommand => Harm::Adapter("a firmware command timed out"),
            Self::Catastrophe => Harm::Adapter("the card reported a catastrophic internal error"),
            Self::Vanishing => Harm::Adapter("the card has left the bus"),
            Self::EqOverrun => Harm::Adapter("its event queue overran"),
            Self::FailedCq => Harm::Queue,
            _ => Harm::None,
        }
    }
}

pub struct Strike<'a> {
    testbed: &'a Testbed,
    victim: &'a Node,
    fault: Fault,
    dice: Dice,
    witness: Witness,
    busy_qpn: Arc<AtomicU32>,
    /// The configuration header, as a kernel saves it for the day that the slot is reset.
    header: Vec<(u16, u32)>,
}

impl<'a> Strike<'a> {
    pub fn prepare(
        testbed: &'a Testbed,
        fault: Fault,
        dice: Dice,
        busy_qpn: Arc<AtomicU32>,
    ) -> Self {
        let victim = testbed.node(VICTIM);
        let saved = |offset| (offset, victim.host().read_config(offset));
        Self {
            witness: Witness::new(testbed, fault == Fault::FailedSrq || dice.one_in(2)).unwrap(),
            header: (4..0x40).step_by(4).rev().map(saved).collect(),
            testbed,
            victim,
            fault,
            dice,
            busy_qpn,
        }
    }

    async fn sleep(&self, time: Duration) {
        self.testbed.node(0).framework().sleep(time).await;
    }

    async fn pause(&self) {
        self.sleep(self.dice.time(&[50, TRAFFIC_TIME / 10])).await;
    }

    fn busy_qpn(&self) -> Qpn {
        Qpn::new(self.busy_qpn.load(Ordering::Relaxed))
    }

    pub async fn land(&self) {
        self.sleep(self.dice.time(&[TRAFFIC_TIME])).await;
        let (witness, qpn) = (&self.witness, self.witness.qp.qpn());
        match self.fault {
            Fault::CqOverrun => {
                witness.be_sent(RECEIVES).await;
                for _ in 0..witness.cq.capacity() {
                    assert_eq!(witness.next().await, Ok(Status::Success));
                }
                assert_eq!(witness.next().await, Err(Error::CqOverrun));
                self.sleep(MOMENT).await;
                witness.assert_heard(&[Heard::Cq(CqEvent::Overrun), Heard::Qp(QpEvent::Fatal)]);
            }
            Fault::FailedCq => {
                let fail = |qpn| {
                    self.victim
                        .inject(CardFault::FailedCompletionQueue { port: 1, qpn })
                };
                let both = async { [qpn, self.busy_qpn()].map(fail) };
                assert_eq!(zip(witness.next(), both).await.0, Err(Error::CqFailed));
                witness.be_sent(1).await;
                self.sleep(MOMENT).await;
                witness.assert_heard(&[Heard::Cq(CqEvent::Fatal), Heard::Qp(QpEvent::Fatal)]);
            }
            Fault::FailedSrq => {
                self.victim
                    .inject(CardFault::FailedSharedReceiveQueue { qpn });
                witness.be_sent(1).await;
                witness.assert_heard(&[Heard::Srq(SrqEvent::Fatal), Heard::Qp(QpEvent::Fatal)]);
            }
            Fault::LostInterrupts => {
                let (host, hca) = (self.victim.host(), self.victim.hca().clone());
                host.clear_interrupt_handler();
                self.assert_witness_is_served().await;
                self.sleep(self.dice.time(&[1000, 3_000_000])).await;
                host.set_interrupt_handler(move || _ = hca.interrupt());
            }
            Fault::SpuriousInterrupts => self.repeat(|| _ = self.victim.hca().interrupt()).await,
            Fault::WildEvents => {
                self.repeat(|| (0..8).for_each(|_| self.victim.inject(CardFault::WildEvent)))
                    .await;
            }
            Fault::WildQpNumbers => {
                let names_it = false;
                let write = |qpn| {
                    self.victim.inject(CardFault::WildCompletion {
                        port: 1,
                        qpn,
                        names_it,
                    })
                };
                write(self.busy_qpn());
                self.repeat(|| write(qpn)).await;
                assert_eq!(witness.cq.counters().discarded, REPEATS);
            }
            Fault::WildIndices => {
                // One that happens to name a posted request cannot be told from the truth, so all
                // that is known is that each request comes back once.
                let take = async {
                    while witness.next().await.is_ok() {}
                    panic!("the queue has failed");
                };
                let write = async {
                    for _ in 0..REPEATS {
                        self.victim.inject(CardFault::WildCompletion {
                            port: 1,
                            qpn,
                            names_it: true,
                        });
                        self.pause().await;
                    }
                    self.sleep(MOMENT).await;
                };
                or(take, write).await;
                assert_ne!(witness.cq.counters().discarded, 0);
            }
            _ => self.end_adapter().await,
        }
    }

    /// Does `harm` again and again, and checks that it does none.
    async fn repeat(&self, harm: impl Fn()) {
        for _ in 0..REPEATS {
            harm();
            self.pause().await;
        }
        self.assert_witness_is_served().await;
    }

    async fn assert_witness_is_served(&self) {
        let (status, ()) = zip(self.witness.next(), self.witness.be_sent(1)).await;
        assert_eq!(status, Ok(Status::Success));
    }

    async fn end_adapter(&self) {
        let listener = self.victim.cm().listen(ServiceId::new(7), 1).unwrap();
        let waiters = zip(self.witness.next(), listener.next());
        let ((completion, request), ()) = zip(waiters, async { self.inject_fatal_fault() }).await;
        let Harm::Adapter(cause) = self.fault.harm() else {
            unreachable!("the fault is not fatal");
        };
        let failure = Error::AdapterFailed { cause };
        assert_eq!(completion, Err(failure));
        assert!(matches!(request, Err(ibcm::Error::Verb(_))), "{request:?}");
        assert!([failure, Error::AdapterGone].contains(&self.witness.refusal()));
        assert_eq!(self.victim.hca().create_pd().err(), Some(failure));
    }

    fn inject_fatal_fault(&self) {
        match self.fault {
            Fault::HungCommand => {
                self.victim.inject(CardFault::HungCommand);
                self.victim.hca().query_port(1).unwrap_err();
            }
            Fault::Vanishing => self.victim.inject(CardFault::Vanish),
            Fault::EqOverrun => loop {
                self.victim.inject(CardFault::WildEvent);
                // The model cannot know that this overrun is not the driver's doing.
                if let Some((node, violation)) = self.testbed.take_violations().pop() {
                    break assert!(
                        node == VICTIM && violation.detail().ends_with("is full"),
                        "{violation}"
                    );
                }
            },
            _ => self.victim.inject(CardFault::Catastrophe),
        }
    }

    /// Brings back a card that has vanished, and checks that the witness gets its buffers back.
    pub fn clear_up(self) {
        if self.fault == Fault::Vanishing {
            // Nothing proves that such a card is quiet, so its memory must stay.
            let host = self.victim.host();
            let pages = host.live_pages();
            assert!(self.victim.hca().detach().is_err() && self.witness.qp.reset().is_err());
            assert_eq!(host.live_pages(), pages);
            self.testbed.fabric().card(host.card()).reset();
            for &(offset, word) in &self.header {
                host.write_config(offset, word);
            }
        }
        self.witness.dismiss();
    }
}
