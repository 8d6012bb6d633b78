//! Posting to a queue pair's own receive queue.

use ibtl_ci::{Error, QpState, ReceiveRequest};

use super::post::Poster;
use super::{QpChip, ReceiveRing};
use crate::hw::wqe::{UNIT, data};
use crate::queue::requests::Producer;
use crate::queue::{Slot, Slots, scatter};

pub(super) struct Receiver<C: QpChip> {
    pub requests: Producer<u64>,
    pub slots: Slots<UNIT>,
    pub ring: C::ReceiveRing,
    pub max_segments: usize,
}

impl<C: QpChip> Receiver<C> {
    const HEADER: usize = C::ReceiveRing::HEADER;

    /// Takes the next slot, and lets `write` fill in its scatter list and say where that ends.
    #[inline(always)]
    fn place_with(
        &mut self,
        chip: &C,
        id: u64,
        is_first: bool,
        write: impl FnOnce(Slot<'_>) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        let vacancy = self.requests.vacancy().ok_or(Error::QueueFull)?;
        let index = vacancy.index();
        let slot = self.slots.whole(index);
        let end = write(slot)?;
        if Self::HEADER == 0 && end < slot.size() {
            scatter::end(slot, end);
        }
        vacancy.fill(id);
        self.ring
            .place(chip, &self.slots, index, (end / UNIT) as u32, is_first);
        Ok(())
    }
}

impl<C: QpChip> Poster<C> for Receiver<C> {
    type Request<'a> = ReceiveRequest<'a>;

    const PER_DOORBELL: usize = C::RECEIVES_PER_DOORBELL;
    const NEEDS: QpState = QpState::Init;

    #[inline(always)]
    fn head(&self) -> u32 {
        self.requests.head()
    }

    #[inline(always)]
    unsafe fn place_common(
        &mut self,
        chip: &C,
        request: &ReceiveRequest<'_>,
        is_first: bool,
    ) -> bool {
        let Some(segment) = scatter::single(request.segments) else {
            return false;
        };
        let placed = self.place_with(
            chip,
            request.id,
            is_first,
            #[inline(always)]
            |slot| {
                scatter::write(slot, Self::HEADER, segment);
                Ok(Self::HEADER + data::SIZE)
            },
        );
        placed.is_ok()
    }

    unsafe fn place(
        &mut self,
        chip: &C,
        request: &ReceiveRequest<'_>,
        is_first: bool,
    ) -> Result<(), Error> {
        let limit = self.max_segments;
        self.place_with(chip, request.id, is_first, |slot| {
            scatter::write_list(slot, Self::HEADER, request.segments, limit)
        })
    }

    #[inline(always)]
    unsafe fn announce(&mut self, chip: &C, first: u32, count: u32) {
        // SAFETY: the contracts are the same.
        unsafe { self.ring.announce(chip, &self.slots, first, count) };
    }
}
