//! The serving side. All of it runs in deferred work.

pub(crate) mod job;
mod link;
mod responder;
mod table;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicUsize, Ordering};

use ibcm::ServiceId;
use ibtl_core::sync::Watched;
use ibtl_core::{Hca, Task};

pub(crate) use responder::Responder;

use crate::site::Site;
use crate::{Error, Programs, Transport};

/// Serves programs at one port of every adapter. Dropping it closes its connections.
#[must_use = "dropping it stops the server"]
pub struct Server {
    service: Arc<Service>,
    _transport: Transport,
}

/// A server, as its adapters and connections know it.
pub(crate) struct Service {
    pub port: u16,
    /// Always [`spread`]. Through this pointer, a kernel that only calls links none of the server.
    pub spread: Spread,
    programs: Programs,
    connections: AtomicUsize,
    /// `None` once it has stopped.
    seats: Watched<Option<Vec<Seat>>>,
}

type Spread = fn(&[Arc<Service>], &Arc<Site>) -> Result<(), Error>;

/// Has `services` listen on an adapter that has just come.
fn spread(services: &[Arc<Service>], site: &Arc<Site>) -> Result<(), Error> {
    let responder = Responder::new(site)?;
    services.iter().try_for_each(|it| it.listen_on(&responder))
}

/// A server's place on one adapter.
struct Seat {
    responder: Arc<Responder>,
    _accepting: Task,
}

impl Server {
    pub(crate) fn new(transport: Transport, port: u16, programs: Programs) -> Self {
        Self {
            service: Arc::new(Service {
                port,
                spread,
                programs,
                connections: AtomicUsize::new(0),
                seats: Watched::new(&transport.adapters.framework, Some(Vec::new())),
            }),
            _transport: transport,
        }
    }

    pub(crate) fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// How many connections it has, or is accepting.
    pub fn connection_count(&self) -> usize {
        self.service.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.service.seats.update(Option::take));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({} connections)", self.connection_count())
    }
}

impl Service {
    pub fn listen_on(self: &Arc<Self>, responder: &Arc<Responder>) -> Result<(), Error> {
        let site = &responder.site;
        let listener = site
            .cm
            .listen(ServiceId::tcp(self.port), site.limits.server.connections);
        let listener = listener.map_err(|error| match error {
            ibcm::Error::ServiceInUse(_) => Error::PortInUse(self.port),
            _ => error.into(),
        })?;
        let accepting =
            responder::accept_all(Arc::downgrade(responder), Arc::clone(self), listener);
        let mut seat = Some(Seat {
            responder: Arc::clone(responder),
            _accepting: site.framework().spawn(accepting),
        });
        self.seats
            .with(|seats| seats.iter_mut().for_each(|it| it.extend(seat.take())));
        Ok(())
    }

    pub fn responder(&self, hca: &Hca) -> Option<Arc<Responder>> {
        self.seats.with(|seats| {
            let seat = seats.as_ref()?.iter().find(|it| it.is_on(hca))?;
            Some(Arc::clone(&seat.responder))
        })
    }

    pub fn leave(&self, hca: &Hca) {
        drop(
            self.seats
                .with(|seats| seats.as_mut()?.extract_if(.., |it| it.is_on(hca)).next()),
        );
    }

    pub fn is_stopped(&self) -> bool {
        self.seats.with(|seats| seats.is_none())
    }

    async fn stopped(&self) {
        self.seats.wait(|seats| seats.is_none().then_some(())).await;
    }
}

impl Seat {
    fn is_on(&self, hca: &Hca) -> bool {
        self.responder.site.pd.hca() == hca
    }
}
