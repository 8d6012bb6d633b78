//! XDR (RFC 4506), in memory that the caller provides.
//!
//! | XDR | Rust |
//! |---|---|
//! | `int`, `unsigned`, `hyper`, `bool`, `float`, `double` | `i32`, `u32`, `i64` and `u64`, `bool`, `f32`, `f64` |
//! | `opaque[n]` | `[u8; N]` |
//! | `opaque<>`, `string<>` | `&[u8]` or `Vec<u8>`, `&str` or `String` |
//! | `T<>` | `&[T]` or `Vec<T>` |
//! | `T *`, `void` | `Option<T>`, `()` |
//! | `struct`, `union` | a tuple, or your own [`Encode`] and [`Decode`] |
//!
//! ```
//! use rpcib::xdr::{Decoder, Encoder};
//!
//! let mut bytes = [0; 16];
//! let mut to = Encoder::new(&mut bytes);
//! to.put(7u32).put("abcde");
//! assert_eq!(to.finish(), Ok(16));
//! assert_eq!(Decoder::new(&bytes).get(), Ok((7u32, "abcde")));
//! ```

mod decode;
mod encode;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use decode::Placed;
pub use decode::{Decode, Decoder};
pub use encode::{Encode, Encoder, from_fn};

/// Every item takes a multiple of this many bytes.
pub(crate) const UNIT: usize = 4;

/// The place of a call's bulk data in its arguments or results, where the protocol has an `opaque<>`.
///
/// In arguments it stands for [`Call::sending`](crate::Call::sending), and in results for
/// [`Call::receiving`](crate::Call::receiving). With no such data it is an empty item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BulkHere;

/// Why bytes are not the XDR that was expected, or why a value could not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("the message ends too early")]
    Truncated,
    #[error("a length of {len} is over the limit of {limit}")]
    TooLong { len: usize, limit: usize },
    #[error("{0} is not valid")]
    Invalid(&'static str),
}

impl Error {
    pub(crate) fn check_len(len: usize, limit: usize) -> Result<usize, Self> {
        if len <= limit {
            Ok(len)
        } else {
            Err(Self::TooLong { len, limit })
        }
    }
}

/// The zeros that follow `len` bytes.
pub(crate) const fn padding(len: usize) -> usize {
    len.wrapping_neg() % UNIT
}
