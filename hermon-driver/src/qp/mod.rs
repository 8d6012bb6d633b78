//! Queue pairs: their contexts, and the segments that are Hermon's own.

mod blueflame;
mod receive;
mod send;

use core::any::Any;

use ibtl_ci::{
    Access, Destination, Error, Host, Loan, Modify, PAGE_SIZE, QpAttributes, QpState, RnrRetry,
    Transport,
};
use ibtl_wire::{Qpn, RKey, ServiceLevel};
use mlx_common::device::QueueBuffer;
use mlx_common::hw::qp::{RESET_DIRECTLY, optional};
use mlx_common::hw::{av, wqe::UNIT};
use mlx_common::memory::Lender;
use mlx_common::queue::{ContextLayout, Draft, Geometry, Plan, QpChip, QueueChip, Transition};

use receive::Receives;
use send::Sends;

use crate::hw::qp::{self, path};
use crate::hw::wqe::{PREFETCH, datagram, fast_register, local_invalidate};
use crate::queues::HermonQueues;
use crate::record::Record;

/// A long message asks for an acknowledgement every 256 packets.
const LOG_ACK_INTERVAL: u32 = 8;
/// Twice the largest MTU, so that the MTU alone limits a datagram. No other driver goes lower.
const LOG_MAX_DATAGRAM: u32 = 13;

/// A ring's stride, as contexts give it.
pub(crate) fn log_units(ring: Geometry) -> u32 {
    (ring.stride() / UNIT).ilog2()
}

pub(crate) struct QpMemory {
    mtt_offset: u64,
    record: u64,
}

impl<H: Host> QpChip for HermonQueues<H> {
    type SendRing = Sends;
    type ReceiveRing = Receives<H>;
    type QpMemory = QpMemory;
    type Vector = [u8; av::SIZE];

    const CONTEXT: ContextLayout = mlx_common::context_of!(qp);
    const SEND_PREFETCH: usize = PREFETCH;
    const SENDS_PER_DOORBELL: usize = usize::MAX;
    const MIN_RECEIVE_STRIDE: usize = UNIT;
    const SPLITS_INLINE: bool = true;
    const RESET_VARIANT: u8 = RESET_DIRECTLY;

    fn sends_lie_first(plan: &Plan) -> bool {
        plan.receives
            .is_none_or(|receives| receives.stride() <= plan.sends.stride())
    }

    fn prepare_qp(
        &self,
        number: Qpn,
        plan: &Plan,
        buffer: &QueueBuffer<H>,
    ) -> Result<(QpMemory, Sends, Receives<H>), Error> {
        let record = Record::new(self.device())?;
        let memory = QpMemory {
            mtt_offset: buffer.mtt_offset(),
            record: record.bus_address(),
        };
        Ok((memory, Sends::new(number, plan.headroom), Receives(record)))
    }

    fn write_port(bytes: &mut [u8], port: u8, level: ServiceLevel) {
        path::COUNTER_INDEX.set(bytes, path::NO_COUNTER);
        path::SCHEDULE_QUEUE.set(bytes, path::DEFAULT_SCHEDULE);
        path::SECOND_PORT.set(bytes, port == 2);
        path::SERVICE_LEVEL.set(bytes, level.get().into());
    }

    fn read_port(bytes: &[u8]) -> (u8, ServiceLevel) {
        let level = ServiceLevel::new(path::SERVICE_LEVEL.get(bytes) as u8);
        (1 + u8::from(path::SECOND_PORT.get(bytes)), level)
    }

    fn finish_context(
        &self,
        context: &mut [u8],
        memory: &QpMemory,
        transition: &Transition<'_>,
        attributes: &QpAttributes,
    ) -> u32 {
        let plan = &transition.qp.plan;
        qp::MTT_OFFSET.set(context, memory.mtt_offset);
        qp::LOG_SQ_SIZE.set(context, plan.sends.count().ilog2());
        qp::LOG_SQ_STRIDE.set(context, log_units(plan.sends));
        if let Some(receives) = plan.receives {
            qp::LOG_RQ_SIZE.set(context, receives.count().ilog2());
            qp::LOG_RQ_STRIDE.set(context, log_units(receives));
            qp::RECORD.set(context, memory.record);
        }
        qp::LOG_ACK_INTERVAL.set(context, LOG_ACK_INTERVAL);
        qp::FAST_REGISTER.set(context, true);
        if transition.qp.transport == Transport::Ud {
            qp::LOG_MAX_MESSAGE.set(context, LOG_MAX_DATAGRAM);
        }
        qp::RNR_RETRY.set(
            context,
            attributes.rnr_retry.map_or(0, RnrRetry::code).into(),
        );
        if let Transport::Smi { port } = transition.qp.transport {
            let primary = qp::PRIMARY_PATH.of_mut(context);
            path::SCHEDULE_QUEUE.set(primary, path::SMI_SCHEDULE);
            path::SECOND_PORT.set(primary, port == 2);
        }
        // The schedule queue holds the port and the service level. The card first reads it for RTR.
        let reschedules = match transition.from {
            QpState::SendQueueDrained => Modify::PATH | Modify::PORT,
            _ => Modify::PATH,
        };
        transition.bits_for(reschedules, optional::SCHEDULE_QUEUE)
            | transition.bits_for(Modify::RNR_RETRY, qp::optional::RNR_RETRY)
    }

    fn read_rnr_retry(context: &[u8]) -> RnrRetry {
        RnrRetry::from_code(qp::RNR_RETRY.get(context) as u8)
    }

    fn lane(&self, port: u8, level: ServiceLevel) -> u8 {
        self.device().lane(port, level)
    }

    #[inline]
    fn add_datagram(draft: &mut Draft<'_>, vector: &Self::Vector, to: &Destination<'_>) {
        let bytes = draft.add(datagram::SIZE);
        datagram::ADDRESS_VECTOR.set(bytes, *vector);
        datagram::DESTINATION_QPN.set(bytes, to.qpn.get());
        datagram::QKEY.set(bytes, to.qkey.get());
    }

    fn add_fast_register(draft: &mut Draft<'_>, loan: &Loan<'_>) -> Result<(), Error> {
        let key = (loan.key as &dyn Any)
            .downcast_ref::<Lender<H>>()
            .ok_or(Error::WrongAdapter)?;
        let pages = key
            .page_list()
            .ok_or(Error::InvalidArgument("a window cannot be fast-registered"))?;
        let bytes = draft.add(fast_register::SIZE);
        fast_register::LOCAL_READ.set(bytes, true);
        for (flag, right) in [
            (fast_register::LOCAL_WRITE, Access::LOCAL_WRITE),
            (fast_register::REMOTE_READ, Access::REMOTE_READ),
            (fast_register::REMOTE_WRITE, Access::REMOTE_WRITE),
            (fast_register::ATOMIC, Access::REMOTE_ATOMIC),
        ] {
            flag.set(bytes, loan.access.contains(right));
        }
        fast_register::KEY.set(bytes, loan.rkey.get());
        fast_register::PAGE_LIST.set(bytes, pages);
        fast_register::ADDRESS.set(bytes, loan.address);
        fast_register::LENGTH.set(bytes, loan.len);
        fast_register::LOG_PAGE_SIZE.set(bytes, PAGE_SIZE.ilog2());
        Ok(())
    }

    fn add_invalidate(draft: &mut Draft<'_>, key: RKey) -> Result<(), Error> {
        local_invalidate::KEY.set(draft.add(local_invalidate::SIZE), key.get());
        Ok(())
    }
}
