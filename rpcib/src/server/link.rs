//! One connection at a server.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::fmt::Display;
use core::net::SocketAddr;
use core::sync::atomic::Ordering;
use core::task::Waker;
use core::time::Duration;

use ibtl_core::{Buffer, Lid, Qp, Task};

use super::Service;
use crate::Limits;
use crate::credit::Grant;
use crate::sizes::Sizes;

/// Who has connected, and to which server. That counts it for as long as it lasts.
pub(super) struct Visitor {
    pub service: Arc<Service>,
    pub lid: Lid,
    pub address: SocketAddr,
    pub sizes: Sizes,
}

impl Visitor {
    pub fn new(service: &Arc<Service>, lid: Lid, address: SocketAddr, sizes: Sizes) -> Self {
        service.connections.fetch_add(1, Ordering::Relaxed);
        let service = Arc::clone(service);
        Self {
            service,
            lid,
            address,
            sizes,
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.service.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct Link {
    pub qp: Qp,
    pub visitor: Visitor,
    pub grant: Grant,
    /// Calls that have not begun.
    pub arrivals: VecDeque<Buffer>,
    pub memory: usize,
    /// Calls that wait for their handlers.
    pub handling: usize,
    /// When it last began to wait for the client, or finished a request.
    pub progress: Duration,
    pub is_starved: bool,
    /// The first call can overtake the end of the handshake.
    pub is_established: bool,
    pub is_cut: bool,
    /// That of its task.
    pub waker: Option<Waker>,
    pub task: Option<Task>,
}

impl Link {
    pub fn new(qp: Qp, visitor: Visitor, grant: Grant) -> Self {
        Self {
            qp,
            visitor,
            grant,
            arrivals: VecDeque::new(),
            memory: 0,
            handling: 0,
            progress: Duration::ZERO,
            is_starved: false,
            is_established: false,
            is_cut: false,
            waker: None,
            task: None,
        }
    }

    /// Has its task end it.
    pub fn cut(&mut self, cause: &dyn Display) {
        if !core::mem::replace(&mut self.is_cut, true) {
            log::debug!(
                "the RPC connection from {} has ended: {cause}",
                self.visitor.address
            );
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Calls that only wait for memory do not count, because none of them has begun.
    pub fn is_at_work(&self) -> bool {
        self.grant.working() > 0 || !(self.arrivals.is_empty() || self.is_starved)
    }

    fn awaits_client(&self) -> bool {
        self.grant.working() > self.handling
    }

    /// A call is about to need the client. The time for that begins now, unless it runs already.
    pub fn start_clock(&mut self, now: Duration) {
        if !self.awaits_client() {
            self.progress = now;
        }
    }

    /// How long until it should be looked at again. It is 0 if it has stalled or fallen idle.
    pub fn patience(&self, now: Duration, limits: &Limits) -> Duration {
        let limit = match self.awaits_client() {
            true => limits.stall_timeout,
            false if self.is_starved => Duration::MAX,
            false => limits.idle_timeout,
        };
        let quiet = now.saturating_sub(self.progress);
        limit.saturating_sub(quiet).min(limits.stall_timeout)
    }
}
