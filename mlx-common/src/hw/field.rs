//! Named bit ranges over big-endian bytes, and the table that declares them.
//!
//! Positions are written as Mellanox writes them: the byte offset of a big-endian 32-bit word,
//! then the bits inside it, where bit 0 is the least significant. Every accessor panics if the
//! slice ends before the field does, so check a length that comes from outside once, up front.

/// A number of up to 32 bits inside one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: usize,
    shift: u32,
    max: u32,
}

impl Field {
    /// Bits `high` down to `low` of the word at byte `offset`.
    pub const fn new(offset: usize, high: u32, low: u32) -> Self {
        assert!(offset.is_multiple_of(4) && low <= high && high < 32);
        Self {
            offset,
            shift: low,
            max: u32::MAX >> (31 - (high - low)),
        }
    }

    /// The byte offset of the word that holds the field.
    pub const fn offset(self) -> usize {
        self.offset
    }

    /// The largest value that fits.
    pub const fn max(self) -> u32 {
        self.max
    }

    /// The field's bits, in place in its word.
    pub const fn mask(self) -> u32 {
        self.max << self.shift
    }

    /// `value` moved into place, to be or-ed into a word. Bits that do not fit are dropped.
    #[inline]
    pub const fn place(self, value: u32) -> u32 {
        (value & self.max) << self.shift
    }

    /// The field's value, from its word in host order.
    #[inline]
    pub const fn extract(self, word: u32) -> u32 {
        (word >> self.shift) & self.max
    }

    /// Reads the field.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> u32 {
        self.extract(u32::from_be_bytes(array_at(bytes, self.offset)))
    }

    /// Writes the field and leaves its neighbours. Bits that do not fit are dropped.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: u32) {
        let others = u32::from_be_bytes(array_at(bytes, self.offset)) & !self.mask();
        bytes[self.offset..][..4].copy_from_slice(&(others | self.place(value)).to_be_bytes());
    }
}

/// One bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag(Field);

impl Flag {
    /// Bit `bit` of the word at byte `offset`.
    pub const fn new(offset: usize, bit: u32) -> Self {
        Self(Field::new(offset, bit, bit))
    }

    /// The byte offset of the word that holds the bit.
    pub const fn offset(self) -> usize {
        self.0.offset
    }

    /// The bit, in place in its word.
    pub const fn mask(self) -> u32 {
        self.0.mask()
    }

    /// The bit or zero, to be or-ed into a word.
    #[inline]
    pub const fn place(self, value: bool) -> u32 {
        self.0.place(value as u32)
    }

    /// The bit, from its word in host order.
    #[inline]
    pub const fn extract(self, word: u32) -> bool {
        word & self.mask() != 0
    }

    /// Reads the bit.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> bool {
        self.0.get(bytes) != 0
    }

    /// Writes the bit and leaves its neighbours.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: bool) {
        self.0.set(bytes, value.into());
    }
}

/// A number over two words, the high one first.
///
/// Its value is not shifted: an address in bits 63 to 12 is read and written as the address, with
/// its low 12 bits zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wide {
    offset: usize,
    mask: u64,
}

impl Wide {
    /// Bits `high` down to `low` of the 64 at byte `offset`.
    pub const fn new(offset: usize, high: u32, low: u32) -> Self {
        assert!(offset.is_multiple_of(4) && low <= high && high < 64);
        Self {
            offset,
            mask: (u64::MAX >> (63 - high)) & (u64::MAX << low),
        }
    }

    /// The byte offset of the high word.
    pub const fn offset(self) -> usize {
        self.offset
    }

    /// Reads the field.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> u64 {
        u64::from_be_bytes(array_at(bytes, self.offset)) & self.mask
    }

    /// Writes the field and leaves its neighbours. Bits that do not fit are dropped.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: u64) {
        let others = u64::from_be_bytes(array_at(bytes, self.offset)) & !self.mask;
        bytes[self.offset..][..8].copy_from_slice(&(others | value & self.mask).to_be_bytes());
    }
}

/// `N` bytes taken as they are: a GID, a name, or a layout inside another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes<const N: usize> {
    offset: usize,
}

