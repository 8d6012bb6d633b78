//! InfiniBand identifiers and wire formats.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
mod key;
mod link;
pub mod mad;
pub mod packet;
mod sequence;

pub use address::{Gid, Guid, Lid, Qpn};
pub use key::{PKey, QKey, RKey};
pub use link::{Mtu, PortState, ServiceLevel};
pub use sequence::Psn;
