//! The keys that packets carry.

/// A partition key: 15 bits of partition, under a bit for full membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PKey(u16);

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    /// What an empty table entry holds.
    pub const INVALID: Self = Self(0);
    const FULL_MEMBER: u16 = 0x8000;

    /// Wraps a number.
    pub const fn new(value: u16) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Whether it names a partition. Partition 0 marks an empty table entry.
    pub const fn is_valid(self) -> bool {
        self.0 & !Self::FULL_MEMBER != 0
    }

    /// The key of the same partition, with full membership or with limited.
    #[must_use]
    pub const fn with_membership(self, is_full: bool) -> Self {
        Self(self.0 & !Self::FULL_MEMBER | if is_full { Self::FULL_MEMBER } else { 0 })
    }

    /// Whether holders of the two keys may talk: one partition, and at least one full member.
    pub const fn matches(self, other: Self) -> bool {
        self.is_valid()
            && (self.0 ^ other.0) & !Self::FULL_MEMBER == 0
            && (self.0 | other.0) & Self::FULL_MEMBER != 0
    }
}

/// The key that a datagram must carry to be received by a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct QKey(u32);

impl QKey {
    /// The well-known key of QP1.
    pub const GSI: Self = Self(0x8001_0000);

    /// Wraps a number.
    pub const fn new(value: u32) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The key that gives a peer access to a region or a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RKey(u32);

impl RKey {
    /// Wraps a number.
    pub const fn new(value: u32) -> Self {
        Self(value)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_limited_members_cannot_talk() {
        let matches = |a, b| PKey::new(a).matches(PKey::new(b));
        assert!(matches(0x8001, 0x8001) && matches(0x8001, 1) && matches(1, 0x8001));
        assert!(!matches(1, 1) && !matches(0x8001, 0x8002) && !matches(0x8000, 0x8000));
    }
}
