//! An InfiniBand transport layer for Rust kernels and unikernels.

#![no_std]
