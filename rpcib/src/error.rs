//! Why a call has no results.

use ibtl_core::{Refused, Status};

use crate::{Fault, xdr};

/// Why a call has no results, or a transport could not be set up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Verb(#[from] ibtl_core::Error),
    #[error(transparent)]
    Management(ibmf::Error),
    #[error("port {0} already has a server")]
    PortInUse(u16),
    #[error("invalid argument: {0}")]
    InvalidArgument(&'static str),
    #[error("the transport has no such adapter, or none at all")]
    NoAdapter,
    #[error("every connection that the limits allow is busy with another peer")]
    TooManyConnections,
    #[error("no connection was made: {0}")]
    Connect(ibcm::Error),

    #[error("the connection was lost: {0}")]
    Disconnected(ibcm::Error),
    #[error("the connection was lost: {0}")]
    Broken(Status),
    #[error("the connection was given up, because another call got no reply in time")]
    Stalled,
    #[error("no reply came in time")]
    TimedOut,

    #[error("the server speaks only versions {low} to {high} of RPC-over-RDMA")]
    Version { low: u32, high: u32 },
    #[error("the server refused the call's chunks, or its reply did not fit them")]
    Chunks,
    #[error("the reply is malformed: {0}")]
    BadReply(#[from] xdr::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Error {
    /// Whether the call ended with its connection. The server may or may not have carried it out, and
    /// the next call connects again. It may also have carried out one that ends in
    /// [`TimedOut`](Self::TimedOut), in a bad reply, or in the failure to revoke a chunk.
    pub fn is_connection_lost(&self) -> bool {
        matches!(
            self,
            Self::Disconnected(_) | Self::Broken(_) | Self::Stalled
        )
    }
}

impl From<ibcm::Error> for Error {
    fn from(error: ibcm::Error) -> Self {
        match error {
            ibcm::Error::Verb(error) => Self::Verb(error),
            _ => Self::Connect(error),
        }
    }
}

impl From<ibmf::Error> for Error {
    fn from(error: ibmf::Error) -> Self {
        match error {
            ibmf::Error::Verb(error) => Self::Verb(error),
            _ => Self::Management(error),
        }
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        Self::Verb(refused.error)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Verb(status.into())
    }
}
