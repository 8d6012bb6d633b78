//! Service ID resolution: finding the UD queue pair that gives a service.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use ibmf::{Address, Port, Received};
use ibtl_core::{Lid, PKey, QKey, Qpn};
use ibtl_wire::mad::communication::{ServiceReply, ServiceRequest, ServiceStatus};
use ibtl_wire::mad::{Mad, PathRecord};

use crate::manager::Manager;
use crate::message::{duration, wrap};
use crate::options::padded;
use crate::{Cm, Error, IpHeader, Options, ServiceId};

/// The UD queue pair that gives a service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatagramService {
    /// Its number.
    pub qpn: Qpn,
    /// Its key.
    pub qkey: QKey,
    /// Up to 136 bytes for the asker, which gets them padded with zeros. More refuse the request.
    pub private_data: Vec<u8>,
}

impl DatagramService {
    /// With no private data.
    pub fn new(qpn: Qpn, qkey: QKey) -> Self {
        Self {
            qpn,
            qkey,
            private_data: Vec::new(),
        }
    }
}

/// A peer's question. The queue pair that answers it must be on its port, and in its partition.
#[derive(Debug)]
pub struct DatagramRequest<'a> {
    port: &'a Port,
    from: &'a Address,
    pkey: PKey,
    ip: Option<IpHeader>,
    private_data: &'a [u8],
}

impl DatagramRequest<'_> {
    /// The port by which it came.
    pub fn port(&self) -> &Port {
        self.port
    }

    /// The partition that it names.
    pub fn pkey(&self) -> PKey {
        self.pkey
    }

    /// The LID from which it came.
    pub fn peer_lid(&self) -> Lid {
        self.from.lid()
    }

    /// The addresses that the peer states, if the service is a port of `rdma_cm`.
    pub fn ip(&self) -> Option<IpHeader> {
        self.ip
    }

    /// The peer's private data, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        self.private_data
    }
}

pub(crate) type Offer = Arc<dyn Fn(&DatagramRequest<'_>) -> Option<DatagramService> + Send + Sync>;

/// Keeps a datagram service on offer.
#[derive(Debug)]
#[must_use = "dropping it withdraws the service"]
pub struct DatagramListener {
    cm: Cm,
    service: ServiceId,
}

impl Drop for DatagramListener {
    fn drop(&mut self) {
        drop(self.cm.0.with(|tables| tables.offers.remove(&self.service)));
    }
}

impl Cm {
    /// Has deferred work call `answer` with each request for `service`, repeated ones too.
    /// `None` refuses the request.
    pub fn offer_datagram_service(
        &self,
        service: ServiceId,
        answer: impl Fn(&DatagramRequest<'_>) -> Option<DatagramService> + Send + Sync + 'static,
    ) -> Result<DatagramListener, Error> {
        let offer: Offer = Arc::new(answer);
        self.0.with(|tables| {
            tables.check_open()?;
            let listed = tables
                .offers
                .entry(service)
                .or_insert_with(|| Arc::clone(&offer));
            if Arc::ptr_eq(listed, &offer) {
                Ok(())
            } else {
                Err(Error::ServiceInUse(service))
            }
        })?;
        Ok(DatagramListener {
            cm: self.clone(),
            service,
        })
    }

    /// Asks the end of `path` which queue pair gives `service`. Of the options, the private data, the IP
    /// header and the patience count.
    #[doc(alias = "ibt_request_ud_dest", alias = "SIDR")]
    pub async fn find_datagram_service(
        &self,
        path: &PathRecord,
        service: ServiceId,
        options: &Options,
    ) -> Result<DatagramService, Error> {
        options.check()?;
        let (route, mut request) = (self.0.route(path)?, Box::<ServiceRequest>::default());
        request
            .set_local_id(self.0.fresh())
            .set_pkey(path.pkey())
            .set_service_id(service.get());
        request.set_private_data(options.request_data(service)?);
        let response = duration(options.timeout.code()) + route.round_trip;
        let reply: ServiceReply = self
            .0
            .ask(&route, &*request, response, options.retries)
            .await?;
        if reply.status() != ServiceStatus::FOUND {
            return Err(Error::ServiceRefused(reply.status()));
        }
        let private_data = reply.private_data().to_vec();
        Ok(DatagramService {
            private_data,
            ..DatagramService::new(reply.qpn(), reply.qkey())
        })
    }
}

impl Manager {
    pub fn on_service_request(&self, port: &Port, received: &Received) -> Box<Mad> {
        let request: ServiceRequest = received.mad().attribute();
        let service = ServiceId::new(request.service_id());
        let mut reply = ServiceReply::default();
        reply
            .set_local_id(request.local_id())
            .set_service_id(service.get())
            .set_status(ServiceStatus::UNSUPPORTED);
        if let Some(offer) = self.with(|tables| tables.offers.get(&service).cloned()) {
            reply.set_status(ServiceStatus::REJECTED);
            if let Some((ip, private_data)) = service.split(&request.private_data())
                && let Some(found) = offer(&DatagramRequest {
                    port,
                    from: &received.from,
                    pkey: request.pkey(),
                    ip,
                    private_data,
                })
                && let Ok(private_data) = padded(&[], &found.private_data)
            {
                reply
                    .set_status(ServiceStatus::FOUND)
                    .set_qpn(found.qpn)
                    .set_qkey(found.qkey);
                reply.set_private_data(private_data);
            }
        }
        wrap(received.mad().transaction_id(), &reply)
    }
}
