//! ONC RPC over RDMA (RFC 5531, RFC 8166 and RFC 8797): what NFS runs on in an InfiniBand subnet.
//!
//! ```
//! use ibtl_sim::{Chip, Testbed};
//! use rpcib::{Fault, Limits, PORT, Peer, Procedure, Programs, Transport};
//!
//! const ADD: Procedure = Procedure::new(0x2000_0001, 1, 1);
//!
//! // A kernel would call `Transport::on_every_adapter`, which also opens the ports.
//! let testbed = Testbed::new([Chip::Hermon, Chip::Tavor])?;
//! let near = Transport::new(testbed.node(0).cm(), &Limits::default())?;
//! let far = Transport::new(testbed.node(1).cm(), &Limits::default())?;
//!
//! let programs = Programs::new().with(ADD.program, ADD.version, |request, results| {
//!     if request.procedure() != ADD {
//!         return Err(Fault::ProcedureUnavailable);
//!     }
//!     let (a, b): (u32, u32) = request.arguments().get()?;
//!     results.put(a.wrapping_add(b));
//!     Ok(())
//! });
//! let _server = far.listen(PORT, programs)?;
//!
//! let client = near.client(Peer::new(testbed.node(1).gid(1)));
//! let sum: u32 = testbed.block_on(client.call(ADD, &(2u32, 3u32)))?;
//! assert_eq!(sum, 5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Bulk`] data moves by RDMA, with no copy: see [`Call`], [`Request`] and [`Results`]. The [`xdr`]
//! and [`message`] modules and [`Programs`] need no adapter, and serve TCP and UDP as well.

#![no_std]
#![forbid(unsafe_code)]
#![allow(unexpected_cfgs, reason = "`cargo fuzz` sets `fuzzing`")]

extern crate alloc;
#[cfg(test)]
extern crate std;

// RPC itself, on any transport.
pub mod message;
mod program;
mod results;
pub mod xdr;

// RPC-over-RDMA's formats and rules, which do no I/O.
mod credit;
mod header;
mod sizes;

// What carries them out.
mod adapters;
mod bulk;
mod client;
mod error;
mod limits;
mod peer;
mod pool;
mod server;
mod site;
mod transport;

#[cfg(test)]
mod samples;

#[cfg(any(test, fuzzing))]
pub mod properties;

pub use bulk::Bulk;
pub use client::{Call, Client};
pub use error::Error;
pub use limits::{Limits, PoolSize};
pub use message::{Auth, AuthSys, Fault, Procedure};
pub use peer::Peer;
pub use program::{Handling, Programs, Request};
pub use results::Results;
pub use server::Server;
pub use transport::Transport;

// The crates whose types its signatures name.
pub use {ibcm, ibmf, ibtl_core};

/// The port of NFS over RDMA, which a [`Peer`] has by default.
pub const PORT: u16 = 20049;

static_assertions::assert_impl_all!(Transport: Send, Sync);
static_assertions::assert_impl_all!(Client: Send, Sync);
static_assertions::assert_impl_all!(Server: Send, Sync);
static_assertions::assert_impl_all!(Bulk: Send, Sync);
