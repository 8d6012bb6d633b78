//! Hermon's bit layouts, for the driver and for the device model.

pub mod cq;
pub mod doorbell;
pub mod qp;
pub mod srq;
pub mod wqe;
