//! IBTL's driver for Mellanox ConnectX (Hermon) InfiniBand adapters.

#![no_std]

extern crate alloc;

#[doc(hidden)]
pub mod hw;
