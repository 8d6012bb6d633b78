//! Shared receive queues: their commands, and the limit event.

use mlx_common::hw::command::Status;
use mlx_common::hw::eqe::EventType;

use super::command::{Command, Outcome, Reply};
use super::eq::event;
use super::hca::Hca;
use super::ring::INDEX_MASK;
use super::silicon::{Mailbox, SharedQueue, Silicon};
use super::table::Kind;
use crate::transport::{Failure, ReceiveRequest};

pub(crate) struct Srq<S: Silicon> {
    pub number: u32,
    pub queue: S::SharedQueue,
    /// An event is raised, and this cleared, when fewer receives are left.
    pub limit: u32,
    /// How many QPs take their receives from it.
    pub(super) users: u32,
    mailbox: Box<Mailbox>,
}

impl<S: Silicon> Hca<S> {
    pub(super) fn next_shared_receive(&mut self, number: u32) -> Option<ReceiveRequest> {
        let (srq, memory) = (self.srqs.get_mut(number)?, &mut self.memory);
        let mut request = srq.queue.next(memory)?;
        if srq.limit != 0 && srq.queue.posted(memory) < srq.limit {
            srq.limit = 0;
            self.eqs
                .raise(memory, event(EventType::SrqLimit, srq.number));
        }
        let is_foreign = |key| {
            memory
                .region(key)
                .is_some_and(|region| region.pd != srq.queue.pd())
        };
        if request
            .scatter
            .iter()
            .flatten()
            .any(|part| is_foreign(part.key))
        {
            request.scatter = Err(Failure::LocalProtection);
        }
        Some(request)
    }

    /// SW2HW_SRQ.
    pub(super) fn take_srq(&mut self, command: &Command) -> Outcome {
        let (memory, number) = (&mut self.memory, command.input_modifier & INDEX_MASK);
        let index = self.srqs.vacant(&mut memory.board, number)?;
        let mailbox = Box::new(command.mailbox(&mut memory.board)?);
        let queue = S::SharedQueue::new(memory, &mailbox)?;
        memory.hold(Kind::Srq, index, queue.buffer())?;
        let srq = Srq {
            number,
            queue,
            limit: S::SharedQueue::first_limit(&mailbox),
            users: 0,
            mailbox,
        };
        self.srqs.insert(index, srq);
        Ok(Reply::Nothing)
    }

    /// The context of an SRQ that the card owns, as QUERY_SRQ gives it.
    pub(super) fn describe_srq(&mut self, number: u32) -> Result<Vec<u8>, Status> {
        let srq = self.srqs.owned(&mut self.memory.board, number)?;
        let posted = srq.queue.posted(&mut self.memory);
        let mut mailbox = *srq.mailbox;
        S::SharedQueue::encode(srq, posted, &mut mailbox);
        Ok(mailbox[..S::SharedQueue::CONTEXT_SIZE].to_vec())
    }

    /// HW2SW_SRQ.
    pub(super) fn give_srq_back(&mut self, command: &Command) -> Outcome {
        let index = self.srqs.index(command.input_modifier);
        let context = self.describe_srq(index)?;
        let srq = self.srqs.owned(&mut self.memory.board, index)?;
        let (buffer, users) = (srq.queue.buffer(), srq.users);
        self.srqs
            .demand_unused(&mut self.memory.board, index, users)?;
        self.srqs.remove(index);
        self.memory.let_go(Kind::Srq, index, buffer);
        Ok(command.hand_back(&context))
    }

    /// ARM_SRQ.
    pub(super) fn arm_srq(&mut self, command: &Command) -> Outcome {
        let srq = self
            .srqs
            .owned(&mut self.memory.board, command.input_modifier)?;
        srq.limit = (command.input as u16).into();
        Ok(Reply::Nothing)
    }
}
