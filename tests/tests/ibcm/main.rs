//! The connection manager, on both chips.

mod rig;

mod endings;
mod faults;
mod handshake;
mod paths;
mod services;
