//! The queue pairs that complete on one CQ, found by their numbers.
//!
//! Each CQ has its own table, so an entry that names a stranger finds nothing.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use ibtl_ci::Error;
use ibtl_wire::Qpn;

use crate::queue::qp::SendRecord;
use crate::queue::requests::Consumer;

/// What completes here of one queue pair. `S` is the chip's shared receive queue.
pub(in crate::queue) struct Member<S> {
    /// The card's number, or [`VACANT`].
    number: u32,
    /// The number that completions carry.
    pub qpn: Qpn,
    pub sends: Option<Consumer<SendRecord>>,
    pub receives: Option<Consumer<u64>>,
    pub srq: Option<Arc<S>>,
}

/// No queue pair has it, since their numbers have 24 bits.
const VACANT: u32 = u32::MAX;

impl<S> Member<S> {
    fn new(number: u32, qpn: Qpn) -> Self {
        Self {
            number,
            qpn,
            sends: None,
            receives: None,
            srq: None,
        }
    }

    #[inline(always)]
    pub(super) fn number(&self) -> u32 {
        self.number
    }

    fn vacant() -> Self {
        Self::new(VACANT, Qpn::default())
    }
}

/// A hash table with linear probing, at most half full.
pub(in crate::queue) struct Members<S> {
    places: Vec<Member<S>>,
    len: usize,
}

impl<S> Members<S> {
    pub(super) const fn new() -> Self {
        Self {
            places: Vec::new(),
            len: 0,
        }
    }

    /// Fibonacci hashing: numbers at any fixed step spread evenly, so a probe seldom goes on.
    #[inline(always)]
    fn home(&self, number: u32) -> usize {
        const GOLDEN_RATIO: u32 = 0x9e37_79b9;
        ((u64::from(number.wrapping_mul(GOLDEN_RATIO)) * self.places.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.places.len() - 1)
    }

    /// Where `number` is, or else the vacant place for it.
    #[inline(always)]
    fn probe(&self, number: u32) -> Result<usize, usize> {
        let mut place = self.home(number);
        loop {
            match self.places.get(place) {
                Some(member) if member.number == number => return Ok(place),
                Some(member) if member.number != VACANT => place = self.after(place),
                _ => return Err(place),
            }
            core::hint::cold_path();
        }
    }

    #[inline(always)]
    pub fn get(&mut self, number: Qpn) -> Option<&mut Member<S>> {
        let place = self.probe(number.get()).ok()?;
        self.places.get_mut(place)
    }

    /// The size of table that one more member needs, if this one is too small.
    pub(super) fn growth(&self) -> Option<usize> {
        (2 * self.len >= self.places.len()).then(|| (2 * self.places.len()).max(2))
    }

    /// An empty table of that size. It allocates, so hold no spin lock.
    pub(super) fn with_places(count: usize) -> Result<Self, Error> {
        let mut places = Vec::new();
        places.try_reserve_exact(count)?;
        places.resize_with(count, Member::vacant);
        Ok(Self { places, len: 0 })
    }

    /// Moves into the empty table `larger`, and leaves the old memory there to be dropped.
    pub(super) fn grow(&mut self, larger: &mut Self) {
        mem::swap(self, larger);
        self.len = larger.len;
        for member in larger.places.drain(..) {
            if member.number != VACANT {
                self.settle(member);
            }
        }
    }

    fn settle(&mut self, member: Member<S>) -> &mut Member<S> {
        let (Ok(place) | Err(place)) = self.probe(member.number);
        self.places[place] = member;
        &mut self.places[place]
    }

    /// The member `number`, added if it is new. [`growth`](Self::growth) must ask for nothing.
    pub(super) fn admit(&mut self, number: Qpn, qpn: Qpn) -> &mut Member<S> {
        if let Ok(place) = self.probe(number.get()) {
            return &mut self.places[place];
        }
        self.len += 1;
        self.settle(Member::new(number.get(), qpn))
    }

    pub(super) fn remove(&mut self, number: Qpn) -> Option<Member<S>> {
        let mut place = self.probe(number.get()).ok()?;
        let removed = mem::replace(&mut self.places[place], Member::vacant());
        self.len -= 1;
        // A probe stops at a gap, so those that were placed past this one look for a place again.
        loop {
            place = self.after(place);
            let displaced = mem::replace(&mut self.places[place], Member::vacant());
            if displaced.number == VACANT {
                return Some(removed);
            }
            self.settle(displaced);
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_through_growth_and_removal() {
        let (mut members, mut expected) = (Members::<()>::new(), BTreeSet::new());
        // Squares collide where a fixed step would not.
        let numbers = || (0..200).map(|root| Qpn::new(root * root * 257));
        assert!(members.get(Qpn::new(0)).is_none());
        for number in (0..1000).filter_map(|step| numbers().nth(step * step % 199)) {
            if expected.remove(&number) {
                assert_eq!(members.remove(number).unwrap().qpn, number);
            } else {
                if let Some(count) = members.growth() {
                    members.grow(&mut Members::with_places(count).unwrap());
                }
                members.admit(number, number);
                expected.insert(number);
            }
            for number in numbers() {
                let found = members.get(number).map(|member| member.qpn);
                assert_eq!(found.as_ref(), expected.get(&number));
            }
        }
    }
}
