//! A small NFSv3 [`Client`] and a small [`Server`] of files in memory (RFC 1813), on the public API
//! alone.
//!
//! NFS itself goes over RDMA, by `rpcib`. The port mapper and MOUNT go over TCP, by `ipoib`.
//!
//! ```
//! use ibtl_nfs::{Client, Error};
//!
//! async fn motd(rpc: &rpcib::Transport, link: &ipoib::Link) -> Result<Vec<u8>, Error> {
//!     let root = rpcib::AuthSys::root();
//!     let nfs = Client::mount(rpc, link, [10, 0, 0, 1].into(), "/export", root).await?;
//!     let file = nfs.lookup(nfs.root(), "motd").await?;
//!     nfs.read_to_end(&file, 1 << 20).await
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod client;
mod error;
mod protocol;
mod server;
mod tcp;

pub use client::{Client, Entry};
pub use error::Error;
pub use protocol::{Attributes, Handle, Kind, Status, Time};
pub use server::{Export, Server};
