//! The ring of the adapter's one event queue.

use alloc::sync::Arc;

use ibtl_ci::Host;

use crate::card::{Card, Dma};
use crate::hw::eqe;

/// A chip's way of taking entries out of an event queue. It is called under a spin lock.
pub trait EventRing: Send {
    /// Takes the next entry, if the card has written it.
    fn pop(&mut self) -> Option<[u8; eqe::SIZE]>;

    /// Tells the card which entries have been taken.
    fn publish(&mut self);

    /// Asks for one interrupt.
    fn arm(&mut self);
}

/// The memory of an event queue, and the count of entries taken from it.
pub struct EventQueue<H: Host> {
    card: Arc<Card<H>>,
    ring: Arc<Dma<H>>,
    consumed: u32,
}

impl<H: Host> EventQueue<H> {
    /// Over all of `ring`, whose size is a power of two.
    pub(crate) fn new(card: Arc<Card<H>>, ring: Arc<Dma<H>>) -> Self {
        let consumed = 0;
        Self {
            card,
            ring,
            consumed,
        }
    }

    /// How many entries it has.
    pub fn entries(&self) -> u32 {
        (self.ring.size() / eqe::SIZE) as u32
    }

    /// The running count of entries taken.
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    fn offset(&self, index: u32) -> usize {
        (index & (self.entries() - 1)) as usize * eqe::SIZE
    }

    /// Takes the next entry if its owner bit is `written`.
    pub fn take_if(&mut self, written: bool) -> Option<[u8; eqe::SIZE]> {
        let offset = self.offset(self.consumed);
        if eqe::OWNER.extract(self.ring.load(offset + eqe::OWNER.offset())) != written {
            return None;
        }
        self.card.host().dma_read_barrier();
        let mut entry = [0; eqe::SIZE];
        self.ring.read(offset, &mut entry);
        // The card may write over the entry once it hears that it has been taken.
        self.card.host().dma_read_barrier();
        self.consumed = self.consumed.wrapping_add(1);
        Some(entry)
    }

    /// Sets the owner bit of the entry with this running index.
    pub fn set_owner(&self, index: u32) {
        let word = self.offset(index) + eqe::OWNER.offset();
        self.ring.store(word, eqe::OWNER.mask());
    }
}
