//! Bit layouts that both chips share, for the drivers and for the device models.

pub mod av;
pub mod command;
pub mod dev_cap;
pub mod eqe;
mod field;
pub mod hcr;
pub mod mad_ifc;
pub mod mpt;
pub mod mtt;
pub mod multicast;
pub mod pci;
pub mod qp;
pub mod query_adapter;
pub mod query_fw;
pub mod set_port;
pub mod syndrome;
pub mod wqe;

pub use field::{Bytes, Field, Flag, Wide};
