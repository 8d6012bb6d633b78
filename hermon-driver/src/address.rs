//! Address handles. Each datagram's entry carries a copy of the vector.

use alloc::boxed::Box;

use ibtl_ci::driver::{AddressHandle, PdNumber};
use ibtl_ci::{AddressVector, Error, Host};
use mlx_common::queue::Address;

use crate::queues::HermonQueues;

pub(crate) fn create<H: Host>(
    chip: &HermonQueues<H>,
    pd: PdNumber,
    port: u8,
    vector: &AddressVector,
) -> Result<Box<dyn AddressHandle>, Error> {
    Ok(Box::new(Address::new(chip, pd, port, vector, Ok)?))
}
