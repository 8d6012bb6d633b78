//! Hermon's bit layouts, for the driver and for the device model.

pub mod cq;
pub mod doorbell;
pub mod qp;
pub mod srq;
pub mod wqe;

pub mod dev_cap;
pub mod eq;
pub mod icm;
pub mod init_hca;
pub mod mpt;
pub mod pci;
pub mod port;
pub mod query_fw;
pub mod stat_cfg;
