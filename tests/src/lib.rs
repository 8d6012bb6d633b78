//! Tests of the whole stack are in `tests/`. This crate runs the README's example, and holds what
//! several of them need.

mod bytes;
mod heap;
mod together;

use std::path::PathBuf;

pub use bytes::{contents, pattern};
pub use heap::Heap;
pub use together::all;

/// The capture from real adapters, in the folder that `IBTL_SHARED` names.
pub fn real_capture() -> PathBuf {
    PathBuf::from(std::env::var_os("IBTL_SHARED").unwrap()).join("data/infiniband.pcap")
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
