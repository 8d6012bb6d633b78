//! Completion queues: entries handed back to the card, and one error entry for a whole flush.

use ibtl_ci::{Completion, Error, Host, Notify, Opcode, Source};
use ibtl_wire::Qpn;
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::Command;
use mlx_common::hw::wqe::opcode::NOT_A_SEND;
use mlx_common::hw::{command, syndrome};
use mlx_common::queue::{CqChip, Failure, Geometry, QueueChip, Slot, pair};

use crate::hw::cq::{self, entry, modify, opcode};
use crate::hw::doorbell::cq as doorbell;
use crate::queues::TavorQueues;

/// A bit that the opcodes of errors have, and that those of RC, UC and UD packets lack.
const NOT_A_PACKET: u32 = 0x80;

/// A context with the fields that describe a ring, which starts its region.
fn ring_context<H: Host>(ring: &QueueBuffer<H>, geometry: Geometry) -> [u8; cq::SIZE] {
    let mut context = [0; cq::SIZE];
    cq::LOG_SIZE.set(&mut context, geometry.count().ilog2());
    cq::LKEY.set(&mut context, ring.lkey());
    context
}

/// Which of a queue's slots an entry names, counted from the start of the buffer.
#[inline(always)]
pub(crate) fn named_slot(entry: Slot<'_>, queue: Geometry) -> u32 {
    queue.index_at(entry.load(entry::WQE_ADDRESS.offset()))
}

impl<H: Host> TavorQueues<H> {
    #[inline(always)]
    fn ring_cq(&self, number: u32, command: u32, parameter: u32) {
        let first = doorbell::COMMAND.place(command) | doorbell::CQN.place(number);
        // SAFETY: it frees entries that have been read, or asks for an event.
        unsafe {
            self.device()
                .uar()
                .ring64(doorbell::OFFSET, pair(first, parameter))
        };
    }
}

impl<H: Host> CqChip for TavorQueues<H> {
    /// Its number.
    type CqHandle = u32;

    const COUNTS_LAPS: bool = false;

    #[inline(always)]
    fn is_sent(tag: u32) -> bool {
        let is_send = entry::IS_SEND.mask();
        tag & (is_send | entry::OPCODE.place(NOT_A_SEND)) == is_send
    }

    #[inline(always)]
    fn is_received(tag: u32) -> bool {
        tag & (entry::IS_SEND.mask() | entry::OPCODE.place(NOT_A_PACKET)) == 0
    }

    #[inline]
    fn failure(entry: Slot<'_>, tag: u32) -> Option<Failure> {
        matches!(
            entry::OPCODE.extract(tag),
            opcode::SEND_ERROR | opcode::RECEIVE_ERROR
        )
        .then(|| Failure {
            is_send: entry::OPCODE.extract(tag) == opcode::SEND_ERROR,
            syndrome: entry.get(entry::SYNDROME),
            vendor: entry.get(entry::VENDOR_SYNDROME),
        })
    }

    #[inline(always)]
    fn received(entry: Slot<'_>, tag: u32, id: u64, qpn: Qpn) -> Completion {
        // `Source` wants these two words, with the GRH flag and the path bits moved to the top.
        let words = entry.load64(entry::SOURCE_QPN.offset());
        let route = (words >> entry::PATH_BITS.mask().trailing_zeros()) as u8;
        let source = Source::from_bits((words << 8 | u64::from(route)).rotate_right(8));
        let len = entry.get(entry::LENGTH);
        // The packets with immediate data have odd opcodes. QP1 shows one for every receive.
        let packet = entry::OPCODE.extract(tag) & opcode::RECEIVED_MASK;
        if packet % 2 == 1 {
            core::hint::cold_path();
            if qpn > Qpn::GSI {
                let kind = match packet {
                    ..=opcode::RECEIVED_SEND_ONLY_IMMEDIATE => Opcode::ReceiveWithImmediate,
                    _ => Opcode::ReceiveWriteWithImmediate,
                };
                return Completion::received(
                    id,
                    qpn,
                    kind,
                    len,
                    source,
                    entry.get(entry::IMMEDIATE),
                );
            }
        }
        Completion::received(
            id,
            qpn,
            Opcode::Receive,
            len,
            source,
            entry.get16(entry::PKEY_INDEX).into(),
        )
    }

    #[inline(always)]
    fn distance(entry: Slot<'_>, tail: u32, queue: Geometry) -> u32 {
        // Each ring lies at a multiple of its own length, so its offset drops out.
        queue.wrap(named_slot(entry, queue).wrapping_sub(tail))
    }

    #[inline(always)]
    fn names(entry: Slot<'_>, tail: u32, queue: Geometry) -> bool {
        queue.is_at(entry.load(entry::WQE_ADDRESS.offset()), tail)
    }

    fn flush_next(entry: Slot<'_>, next: u32, queue: Geometry, has_doorbell: bool) -> bool {
        // A doorbell that the count does not cover gets an error entry of its own.
        let Some(doorbells) = entry
            .get(entry::DOORBELL_COUNT)
            .checked_sub(has_doorbell.into())
        else {
            return false;
        };
        let flush =
            entry::SYNDROME.place(syndrome::FLUSHED) | entry::DOORBELL_COUNT.place(doorbells);
        entry.store(entry::SYNDROME.offset(), flush);
        entry.store(entry::WQE_ADDRESS.offset(), queue.offset(next));
        true
    }

    #[inline(always)]
    fn announce_consumed(&self, &number: &u32, _consumer: u32, count: u32) {
        // Polling goes on after the card has stopped, when its registers must be left alone.
        if self.device().is_alive() {
            self.ring_cq(number, doorbell::ADVANCE, count - 1);
        }
    }

    fn arm_cq(&self, &number: &u32, _consumer: u32, notify: Notify) {
        let command = match notify {
            Notify::Any => doorbell::ARM,
            Notify::Solicited => doorbell::ARM_SOLICITED,
        };
        self.ring_cq(number, command, doorbell::ARM_PARAMETER);
    }

    fn start_cq(
        &self,
        number: u32,
        ring: &QueueBuffer<H>,
        geometry: Geometry,
    ) -> Result<u32, Error> {
        let (device, limits) = (self.device(), self.device().limits());
        let mut context = ring_context(ring, geometry);
        cq::TRANSLATE.set(&mut context, true);
        cq::UAR.set(&mut context, device.uar().index);
        cq::EQ.set(&mut context, limits.eqn);
        cq::ERROR_EQ.set(&mut context, limits.eqn);
        cq::PD.set(&mut context, limits.driver_pd);
        cq::CQN.set(&mut context, number);
        device.run(
            Command::new(command::Opcode::Sw2HwCq)
                .modifier(number)
                .input(&context),
        )?;
        Ok(number)
    }

    fn move_cq(&self, number: u32, ring: &QueueBuffer<H>, geometry: Geometry) -> Result<(), Error> {
        let context = ring_context(ring, geometry);
        let command = Command::new(command::Opcode::ModifyCq).modifier(number);
        self.device()
            .run(command.variant(modify::RESIZE_IN_PLACE).input(&context))
            .map(drop)
    }
}
