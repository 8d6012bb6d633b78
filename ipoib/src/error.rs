//! Why a link could not be opened, or has ended.

/// Why a link could not be opened, or has ended.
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
}

impl From<ibmf::Error> for Error {
    fn from(error: ibmf::Error) -> Self {
        match error {
            ibmf::Error::Verb(error) => Self::Verb(error),
            ibmf::Error::InvalidArgument(what) => Self::InvalidArgument(what),
            _ => Self::Management(error),
        }
    }
}
