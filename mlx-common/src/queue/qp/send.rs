//! Posting to a send queue.

use alloc::vec::Vec;

use ibtl_ci::{
    Error, Opcode, Operation, Payload, QpSizes, QpState, RemoteAddress, Segment, SendFlags,
    SendRequest, Transport,
};

use super::compose::{Composed, Composer};
use super::management::Management;
use super::post::Poster;
use super::{Control, Draft, QpChip, SendRing};
use crate::hw::wqe::{BLOCK, UNIT, opcode, remote};
use crate::queue::requests::{Producer, Vacancy};
use crate::queue::{Slots, pair, scatter};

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

    /// Writes an entry of one data segment, after a remote segment if it has a `target`, straight
    /// into its first block.
    ///
    /// # Safety
    ///
    /// The card may run it.
    #[inline(always)]
    unsafe fn place_plain(
        &mut self,
        chip: &C,
        request: &SendRequest<'_>,
        segment: &Segment,
        (opcode, reported, immediate): (u32, Opcode, u32),
        target: Option<RemoteAddress>,
        is_first: bool,
    ) -> bool {
        let Some(vacancy) = self.requests.vacancy() else {
            return false;
        };
        let (slot, mut offset) = (self.slots.start(vacancy.index()), UNIT);
        if let Some(target) = target {
            slot.store64(offset + remote::ADDRESS.offset(), target.address);
            slot.store64(offset + remote::RKEY.offset(), pair(target.key.get(), 0));
            offset += remote::SIZE;
        }
        scatter::write(slot, offset, segment);
        let composed = Composed {
            control: Control {
                opcode,
                units: (offset / UNIT + 1) as u32,
                flags: request.flags,
                immediate,
                ..Control::default()
            },
            reported,
            len: segment.len,
        };
        // SAFETY: the caller vouches for it.
        unsafe {
            finish(
                chip,
                &mut self.ring,
                &self.slots,
                vacancy,
                request.id,
                composed,
                is_first,
            )
        };
        true
    }
}

/// Hands over the entry for `vacancy`, all but whose first segment is written.
///
/// # Safety
///
/// The card may run it.
#[inline(always)]
unsafe fn finish<C: QpChip>(
    chip: &C,
    ring: &mut C::SendRing,
    slots: &Slots<BLOCK>,
    mut vacancy: Vacancy<'_, SendRecord>,
    id: u64,
    composed: Composed,
    is_first: bool,
) {
    let (index, mut control) = (vacancy.index(), composed.control);
    if control.flags.contains(SendFlags::UNSIGNALLED) && vacancy.is_last() {
        control.flags.remove(SendFlags::UNSIGNALLED);
    }
    // The record goes first, since the card may complete the entry before any doorbell.
    vacancy.fill(SendRecord {
        id,
        len: composed.len,
        opcode: composed.reported,
        has_doorbell: is_first,
    });
    // SAFETY: the caller vouches for it.
    unsafe { ring.place(chip, slots, index, control, is_first) };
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
        let transport = self.composer.transport;
        let (Payload::Segments(segments), None, true) = (
            request.payload,
            request.destination,
            transport.is_connected(),
        ) else {
            return false;
        };
        let Some(segment) = scatter::single(segments) else {
            return false;
        };
        if let Operation::Send = request.operation {
            let kind = (opcode::SEND, Opcode::Send, 0);
            // SAFETY: the entry says what the request does, for which the caller vouches.
            return unsafe { self.place_plain(chip, request, segment, kind, None, is_first) };
        }
        let (kind, target) = match request.operation {
            Operation::SendWithImmediate(number) => {
                ((opcode::SEND_IMMEDIATE, Opcode::Send, number), None)
            }
            Operation::Write(to) => ((opcode::RDMA_WRITE, Opcode::Write, 0), Some(to)),
            Operation::WriteWithImmediate(to, number) => (
                (opcode::RDMA_WRITE_IMMEDIATE, Opcode::Write, number),
                Some(to),
            ),
            Operation::Read(from) if transport == Transport::Rc => {
                ((opcode::RDMA_READ, Opcode::Read, 0), Some(from))
            }
            _ => return false,
        };
        // SAFETY: as above.
        unsafe { self.place_plain(chip, request, segment, kind, target, is_first) }
    }

    unsafe fn place(
        &mut self,
        chip: &C,
        request: &SendRequest<'_>,
        is_first: bool,
    ) -> Result<(), Error> {
        let mut draft = Draft::new(&mut self.scratch);
        let vacancy = self.requests.vacancy().ok_or(Error::QueueFull)?;
        let composed = self.composer.compose(chip, request, &mut draft)?;
        draft.copy_to(self.slots.whole(vacancy.index()), chip.host());
        // SAFETY: the entry says what the request does, for which the caller vouches.
        unsafe {
            finish(
                chip,
                &mut self.ring,
                &self.slots,
                vacancy,
                request.id,
                composed,
                is_first,
            )
        };
        Ok(())
    }

    #[inline(always)]
    unsafe fn announce(&mut self, chip: &C, first: u32, count: u32) {
        // SAFETY: the contracts are the same.
        unsafe { self.ring.announce(chip, &self.slots, first, count) };
    }
}
