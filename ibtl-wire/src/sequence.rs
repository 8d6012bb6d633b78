//! Packet sequence numbers.

use core::fmt;

const MASK: u32 = 0xff_ffff;

/// A 24-bit packet sequence number. It wraps, so it has no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// Takes the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The number `count` packets later.
    #[must_use]
    pub const fn after(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The number `count` packets earlier.
    #[must_use]
    pub const fn before(self, count: u32) -> Self {
        Self::new(self.0.wrapping_sub(count))
    }

    /// How many packets lead from `earlier` to this one.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this number lies in the 2^23 before `other`, where a packet is a duplicate.
    pub const fn precedes(self, other: Self) -> bool {
        self.since(other) > MASK / 2
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_holds_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last.after(2), Psn::new(1));
        assert_eq!(Psn::new(1).before(2), last);
        assert_eq!(Psn::new(1).since(last), 2);
        assert!(last.precedes(Psn::new(0)) && !Psn::new(0).precedes(last) && !last.precedes(last));
    }
}
