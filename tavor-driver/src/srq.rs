//! Shared receive queues: receive entries of one size, linked in the order of the free list.

use ibtl_ci::driver::PdNumber;
use ibtl_ci::{Error, Host};
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::Command;
use mlx_common::hw::command::Opcode;
use mlx_common::hw::wqe::{BLOCK, UNIT};
use mlx_common::queue::{Geometry, QueueChip, Slot, Slots, SrqChip};

use crate::cq::named_slot;
use crate::hw::wqe::link;
use crate::hw::{doorbell, srq};
use crate::queues::TavorQueues;

pub(crate) struct SrqHandle {
    number: u32,
    geometry: Geometry,
    last_posted: u32,
}

impl<H: Host> SrqChip for TavorQueues<H> {
    type SrqHandle = SrqHandle;

    const MIN_SRQ_STRIDE: usize = BLOCK;
    const RECEIVES_PER_DOORBELL: usize = doorbell::MAX_WQES as usize;

    fn start_srq(
        &self,
        number: u32,
        pd: PdNumber,
        buffer: &QueueBuffer<H>,
        geometry: Geometry,
    ) -> Result<SrqHandle, Error> {
        let mut context = [0; srq::SIZE];
        srq::WQE_UNITS.set(&mut context, (geometry.stride() / UNIT) as u32);
        srq::PD.set(&mut context, pd.0);
        srq::LKEY.set(&mut context, buffer.lkey());
        srq::UAR.set(&mut context, self.device().uar().index);
        self.device().run(
            Command::new(Opcode::Sw2HwSrq)
                .modifier(number)
                .input(&context),
        )?;
        Ok(SrqHandle {
            number,
            geometry,
            last_posted: geometry.count() - 1,
        })
    }

    fn link_srq(slots: &Slots<32>, from: u32, to: u32) {
        let next = slots.geometry().offset(to) | link::RECEIVE.mask();
        slots.start(from).store(link::WQE_ADDRESS.offset(), next);
    }

    fn place_in_srq(&self, srq: &mut SrqHandle, slots: &Slots<32>, slot: u32) {
        slots.start(slot).store(link::DOORBELL.offset(), 0);
        self.host().dma_write_barrier();
        slots
            .start(srq.last_posted)
            .store(link::DOORBELL.offset(), link::DOORBELL.mask());
        srq.last_posted = slot;
    }

    unsafe fn announce_srq(&self, srq: &mut SrqHandle, first: u32, count: u32) {
        // SAFETY: the caller vouches for the entries. A size of 0 says that the number is an SRQ's.
        unsafe { self.ring_receives(srq.number, srq.geometry.offset(first), 0, count) };
    }

    fn srq_slot(entry: Slot<'_>, geometry: Geometry) -> u32 {
        named_slot(entry, geometry)
    }
}
