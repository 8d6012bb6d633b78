//! The passive side: listeners, and the requests that they yield.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::fmt;

use ibmf::Port;
use ibtl_core::sync::Watched;
use ibtl_core::{Gid, Lid, Mtu, Psn, QpControl, Transport};
use ibtl_wire::mad::communication::{ConnectReply, ConnectRequest, RejectReason};

use crate::connection::Handle;
use crate::entry::{Entry, Link};
use crate::machine::Input;
use crate::options::padded;
use crate::route::Route;
use crate::terms::{FAILOVER_ACCEPTED, FAILOVER_REJECTED, Terms};
use crate::{Cm, Connection, Error, IpHeader, Options, ServiceId};

/// A request that has passed the manager's checks.
pub(crate) struct Pending {
    pub request: Box<ConnectRequest>,
    pub asker: Lid,
    pub transport: Transport,
    pub mtu: Mtu,
    pub primary: Route,
    /// `Some(None)` if an alternate path was offered that cannot be used.
    pub alternate: Option<Option<Route>>,
}

/// The requests that wait for one listener.
pub(crate) struct Backlog {
    limit: usize,
    /// The error, once no more can come.
    queue: Watched<Result<VecDeque<Request>, Error>>,
}

impl Backlog {
    /// Whether a request of `asker` may wait. If need be, the newest of the port that has the most is
    /// rejected for it, so that one port cannot shut out the others.
    pub fn make_room(&self, asker: Lid) -> bool {
        let displaced = self.queue.with(|queue| {
            let Some(queue) = queue.as_mut().ok().filter(|it| it.len() >= self.limit) else {
                return Some(None);
            };
            let mut counts = BTreeMap::from([(asker, 0usize)]);
            for request in &*queue {
                *counts.entry(request.peer_lid()).or_default() += 1;
            }
            let greedy = counts.iter().filter(|it| *it.1 > counts[&asker] + 1);
            let (&greediest, _) = greedy.max_by_key(|it| it.1)?;
            Some(queue.remove(queue.iter().rposition(|it| it.peer_lid() == greediest)?))
        });
        if let Some(Some(request)) = &displaced {
            request.refuse(RejectReason::NO_RESOURCES);
        }
        displaced.is_some()
    }

    pub fn push(&self, entry: Arc<Entry>, pending: Box<Pending>) {
        let private_data = pending.request.private_data();
        let mut request = Some(Request {
            handle: Handle(entry),
            pending,
            private_data,
        });
        self.queue.update(|queue| {
            queue
                .iter_mut()
                .for_each(|queue| queue.extend(request.take()))
        });
    }

    /// Takes out a request that has ended while it waited.
    pub fn withdraw(&self, id: u32) {
        let request = self.queue.with(|queue| {
            let queue = queue.as_mut().ok()?;
            queue.remove(queue.iter().position(|request| request.handle.0.id == id)?)
        });
        drop(request);
    }

    pub fn close(&self, error: Error) {
        drop(
            self.queue
                .update(|queue| core::mem::replace(queue, Err(error))),
        );
    }
}

/// Takes the requests for one service, on every port of its manager. Dropping it rejects those that
/// wait, and leaves its connections open.
#[must_use = "dropping it stops listening"]
pub struct Listener {
    cm: Cm,
    service: ServiceId,
    backlog: Arc<Backlog>,
}

impl Cm {
    /// Listens for `service`. While `backlog` requests wait, more are rejected: those of the port that
    /// has the most.
    #[doc(alias = "ibt_register_service", alias = "rdma_listen")]
    pub fn listen(&self, service: ServiceId, backlog: usize) -> Result<Listener, Error> {
        if backlog == 0 {
            return Err(Error::InvalidArgument(
                "a backlog of 0 would reject every request",
            ));
        }
        let queue = Watched::new(self.0.framework(), Ok(VecDeque::new()));
        let backlog = Arc::new(Backlog {
            limit: backlog,
            queue,
        });
        self.0.with(|tables| {
            tables.check_open()?;
            let listed = tables
                .listeners
                .entry(service)
                .or_insert_with(|| Arc::clone(&backlog));
            if Arc::ptr_eq(listed, &backlog) {
                Ok(())
            } else {
                Err(Error::ServiceInUse(service))
            }
        })?;
        Ok(Listener {
            cm: self.clone(),
            service,
            backlog,
        })
    }
}

impl Listener {
    /// Waits for the next request. It fails only when the adapter goes.
    pub async fn next(&self) -> Result<Request, Error> {
        let next = |queue: &mut Result<VecDeque<_>, Error>| match queue {
            Ok(queue) => queue.pop_front().map(Ok),
            Err(error) => Some(Err(error.clone())),
        };
        self.backlog.queue.wait(next).await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.cm
            .0
            .with(|tables| tables.listeners.remove(&self.service));
        self.backlog.close(Error::Closed);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listener({})", self.service)
    }
}

