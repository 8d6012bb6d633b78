//! Posting to a queue pair's own receive queue.

use ibtl_ci::{Error, QpState, ReceiveRequest};

use super::post::Poster;
use super::{QpChip, ReceiveRing};
use crate::hw::wqe::{UNIT, data};
use crate::queue::requests::Producer;
use crate::queue::{Slots, scatter};

pub(super) struct Receiver<C: QpChip> {
    pub requests: Producer<u64>,
    pub slots: Slots<UNIT>,
    pub ring: C::ReceiveRing,
    pub max_segments: usize,
}

impl<C: QpChip> Receiver<C> {
    const HEADER: usize = C::ReceiveRing::HEADER;

    /// Hands over the entry at the head, whose scatter list is written up to `end`.
    #[inline(always)]
    fn finish(&mut self, chip: &C, id: u64, end: usize, is_first: bool) {
        let Some(vacancy) = self.requests.vacancy() else {
            return;
        };
        let index = vacancy.index();
        if Self::HEADER == 0 && end < self.slots.geometry().stride() {
            scatter::end(self.slots.whole(index), end);
        }
        vacancy.fill(id);
        self.ring
            .place(chip, &self.slots, index, (end / UNIT) as u32, is_first);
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
        let (Some(segment), Some(vacancy)) =
            (scatter::single(request.segments), self.requests.vacancy())
        else {
            return false;
        };
        scatter::write(self.slots.whole(vacancy.index()), Self::HEADER, segment);
        self.finish(chip, request.id, Self::HEADER + data::SIZE, is_first);
        true
    }

    unsafe fn place(
        &mut self,
        chip: &C,
        request: &ReceiveRequest<'_>,
        is_first: bool,
    ) -> Result<(), Error> {
        let slot = self
            .slots
            .whole(self.requests.vacancy().ok_or(Error::QueueFull)?.index());
        let end = scatter::write_list(slot, Self::HEADER, request.segments, self.max_segments)?;
        self.finish(chip, request.id, end, is_first);
        Ok(())
    }

    #[inline(always)]
    unsafe fn announce(&mut self, chip: &C, first: u32, count: u32) {
        // SAFETY: the contracts are the same.
        unsafe { self.ring.announce(chip, &self.slots, first, count) };
    }
}
