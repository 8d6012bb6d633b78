//! The ways in which a testbed fails a test.

use std::time::Duration;
use std::{fmt, io};

use ibtl_core::Error;

use crate::device::Violation;

/// What went wrong in a [`Testbed`](crate::Testbed). Nodes count from 0.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Cause {
    #[error("node {node}: {violation}")]
    Violation { node: usize, violation: Violation },
    #[error("node {node} did not attach: {error}")]
    Attach { node: usize, error: Error },
    #[error("node {node} did not join the subnet: {error}")]
    Subnet { node: usize, error: ibcm::Error },
    #[error("node {node} did not detach: {error}")]
    Detach { node: usize, error: Error },
    #[error("node {node} leaks {pages} pages of DMA memory, or a handle outlives the testbed")]
    Leak { node: usize, pages: usize },
    #[error("the future is pending, and nothing is left that could wake it")]
    Stalled,
    #[error("still busy after the time limit of {0:?}")]
    TimeLimit(Duration),
    #[error("cannot write the capture: {0}")]
    Capture(io::Error),
}

impl Cause {
    pub(super) fn subnet(node: usize, error: impl Into<ibcm::Error>) -> Self {
        let error = error.into();
        Self::Subnet { node, error }
    }
}

/// A [`Cause`], with the seed that replays it.
#[derive(thiserror::Error)]
#[error("{cause} (seed {seed})")]
pub struct Failure {
    seed: u64,
    cause: Cause,
}

impl Failure {
    pub(super) fn new(seed: u64, cause: Cause) -> Self {
        Self { seed, cause }
    }

    /// The testbed's seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// What went wrong.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }
}

/// As `Display`, because this is what `unwrap` and a test's `?` print.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[track_caller]
pub(super) fn expect<T>(outcome: Result<T, Failure>) -> T {
    match outcome {
        Ok(value) => value,
        Err(failure) => panic!("{failure}"),
    }
}
