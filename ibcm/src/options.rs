//! What one end asks of a connection.

use alloc::vec::Vec;
use core::time::Duration;

use ibtl_core::{Access, AckTimeout, RnrRetry, RnrTimer};
use ibtl_wire::mad::PathRecord;

use crate::{Error, IpHeader, ServiceId};

/// What one end asks of a connection. Those marked "active" count only for the end that connects.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    private_data: Vec<u8>,
    ip: Option<IpHeader>,
    pub(crate) access: Access,
    pub(crate) responder_depth: u8,
    pub(crate) initiator_depth: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: RnrRetry,
    pub(crate) rnr_timer: RnrTimer,
    pub(crate) alternate: Option<PathRecord>,
    pub(crate) timeout: AckTimeout,
    pub(crate) retries: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            ip: None,
            access: Access::REMOTE_READ | Access::REMOTE_WRITE,
            responder_depth: 4,
            initiator_depth: 4,
            retry_count: 7,
            rnr_retry: RnrRetry::Times(6),
            rnr_timer: RnrTimer::default(),
            alternate: None,
            timeout: AckTimeout::at_least(Duration::from_secs(1)),
            retries: 15,
        }
    }
}

impl Options {
    /// The defaults that each method names.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes for the program at the other end, which gets them padded with zeros: at most 92 in a
    /// request (56 behind an IP header), 196 in an acceptance and 216 (180) to a datagram service.
    pub fn private_data(self, bytes: &[u8]) -> Self {
        Self {
            private_data: bytes.to_vec(),
            ..self
        }
    }

    /// Active: the addresses that an IP-style service needs.
    pub fn ip(self, header: IpHeader) -> Self {
        Self {
            ip: Some(header),
            ..self
        }
    }

    /// What the peer may do through this end's queue pair, given a key: read and write by default.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// The most reads and atomics that this end has outstanding, and that it serves: 4 each by
    /// default. The adapter's limits and the peer's offer may lower them.
    pub fn read_depths(self, initiator_depth: u8, responder_depth: u8) -> Self {
        Self {
            initiator_depth,
            responder_depth,
            ..self
        }
    }

    /// Active: the retry count of both queue pairs, at most 7, which is the default.
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self {
            retry_count,
            ..self
        }
    }

    /// How often, and how far apart, the peer tries again when this end has no receive posted: 6
    /// times, 640 µs apart, by default.
    pub fn rnr(self, rnr_retry: RnrRetry, rnr_timer: RnrTimer) -> Self {
        Self {
            rnr_retry,
            rnr_timer,
            ..self
        }
    }

    /// Active: a path to migrate to.
    pub fn alternate_path(self, path: PathRecord) -> Self {
        Self {
            alternate: Some(path),
            ..self
        }
    }

    /// Active: how long each manager waits for the other's answer beyond the round trip, and how often
    /// it asks again, at most 15 times. The defaults are 1 s and 15.
    pub fn patience(self, timeout: Duration, retries: u8) -> Self {
        Self {
            timeout: AckTimeout::at_least(timeout),
            retries,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        ibtl_core::Error::check_limit("the retry count", self.retry_count, 7)?;
        if let RnrRetry::Times(times) = self.rnr_retry {
            ibtl_core::Error::check_limit("the RNR retry count", times, 6)?;
        }
        Ok(ibtl_core::Error::check_limit(
            "the number of CM retries",
            self.retries,
            15,
        )?)
    }

    /// The private data of a request to `service`, behind any IP header.
    pub(crate) fn request_data<const N: usize>(
        &self,
        service: ServiceId,
    ) -> Result<[u8; N], Error> {
        let header = match (service.is_ip(), self.ip) {
            (false, None) => return self.reply_data(),
            (true, Some(header)) => header.to_bytes(),
            _ => {
                return Err(Error::InvalidArgument(
                    "just IP-style services take an IP header",
                ));
            }
        };
        let header = header.ok_or(Error::InvalidArgument("the two IP versions differ"))?;
        padded(&header, &self.private_data)
    }

    pub(crate) fn reply_data<const N: usize>(&self) -> Result<[u8; N], Error> {
        padded(&[], &self.private_data)
    }
}

/// A message's private field.
pub(crate) fn padded<const N: usize>(header: &[u8], data: &[u8]) -> Result<[u8; N], Error> {
    let mut field = [0; N];
    let (head, rest) = field.split_at_mut(header.len());
    let too_long = Error::PrivateDataTooLong {
        len: data.len(),
        limit: rest.len(),
    };
    head.copy_from_slice(header);
    rest.get_mut(..data.len())
        .ok_or(too_long)?
        .copy_from_slice(data);
    Ok(field)
}
