//! IPv4 over InfiniBand in datagram mode (RFC 4391), as a [`smoltcp`] device.
//!
//! A [`Link`] joins its partition's broadcast group, speaks ARP and looks up paths, all in the
//! framework's deferred work. It is also an [`ibmf::Resolver`], for which nobody need run smoltcp.
//!
//! ```
//! use ibmf::Resolver;
//! use ibtl_sim::{Chip, Testbed};
//! use ipoib::smoltcp::iface::SocketSet;
//! use ipoib::{Config, Link};
//!
//! let testbed = Testbed::new([Chip::Hermon, Chip::Tavor])?;
//! let open = |node, address: [u8; 4]| {
//!     let config = Config::new(address.into(), 24);
//!     testbed.block_on(Link::open(testbed.node(node).port(1), &config))
//! };
//! let (near, _far) = (open(0, [10, 0, 0, 1])?, open(1, [10, 0, 0, 2])?);
//! let gid = testbed.block_on(near.resolve([10, 0, 0, 2].into()))?;
//! assert_eq!(gid, testbed.node(1).gid(1));
//!
//! // Pings and sockets need a task that runs smoltcp.
//! async fn run_ip(mut link: Link, seed: u64) -> Result<(), ipoib::Error> {
//!     let mut interface = link.interface(seed);
//!     let mut sockets = SocketSet::new(Vec::new());
//!     loop {
//!         interface.poll(link.now(), &mut link, &mut sockets);
//!         link.wait(&mut interface, &sockets).await?;
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![allow(unexpected_cfgs, reason = "`cargo fuzz` sets `fuzzing`")]

extern crate alloc;

// What users hold.
mod config;
mod counters;
mod device;
mod error;
mod link;

// The protocol, which does no I/O.
mod arp;
mod frame;
mod neighbours;

#[cfg(any(test, fuzzing))]
pub mod properties;

pub use config::Config;
pub use counters::Counters;
pub use device::{RxToken, TxToken};
pub use error::Error;
pub use frame::LinkAddress;
pub use link::Link;

// The crates whose types its signatures name.
pub use {ibmf, ibtl_core, smoltcp};

static_assertions::assert_impl_all!(Link: Send, Sync);
