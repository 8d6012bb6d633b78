//! Posting to a send queue.

use alloc::vec::Vec;

use ibtl_ci::{
    Error, Opcode, Operation, Payload, QpSizes, QpState, RemoteAddress, SendFlags, SendRequest,
    Transport,
};

use super::compose::{Composed, Composer};
use super::management::Management;
use super::post::Poster;
use super::{Control, Draft, QpChip, SendRing};
use crate::hw::wqe::{BLOCK, UNIT, opcode, remote};
use crate::queue::requests::Producer;
use crate::queue::{QueueChip, Slots, pair, scatter};

/// What the host remembers of a send, so that it need not believe the card.
#[derive(Clone, Copy)]
pub(in crate::queue) struct SendRecord {
    pub id: u64,
    pub len: u32,
    pub opcode: Opcode,
    /// It was the first of a doorbell.
    pub has_doorbell: bool,
}

pub(super) struct Sender<C: QpChip> {
    pub requests: Producer<SendRecord>,
    pub slots: Slots<BLOCK>,
    pub ring: C::SendRing,
    pub composer: Composer,
    /// Room for one draft.
    scratch: Vec<u8>,
}

impl<C: QpChip> Sender<C> {
    pub(super) fn new(
        requests: Producer<SendRecord>,
        slots: Slots<BLOCK>,
        mut ring: C::SendRing,
        transport: Transport,
        sizes: QpSizes,
    ) -> Result<Self, Error> {
        let mut scratch = Vec::new();
        scratch.try_reserve_exact(slots.geometry().stride())?;
        scratch.resize(slots.geometry().stride(), 0);
        ring.restart(&slots);
        Ok(Self {
            requests,
            slots,
            ring,
            composer: Composer {
                transport,
                sizes,
                management: Management::default(),
            },
            scratch,
        })
    }

    /// Writes a send, write or read of one segment on a connection straight into its first block.
    #[inline(always)]
    fn write_common(&self, request: &SendRequest<'_>) -> Option<Composed> {
        let (Payload::Segments(segments), None) = (request.payload, request.destination) else {
            return None;
        };
        let segment = scatter::single(segments)?;
        let transport = self.composer.transport;
        if !transport.is_connected() {
            return None;
        }
        let slot = self.slots.start(self.requests.head());
        let finish = |opcode, reported, immediate, target: Option<RemoteAddress>| {
            let mut offset = UNIT;
            if let Some(target) = target {
                slot.store64(offset + remote::ADDRESS.offset(), target.address);
                slot.store64(offset + remote::RKEY.offset(), pair(target.key.get(), 0));
                offset += remote::SIZE;
            }
            scatter::write(slot, offset, segment);
            let control = Control {
                opcode,
                units: (offset / UNIT + 1) as u32,
                flags: request.flags,
                immediate,
                ..Control::default()
            };
            Some(Composed {
                control,
                reported,
                len: segment.len,
            })
        };
        match request.operation {
            Operation::Send => finish(opcode::SEND, Opcode::Send, 0, None),
            Operation::SendWithImmediate(immediate) => {
                finish(opcode::SEND_IMMEDIATE, Opcode::Send, immediate, None)
            }
            Operation::Write(to) => finish(opcode::RDMA_WRITE, Opcode::Write, 0, Some(to)),
            Operation::WriteWithImmediate(to, immediate) => finish(
                opcode::RDMA_WRITE_IMMEDIATE,
                Opcode::Write,
                immediate,
                Some(to),
            ),
            Operation::Read(from) if transport == Transport::Rc => {
                finish(opcode::RDMA_READ, Opcode::Read, 0, Some(from))
            }
            _ => None,
        }
    }

    /// Hands over the entry at the head, all but whose first segment is written.
    ///
    /// # Safety
    ///
    /// The card may run it.
    #[inline(always)]
    unsafe fn finish(&mut self, chip: &C, id: u64, composed: Composed, is_first: bool) {
        let Composed {
            mut control,
            reported,
            len,
        } = composed;
        let Some(mut vacancy) = self.requests.vacancy() else {
            return;
        };
        if control.flags.contains(SendFlags::UNSIGNALLED) && vacancy.is_last() {
            control.flags.remove(SendFlags::UNSIGNALLED);
        }
        let index = vacancy.index();
        // The record goes first, since the card may complete the entry before any doorbell.
        vacancy.fill(SendRecord {
            id,
            len,
            opcode: reported,
            has_doorbell: is_first,
        });
        // SAFETY: the caller vouches for it.
        unsafe { self.ring.place(chip, &self.slots, index, control, is_first) };
    }
}

impl<C: QpChip> Poster<C> for Sender<C> {
    type Request<'a> = SendRequest<'a>;

    const PER_DOORBELL: usize = C::SENDS_PER_DOORBELL;
    const NEEDS: QpState = QpState::Rts;

    #[inline(always)]
    fn head(&self) -> u32 {
        self.requests.head()
    }

    #[inline(always)]
    unsafe fn place_common(&mut self, chip: &C, request: &SendRequest<'_>, is_first: bool) -> bool {
        if self.requests.vacancy().is_none() {
            return false;
        }
        let Some(composed) = self.write_common(request) else {
            return false;
        };
        // SAFETY: the entry says what the request does, for which the caller vouches.
        unsafe { self.finish(chip, request.id, composed, is_first) };
        true
    }

    unsafe fn place(
        &mut self,
        chip: &C,
        request: &SendRequest<'_>,
        is_first: bool,
    ) -> Result<(), Error> {
        let mut draft = Draft::new(&mut self.scratch);
        let index = self.requests.vacancy().ok_or(Error::QueueFull)?.index();
        let composed = self.composer.compose(chip, request, &mut draft)?;
        draft.copy_to(self.slots.whole(index), QueueChip::host(chip));
        // SAFETY: the entry says what the request does, for which the caller vouches.
        unsafe { self.finish(chip, request.id, composed, is_first) };
        Ok(())
    }

    #[inline(always)]
    unsafe fn announce(&mut self, chip: &C, first: u32, count: u32) {
        // SAFETY: the contracts are the same.
        unsafe { self.ring.announce(chip, &self.slots, first, count) };
    }
}