impl<const N: usize> Bytes<N> {
    /// The bytes from `offset` on.
    pub const fn new(offset: usize) -> Self {
        Self { offset }
    }

    /// The offset of the first byte.
    pub const fn offset(self) -> usize {
        self.offset
    }

    /// Copies the bytes out.
    #[inline]
    pub fn get(self, bytes: &[u8]) -> [u8; N] {
        array_at(bytes, self.offset)
    }

    /// Copies the bytes in.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: [u8; N]) {
        self.of_mut(bytes).copy_from_slice(&value);
    }

    /// The bytes in place, for reading an inner layout.
    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.offset..][..N]
    }

    /// The bytes in place, for writing an inner layout.
    #[inline]
    pub fn of_mut(self, bytes: &mut [u8]) -> &mut [u8] {
        &mut bytes[self.offset..][..N]
    }
}

#[inline]
fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[offset..][..N]);
    array
}

/// Declares a layout's `SIZE` and its fields as constants of the enclosing module.
///
/// A field that ends past `SIZE` does not compile.
///
/// ```
/// mlx_common::layout! {
///     SIZE = 0x20;
///     OWNED: 0x00[31];         // Flag
///     PD:    0x00[23:0];       // Field
///     BASE:  0x08{63:12};      // Wide
///     GID:   0x10(16);         // Bytes<16>
/// }
///
/// let mut entry = [0; SIZE];
/// OWNED.set(&mut entry, true);
/// PD.set(&mut entry, 0x12_3456);
/// assert_eq!(entry[..4], [0x80, 0x12, 0x34, 0x56]);
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! layout {
    (SIZE = $size:expr; $($(#[$doc:meta])* $name:ident: $offset:literal $bits:tt;)*) => {
        /// The layout's length in bytes.
        pub const SIZE: usize = $size;
        $($crate::layout!(@field $(#[$doc])* $name $offset $bits);)*
    };
    (@field $(#[$doc:meta])* $name:ident $offset:literal [$bit:literal]) => {
        $crate::layout!(@declare $(#[$doc])* $name, $crate::hw::Flag, ($offset, $bit), $offset + 4);
    };
    (@field $(#[$doc:meta])* $name:ident $offset:literal [$high:literal : $low:literal]) => {
        $crate::layout!(@declare $(#[$doc])* $name, $crate::hw::Field, ($offset, $high, $low), $offset + 4);
    };
    (@field $(#[$doc:meta])* $name:ident $offset:literal {$high:literal : $low:literal}) => {
        $crate::layout!(@declare $(#[$doc])* $name, $crate::hw::Wide, ($offset, $high, $low), $offset + 8);
    };
    (@field $(#[$doc:meta])* $name:ident $offset:literal ($length:literal)) => {
        $crate::layout!(@declare $(#[$doc])* $name, $crate::hw::Bytes<$length>, ($offset), $offset + $length);
    };
    (@declare $(#[$doc:meta])* $name:ident, $kind:ty, $position:tt, $end:expr) => {
        $(#[$doc])*
        #[allow(missing_docs)]
        pub const $name: $kind = <$kind>::new $position;
        const _: () = assert!($end <= SIZE);
    };
}

#[cfg(test)]
mod tests {
    crate::layout! {
        SIZE = 0x10;
        TOP: 0x00[31];
        MIDDLE: 0x00[19:8];
        ADDRESS: 0x04{39:12};
        TAIL: 0x0e(2);
    }

    #[test]
    fn a_write_leaves_the_neighbouring_bits() {
        let mut bytes = [0xff; SIZE];
        TOP.set(&mut bytes, false);
        MIDDLE.set(&mut bytes, 0xf123);
        ADDRESS.set(&mut bytes, 0x0012_3456_7000);
        TAIL.set(&mut bytes, [1, 2]);
        assert_eq!(
            u128::from_be_bytes(bytes),
            0x7ff1_23ff_ffff_ff12_3456_7fff_ffff_0102
        );
        assert!(!TOP.get(&bytes));
        assert_eq!(MIDDLE.get(&bytes), 0x123);
        assert_eq!(ADDRESS.get(&bytes), 0x0012_3456_7000);
        assert_eq!(TAIL.get(&bytes), [1, 2]);
    }
}
