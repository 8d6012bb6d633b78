//! The task that adds, renews and removes the record of one claim.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use core::time::Duration;

use ibtl_wire::Gid;
use ibtl_wire::mad::Mad;

use super::{Claim, Holder, Name, are_same};
use crate::Error;
use crate::sa::Sa;

/// The pause after a failed renewal or removal doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// A removal that goes unanswered is given up in the end, because its task keeps the port open.
const REMOVAL_TRIES: u32 = 6;

fn pause(earlier_failures: u32) -> Duration {
    LONGEST_PAUSE.min(FIRST_PAUSE * (1 << earlier_failures.min(16)))
}

/// Whether a request has failed with no verdict on its terms.
fn is_unanswered(error: Error) -> bool {
    use Error::*;
    matches!(error, TimedOut | Busy | NoManager | Send(_) | Verb(_))
}

impl Claim {
    /// Picks the terms of the next addition. One holder's may create a group that another's cannot,
    /// so a holder that waits goes first, and otherwise they take turns.
    fn choose_terms(&mut self) {
        let staying = || self.holders.values().filter(|it| !it.is_leaving);
        let waiting = staying().find(|it| it.outcome.is_none());
        let in_turn = || staying().nth(self.turn.checked_rem(staying().count())?);
        if let Some(holder) = waiting.or_else(in_turn).filter(|_| self.standing.is_none()) {
            self.terms = Arc::clone(&holder.terms);
        }
    }

    /// Counts a failed addition, and gives the pause before the next.
    fn note_failure(&mut self, error: Error) -> Duration {
        self.turn = self.turn.wrapping_add(usize::from(!is_unanswered(error)));
        self.failures = self.failures.saturating_add(1);
        pause(self.failures - 1)
    }

    /// Gives `outcome` to the holders that wait to join, or to those that wait to leave. A refusal of
    /// one holder's terms is no answer to another's.
    fn conclude(&mut self, leaving: bool, outcome: Result<(), Error>) -> Vec<Waker> {
        let is_refusal = !leaving && outcome.is_err_and(|it| !is_unanswered(it));
        let holders = self.holders.values_mut();
        let waiting = holders.filter(|it| it.is_leaving == leaving && it.outcome.is_none());
        let waiting = waiting.filter(|it| {
            let is_passed_over = is_refusal && !are_same(&*it.terms, &*self.terms);
            self.is_due |= is_passed_over;
            !is_passed_over
        });
        let wake = |holder: &mut Holder| {
            holder.outcome = Some(outcome);
            holder.waker.take()
        };
        waiting.filter_map(wake).collect()
    }
}

impl Sa {
    /// The task of one claim. It ends the claim once the record is neither wanted nor registered.
    pub(super) async fn keep(self, name: Name) {
        let mut wait = Duration::ZERO;
        // More than 0 while the record may stand. A request that timed out may have got through.
        let mut removals_left = 0;
        loop {
            let framework = self.port().site().framework();
            // Running out of time is as good a reason to go on.
            let _ = framework.timeout(wait, self.roused(name)).await;
            let Some((wanted, terms)) = self.with_claim(name, |claim| {
                claim.is_due = false;
                claim.choose_terms();
                (claim.is_wanted(), Arc::clone(&claim.terms))
            }) else {
                return;
            };
            let outcome = if wanted {
                let answer = self.submit(|port| terms.add(port)).await;
                if matches!(answer, Ok(_) | Err(Error::TimedOut)) {
                    removals_left = REMOVAL_TRIES;
                }
                self.with_claim(name, |claim| match answer {
                    Ok(_) => (wait, claim.failures) = (terms.renewal(), 0),
                    Err(error) => wait = claim.note_failure(error),
                });
                // Its holders have gone, and this is no answer to those who came after.
                if self.with_claim(name, |it| Arc::ptr_eq(&it.terms, &terms)) == Some(false) {
                    continue;
                }
                self.set_standing(name, answer.clone().ok());
                answer.map(drop)
            } else {
                self.set_standing(name, None);
                let outcome = match removals_left {
                    0 => Ok(()),
                    _ => self.submit(|port| terms.remove(port)).await.map(drop),
                };
                (wait, removals_left) = match outcome {
                    Err(error) if is_unanswered(error) && removals_left > 1 => {
                        (pause(REMOVAL_TRIES - removals_left), removals_left - 1)
                    }
                    _ => (Duration::MAX, 0),
                };
                if let (Err(error), 0) = (outcome, removals_left) {
                    log::debug!("the administrator may still have {name:?}: {error}");
                }
                outcome
            };
            if self.conclude(name, wanted, outcome, removals_left > 0) {
                return;
            }
        }
    }

    /// Tells the holders of an addition or a removal, and returns whether the claim has ended.
    fn conclude(
        &self,
        name: Name,
        added: bool,
        outcome: Result<(), Error>,
        may_stand: bool,
    ) -> bool {
        let mut wakers = Vec::new();
        let ended = self.with_claims(|claims| {
            let claim = claims.by_name.get_mut(&name)?;
            wakers = claim.conclude(!added, outcome);
            if added && claim.is_wanted() {
                // Those who wait to leave are no longer the last.
                wakers.extend(claim.conclude(true, Ok(())));
            }
            let is_over = !added && !may_stand && claim.holders.is_empty();
            is_over.then(|| claims.by_name.remove(&name))?
        });
        wakers.into_iter().for_each(Waker::wake);
        ended.is_some()
    }

    async fn roused(&self, name: Name) {
        poll_fn(|context| {
            let mut waker = Some(context.waker().clone());
            let is_due = self.with_claim(name, |claim| {
                core::mem::swap(&mut claim.task_waker, &mut waker);
                claim.is_due
            });
            match is_due {
                Some(false) => Poll::Pending,
                _ => Poll::Ready(()),
            }
        })
        .await;
    }

    async fn submit(&self, request: impl FnOnce(Gid) -> Mad) -> Result<Arc<Mad>, Error> {
        let pending = self.begin(request(self.port().gid()?).into())?;
        let response = pending.await?;
        let mut answer = Box::new(response.mad().clone());
        Error::check_status(answer.class(), answer.status())?;
        let (data, room) = (response.data(), answer.data_mut());
        let len = data.len().min(room.len());
        room[..len].copy_from_slice(&data[..len]);
        Ok(answer.into())
    }
}
