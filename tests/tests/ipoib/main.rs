//! IP over InfiniBand, through the public API, the real drivers and the card models.
//!
//! Each test runs with either chip at either end. ARP's state machine alone is tested in its crate.

mod host;
mod rig;

mod lifetime;
mod traffic;
mod wire;
