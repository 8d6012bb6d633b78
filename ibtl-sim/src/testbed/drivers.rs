//! The driver of each chip.

use std::sync::Arc;

use ibtl_ci::Error;
use ibtl_ci::driver::Adapter;

use crate::device::Chip;
use crate::host::SimHost;

/// Stands in for `mlx_common::Profile`.
#[derive(Clone, Debug, Default)]
pub struct Profile {}

pub(super) fn attach(host: &Arc<SimHost>, _profile: &Profile) -> Result<Box<dyn Adapter>, Error> {
    match host.chip() {
        Chip::Hermon => unimplemented!("hermon_driver::Hermon::attach(host.clone(), profile)"),
        Chip::Tavor | Chip::Arbel => {
            unimplemented!("tavor_driver::Tavor::attach(host.clone(), profile)")
        }
    }
}
