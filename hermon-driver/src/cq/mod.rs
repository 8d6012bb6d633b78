//! Completion queues: entries valid by their lap, and a record in place of a consumer doorbell.

use core::time::Duration;

use ibtl_ci::{Completion, Error, Host, Notify, Opcode, Source};
use ibtl_wire::Qpn;
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::Command;
use mlx_common::hw::command;
use mlx_common::hw::wqe::opcode::NOT_A_SEND;
use mlx_common::queue::{CqChip, Failure, Geometry, QueueChip, Slot, pair};

use crate::hw::cq::{self, entry, modify, opcode};
use crate::hw::doorbell::{cq as doorbell, cq_record};
use crate::queues::HermonQueues;
use crate::record::Record;

pub(crate) struct CqHandle<H: Host> {
    number: u32,
    record: Record<H>,
    /// The card ignores an arming doorbell from before its last event, and tells them by this.
    sequence: u32,
}

/// A context with the fields that describe a ring.
fn ring_context<H: Host>(ring: &QueueBuffer<H>, geometry: Geometry) -> [u8; cq::SIZE] {
    let mut context = [0; cq::SIZE];
    cq::LOG_SIZE.set(&mut context, geometry.count().ilog2());
    cq::MTT_OFFSET.set(&mut context, ring.mtt_offset());
    context
}

impl<H: Host> HermonQueues<H> {
    fn modify_cq(&self, number: u32, variant: u8, context: &[u8]) -> Result<(), Error> {
        let command = Command::new(command::Opcode::ModifyCq).modifier(number);
        self.device()
            .run(command.variant(variant).input(context))
            .map(drop)
    }
}

impl<H: Host> CqChip for HermonQueues<H> {
    type CqHandle = CqHandle<H>;

    const COUNTS_LAPS: bool = true;

    #[inline(always)]
    fn is_sent(tag: u32) -> bool {
        let is_send = entry::IS_SEND.mask();
        tag & (is_send | entry::OPCODE.place(NOT_A_SEND)) == is_send
    }

    #[inline(always)]
    fn is_received(tag: u32) -> bool {
        !entry::IS_SEND.extract(tag)
            && entry::OPCODE.extract(tag) <= opcode::RECEIVED_SEND_INVALIDATE
    }

    fn is_resize_marker(tag: u32) -> bool {
        entry::OPCODE.extract(tag) == opcode::RESIZED
    }

    #[inline]
    fn failure(entry: Slot<'_>, tag: u32) -> Option<Failure> {
        (entry::OPCODE.extract(tag) == opcode::ERROR).then(|| Failure {
            is_send: entry::IS_SEND.extract(tag),
            syndrome: entry.get(entry::SYNDROME),
            vendor: entry.get(entry::VENDOR_SYNDROME),
        })
    }

    #[inline(always)]
    fn received(entry: Slot<'_>, tag: u32, id: u64, qpn: Qpn) -> Completion {
        let (kind, detail) = match entry::OPCODE.extract(tag) % 4 {
            opcode::RECEIVED_WRITE_IMMEDIATE => {
                (Opcode::ReceiveWriteWithImmediate, entry::IMMEDIATE)
            }
            opcode::RECEIVED_SEND => (Opcode::Receive, entry::PKEY_INDEX),
            opcode::RECEIVED_SEND_IMMEDIATE => (Opcode::ReceiveWithImmediate, entry::IMMEDIATE),
            _ => (Opcode::ReceiveWithInvalidate, entry::IMMEDIATE),
        };
        let detail = entry.load(entry::IMMEDIATE.offset()) & detail.mask();
        // These two words are laid out as `Source` wants them.
        let source = Source::from_bits(entry.load64(entry::SOURCE_QPN.offset()));
        Completion::received(id, qpn, kind, entry.get(entry::LENGTH), source, detail)
    }

    #[inline(always)]
    fn distance(entry: Slot<'_>, tail: u32, _queue: Geometry) -> u32 {
        entry
            .get16(entry::WQE_COUNTER)
            .wrapping_sub(tail as u16)
            .into()
    }

    #[inline(always)]
    fn names_receive(entry: Slot<'_>, tail: u32, queue: Geometry) -> bool {
        // No other driver counts on a receive's counter running on past the ring's size.
        queue.wrap(u32::from(entry.get16(entry::WQE_COUNTER)) ^ tail) == 0
    }

    #[inline(always)]
    fn announce_consumed(&self, cq: &CqHandle<H>, consumer: u32, _count: u32) {
        // A purge or a resize has moved entries, which the card may now write over.
        self.host().dma_write_barrier();
        cq.record.words().put(cq_record::CONSUMER_INDEX, consumer);
    }

    fn arm_cq(&self, cq: &CqHandle<H>, consumer: u32, notify: Notify) {
        let command = match notify {
            Notify::Any => doorbell::ARM,
            Notify::Solicited => doorbell::ARM_SOLICITED,
        };
        let request = doorbell::SEQUENCE.place(cq.sequence) | doorbell::COMMAND.place(command);
        let index = doorbell::CONSUMER_INDEX.place(consumer);
        cq.record
            .words()
            .store(cq_record::ARM_INDEX.offset(), request | index);
        let value = pair(request | doorbell::CQN.place(cq.number), index);
        // SAFETY: it only asks for an event.
        unsafe { self.device().uar().ring64(doorbell::OFFSET, value) };
    }

    fn cq_event_taken(cq: &mut CqHandle<H>) {
        cq.sequence = cq.sequence.wrapping_add(1);
    }

    fn start_cq(
        &self,
        number: u32,
        ring: &QueueBuffer<H>,
        geometry: Geometry,
    ) -> Result<CqHandle<H>, Error> {
        let device = self.device();
        let record = Record::new(device)?;
        let mut context = ring_context(ring, geometry);
        cq::UAR.set(&mut context, device.uar().index);
        cq::EQ.set(&mut context, device.limits().eqn);
        cq::RECORD.set(&mut context, record.bus_address());
        device.run(
            Command::new(command::Opcode::Sw2HwCq)
                .modifier(number)
                .input(&context),
        )?;
        Ok(CqHandle {
            number,
            record,
            sequence: doorbell::FIRST_SEQUENCE,
        })
    }

    fn move_cq(&self, number: u32, ring: &QueueBuffer<H>, geometry: Geometry) -> Result<(), Error> {
        self.modify_cq(number, modify::RESIZE, &ring_context(ring, geometry))
    }

    fn moderate_cq(&self, number: u32, count: u16, delay: Duration) -> Result<(), Error> {
        let micros = delay.as_nanos().div_ceil(1000);
        Error::check_limit(
            "the delay in microseconds",
            micros,
            cq::MODERATION_PERIOD.max(),
        )?;
        let mut context = [0; cq::SIZE];
        cq::MODERATION_COUNT.set(&mut context, count.into());
        cq::MODERATION_PERIOD.set(&mut context, micros as u32);
        self.modify_cq(number, modify::MODERATE, &context)
    }
}
