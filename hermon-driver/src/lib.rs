//! IBTL's driver for Mellanox ConnectX (Hermon) InfiniBand adapters.

#![no_std]
