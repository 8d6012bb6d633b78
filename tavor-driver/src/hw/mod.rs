//! Tavor's bit layouts, for the driver and for the device model.

pub mod cq;
pub mod dev_cap;
pub mod doorbell;
pub mod eq;
pub mod init_hca;
pub mod mpt;
pub mod pci;
pub mod port;
pub mod qp;
pub mod query_adapter;
pub mod query_ddr;
pub mod query_fw;
pub mod srq;
pub mod wqe;
