//! Offering services, and finding those of others.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use ibtl_wire::mad::{Components, Mad, Method, ServiceRecord};
use ibtl_wire::{Gid, PKey};

use super::Sa;
use super::claims::{Hold, Name, Terms};
use crate::Error;

/// A service of this port, which the administrator lists until this drops.
#[derive(Debug)]
#[must_use = "dropping it withdraws the service"]
pub struct Service(Hold);

struct Offer(ServiceRecord);

impl Offer {
    fn request(&self, method: Method, port: Gid, components: Components) -> Mad {
        let which = ServiceRecord::SERVICE_ID | ServiceRecord::GID | ServiceRecord::PKEY;
        let guard = ServiceRecord::KEY | ServiceRecord::NAME;
        let components = which | guard | components;
        Mad::query(method, self.0.clone().set_gid(port), components)
    }
}

impl Terms for Offer {
    fn add(&self, port: Gid) -> Mad {
        let rest = ServiceRecord::LEASE | ServiceRecord::DATA;
        self.request(Method::SET, port, rest)
    }

    fn remove(&self, port: Gid) -> Mad {
        self.request(Method::DELETE, port, Components::NONE)
    }

    fn renewal(&self) -> Duration {
        match self.0.lease() {
            ServiceRecord::FOREVER => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()) / 2,
        }
    }
}

impl Sa {
    /// Lists a service at this port's GID. A P_Key of 0 stands for the default partition, and a lease
    /// of 0 for no end. Any other lease is renewed halfway through.
    ///
    /// ```
    /// # use ibmf::{Error, mad::ServiceRecord, sa::{Sa, Service}};
    /// async fn announce(sa: &Sa) -> Result<Service, Error> {
    ///     let mut record = ServiceRecord::default();
    ///     record.set_service_id(7).set_name("store").expect("the name is short");
    ///     sa.offer(&record).await
    /// }
    /// ```
    #[doc(alias = "ibmf_saa_update_service_record")]
    pub async fn offer(&self, record: &ServiceRecord) -> Result<Service, Error> {
        let mut record = record.clone();
        if record.pkey() == PKey::INVALID {
            record.set_pkey(PKey::DEFAULT);
        }
        if record.lease() == 0 {
            record.set_lease(ServiceRecord::FOREVER);
        }
        let (id, pkey) = (record.service_id(), record.pkey().get());
        let hold = self.hold(Name::Service { id, pkey }, Arc::new(Offer(record)));
        hold.await.map(Service)
    }

    /// The services with this name, on any port. With none, the list is empty.
    #[doc(alias = "ibmf_saa_name_to_service_record")]
    pub async fn services_named(&self, name: &str) -> Result<Vec<ServiceRecord>, Error> {
        let mut template = ServiceRecord::default();
        template.set_name(name).ok_or(Error::InvalidArgument(
            "a service's name has at most 64 bytes, and no zero",
        ))?;
        self.table(&template, ServiceRecord::NAME).await
    }

    /// The services with this ID, on any port. With none, the list is empty.
    #[doc(alias = "ibmf_saa_id_to_service_record")]
    pub async fn services_with_id(&self, id: u64) -> Result<Vec<ServiceRecord>, Error> {
        let mut template = ServiceRecord::default();
        template.set_service_id(id);
        self.table(&template, ServiceRecord::SERVICE_ID).await
    }
}

impl Service {
    /// Whether the administrator is believed to have it now.
    pub fn is_registered(&self) -> bool {
        self.0.is_registered()
    }

    /// Does what dropping does, and waits for the administrator's answer.
    pub async fn withdraw(self) -> Result<(), Error> {
        self.0.release().await
    }
}
