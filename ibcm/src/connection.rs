//! The active side, and established connections.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;

use ibtl_core::{Gid, PKey, PortState, Psn, QpControl};
use ibtl_wire::mad::PathRecord;
use ibtl_wire::mad::communication::ConnectRequest;

use crate::entry::{Entry, Link};
use crate::machine::{Input, Machine, Pace};
use crate::manager::Manager;
use crate::message::duration;
use crate::terms::{Terms, transport_code};
use crate::{Cm, Error, Options, ServiceId};

/// The user's hold on a connection, in any state. Dropping it ends the connection.
pub(crate) struct Handle(pub Arc<Entry>);

impl Drop for Handle {
    fn drop(&mut self) {
        if self.0.progress.with(|progress| progress.ended.is_none()) {
            self.0.order(Input::Close(Error::Closed), None);
        }
    }
}

impl Cm {
    /// Asks the subnet administrator for a path to the port `peer`, from the first Active port that
    /// has one.
    pub async fn path_to(&self, peer: Gid) -> Result<PathRecord, Error> {
        self.path_in(None, peer).await
    }

    /// The same, within `partition` if one is given.
    pub async fn path_in(&self, partition: Option<PKey>, peer: Gid) -> Result<PathRecord, Error> {
        let mut outcome = Err(Error::NoActivePort);
        for port in self.ports() {
            if outcome.is_err() && port.info().state == PortState::Active {
                outcome = Box::pin(port.sa()?.path_in(partition, peer))
                    .await
                    .map_err(Error::from);
            }
        }
        self.0.with(|tables| tables.check_open()).and(outcome)
    }

    /// [`connect_along`](Self::connect_along) the [path to](Self::path_to) `peer`.
    #[doc(alias = "rdma_connect")]
    pub async fn connect(
        &self,
        qp: &QpControl,
        peer: Gid,
        service: ServiceId,
        options: &Options,
    ) -> Result<Connection, Error> {
        self.connect_along(qp, &self.path_to(peer).await?, service, options)
            .await
    }

    /// Connects `qp` to whoever listens for `service` at the end of `path`. It may wait for firmware.
    ///
    /// `qp` is an RC or UC queue pair in RESET or, with receives posted, in INIT. If the peer refuses or
    /// is silent, it stays in INIT and can try again. After a later failure it is flushed.
    #[doc(alias = "ibt_open_rc_channel")]
    pub async fn connect_along(
        &self,
        qp: &QpControl,
        path: &PathRecord,
        service: ServiceId,
        options: &Options,
    ) -> Result<Connection, Error> {
        let handle = self.0.begin(qp, path, service, options)?;
        Connection::established(handle, path.destination()).await
    }
}

impl Manager {
    /// Checks a user's queue pair and options, and begins its life as a connection.
    pub fn take_over(
        &self,
        qp: &QpControl,
        options: &Options,
    ) -> Result<ibtl_core::Connection, Error> {
        if *qp.hca() != self.hca {
            return Err(ibtl_core::Error::WrongAdapter.into());
        }
        options.check()?;
        Ok(qp.begin_connection()?)
    }

    fn begin(
        self: &Arc<Self>,
        qp: &QpControl,
        path: &PathRecord,
        service: ServiceId,
        options: &Options,
    ) -> Result<Handle, Error> {
        let mut request = Box::<ConnectRequest>::default();
        request
            .set_private_data(options.request_data(service)?)
            .set_service_id(service.get());
        let life = self.take_over(qp, options)?;
        let mtu = path
            .mtu()
            .ok_or(Error::InvalidArgument("the path has no MTU"))?;
        let primary = self.route(path)?;
        request
            .set_primary(primary.describe(path))
            .set_pkey(path.pkey());
        let mut terms = Box::new(Terms::offer(
            qp,
            primary,
            mtu,
            Psn::new(self.fresh()),
            options,
        ));
        if let Some(record) = &options.alternate {
            let alternate = terms.alternate.insert(self.route(record)?);
            request.set_alternate(alternate.describe(record));
            terms.mtu = mtu.min(record.mtu().unwrap_or(mtu));
        }
        terms.initialize(qp)?;

        let timeout = options.timeout.code();
        request
            .set_guid(self.hca.guid())
            .set_qpn(qp.qpn())
            .set_psn(terms.receive_psn.get());
        request
            .set_transport(transport_code(qp.transport()).unwrap_or_default())
            .set_mtu(Some(terms.mtu));
        request
            .set_initiator_depth(terms.initiator_depth)
            .set_responder_depth(terms.responder_depth);
        request
            .set_retry_count(terms.retry_count)
            .set_rnr_retry(options.rnr_retry.code());
        request
            .set_srq(qp.has_srq())
            .set_flow_control(!qp.has_srq());
        request
            .set_local_timeout(timeout)
            .set_remote_timeout(timeout)
            .set_max_retries(options.retries);

        let round_trip = terms.primary.round_trip;
        let pace = Pace {
            response: duration(timeout) + round_trip,
            retries: options.retries,
            timewait: round_trip,
        };
        let entry = self.admit(|id| {
            let machine = Machine::connect(request.clone().set_local_id(id), pace);
            Entry::new(self, machine, terms.primary.clone())
        })?;
        entry.order(
            Input::Tick,
            Some(Link {
                qp: qp.clone(),
                terms,
                life,
            }),
        );
        Ok(Handle(entry))
    }
}

/// An established connection. Its queue pair is in RTS, and is kept alive until the connection ends.
///
/// Dropping it disconnects. However it ends, the queue pair is flushed; it can then be destroyed at
/// once, or recycled after timewait.
#[must_use = "dropping it disconnects"]
pub struct Connection {
    pub(crate) handle: Handle,
    peer: Gid,
    private_data: Box<[u8]>,
}

impl Connection {
    pub(crate) async fn established(handle: Handle, peer: Gid) -> Result<Self, Error> {
        let outcome = handle
            .0
            .progress
            .wait(|progress| match progress.is_established {
                true => Some(Ok(core::mem::take(&mut progress.reply_data))),
                false => progress.ended.clone().map(Err),
            });
        let private_data = outcome.await?;
        Ok(Self {
            handle,
            peer,
            private_data,
        })
    }

    /// The peer's GID on the first path.
    pub fn peer(&self) -> Gid {
        self.peer
    }

    /// What the peer accepted with, padded with zeros. On the passive side it is empty.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Why it has ended, if it has.
    pub fn ended(&self) -> Option<Error> {
        self.handle
            .0
            .progress
            .with(|progress| progress.ended.clone())
    }

    /// Waits until it ends, and says why. A peer that has died sends nothing: its silence shows as a
    /// failed send, and then the user disconnects.
    pub async fn closed(&self) -> Error {
        self.handle
            .0
            .progress
            .wait(|progress| progress.ended.clone())
            .await
    }

    /// Flushes the queue pair, and waits until the peer has confirmed the end or has had every retry.
    #[doc(alias = "ibt_close_rc_channel", alias = "rdma_disconnect")]
    pub async fn disconnect(self) {
        let entry = Arc::clone(&self.handle.0);
        drop(self);
        entry
            .progress
            .wait(|progress| progress.ended.as_ref().map(drop))
            .await;
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({:#x} to {})", self.handle.0.id, self.peer)
    }
}
