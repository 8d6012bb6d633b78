//! The clients of one adapter: the lock around their table, and its timer.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use core::time::Duration;

use ibtl_core::sync::SpinLock;
use ibtl_core::{Completion, Cq, Timer};
use slab::Slab;

use super::chunk::Keys;
use super::exchange::ROLES;
use super::table::{Link, Record, Table};
use super::ticket::Ticket;
use super::upkeep::Upkeep;
use crate::pool::{Pool, Side};
use crate::site::Site;
use crate::{Error, Peer};

/// The least time between two looks for overdue calls, each of which walks them all.
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// The clients of one adapter.
pub(crate) struct Caller {
    pub site: Arc<Site>,
    pub(super) keys: Keys,
    cq: Cq,
    table: SpinLock<Table>,
    timer: Timer,
}

impl Side for Caller {
    const SENDS_PER_CALL: usize = ROLES + 1;

    fn site(&self) -> &Arc<Site> {
        &self.site
    }

    fn cq(&self) -> &Cq {
        &self.cq
    }

    fn complete(&self, completion: Completion) {
        self.with(|table| table.complete(completion));
    }

    fn fail(&self, error: ibtl_core::Error) {
        self.with(|table| {
            table.failure = Some(error);
            for index in table.by_name.clone().into_values() {
                table.cut(index, &error.into());
                table.fail_calls(index, &error.into());
            }
        });
    }
}

impl Caller {
    pub fn new(site: Arc<Site>) -> Result<Arc<Self>, Error> {
        let cq = Self::create_cq(&site, site.limits.client)?;
        // A server remembers XIDs, so those after a reboot should differ.
        let seed = site.framework().now().as_nanos() as u64 ^ site.pd.hca().guid().get();
        let table = Table {
            pool: Pool::new(&site, site.limits.client)?,
            links: Slab::new(),
            by_name: BTreeMap::new(),
            calls: Slab::new(),
            next_xid: (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32,
            sweep: None,
            failure: None,
            woken: VecDeque::new(),
        };
        let caller = Arc::new_cyclic(|caller: &Weak<Self>| {
            let caller = caller.clone();
            Self {
                keys: Keys::new(&site.pd, site.limits.client.credits),
                cq,
                table: SpinLock::new(table),
                timer: site
                    .framework()
                    .timer(move || caller.upgrade().iter().for_each(|it| it.sweep())),
                site,
            }
        });
        caller.start()
    }

    pub fn connection_count(&self) -> usize {
        self.with(|table| table.links.len())
    }

    pub fn is_connected_to(&self, peer: &Peer) -> bool {
        self.with(|table| {
            let link = (table.by_name.get(&peer.name)).and_then(|&id| table.links.get(id));
            link.is_some_and(|it| it.open.is_some())
        })
    }

    /// Runs `change` under the lock, and then wakes those whom it named.
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let lock = || self.table.lock(self.site.framework().scheduler());
        let mut table = lock();
        let result = change(&mut table);
        while let Some(waker) = table.woken.pop_front() {
            drop(table);
            waker.wake();
            table = lock();
        }
        result
    }

    /// Queues a call for its turn on the link to `peer`.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        peer: &Peer,
        timeout: Duration,
    ) -> Result<Ticket<'_>, Error> {
        let now = self.site.framework().now();
        let deadline = now.saturating_add(timeout);
        self.with(|table| {
            if let Some(error) = table.failure {
                return Err(Error::Disconnected(error.into()));
            }
            let index = match table.by_name.get(&peer.name) {
                Some(&index) => index,
                None => self.add_link(table, peer)?,
            };
            let id = table.calls.insert(Record {
                link: index,
                deadline,
                ..Record::default()
            });
            let link = &mut table.links[index];
            link.queue.push_back(id);
            link.calls += 1;
            if link.open.is_none() {
                table.woken.extend(link.waker.take());
            }
            table.admit(index);
            // Most calls find an earlier time set, and so cost no timer.
            if table.sweep.is_none_or(|it| deadline < it) {
                self.timer.set_deadline(*table.sweep.insert(deadline));
            }
            Ok(Ticket::new(self, id))
        })
    }

    /// Makes a link, or takes over the one that has been idle for longest.
    fn add_link(self: &Arc<Self>, table: &mut Table, peer: &Peer) -> Result<usize, Error> {
        let index = if let Some(account) = table.pool.ledger.open() {
            let entry = table.links.vacant_entry();
            let (index, caller) = (entry.key(), Arc::downgrade(self));
            let upkeep = async move { _ = Upkeep { caller, index }.run().await };
            entry.insert(Link {
                peer: peer.clone(),
                open: None,
                account,
                queue: VecDeque::new(),
                calls: 0,
                last_used: Duration::ZERO,
                waker: None,
                task: Some(self.site.framework().spawn(upkeep)),
            });
            index
        } else {
            let idle = table
                .links
                .iter_mut()
                .filter(|it| it.1.calls == 0 && it.1.open.is_some());
            let (index, link) = idle
                .min_by_key(|it| it.1.last_used)
                .ok_or(Error::TooManyConnections)?;
            table
                .by_name
                .remove(&core::mem::replace(&mut link.peer, peer.clone()).name);
            table.cut(index, &Error::TooManyConnections);
            index
        };
        table.by_name.insert(peer.name, index);
        Ok(index)
    }

    fn sweep(&self) {
        let now = self.site.framework().now();
        self.with(|table| {
            table.sweep = table.expire(now).map(|it| it.max(now + SWEEP_INTERVAL));
            table.sweep.inspect(|&time| self.timer.set_deadline(time));
        });
    }
}
