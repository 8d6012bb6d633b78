//! One connection's machine, joined to its queue pair, its timer and its user.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};

use ibtl_core::sync::{SpinLock, Watched};
use ibtl_core::{
    ConnectionState, Guid, Lid, QpAttributes, QpControl, QpEvent, QpState, Qpn, Timer,
};
use ibtl_wire::mad::communication::{ConnectReply, RejectReason};

use crate::Error;
use crate::listener::Backlog;
use crate::machine::{Action, Input, Machine};
use crate::manager::{Manager, Order};
use crate::route::Route;
use crate::terms::Terms;

/// The manager's hold on a user's queue pair.
pub(crate) struct Link {
    pub qp: QpControl,
    pub terms: Box<Terms>,
    pub life: ibtl_core::Connection,
}

/// It keeps its manager alive until timewait ends, which needs nothing more of the user.
pub(crate) struct Entry {
    pub id: u32,
    pub manager: Arc<Manager>,
    state: SpinLock<State>,
    pub progress: Watched<Progress>,
    timer: Timer,
}

pub(crate) struct State {
    pub machine: Machine,
    /// The way that its messages take.
    pub route: Route,
    /// From the user's call until the connection ends.
    pub qp: Option<(QpControl, Box<Terms>)>,
    /// From the same call until timewait ends. It is shared only to be used outside the lock.
    life: Option<Arc<ibtl_core::Connection>>,
    /// The peer's adapter and queue pair, once it has spoken.
    pub peer: Option<(Guid, Qpn)>,
    /// Where its request came from, if it is passive.
    pub asker: Option<Lid>,
    /// Where its request waits for a listener.
    pub backlog: Weak<Backlog>,
}

/// What the user waits for.
#[derive(Default)]
pub(crate) struct Progress {
    pub reply_data: Box<[u8]>,
    pub is_established: bool,
    pub ended: Option<Error>,
}

impl Entry {
    pub fn new(manager: &Arc<Manager>, machine: Machine, route: Route) -> Arc<Self> {
        let framework = manager.framework();
        Arc::new_cyclic(|entry: &Weak<Self>| {
            let entry = entry.clone();
            Self {
                id: machine.ids.local,
                manager: Arc::clone(manager),
                state: SpinLock::new(State {
                    machine,
                    route,
                    qp: None,
                    life: None,
                    peer: None,
                    asker: None,
                    backlog: Weak::new(),
                }),
                progress: Watched::new(framework, Progress::default()),
                timer: framework
                    .timer(move || entry.upgrade().iter().for_each(|it| it.step(Input::Tick))),
            }
        })
    }

