//! What the clients and servers of an adapter have in common.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use ibcm::Cm;
use ibtl_core::{Framework, Pd, Timer};

use crate::bulk::Cache;
use crate::{Error, Limits};

pub(crate) struct Site {
    pub cm: Cm,
    pub pd: Pd,
    pub limits: Limits,
    pub cache: Arc<Cache>,
    /// Its pools and completion queues are to make way for a successor's.
    is_spent: AtomicBool,
    /// Sees to that.
    renewal: Weak<Timer>,
}

impl Site {
    pub fn new(cm: &Cm, limits: &Limits, renewal: &Arc<Timer>) -> Result<Self, Error> {
        let pd = cm.hca().create_pd()?;
        Ok(Self {
            cm: cm.clone(),
            limits: limits.clone(),
            cache: Arc::new(Cache::new(&pd, limits.cached_memory)),
            pd,
            is_spent: AtomicBool::new(false),
            renewal: Arc::downgrade(renewal),
        })
    }

    /// It has the same domain, in which the kernel may have registered memory.
    pub fn successor(&self) -> Self {
        Self {
            cm: self.cm.clone(),
            pd: self.pd.clone(),
            limits: self.limits.clone(),
            cache: Arc::clone(&self.cache),
            is_spent: AtomicBool::new(false),
            renewal: self.renewal.clone(),
        }
    }

    pub fn framework(&self) -> &Framework {
        self.pd.hca().framework()
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Ordering::Acquire)
    }

    /// A timer does the rest, because the caller may be a task that holds a listener.
    pub fn ask_for_renewal(&self) {
        self.is_spent.store(true, Ordering::Release);
        if let Some(renewal) = self.renewal.upgrade() {
            renewal.set_deadline(Duration::ZERO);
        }
    }
}
