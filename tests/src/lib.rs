//! Tests of the whole stack are in `tests/`. This crate runs the README's example, and finds their
//! outside data.

use std::path::PathBuf;

/// The capture from real adapters, in the folder that `IBTL_SHARED` names or beside the checkout.
pub fn real_capture() -> PathBuf {
    let beside = || concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared").into();
    let shared = std::env::var_os("IBTL_SHARED").map_or_else(beside, PathBuf::from);
    shared.join("data/infiniband.pcap")
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
