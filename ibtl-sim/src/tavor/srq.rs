//! A shared receive queue.

use ibtl_wire::Qpn;
use mlx_common::hw::command::Status;
use tavor_driver::hw::srq;

use super::chain::{Chain, Role};
use super::{Tavor, queues};
use crate::mlx::command::demand;
use crate::mlx::memory::{Accessor, Buffer, Memory};
use crate::mlx::silicon::{Mailbox, SharedQueue};
use crate::mlx::srq::Srq;
use crate::transport::ReceiveRequest;

pub(crate) struct SharedChain {
    pub(super) chain: Chain,
    pub(super) uar: u32,
}

impl SharedQueue<Tavor> for SharedChain {
    const CONTEXT_SIZE: usize = srq::SIZE;

    fn new(memory: &mut Memory<Tavor>, mailbox: &Mailbox) -> Result<Self, Status> {
        let (uar, units) = (srq::UAR.get(mailbox), srq::WQE_UNITS.get(mailbox));
        memory
            .silicon
            .reserved
            .check_queue_uar(&mut memory.board, uar)?;
        demand(&mut memory.board, units != 0, "the size of an SRQ's WQEs")?;
        let owner = Accessor {
            qpn: Qpn::default(),
            pd: srq::PD.get(mailbox),
            reserved_key: None,
        };
        let (key, high_half) = (srq::LKEY.get(mailbox), srq::WQE_BASE.get(mailbox));
        let chain = Chain::new(Role::Shared { units }, owner, key, high_half);
        Ok(Self { chain, uar })
    }

    fn buffer(&self) -> (Buffer, u64) {
        self.chain.buffer()
    }

    fn pd(&self) -> u32 {
        self.chain.owner().pd
    }

    fn first_limit(mailbox: &Mailbox) -> u32 {
        srq::LIMIT.get(mailbox)
    }

    fn posted(&mut self, _: &mut Memory<Tavor>) -> u32 {
        self.chain.posted()
    }

    fn next(&mut self, memory: &mut Memory<Tavor>) -> Option<ReceiveRequest> {
        queues::next_receive(&mut self.chain, memory)
    }

    fn encode(queue: &Srq<Tavor>, posted: u32, mailbox: &mut Mailbox) {
        srq::LIMIT.set(mailbox, queue.limit);
        srq::WQE_COUNT.set(mailbox, posted);
    }
}
