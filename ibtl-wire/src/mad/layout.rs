//! Declares layouts as the specification's tables do: each field's first bit and its width.

use crate::{Gid, Guid, Lid, Mtu, PKey, PortState, QKey, Qpn, ServiceLevel};

/// A value of at most 64 bits on the wire.
pub(super) trait Field {
    fn from_wire(bits: u64) -> Self;
    fn to_wire(self) -> u64;
}

/// The bytes that a field touches, and how many bits follow it in the last of them.
const fn span(first_bit: usize, width: usize) -> (core::ops::Range<usize>, usize) {
    let end = (first_bit + width).div_ceil(8);
    (first_bit / 8..end, end * 8 - first_bit - width)
}

fn load(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |word, &b| word << 8 | u64::from(b))
}

/// What a layout can hold: a [`Field`] that touches at most 8 bytes, or whole bytes.
pub(super) trait Value {
    fn read(bytes: &[u8], first_bit: usize, width: usize) -> Self;
    fn write(self, bytes: &mut [u8], first_bit: usize, width: usize);
}

impl<F: Field> Value for F {
    fn read(bytes: &[u8], first_bit: usize, width: usize) -> Self {
        let (range, shift) = span(first_bit, width);
        F::from_wire(load(&bytes[range]) >> shift & u64::MAX >> (64 - width))
    }

    fn write(self, bytes: &mut [u8], first_bit: usize, width: usize) {
        let (range, shift) = span(first_bit, width);
        let bytes = &mut bytes[range];
        let mask = u64::MAX >> (64 - width) << shift;
        let word = load(bytes) & !mask | self.to_wire() << shift & mask;
        bytes.copy_from_slice(&word.to_be_bytes()[8 - bytes.len()..]);
    }
}

impl<const N: usize> Value for [u8; N] {
    fn read(bytes: &[u8], first_bit: usize, width: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[span(first_bit, width).0]);
        value
    }

    fn write(self, bytes: &mut [u8], first_bit: usize, width: usize) {
        bytes[span(first_bit, width).0].copy_from_slice(&self);
    }
}

impl Value for Gid {
    fn read(bytes: &[u8], first_bit: usize, width: usize) -> Self {
        Self::from_bytes(read(bytes, first_bit, width))
    }

    fn write(self, bytes: &mut [u8], first_bit: usize, width: usize) {
        self.to_bytes().write(bytes, first_bit, width);
    }
}

/// Reads a field. Bit 0 is the top bit of the first byte.
pub(super) fn read<V: Value>(bytes: &[u8], first_bit: usize, width: usize) -> V {
    V::read(bytes, first_bit, width)
}

/// Stores the low `width` bits of `value`.
pub(super) fn write<V: Value>(bytes: &mut [u8], first_bit: usize, width: usize, value: V) {
    value.write(bytes, first_bit, width);
}

macro_rules! field_types {
    ($($type:ty: |$bits:ident| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl $crate::mad::layout::Field for $type {
            fn from_wire($bits: u64) -> Self {
                $from
            }

            fn to_wire(self) -> u64 {
                let $value = self;
                u64::from($to)
            }
        }
    )*};
}

field_types! {
    bool: |bits| bits != 0, |value| value;
    u8: |bits| bits as u8, |value| value;
    u16: |bits| bits as u16, |value| value;
    u32: |bits| bits as u32, |value| value;
    u64: |bits| bits, |value| value;
    Lid: |bits| Lid::new(bits as u16), |lid| lid.get();
    Guid: |bits| Guid::new(bits), |guid| guid.get();
    PKey: |bits| PKey::new(bits as u16), |key| key.get();
    QKey: |bits| QKey::new(bits as u32), |key| key.get();
    Qpn: |bits| Qpn::new(bits as u32), |qpn| qpn.get();
    ServiceLevel: |bits| ServiceLevel::new(bits as u8), |level| level.get();
    Option<Mtu>: |bits| Mtu::from_code(bits as u8), |mtu| mtu.map_or(0, Mtu::code);
    Option<PortState>:
        |bits| PortState::from_code(bits as u8), |state| state.map_or(0, PortState::code);
}

/// A number with named values. A peer may send others, so it is no enum.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident($int:ty) {
        $($(#[$value_doc:meta])* $constant:ident = $value:expr;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name($int);

        impl $name {
            $($(#[$value_doc])* pub const $constant: Self = Self($value);)*

            /// Wraps a number.
            pub const fn new(value: $int) -> Self {
                Self(value)
            }

            /// The number.
            pub const fn get(self) -> $int {
                self.0
            }
        }

        $crate::mad::layout::field_types! { $name: |bits| Self(bits as $int), |code| code.0; }
    };
}

/// A getter and a setter for each `name, set_name: type = first bit, width`.
macro_rules! fields {
    ($(#[$outer:meta])* $name:ident {
        $($(#[$doc:meta])* $get:ident, $set:ident: $type:ty = $first:expr, $width:expr;)*
    }) => {
        $(#[$outer])*
        impl $name {$(
            $(#[$doc])*
            pub fn $get(&self) -> $type {
                $crate::mad::layout::read(&self.0, $first, $width)
            }

            #[doc = concat!("Sets [`Self::", stringify!($get), "`].")]
            pub fn $set(&mut self, value: $type) -> &mut Self {
                $crate::mad::layout::write(&mut self.0, $first, $width, value);
                self
            }
        )*}
    };
}

/// An attribute of `size` bytes, all zero by default.
macro_rules! attribute {
    ($(#[$doc:meta])* $name:ident: $class:ident, $id:expr, $size:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name([u8; $size]);

        impl Default for $name {
            fn default() -> Self {
                Self([0; $size])
            }
        }

        impl $crate::mad::Attribute for $name {
            const CLASS: $crate::mad::Class = $crate::mad::Class::$class;
            const ID: $crate::mad::AttributeId = $crate::mad::AttributeId::new($id);

            fn as_bytes(&self) -> &[u8] {
                &self.0
            }

            fn as_mut_bytes(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }
    };
}

pub(super) use {attribute, codes, field_types, fields};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_keeps_its_neighbours_and_drops_excess_bits() {
        let mut bytes = [0xff; 3];
        write(&mut bytes, 6, 5, 0b110_1010_u8);
        assert_eq!(bytes, [0b1111_1101, 0b0101_1111, 0xff]);
        assert_eq!(read::<u8>(&bytes, 6, 5), 0b0_1010);
    }
}