/// A peer's request for a connection. It has 17 s from its arrival, and dropping it rejects it.
pub struct Request {
    handle: Handle,
    pending: Box<Pending>,
    private_data: [u8; 92],
}

impl Request {
    /// The transport that the peer's queue pair has: RC or UC.
    pub fn transport(&self) -> Transport {
        self.pending.transport
    }

    /// The port that its path ends at.
    pub fn port(&self) -> &Port {
        self.pending.primary.client.port()
    }

    /// The GID that the peer gives for itself.
    pub fn peer(&self) -> Gid {
        self.pending.request.primary().local_gid()
    }

    /// The LID that it came from: the peer's, or a router's.
    pub fn peer_lid(&self) -> Lid {
        self.pending.asker
    }

    /// The addresses that the peer gives, if the service is IP-style.
    pub fn ip(&self) -> Option<IpHeader> {
        self.parts().0
    }

    /// The peer's private data, behind any IP header, and padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        self.parts().1
    }

    /// How many reads and atomics the peer would have outstanding.
    pub fn peer_initiator_depth(&self) -> u8 {
        self.pending.request.initiator_depth()
    }

    /// How many of ours it serves at once.
    pub fn peer_responder_depth(&self) -> u8 {
        self.pending.request.responder_depth()
    }

    fn parts(&self) -> (Option<IpHeader>, &[u8]) {
        let service = ServiceId::new(self.pending.request.service_id());
        service.split(&self.private_data).unwrap_or_default()
    }

    /// Connects `qp` to the peer, and waits until the peer confirms that or sends. It may wait for
    /// firmware. A peer that falls silent can make it last minutes, so take other requests meanwhile.
    ///
    /// `qp` is in RESET or, with receives posted, in INIT. They may complete before this does. If it
    /// fails after `qp` has left INIT, `qp` is flushed.
    #[doc(alias = "rdma_accept")]
    pub async fn accept(self, qp: &QpControl, options: &Options) -> Result<Connection, Error> {
        match self.prepare(qp, options) {
            Ok((reply, link)) => self.handle.0.order(Input::Accept(reply), Some(link)),
            Err(error) => {
                self.refuse(match qp.transport() == self.transport() {
                    true => RejectReason::NO_RESOURCES,
                    false => RejectReason::INVALID_TRANSPORT,
                });
                return Err(error);
            }
        }
        Connection::established(self.handle, self.pending.request.primary().local_gid()).await
    }

    fn refuse(&self, reason: RejectReason) {
        let reject = Input::Reject(reason, Box::new([0; _]));
        self.handle.0.order(reject, None);
    }

    fn prepare(
        &self,
        qp: &QpControl,
        options: &Options,
    ) -> Result<(Box<ConnectReply>, Link), Error> {
        let (entry, pending) = (&self.handle.0, &self.pending);
        entry
            .progress
            .with(|progress| progress.ended.clone())
            .map_or(Ok(()), Err)?;
        if qp.transport() != pending.transport {
            return Err(Error::InvalidArgument(
                "the peer's queue pair has another transport",
            ));
        }
        let mut reply = Box::<ConnectReply>::default();
        reply.set_private_data(options.reply_data()?);
        let life = entry.manager.take_over(qp, options)?;
        let psn = Psn::new(entry.manager.fresh());
        let mut terms = Box::new(Terms::offer(
            qp,
            pending.primary.clone(),
            pending.mtu,
            psn,
            options,
        ));
        terms.alternate = pending.alternate.clone().flatten();
        terms.meet_request(&pending.request);
        terms.initialize(qp)?;
        terms.make_ready_to_receive(qp)?;

        let (info, has_srq) = (qp.hca().info(), qp.has_srq());
        let is_refused = matches!(pending.alternate, Some(None));
        reply
            .set_guid(info.guid)
            .set_ack_delay(info.ack_delay)
            .set_qpn(qp.qpn())
            .set_psn(psn.get());
        reply
            .set_initiator_depth(terms.initiator_depth)
            .set_responder_depth(terms.responder_depth);
        reply
            .set_rnr_retry(options.rnr_retry.code())
            .set_srq(has_srq)
            .set_flow_control(!has_srq);
        reply.set_failover(if is_refused {
            FAILOVER_REJECTED
        } else {
            FAILOVER_ACCEPTED
        });
        Ok((
            reply,
            Link {
                qp: qp.clone(),
                terms,
                life,
            },
        ))
    }

    /// Refuses it, with up to 148 bytes for the peer. If there are more, it is refused with none.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<(), Error> {
        let private_data = Box::new(padded(&[], private_data)?);
        self.handle
            .0
            .order(Input::Reject(RejectReason::CONSUMER, private_data), None);
        Ok(())
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({} from {})", self.transport(), self.peer())
    }
}
