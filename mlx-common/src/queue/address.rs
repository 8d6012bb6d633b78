//! Address handles, and the route that they share with a connection's path.

use core::any::Any;
use core::fmt;

use ibtl_ci::driver::{AddressHandle, PdNumber};
use ibtl_ci::{AddressVector, Error, GlobalRoute};
use ibtl_wire::{Gid, Lid, ServiceLevel};

use super::QueueChip;
use crate::hw::av;

/// An address handle. `T` is the form in which the chip's send entries refer to it.
pub struct Address<T> {
    pub(super) port: u8,
    pub(super) vector: AddressVector,
    pub(super) stored: T,
}

impl<T: Send + Sync + 'static> Address<T> {
    /// Encodes `vector`, and lets `store` put it where the chip wants it.
    pub fn new<C: QueueChip>(
        chip: &C,
        pd: PdNumber,
        port: u8,
        vector: &AddressVector,
        store: impl FnOnce([u8; av::SIZE]) -> Result<T, Error>,
    ) -> Result<Self, Error> {
        let mut bytes = [0; av::SIZE];
        av::PORT.set(&mut bytes, port.into());
        av::PD.set(&mut bytes, pd.0);
        av::SERVICE_LEVEL.set(&mut bytes, vector.service_level.get().into());
        write_route(chip, &mut bytes, vector);
        if vector.global.is_none() {
            av::DESTINATION_GID.set(&mut bytes, av::NO_GID);
        }
        Ok(Self {
            port,
            vector: *vector,
            stored: store(bytes)?,
        })
    }

    #[inline]
    pub(super) fn of(handle: &dyn AddressHandle) -> Result<&Self, Error> {
        (handle as &dyn Any)
            .downcast_ref()
            .ok_or(Error::WrongAdapter)
    }
}

impl<T: Send + Sync + 'static> AddressHandle for Address<T> {}

impl<T> fmt::Debug for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address")
            .field("port", &self.port)
            .field("vector", &self.vector)
            .finish_non_exhaustive()
    }
}

/// Writes what an address vector and a path lay out alike: all but the service level.
pub(super) fn write_route<C: QueueChip>(chip: &C, bytes: &mut [u8], vector: &AddressVector) {
    av::DESTINATION_LID.set(bytes, vector.lid.get().into());
    av::SOURCE_PATH_BITS.set(bytes, vector.path_bits.into());
    av::RATE.set(bytes, chip.rate_code(vector.rate));
    if let Some(route) = &vector.global {
        av::GLOBAL.set(bytes, true);
        av::GID_INDEX.set(bytes, route.source_index.into());
        av::HOP_LIMIT.set(bytes, route.hop_limit.into());
        av::TRAFFIC_CLASS.set(bytes, route.traffic_class.into());
        av::FLOW_LABEL.set(bytes, route.flow_label);
        av::DESTINATION_GID.set(bytes, route.destination.to_bytes());
    }
}

/// Reads it back.
pub(super) fn read_route<C: QueueChip>(bytes: &[u8], level: ServiceLevel) -> AddressVector {
    let lid = Lid::new(av::DESTINATION_LID.get(bytes) as u16);
    let mut vector = AddressVector::new(lid).service_level(level);
    vector.path_bits = av::SOURCE_PATH_BITS.get(bytes) as u8;
    vector.rate = C::rate(av::RATE.get(bytes));
    vector.global = av::GLOBAL.get(bytes).then(|| {
        let mut route = GlobalRoute::new(Gid::from_bytes(av::DESTINATION_GID.get(bytes)));
        route.source_index = av::GID_INDEX.get(bytes) as u8;
        route.hop_limit = av::HOP_LIMIT.get(bytes) as u8;
        route.traffic_class = av::TRAFFIC_CLASS.get(bytes) as u8;
        route.flow_label = av::FLOW_LABEL.get(bytes);
        route
    });
    vector
}
