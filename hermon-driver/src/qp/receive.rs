//! A receive queue: bare scatter lists, and a record that counts them.

use ibtl_ci::Host;
use mlx_common::hw::wqe::UNIT;
use mlx_common::queue::{QueueChip, ReceiveRing, Slots};

use crate::hw::doorbell::receive_record;
use crate::queues::HermonQueues;
use crate::record::Record;

pub(crate) struct Receives<H: Host>(pub Record<H>);

impl<H: Host> ReceiveRing<HermonQueues<H>> for Receives<H> {
    const HEADER: usize = 0;

    fn restart(&mut self, _slots: &Slots<UNIT>) {
        self.0.words().put(receive_record::COUNTER, 0);
    }

    #[inline(always)]
    unsafe fn announce(&mut self, chip: &HermonQueues<H>, _: &Slots<UNIT>, first: u32, count: u32) {
        self.0
            .announce_receives(chip.host(), first.wrapping_add(count));
    }
}
