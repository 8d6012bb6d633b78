//! Keeping the port's own records with the administrator for as long as anyone holds them.
//!
//! The administrator knows ports, not users. So the holders of one record share a claim, and one task
//! makes all its requests, in order: a leave can never overtake a later join.

mod upkeep;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use core::time::Duration;

use ibtl_core::Task;
use ibtl_wire::Gid;
use ibtl_wire::mad::Mad;

use super::{Sa, SubnetEvent};
use crate::{Error, Event};

/// What the administrator tells records apart by, beside the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Group { gid: Gid, join_state: u8 },
    Service { id: u64, pkey: u16 },
    Subscription,
}

/// How a kind of record is registered. `port` is the port's GID at that time.
pub(super) trait Terms: Send + Sync {
    fn add(&self, port: Gid) -> Mad;
    fn remove(&self, port: Gid) -> Mad;

    /// How long a registration may be left alone.
    fn renewal(&self) -> Duration {
        Duration::MAX
    }
}

fn are_same(one: &dyn Terms, other: &dyn Terms) -> bool {
    one.add(Gid::default()) == other.add(Gid::default())
}

pub(super) type Handler = Arc<dyn Fn(SubnetEvent) + Send + Sync>;

#[derive(Default)]
pub(super) struct Claims {
    by_name: BTreeMap<Name, Claim>,
    last_serial: u64,
}

struct Claim {
    /// Those of the latest request.
    terms: Arc<dyn Terms>,
    holders: BTreeMap<u64, Holder>,
    /// The administrator's answer, while the record is believed to stand.
    standing: Option<Arc<Mad>>,
    /// Failed additions in a row, since the port's last event.
    failures: u32,
    /// Which holder's terms are tried, when nobody waits. It moves on at each refusal.
    turn: usize,
    /// The task has something to do.
    is_due: bool,
    task_waker: Option<Waker>,
    _task: Task,
}

struct Holder {
    terms: Arc<dyn Terms>,
    is_leaving: bool,
    /// The result of the request that it waits for.
    outcome: Option<Result<(), Error>>,
    waker: Option<Waker>,
    handler: Option<Handler>,
    /// The latest answer, which outlasts a lapse.
    answer: Option<Arc<Mad>>,
}

impl Claim {
    fn is_wanted(&self) -> bool {
        self.holders.values().any(|holder| !holder.is_leaving)
    }

    fn rouse(&mut self) -> Option<Waker> {
        self.is_due = true;
        self.task_waker.take()
    }

    fn handlers(&self) -> Vec<Handler> {
        let holders = self.holders.values();
        holders.filter_map(|it| it.handler.clone()).collect()
    }
}

/// One holder's share of a claim. Dropping the last has the record removed in the background.
#[derive(Debug)]
pub(super) struct Hold {
    sa: Sa,
    name: Name,
    serial: u64,
}

impl Sa {
    fn with_claims<R>(&self, change: impl FnOnce(&mut Claims) -> R) -> R {
        let scheduler = self.port().site().framework().scheduler();
        change(&mut self.0.claims.lock(scheduler))
    }

    fn with_claim<R>(&self, name: Name, change: impl FnOnce(&mut Claim) -> R) -> Option<R> {
        self.with_claims(|claims| claims.by_name.get_mut(&name).map(change))
    }

    /// Registers a record, unless it stands already with the same terms.
    pub(super) async fn hold(&self, name: Name, terms: Arc<dyn Terms>) -> Result<Hold, Error> {
        let (serial, waker) = self.with_claims(|claims| {
            self.port().site().check_open()?;
            let claim = claims.by_name.entry(name).or_insert_with(|| Claim {
                terms: Arc::clone(&terms),
                holders: BTreeMap::new(),
                standing: None,
                failures: 0,
                turn: 0,
                is_due: true,
                task_waker: None,
                _task: self
                    .port()
                    .site()
                    .framework()
                    .spawn(self.clone().keep(name)),
            });
            let is_same = are_same(&*claim.terms, &*terms);
            if !is_same && matches!(name, Name::Service { .. }) && claim.is_wanted() {
                return Err(Error::InvalidArgument(
                    "the port offers that service already, with another record",
                ));
            }
            if !claim.is_wanted() {
                (claim.terms, claim.standing) = (Arc::clone(&terms), None);
            }
            let holder = Holder {
                outcome: claim.standing.as_ref().map(|_| Ok(())),
                answer: claim.standing.clone(),
                terms,
                is_leaving: false,
                waker: None,
                handler: None,
            };
            claims.last_serial += 1;
            claim.holders.insert(claims.last_serial, holder);
            let waker = claim.standing.is_none().then(|| claim.rouse());
            Ok((claims.last_serial, waker.flatten()))
        })?;
        waker.into_iter().for_each(Waker::wake);
        let sa = self.clone();
        let hold = Hold { sa, name, serial };
        hold.outcome().await.map(|()| hold)
    }

