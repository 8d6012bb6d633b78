//! What IBTL's drivers for Mellanox Tavor and Hermon adapters share.

#![no_std]

extern crate alloc;

#[doc(hidden)]
pub mod hw;
