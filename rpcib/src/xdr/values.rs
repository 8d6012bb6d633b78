//! The XDR forms of Rust's own types.

use alloc::string::String;
use alloc::vec::Vec;

use super::{Decode, Decoder, Encode, Encoder, Error};

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, to: &mut Encoder<'_>) {
        T::encode(self, to);
    }
}

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.fixed(self);
    }
}

impl<const N: usize> Decode<'_> for [u8; N] {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        from.fixed(N)?.try_into().map_err(|_| Error::Truncated)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, to: &mut Encoder<'_>) {
                to.fixed(&self.to_be_bytes());
            }
        }

        impl Decode<'_> for $type {
            fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
                from.get().map(Self::from_be_bytes)
            }
        }
    )*};
}
numbers!(u32, i32, u64, i64, f32, f64);

/// Alone it is an `unsigned`. An array of them is `opaque`.
impl Encode for u8 {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(u32::from(*self));
    }

    fn encode_all(items: &[u8], to: &mut Encoder<'_>) {
        to.fixed(items);
    }
}

impl<'a> Decode<'a> for u8 {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        Self::try_from(from.get::<u32>()?).map_err(|_| Error::Invalid("a byte"))
    }

    fn decode_all(from: &mut Decoder<'a>) -> Result<Vec<u8>, Error> {
        from.get().map(<[u8]>::to_vec)
    }
}

impl Encode for bool {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(u32::from(*self));
    }
}

impl Decode<'_> for bool {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        match from.get::<u32>()? {
            value @ (0 | 1) => Ok(value == 1),
            _ => Err(Error::Invalid("a boolean")),
        }
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(self.is_some());
        self.iter().for_each(|value| value.encode(to));
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        from.get::<bool>()?.then(|| from.get()).transpose()
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.count(self.len());
        T::encode_all(self, to);
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(self.as_slice());
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        T::decode_all(from)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        from.opaque(usize::MAX)
    }
}

impl Encode for str {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(self.as_bytes());
    }
}

impl Encode for String {
    fn encode(&self, to: &mut Encoder<'_>) {
        to.put(self.as_bytes());
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
        str::from_utf8(from.get()?).map_err(|_| Error::Invalid("the UTF-8 of a string"))
    }
}

impl Decode<'_> for String {
    fn decode(from: &mut Decoder<'_>) -> Result<Self, Error> {
        from.get::<&str>().map(Self::from)
    }
}

impl Encode for () {
    fn encode(&self, _: &mut Encoder<'_>) {}
}

impl Decode<'_> for () {
    fn decode(_: &mut Decoder<'_>) -> Result<Self, Error> {
        Ok(())
    }
}

macro_rules! tuples {
    ($(($($index:tt $type:ident),+))*) => {$(
        impl<$($type: Encode),+> Encode for ($($type,)+) {
            fn encode(&self, to: &mut Encoder<'_>) {
                $(self.$index.encode(to);)+
            }
        }

        impl<'a, $($type: Decode<'a>),+> Decode<'a> for ($($type,)+) {
            fn decode(from: &mut Decoder<'a>) -> Result<Self, Error> {
                Ok(($(from.get::<$type>()?,)+))
            }
        }
    )*};
}
tuples! {
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
