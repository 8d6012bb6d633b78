//! Keeping interrupt handlers away from a card that is being reset or given up.

use core::time::Duration;

use ibtl_ci::Host;
use ibtl_ci::sync::atomic::{AtomicU32, Ordering};

use super::Card;

/// The card is known to raise no more interrupts.
const SILENT: u32 = 1 << 0;
/// The reset is about to be written, or has just been.
const HUSHED: u32 = 1 << 1;
/// The bits from here up count the handlers that are at the card's registers.
const VISITOR: u32 = 1 << 2;

/// So many interrupts in the moment of a hush are taken for a pin that is still up. The reset would
/// have lowered it, so the storm is keeping the CPU from writing that, and has to be ended.
const STORM: u32 = 16;

pub(super) struct Handlers {
    state: AtomicU32,
    turned_away: AtomicU32,
}

impl Handlers {
    pub fn new() -> Self {
        Self {
            state: AtomicU32::new(0),
            turned_away: AtomicU32::new(0),
        }
    }

    fn enter(&self) -> bool {
        let is_hushed = self.state.load(Ordering::Acquire) & HUSHED != 0;
        let is_storm = is_hushed && self.turned_away.fetch_add(1, Ordering::Relaxed) >= STORM;
        let bars = if is_storm { SILENT } else { SILENT | HUSHED };
        let enter = |state| (state & bars == 0).then_some(state + VISITOR);
        (self
            .state
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, enter))
        .is_ok()
    }
}

/// A handler's time at the registers.
struct Visit<'a, H: Host>(&'a Card<H>);

impl<H: Host> Drop for Visit<'_, H> {
    fn drop(&mut self) {
        let Self(card) = self;
        // This sends the acknowledgement ahead of the reset.
        card.host().doorbell_barrier();
        if card.handlers.state.fetch_sub(VISITOR, Ordering::AcqRel) & (SILENT | HUSHED) != 0 {
            card.news.raise(card.host());
        }
    }
}

impl<H: Host> Card<H> {
    /// Runs `acknowledge`, or gives false if the card must be left alone. It takes no lock.
    pub(crate) fn visit(&self, acknowledge: impl FnOnce() -> bool) -> bool {
        let visit = self.handlers.enter().then(|| Visit(self));
        visit.is_some() && acknowledge()
    }

    /// Control: for the moment of a reset. Until that is written, the card may still raise its pin.
    pub(super) fn hush_handlers(&self) {
        self.bar_handlers(HUSHED);
    }

    /// Control: for a card that raises no more interrupts.
    pub(super) fn silence_handlers(&self) {
        self.bar_handlers(SILENT);
    }

    fn bar_handlers(&self, bar: u32) {
        let state = &self.handlers.state;
        state.fetch_or(bar, Ordering::AcqRel);
        // A handler on another CPU may have come in just before. It waits for nothing.
        let have_left = || Ok((state.load(Ordering::Acquire) < VISITOR).then_some(()));
        let _ = self.poll(Duration::MAX, have_left);
        self.host().doorbell_barrier();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hush_admits_only_a_storm_and_silence_nobody() {
        for (bars, first) in [(0, Some(0)), (HUSHED, Some(STORM)), (HUSHED | SILENT, None)] {
            let handlers = Handlers::new();
            handlers.state.store(bars, Ordering::Relaxed);
            assert_eq!((0..2 * STORM).find(|_| handlers.enter()), first);
        }
    }
}
