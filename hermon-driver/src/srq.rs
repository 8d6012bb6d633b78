//! Shared receive queues: slots linked by their numbers, and a record that counts the posts.

use ibtl_ci::driver::PdNumber;
use ibtl_ci::{Error, Host};
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::Command;
use mlx_common::hw::command::Opcode;
use mlx_common::queue::{Geometry, QueueChip, Slot, Slots, SrqChip};

use crate::hw::{cq, srq};
use crate::qp::log_units;
use crate::queues::HermonQueues;
use crate::record::Record;

pub(crate) struct SrqHandle<H: Host> {
    record: Record<H>,
    posted: u32,
}

impl<H: Host> SrqChip for HermonQueues<H> {
    type SrqHandle = SrqHandle<H>;

    const MIN_SRQ_STRIDE: usize = 32;
    const RECEIVES_PER_DOORBELL: usize = usize::MAX;

    fn start_srq(
        &self,
        number: u32,
        pd: PdNumber,
        buffer: &QueueBuffer<H>,
        geometry: Geometry,
    ) -> Result<SrqHandle<H>, Error> {
        let record = Record::new(self.device())?;
        let mut context = [0; srq::SIZE];
        srq::SRQN.set(&mut context, number);
        srq::LOG_SIZE.set(&mut context, geometry.count().ilog2());
        srq::LOG_STRIDE.set(&mut context, log_units(geometry));
        srq::MTT_OFFSET.set(&mut context, buffer.mtt_offset());
        srq::PD.set(&mut context, pd.0);
        srq::RECORD.set(&mut context, record.bus_address());
        self.device().run(
            Command::new(Opcode::Sw2HwSrq)
                .modifier(number)
                .input(&context),
        )?;
        Ok(SrqHandle { record, posted: 0 })
    }

    fn link_srq(slots: &Slots<32>, from: u32, to: u32) {
        slots.start(from).put(srq::link::NEXT_SLOT, to);
    }

    unsafe fn announce_srq(&self, srq: &mut SrqHandle<H>, _first: u32, count: u32) {
        srq.posted = srq.posted.wrapping_add(count);
        srq.record.announce_receives(self.host(), srq.posted);
    }

    fn srq_slot(entry: Slot<'_>, _geometry: Geometry) -> u32 {
        entry.get(cq::entry::WQE_COUNTER)
    }
}
