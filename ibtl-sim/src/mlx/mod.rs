//! What the models of Tavor and Hermon share.

pub(crate) mod board;
pub(crate) mod multicast;
pub(crate) mod rule;
