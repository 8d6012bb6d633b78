//! The InfiniBand connection manager: it finds a peer's queue pair by a service's name, brings both
//! ends to RTS, and takes them down again.
//!
//! ```
//! use futures_lite::future::try_zip;
//! use ibcm::{Options, ServiceId};
//! use ibtl_core::Transport;
//! use ibtl_sim::{Chip, Testbed};
//!
//! const SERVICE: ServiceId = ServiceId::new(0x0200_0000_0000_1234);
//!
//! // The testbed has called `Cm::new` for each of its nodes.
//! let testbed = Testbed::new([Chip::Hermon, Chip::Tavor])?;
//! let (client, server) = (testbed.node(0), testbed.node(1));
//! let (near, far) = (client.endpoint(Transport::Rc)?, server.endpoint(Transport::Rc)?);
//!
//! let listener = server.cm().listen(SERVICE, 16)?;
//! let serve = async { listener.next().await?.accept(&far.qp, &Options::new()).await };
//! let options = Options::new().private_data(b"hello");
//! let call = client.cm().connect(&near.qp, server.gid(1), SERVICE, &options);
//!
//! let (called, _accepted) = testbed.block_on(try_zip(call, serve))?;
//! assert_eq!(called.peer(), server.gid(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The protocol runs in the framework's deferred work. Every future here is safe to drop: the peer is
//! then told that the attempt is over.

#![no_std]
#![forbid(unsafe_code)]
#![allow(unexpected_cfgs, reason = "`cargo fuzz` sets `fuzzing`")]

extern crate alloc;

// What users hold.
mod connection;
mod datagram;
mod error;
mod listener;
mod manager;
mod options;
mod service;

// One connection's protocol, which does no I/O, and what the two ends agree on.
mod machine;
mod message;
mod route;
mod terms;

// What carries that out.
mod alternate;
mod entry;
mod inbound;
mod query;

#[cfg(any(test, fuzzing))]
pub mod properties;

pub use connection::Connection;
pub use datagram::{DatagramListener, DatagramRequest, DatagramService};
pub use error::Error;
pub use ibtl_wire::mad::{AlternateStatus, RejectReason, ServiceStatus};
pub use listener::{Listener, Request};
pub use manager::{Cm, Limits};
pub use options::Options;
pub use service::{IpHeader, ServiceId};

// The crates whose types its signatures name.
pub use {ibmf, ibtl_core};

static_assertions::assert_impl_all!(Cm: Send, Sync);
static_assertions::assert_impl_all!(Connection: Send, Sync);
static_assertions::assert_impl_all!(Listener: Send, Sync);
static_assertions::assert_impl_all!(Request: Send, Sync);
