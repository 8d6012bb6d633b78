//! Bit layouts that both chips share, for the drivers and for the device models.

mod field;

pub use field::{Bytes, Field, Flag, Wide};
pub mod av;
pub mod qp;
pub mod syndrome;
pub mod wqe;