    /// Runs `change` under the lock. What it removes, it returns, to drop outside.
    pub fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        change(&mut self.state.lock(self.manager.framework().scheduler()))
    }

    /// Has deferred work give the machine an input. It never waits.
    pub fn order(self: &Arc<Self>, input: Input, link: Option<Link>) {
        self.manager.order(Order {
            entry: Arc::clone(self),
            input,
            link,
        });
    }

    pub fn obey(self: &Arc<Self>, input: Input, link: Option<Link>) {
        if let Some(Link { qp, terms, life }) = link {
            if self.progress.with(|progress| progress.ended.is_some()) {
                // The peer gave up while the user was accepting.
                return stop(&qp);
            }
            let entry = Arc::downgrade(self);
            life.set_event_handler(move |event| {
                if let (QpEvent::Established, Some(entry)) = (event, entry.upgrade()) {
                    entry.step(Input::FirstData);
                }
            });
            self.with(|state| (state.qp, state.life) = (Some((qp, terms)), Some(Arc::new(life))));
        }
        self.step(input);
    }

    /// Moves the machine, and does what it asks. This may wait for firmware.
    pub fn step(&self, input: Input) {
        let mut next = Some(input);
        while let Some(input) = next.take() {
            let now = self.manager.framework().now();
            let (actions, deadline) =
                self.with(|state| (state.machine.handle(now, input), state.machine.deadline()));
            match deadline {
                Some(deadline) => self.timer.set_deadline(deadline),
                None => self.timer.cancel(),
            }
            for action in actions {
                match action {
                    Action::Send(mad) => self.with(|state| state.route.clone()).send(*mad),
                    Action::Configure(reply) => {
                        next = Some(Input::Configured(self.configure(reply)))
                    }
                    Action::Established => self
                        .progress
                        .update(|progress| progress.is_established = true),
                    Action::Stop => self.stop(),
                    Action::Ended(error) => self.end(error),
                    Action::Forget => self.forget(),
                }
            }
        }
    }

    fn configure(&self, reply: Option<Box<ConnectReply>>) -> Result<(), (RejectReason, Error)> {
        let unable = |error| (RejectReason::NO_RESOURCES, error);
        let held = self.with(|state| state.qp.clone().zip(state.life.clone()));
        let ((qp, mut terms), life) = held.ok_or(unable(Error::Closed))?;
        if let Some(reply) = reply {
            let refuse = |reason| (reason, Error::BadReply(reason));
            self.manager
                .claim_peer(self, reply.guid(), reply.qpn())
                .map_err(refuse)?;
            terms
                .meet_reply(&reply, qp.hca().info().max_responder_depth)
                .map_err(refuse)?;
            terms.make_ready_to_receive(&qp).map_err(unable)?;
            self.progress
                .with(|progress| progress.reply_data = reply.private_data().into());
        }
        terms.make_ready_to_send(&qp).map_err(unable)?;
        life.establish().map_err(|error| unable(error.into()))?;
        let offered = self.with(|state| {
            state.machine.pace.timewait = terms.primary.ack_timeout.duration().unwrap_or_default();
            state.qp.replace((qp, terms))
        });
        drop(offered);
        Ok(())
    }

    fn stop(&self) {
        // The request to disconnect must take the path that the card has come to use.
        self.follow_migration();
        let (qp, life) = self.with(|state| (state.qp.clone(), state.life.clone()));
        if let Some((qp, _)) = qp {
            stop(&qp);
        }
        if let Some(life) = life {
            // The peer may have sent to a queue pair that was only opening, too.
            let opened = if life.state() == ConnectionState::Opening {
                life.establish()
            } else {
                Ok(())
            };
            if let Err(error) = opened.and_then(|()| life.begin_timewait()) {
                log::warn!("connection {:#x}: {error}", self.id);
            }
        }
    }

    fn end(&self, error: Error) {
        // The user may destroy or reuse the queue pair as soon as it hears.
        let (qp, life, backlog, peer) = self.with(|state| {
            let is_aborted = state.machine.deadline().is_none();
            (
                state.qp.take(),
                state.life.take_if(|_| is_aborted),
                core::mem::take(&mut state.backlog),
                state.peer,
            )
        });
        drop((qp, life));
        if let Some(peer) = peer {
            // Timewait guards our own number. When the peer reuses its own is for it to say.
            self.manager.with(|tables| {
                if tables.by_peer_qpn.get(&peer) == Some(&self.id) {
                    tables.by_peer_qpn.remove(&peer);
                }
            });
        }
        if let Some(backlog) = backlog.upgrade() {
            backlog.withdraw(self.id);
        }
        self.progress
            .update(|progress| _ = progress.ended.get_or_insert(error));
    }

    fn forget(&self) {
        let (life, peer, asker, ids) = self.with(|state| {
            (
                state.life.take(),
                state.peer,
                state.asker,
                state.machine.ids,
            )
        });
        drop(life);
        let entry = self.manager.with(|tables| {
            if let Some((guid, _)) = peer
                && tables.by_peer_id.get(&(guid, ids.remote)) == Some(&self.id)
            {
                tables.by_peer_id.remove(&(guid, ids.remote));
            }
            if let Some(asker) = asker
                && let Some(count @ 2..) = tables.asked_by.remove(&asker)
            {
                tables.asked_by.insert(asker, count - 1);
            }
            tables.entries.remove(&self.id)
        });
        drop(entry);
    }
}

fn stop(qp: &QpControl) {
    if qp.state() != QpState::Reset
        && let Err(error) = qp.modify(QpState::Error, &QpAttributes::new())
    {
        log::warn!("queue pair {} could not be stopped: {error}", qp.qpn());
    }
}
