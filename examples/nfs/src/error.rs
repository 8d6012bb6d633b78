//! Why an operation failed.

use rpcib::xdr;

use crate::Status;

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Status),
    #[error(transparent)]
    Rpc(#[from] rpcib::Error),
    #[error(transparent)]
    Link(#[from] ipoib::Error),
    #[error("the TCP connection to port {0} was refused or closed")]
    Tcp(u16),
    #[error("the server's port mapper does not know version 3 of MOUNT over TCP")]
    NoMountService,
    #[error("there is more than the limit of {0}")]
    TooMuch(usize),
}

impl From<xdr::Error> for Error {
    fn from(error: xdr::Error) -> Self {
        Self::Rpc(error.into())
    }
}