    pub(super) fn on_port_event(&self, event: Event) {
        if let Event::Closed(_) = event {
            let claims = self.with_claims(|claims| core::mem::take(&mut claims.by_name));
            let holders = claims.into_values().flat_map(|it| it.holders.into_values());
            return holders.filter_map(|it| it.waker).for_each(Waker::wake);
        }
        for name in self.with_claims(|claims| Vec::from_iter(claims.by_name.keys().copied())) {
            self.set_standing(name, None);
            let waker = self.with_claim(name, |claim| {
                claim.failures = 0;
                claim.rouse()
            });
            waker.flatten().into_iter().for_each(Waker::wake);
        }
    }

    /// Calls the handlers of a claim's holders.
    pub(super) fn tell(&self, name: Name, event: &SubnetEvent) {
        for handler in self
            .with_claim(name, |it| it.handlers())
            .unwrap_or_default()
        {
            handler(event.clone());
        }
    }

    fn set_standing(&self, name: Name, answer: Option<Arc<Mad>>) {
        let is_news = self.with_claim(name, |claim| {
            for holder in claim.holders.values_mut().filter(|_| answer.is_some()) {
                holder.answer.clone_from(&answer);
            }
            // An answer from before a change of manager may be followed at once by another.
            let before = core::mem::replace(&mut claim.standing, answer.clone());
            before.as_deref().map(Mad::data) != answer.as_deref().map(Mad::data)
        });
        match (is_news, answer) {
            (Some(true), Some(_)) => self.tell(name, &SubnetEvent::Renewed),
            (Some(true), None) => self.tell(name, &SubnetEvent::Lapsed),
            _ => {}
        }
    }
}

impl Hold {
    fn with_holder<R>(&self, change: impl FnOnce(&mut Holder) -> R) -> Option<R> {
        let holder = |claim: &mut Claim| claim.holders.get_mut(&self.serial).map(change);
        self.sa.with_claim(self.name, holder)?
    }

    async fn outcome(&self) -> Result<(), Error> {
        poll_fn(|context| {
            let mut waker = Some(context.waker().clone());
            let outcome = self.with_holder(|holder| {
                core::mem::swap(&mut holder.waker, &mut waker);
                holder.outcome
            });
            // A claim loses its holders only when the port closes.
            let outcome = outcome.unwrap_or_else(|| Some(self.sa.port().site().check_open()));
            outcome.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The administrator's latest answer. There is none once the port has closed.
    pub fn answer(&self) -> Option<Arc<Mad>> {
        self.with_holder(|holder| holder.answer.clone())?
    }

    pub fn is_registered(&self) -> bool {
        let stands = |claim: &mut Claim| claim.standing.is_some();
        self.sa.with_claim(self.name, stands).unwrap_or(false)
    }

    pub fn set_handler(&self, handler: Handler) {
        let mut handler = Some(handler);
        self.with_holder(|holder| core::mem::swap(&mut holder.handler, &mut handler));
    }

    /// Gives up this share, and if it is the last, waits until the record is removed.
    pub async fn release(self) -> Result<(), Error> {
        let waker = self.sa.with_claim(self.name, |claim| {
            let holder = claim.holders.get_mut(&self.serial)?;
            (holder.is_leaving, holder.outcome) = (true, None);
            (!claim.is_wanted()).then(|| claim.rouse())
        });
        match waker {
            Some(None) => return Ok(()),
            waker => waker.flatten().flatten().into_iter().for_each(Waker::wake),
        }
        self.outcome().await
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let parting = self.sa.with_claim(self.name, |claim| {
            let holder = claim.holders.remove(&self.serial);
            (holder, (!claim.is_wanted()).then(|| claim.rouse()))
        });
        if let Some((_, Some(Some(waker)))) = parting {
            waker.wake();
        }
    }
}
