//! Tavor's formats.

use ibtl_core::Qpn;
use mlx_common::hw::wqe::{BLOCK, opcode::SEND};
use mlx_common::queue::pair;
use tavor_driver::hw::cq::{self, entry, opcode};
use tavor_driver::hw::doorbell;
use tavor_driver::hw::wqe::{control, link};

use super::{Entry, Expected, Formats, Qp, Queue, SENDER, Window, check_data};
use crate::Direction;
use crate::host::{RigHost, Seen};

/// A header and one data segment.
const UNITS: u32 = 2;

#[derive(Default)]
pub(super) struct Tavor {
    doorbells: Option<Window>,
    cqn: u32,
}

/// Links, doorbells and completions name an entry by its offset in the buffer.
fn address(queue: &Queue, count: usize) -> u32 {
    (queue.base + queue.offset(count)) as u32
}

fn link_before(queue: &Queue, count: usize) -> [u8; link::SIZE] {
    queue.entry(count + queue.slots - 1).read(0)
}

impl Tavor {
    fn take_doorbell(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.doorbells.unwrap().take(offset))
    }
}

impl Formats for Tavor {
    fn learn_cq(&mut self, host: &RigHost) {
        let uar = cq::UAR.get(&host.seen().context);
        self.doorbells = Some(host.doorbell_page(uar));
        self.cqn = cq::CQN.get(&host.seen().context);
    }

    /// The context has no layout. This is the driver's for one segment and nothing inline.
    fn learn_qp(&self, seen: &Seen, qpn: Qpn, depth: usize) -> Qp {
        Qp {
            qpn,
            queues: Queue::pair(seen, (depth, BLOCK), (depth, BLOCK)),
            record: None,
        }
    }

    fn check_entry(&self, queue: &Queue, direction: Direction, expected: Expected<'_>) {
        let (wqe, before) = (
            queue.entry(queue.fetched),
            link_before(queue, queue.fetched),
        );
        let low_bits = match direction {
            Direction::Send => SEND,
            Direction::Receive => link::RECEIVE.mask(),
        };
        let target = u32::from_be_bytes(*before.first_chunk().unwrap());
        assert_eq!(target, address(queue, queue.fetched) | low_bits);
        assert_eq!(link::WQE_UNITS.get(&before), UNITS);
        let flags = u32::from_be_bytes(wqe.read(control::SIGNALLED.offset()));
        assert_eq!(flags, control::SIGNALLED.mask());
        check_data(wqe.read(control::SIZE), expected.segment);
    }

    fn check_posted(&self, qp: &Qp, direction: Direction, batch: usize) {
        let queue = &qp.queues[direction as usize];
        let first = queue.fetched - batch;
        assert!(link::DOORBELL.get(&link_before(queue, first)));
        // The last entry ends the chain.
        assert_eq!(link::WQE_UNITS.get(&link_before(queue, queue.fetched)), 0);
        let (offset, low_bits, last_byte) = match direction {
            Direction::Send => (doorbell::send::OFFSET, SEND, UNITS),
            Direction::Receive => (doorbell::receive::OFFSET, UNITS, batch as u32),
        };
        let second = doorbell::send::QPN.place(qp.qpn.get()) | last_byte;
        assert_eq!(
            self.take_doorbell(offset),
            pair(address(queue, first) | low_bits, second)
        );
    }

    fn completion(
        &self,
        qp: &Qp,
        direction: Direction,
        count: usize,
        outcome: Result<u32, u32>,
    ) -> Entry {
        let mut bytes = Entry::default();
        entry::QPN.set(&mut bytes, qp.qpn.get());
        entry::SOURCE_QPN.set(&mut bytes, SENDER.0.get());
        entry::SOURCE_LID.set(&mut bytes, SENDER.1.get().into());
        entry::SERVICE_LEVEL.set(&mut bytes, SENDER.2.get().into());
        let queue = &qp.queues[direction as usize];
        entry::WQE_ADDRESS.set(&mut bytes, address(queue, count) / BLOCK as u32);
        entry::WQE_UNITS.set(&mut bytes, UNITS);
        entry::IS_SEND.set(&mut bytes, outcome.is_ok() && direction == Direction::Send);
        let (field, value, kind) = match (outcome, direction) {
            (Ok(len), Direction::Send) => (entry::LENGTH, len, SEND),
            (Ok(len), Direction::Receive) => (entry::LENGTH, len, opcode::RECEIVED_SEND_ONLY),
            (Err(syndrome), Direction::Send) => (entry::SYNDROME, syndrome, opcode::SEND_ERROR),
            (Err(syndrome), Direction::Receive) => {
                (entry::SYNDROME, syndrome, opcode::RECEIVE_ERROR)
            }
        };
        field.set(&mut bytes, value);
        entry::OPCODE.set(&mut bytes, kind);
        bytes
    }

    fn own(&self, bytes: &mut Entry, old: &Entry, _produced: usize) {
        assert!(entry::OWNER.get(old), "an entry was not handed back");
        entry::OWNER.set(bytes, false);
    }

    fn check_polled(&self, _produced: usize, batch: usize) {
        let advance = doorbell::cq::COMMAND.place(doorbell::cq::ADVANCE) | self.cqn;
        assert_eq!(
            self.take_doorbell(doorbell::cq::OFFSET),
            pair(advance, batch as u32 - 1)
        );
    }
}
