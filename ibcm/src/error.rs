//! Why a connection was not made, or has ended.

use alloc::boxed::Box;

use ibtl_core::{Refused, Status};

use crate::{AlternateStatus, RejectReason, ServiceId, ServiceStatus};

/// Why a connection was not made, or has ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Verb(#[from] ibtl_core::Error),
    #[error(transparent)]
    Management(ibmf::Error),

    #[error("invalid argument: {0}")]
    InvalidArgument(&'static str),
    #[error("the private data has {len} bytes, over the limit of {limit}")]
    PrivateDataTooLong { len: usize, limit: usize },
    #[error("service {0} already has a listener")]
    ServiceInUse(ServiceId),
    #[error("too many connections, counting those in timewait")]
    TooManyConnections,
    #[error("no port is Active")]
    NoActivePort,

    /// The peer's connection manager has answered no try.
    #[error("the peer's connection manager does not answer")]
    TimedOut,
    /// The peer's manager, or the program behind the service, has refused.
    #[error("the peer refused: {} (reason {})", explain(*.reason), .reason.get())]
    Rejected {
        reason: RejectReason,
        private_data: Box<[u8]>,
    },
    /// The peer accepted, and this side refused its reply and flushed the queue pair. After the peer's
    /// reset the reason may be [`RejectReason::STALE_CONNECTION`]: try again with another queue pair.
    #[error("the peer's reply was refused: {}", explain(*.0))]
    BadReply(RejectReason),
    #[error("the peer refused the alternate path, with status {}", .0.get())]
    AlternatePathRefused(AlternateStatus),
    #[error("the peer names no queue pair for that service, with status {}", .0.get())]
    ServiceRefused(ServiceStatus),

    /// The peer has ended the connection.
    #[error("the peer has disconnected")]
    Disconnected,
    /// This side has ended it.
    #[error("this side has closed the connection")]
    Closed,
    /// The peer has used its queue pair's number again, as it does after a reset.
    #[error("the peer has given its queue pair to another connection")]
    Stale,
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

fn explain(reason: RejectReason) -> &'static str {
    match reason {
        RejectReason::NO_QP | RejectReason::NO_RESOURCES => "it has no room",
        RejectReason::TIMEOUT => "it has stopped waiting",
        RejectReason::INVALID_ID => "it knows no such connection",
        RejectReason::INVALID_SERVICE => "nobody listens for that service",
        RejectReason::INVALID_TRANSPORT => "the service has another transport",
        RejectReason::STALE_CONNECTION => "that queue pair already has a connection",
        RejectReason::INVALID_GID | RejectReason::INVALID_LID => "the path does not lead to it",
        RejectReason::INVALID_MTU => "the MTU is too large",
        RejectReason::TOO_FEW_RESPONDER_RESOURCES => "too many reads at once",
        RejectReason::CONSUMER => "the program behind the service said no",
        _ => "it cannot do what was asked",
    }
}
