//! What the servers of one adapter share, and the tasks that accept and keep their connections.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::future::poll_fn;
use core::task::Poll;

use ibcm::{Listener, Options};
use ibtl_core::sync::{WaitLock, race};
use ibtl_core::{Access, Completion, Cq, Qp, QpAttributes};

use super::Service;
use super::link::Visitor;
use super::table::Table;
use crate::Error;
use crate::pool::{Pool, READ_DEPTH, Side, register};
use crate::site::Site;
use crate::sizes::Sizes;

/// The pool, the completion queue and the connections of an adapter's servers. The last to stop frees it.
pub(crate) struct Responder {
    pub(super) site: Arc<Site>,
    cq: Cq,
    /// Handlers run under it, so it is no spin lock.
    table: WaitLock<Table>,
}

impl Side for Responder {
    /// The last RDMA write, and the reply behind it.
    const SENDS_PER_CALL: usize = 2;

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
        self.with(|table| table.links.iter_mut().for_each(|it| it.1.cut(&error)));
    }
}

pub(super) async fn accept_all(
    responder: Weak<Responder>,
    service: Arc<Service>,
    listener: Listener,
) {
    while let Ok(request) = listener.next().await
        && let Some(responder) = responder.upgrade()
    {
        // A request that is dropped is rejected.
        if let Err(error) = responder.admit(&service, request) {
            log::debug!("an RPC connection was refused: {error}");
        }
    }
}

impl Responder {
    pub fn new(site: &Arc<Site>) -> Result<Arc<Self>, Error> {
        let size = site.limits.server;
        let (cq, pool) = (Self::create_cq(site, size)?, Pool::new(site, size)?);
        let responder = Arc::new_cyclic(|responder| Self {
            site: Arc::clone(site),
            cq,
            table: WaitLock::new(Table::new(Arc::clone(site), pool, responder.clone())),
        });
        responder.start()
    }

    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        change(&mut self.table.lock(self.site.framework().scheduler()))
    }

    fn admit(
        self: &Arc<Self>,
        service: &Arc<Service>,
        request: ibcm::Request,
    ) -> Result<(), Error> {
        let ip = request.ip().filter(|_| request.peer_responder_depth() > 0);
        let ip = ip.ok_or(Error::InvalidArgument("the client serves no RDMA reads"))?;
        let sizes = Sizes::agree(self.site.limits.inline_size, request.private_data());
        let create_qp = || {
            let qp = self.create_qp()?;
            let attributes = QpAttributes::new().port(request.port().number());
            qp.initialize(&attributes.pkey_index(0).access(Access::empty()))?;
            Ok(qp)
        };
        if let Some(index) = self.with(|table| table.displaceable(request.peer_lid())) {
            self.end_link(index);
        }
        let visitor = Visitor::new(service, request.peer_lid(), ip.source, sizes);
        let (index, qp) = self.with(|table| table.add_link(visitor, create_qp))?;
        let upkeep = Upkeep {
            responder: Arc::downgrade(self),
            site: Arc::clone(&self.site),
            index,
            qp,
        };
        let task = self
            .site
            .framework()
            .spawn(upkeep.run(Arc::clone(service), Box::new(request)));
        self.with(|table| table.links[index].task = Some(task));
        Ok(())
    }

    /// Stops a link's task, and frees its place and its buffers. It may wait for firmware.
    fn end_link(&self, index: usize) {
        let (qp, task) = self.with(|table| {
            let link = &mut table.links[index];
            link.is_cut = true;
            (link.qp.clone(), link.task.take())
        });
        drop(task);
        self.recall(&qp);
        self.with(|table| table.remove_link(index));
    }
}

/// The task of one connection. The table owns it, so it keeps the table alive only between waits.
struct Upkeep {
    responder: Weak<Responder>,
    site: Arc<Site>,
    index: usize,
    qp: Qp,
}

impl Upkeep {
    async fn run(self, service: Arc<Service>, request: Box<ibcm::Request>) {
        let cut = poll_fn(|context| {
            let is_open = self.with(|table| {
                let link = &mut table.links[self.index];
                register(&mut link.waker, context.waker());
                !link.is_cut
            });
            if is_open == Some(true) {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        });
        race(race(cut, service.stopped()), Box::pin(self.serve(request))).await;
        self.responder
            .upgrade()
            .inspect(|it| it.end_link(self.index));
    }

    fn with<R>(&self, change: impl FnOnce(&mut Table) -> R) -> Option<R> {
        Some(self.responder.upgrade()?.with(change))
    }

    /// Ends when the client closes the connection, stalls or falls idle.
    async fn serve(&self, request: Box<ibcm::Request>) {
        // A client needs no right to the server's memory.
        let options = Options::new()
            .private_data(&Sizes::state(self.site.limits.inline_size))
            .access(Access::empty())
            .read_depths(READ_DEPTH, 0);
        let (framework, limits) = (self.site.framework(), &self.site.limits);
        let accepting = framework.timeout(
            limits.stall_timeout,
            Box::pin(request.accept(&self.qp, &options)),
        );
        let Ok(Ok(connection)) = accepting.await else {
            return;
        };
        self.with(|table| table.establish(self.index));
        while let Some(patience) =
            self.with(|it| it.links[self.index].patience(framework.now(), limits))
            && !patience.is_zero()
            && framework
                .timeout(patience, connection.closed())
                .await
                .is_err()
        {}
    }
}
