//! What an RC requester does with a response, or with the lack of one.

use ibtl_wire::packet::{Aeth, Nak, Operation, Packet, RnrTimer, Syndrome};

use super::{Requester, Timer, psn};
use crate::transport::qp::Context;
use crate::transport::{Access, Failure, Migration, Work};

const RETRY_FOR_EVER: u8 = 7;

impl Requester {
    /// Takes a response. An error is the oldest request's.
    pub(in crate::transport) fn receive(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
    ) -> Result<(), Failure> {
        let headers = packet.headers();
        let sequence = self.acknowledged + u64::from(headers.bth.psn.since(psn(self.acknowledged)));
        if sequence >= self.unsent {
            // It repeats an earlier response, or answers a packet that was never sent.
            return Ok(());
        }
        let carries_data = headers.bth.opcode.operation() != Some(Operation::Acknowledge);
        let syndrome = headers.aeth.map(|Aeth { syndrome, .. }| syndrome);

        // Any response stands for all earlier packets, and a plain ACK for its own too.
        let is_plain_ack = !carries_data && matches!(syndrome, Some(Syndrome::Ack(_)));
        let (before, done) = (self.acknowledged, sequence + u64::from(is_plain_ack));
        let missing = self.first_missing_data().filter(|&missing| missing < done);
        self.advance(context, missing.unwrap_or(done));
        let progressed = self.acknowledged > before;
        if missing.is_some() {
            // An implied NAK: the responder has gone past data that did not arrive.
            return self.recover(context, progressed);
        }

        match syndrome {
            None | Some(Syndrome::Ack(_)) if carries_data => self.take_data(context, packet)?,
            _ if carries_data => return Err(Failure::BadResponse),
            Some(Syndrome::Ack(_)) => {}
            Some(Syndrome::ReceiverNotReady(timer)) => self.wait_for_receiver(context, timer)?,
            Some(Syndrome::Nak(Nak::Sequence)) => self.recover(context, progressed)?,
            Some(Syndrome::Nak(Nak::InvalidRequest)) => return Err(Failure::RemoteInvalidRequest),
            Some(Syndrome::Nak(Nak::RemoteAccess)) => return Err(Failure::RemoteAccess),
            Some(Syndrome::Nak(Nak::RemoteOperation)) => return Err(Failure::RemoteOperation),
            _ => return Err(Failure::BadResponse),
        }
        if let Some(Syndrome::Ack(credits)) = syndrome {
            self.credits.limit = credits
                .count()
                .map(|count| self.credits.completed + u64::from(count));
        }
        Ok(())
    }

    /// The next response packet that a read or an atomic still needs.
    fn first_missing_data(&self) -> Option<u64> {
        let mut candidates = self.started.iter().take_while(|_| self.fetching > 0);
        let message = candidates.find(|message| message.request.work.fetches())?;
        Some(message.first.max(self.acknowledged))
    }

    /// Stores the response for the oldest sequence number.
    fn take_data(&mut self, context: &mut Context<'_>, packet: &Packet<'_>) -> Result<(), Failure> {
        let (headers, sequence) = (packet.headers(), self.acknowledged);
        let message = self.started.front().ok_or(Failure::BadResponse)?;
        let (offset, length) = message.part(context, sequence);
        let original = headers
            .original
            .map(|value| context.host_order(value.to_be_bytes()));
        let data = match (message.request.work, &original) {
            (Work::CompareSwap { .. } | Work::FetchAdd { .. }, Some(original)) => original,
            (Work::Read(_), None) => packet.payload(),
            _ => return Err(Failure::BadResponse),
        };
        // Where a response starts cannot be checked: each repeated request starts one.
        let ends = headers
            .bth
            .opcode
            .position()
            .is_some_and(|position| position.ends());
        if data.len() != length as usize || ends != (sequence + 1 == message.end) {
            return Err(Failure::BadResponse);
        }
        context
            .scatter(&message.request.data, offset, Access::LocalWrite, data)
            .map_err(|_| Failure::LocalProtection)?;
        self.advance(context, sequence + 1);
        Ok(())
    }

    fn wait_for_receiver(&mut self, context: &Context<'_>, timer: RnrTimer) -> Result<(), Failure> {
        if matches!(self.timer, Timer::ReceiverNotReady(_)) {
            return Ok(());
        }
        if context.attributes.rnr_retry != RETRY_FOR_EVER {
            if self.rnr_retries >= context.attributes.rnr_retry {
                return Err(Failure::RnrRetryExceeded);
            }
            self.rnr_retries += 1;
        }
        self.go_back();
        // The responder is alive, so losses before this do not add up over a long wait.
        self.retries = 0;
        self.timer = Timer::ReceiverNotReady(context.now + timer.duration());
        Ok(())
    }

    /// Answers a sign that a packet was lost. One that also shows progress costs no retry, unless
    /// the queue pair allows none.
    fn recover(&mut self, context: &mut Context<'_>, progressed: bool) -> Result<(), Failure> {
        if progressed && context.attributes.retry_count > 0 {
            self.go_back();
        } else if !self.recovering {
            self.retry(context)?;
        }
        Ok(())
    }

    /// Handles the timer running out. An error is the oldest request's.
    pub(in crate::transport) fn expire(
        &mut self,
        context: &mut Context<'_>,
    ) -> Result<(), Failure> {
        match std::mem::replace(&mut self.timer, Timer::Off) {
            Timer::Response(_) => self.retry(context),
            Timer::ReceiverNotReady(_) | Timer::Off => Ok(()),
        }
    }

    fn retry(&mut self, context: &mut Context<'_>) -> Result<(), Failure> {
        if self.retries < context.attributes.retry_count {
            self.retries += 1;
        } else if context.attributes.migration == Migration::Armed {
            context.migrate();
            self.retries = 0;
        } else {
            return Err(Failure::RetryExceeded);
        }
        self.go_back();
        Ok(())
    }

    fn go_back(&mut self) {
        self.cursor = self.acknowledged;
        self.awaited = self.acknowledged;
        self.credits.probe = None;
        self.timer = Timer::Off;
        self.recovering = true;
    }
}
