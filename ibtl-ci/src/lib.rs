//! The contracts between IBTL, its InfiniBand drivers and the kernel that hosts them.

#![no_std]
