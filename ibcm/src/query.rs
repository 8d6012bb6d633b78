//! The exchanges of one question and one answer: alternate paths and datagram services.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use ibtl_core::sync::Watched;
use ibtl_wire::mad::communication::ReceiptAcknowledgement;
use ibtl_wire::mad::{Attribute, Mad};

use crate::Error;
use crate::manager::Manager;
use crate::message::{duration, read, wrap};
use crate::route::Route;

/// The latest message of one transaction.
pub(crate) struct Answer(Watched<Option<Result<Box<Mad>, Error>>>);

impl Answer {
    pub fn fail(&self, error: Error) {
        self.0.update(|slot| *slot = Some(Err(error)));
    }
}

/// A transaction's place in the table, until its future ends or is dropped.
struct Query<'a> {
    manager: &'a Manager,
    transaction: u64,
}

impl Drop for Query<'_> {
    fn drop(&mut self) {
        self.manager
            .with(|tables| tables.queries.remove(&self.transaction));
    }
}

impl Manager {
    /// Sends `question` up to `retries` more times, `response` apart, until an `A` answers it.
    pub async fn ask<A: Attribute>(
        &self,
        route: &Route,
        question: &impl Attribute,
        response: Duration,
        retries: u8,
    ) -> Result<A, Error> {
        let transaction = u64::from(self.fresh()) << 32 | u64::from(self.fresh());
        let answer = Arc::new(Answer(Watched::new(self.framework(), None)));
        self.with(|tables| {
            tables
                .check_open()
                .map(|()| tables.queries.insert(transaction, Arc::clone(&answer)))
        })?;
        let _query = Query {
            manager: self,
            transaction,
        };

        let mut may_extend = true;
        for _ in 0..=retries {
            route.send(*wrap(transaction, question));
            let mut deadline = self.framework().now() + response;
            while let Some(left) = deadline.checked_sub(self.framework().now())
                && let Ok(mad) = self
                    .framework()
                    .timeout(left, answer.0.wait(Option::take))
                    .await
            {
                let mad = mad?;
                if let Some(answer) = read(&mad) {
                    return Ok(answer);
                }
                if let Some(receipt) = read::<ReceiptAcknowledgement>(&mad).filter(|_| may_extend) {
                    deadline += duration(receipt.service_timeout());
                    may_extend = false;
                }
            }
        }
        Err(Error::TimedOut)
    }

    /// Hands a message to the question that it answers. Nothing goes back.
    pub fn on_answer(&self, mad: &Mad) -> Option<Box<Mad>> {
        let answer = self.with(|tables| tables.queries.get(&mad.transaction_id()).cloned())?;
        let mad = Box::new(mad.clone());
        answer.0.update(|slot| {
            // A late acknowledgement must not push the answer itself out.
            let is_receipt = |waiting: &Mad| waiting.attribute_id() == ReceiptAcknowledgement::ID;
            slot.take_if(|waiting| waiting.as_deref().is_ok_and(is_receipt));
            slot.get_or_insert(Ok(mad));
        });
        None
    }
}
