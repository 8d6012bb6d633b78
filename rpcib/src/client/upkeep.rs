//! Connecting a link when calls wait, and closing it when it is idle or broken.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::future::poll_fn;
use core::task::Poll;
use core::time::Duration;

use ibcm::{Connection, IpHeader, Options, RejectReason, ServiceId};
use ibtl_core::Qp;
use ibtl_core::sync::race;

use super::Caller;
use super::table::{Open, Table};
use crate::credit::Window;
use crate::pool::{READ_DEPTH, Side, register};
use crate::site::Site;
use crate::sizes::Sizes;
use crate::{Error, Peer};

const LEAST_STALE_RETRIES: usize = 8;

/// The task of one link. The table owns it, so it keeps the table alive only between waits, and
/// yields `None` if that has gone.
pub(super) struct Upkeep {
    pub caller: Weak<Caller>,
    pub index: usize,
}

impl Upkeep {
    pub async fn run(&self) -> Option<()> {
        while let Some(peer) = self.next_wanted().await? {
            let site = Arc::clone(&self.caller.upgrade()?.site);
            match Box::pin(self.open(&site, &peer)).await? {
                Ok((qp, connection)) => self.carry(&site, qp, connection).await?,
                Err(error) => self.with(|table| table.fail_calls(self.index, &error))?,
            }
        }
        Some(())
    }

    /// After one side's reset, the other may remember a connection for each number that comes up again.
    /// A refusal ends one of those, so there is a try for each that a client can have had.
    async fn open(&self, site: &Site, peer: &Peer) -> Option<Result<(Qp, Connection), Error>> {
        use ibcm::Error::{BadReply, Rejected};
        let mut retries = site.limits.client.connections.max(LEAST_STALE_RETRIES);
        // Kept, so that the next has another number.
        let mut refused = None;
        loop {
            let qp = match self.caller.upgrade()?.create_qp() {
                Ok(qp) => qp,
                Err(error) => return Some(Err(error)),
            };
            match connect(site, &qp, peer).await {
                Err(Error::Connect(Rejected { reason, .. } | BadReply(reason)))
                    if reason == RejectReason::STALE_CONNECTION && retries > 0 =>
                {
                    retries -= 1;
                    refused.replace(qp);
                }
                outcome => return Some(outcome.map(|connection| (qp, connection))),
            }
        }
    }

    fn with<R>(&self, change: impl FnOnce(&mut Table) -> R) -> Option<R> {
        Some(self.caller.upgrade()?.with(change))
    }

    async fn wait<R>(&self, mut ready: impl FnMut(&mut Table) -> Option<R>) -> Option<R> {
        poll_fn(|context| {
            let progress = self.with(|table| {
                ready(table).map(Poll::Ready).unwrap_or_else(|| {
                    register(&mut table.links[self.index].waker, context.waker());
                    Poll::Pending
                })
            });
            progress.map_or(Poll::Ready(None), |it| it.map(Some))
        })
        .await
    }

    /// The peer, once a call waits for it. If the last call goes first, so does the link.
    async fn next_wanted(&self) -> Option<Option<Peer>> {
        let outcome = self.wait(|table| {
            let link = &table.links[self.index];
            if !link.queue.is_empty() {
                return Some(Ok(link.peer.clone()));
            }
            (link.calls == 0).then(|| {
                let link = table.links.remove(self.index);
                table.by_name.remove(&link.peer.name);
                table.pool.ledger.close(link.account);
                Err(link.task)
            })
        });
        outcome.await.map(Result::ok)
    }

    /// Lets calls use the connection until it ends, and takes back what they have posted.
    async fn carry(&self, site: &Site, qp: Qp, connection: Connection) -> Option<()> {
        let (index, limits, framework) = (self.index, &site.limits, site.framework());
        let open = Open {
            qp: qp.clone(),
            sizes: Sizes::agree(limits.inline_size, connection.private_data()),
            window: Window::new(limits.credits_per_connection),
        };
        self.with(|table| {
            (table.links[index].open, table.links[index].last_used) = (Some(open), framework.now());
            table.admit(index);
        })?;
        let mut patience = limits.idle_timeout;
        while !patience.is_zero() {
            let is_cut = self.wait(|table| table.links[index].open.is_none().then_some(()));
            let closed = async {
                let error = Error::Disconnected(connection.closed().await);
                self.with(|table| table.cut(index, &error))
            };
            if framework
                .timeout(patience, race(is_cut, closed))
                .await
                .is_ok()
            {
                break;
            }
            patience = self.with(|table| {
                let link = &mut table.links[index];
                let idle = if link.calls == 0 {
                    framework.now().saturating_sub(link.last_used)
                } else {
                    Duration::ZERO
                };
                link.open.take_if(|_| idle >= limits.idle_timeout);
                limits.idle_timeout.saturating_sub(idle)
            })?;
        }
        drop(connection);
        self.caller.upgrade()?.recall(&qp);
        self.with(|table| table.write_off(index))
    }
}

async fn connect(site: &Site, qp: &Qp, peer: &Peer) -> Result<Connection, Error> {
    let (name, service) = (peer.name, ServiceId::tcp(peer.name.destination.port()));
    let options = Options::new()
        .ip(IpHeader {
            source: name.source,
            destination: name.destination.ip(),
        })
        .private_data(&Sizes::state(site.limits.inline_size))
        .read_depths(0, READ_DEPTH);
    let found;
    let path = match &peer.path {
        Some(path) => path,
        None => {
            found = site.cm.path_in(name.partition(), name.gid).await?;
            &found
        }
    };
    Ok(site.cm.connect_along(qp, path, service, &options).await?)
}
