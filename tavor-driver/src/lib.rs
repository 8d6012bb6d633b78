//! IBTL's driver for Mellanox InfiniHost (Tavor) InfiniBand adapters.

#![no_std]

#[doc(hidden)]
pub mod hw;
