//! Opening a buffer to the server for one call.

use alloc::collections::VecDeque;

use ibtl_core::sync::SpinLock;
use ibtl_core::{
    Access, Buffer, ExposedBuffer, Features, Lease, LendingKey, Pd, Refused, SendRequest,
};

use crate::header::Segment;
use crate::{Bulk, Error};

const PAGE_SIZE: usize = 4096;
const FEWEST_PAGES: usize = 16;

/// Keys for fast registration that are not in use, oldest first, each with its size in pages.
pub(super) struct Keys {
    pd: Pd,
    limit: usize,
    idle: SpinLock<VecDeque<(usize, LendingKey)>>,
}

/// A buffer that the server can reach. Dropping it has deferred work revoke it.
pub(super) enum Exposure {
    Fast { lease: Lease, pages: usize },
    Ordinary(ExposedBuffer),
}

impl Keys {
    pub fn new(pd: &Pd, limit: usize) -> Self {
        Self {
            pd: pd.clone(),
            limit,
            idle: SpinLock::default(),
        }
    }

    /// Takes the buffer of `bulk`. A fast registration comes with a request to post, which bears `id`.
    pub fn expose(
        &self,
        bulk: &mut Bulk,
        rights: Access,
        id: usize,
    ) -> Result<(Exposure, Option<SendRequest>), Error> {
        let key = self.key_for(bulk.len())?;
        let buffer = bulk.lend(id as u64)?;
        let (error, buffer) = match key {
            Some((pages, key)) => match key.lend(buffer, rights) {
                Ok((lease, open)) => return Ok((Exposure::Fast { lease, pages }, Some(open))),
                Err(Refused { error, value }) => (error, value.1),
            },
            None => match self.pd.expose_buffer(buffer, rights) {
                Ok(exposed) => return Ok((Exposure::Ordinary(exposed), None)),
                Err(Refused { error, value }) => (error, value),
            },
        };
        bulk.restore(buffer);
        Err(error.into())
    }

    /// Gives the buffer back once the card has dropped the key. That takes a firmware command, unless
    /// the request from [`Exposure::close`] has succeeded.
    pub fn revoke(&self, exposure: Exposure) -> Result<Buffer, Error> {
        match exposure {
            Exposure::Ordinary(exposed) => Ok(exposed.revoke()?),
            Exposure::Fast { lease, pages } => match lease.reclaim() {
                Ok((key, buffer)) => {
                    self.with(|idle| {
                        idle.push_back((pages, key));
                        (idle.len() > self.limit).then(|| idle.pop_front())
                    });
                    Ok(buffer)
                }
                Err(refused) => Ok(refused.value.revoke()?),
            },
        }
    }

    /// None if the adapter cannot register so much by a work request.
    fn key_for(&self, len: usize) -> Result<Option<(usize, LendingKey)>, Error> {
        let info = self.pd.hca().info();
        let needed = len.div_ceil(PAGE_SIZE) + 1;
        let is_able = info
            .features
            .contains(Features::FAST_REGISTRATION | Features::INVALIDATION);
        if !is_able || needed > info.max_fast_pages {
            return Ok(None);
        }
        let pages = needed
            .next_power_of_two()
            .max(FEWEST_PAGES)
            .min(info.max_fast_pages);
        match self.with(|idle| idle.remove(idle.iter().position(|it| it.0 >= needed)?)) {
            None => Ok(Some((pages, self.pd.create_fast_key(pages)?))),
            idle => Ok(idle),
        }
    }

    fn with<R>(&self, change: impl FnOnce(&mut VecDeque<(usize, LendingKey)>) -> R) -> R {
        change(&mut self.idle.lock(self.pd.hca().framework().scheduler()))
    }
}

impl Exposure {
    pub fn segment(&self) -> Segment {
        let (at, len) = match self {
            Self::Fast { lease, .. } => (lease.remote(), lease.len()),
            Self::Ordinary(exposed) => (exposed.remote(), exposed.len()),
        };
        Segment {
            at,
            len: len as u32,
        }
    }

    /// The request that ends a fast registration.
    pub fn close(&mut self) -> Option<SendRequest> {
        match self {
            Self::Fast { lease, .. } => lease.close().ok(),
            Self::Ordinary(_) => None,
        }
    }
}
