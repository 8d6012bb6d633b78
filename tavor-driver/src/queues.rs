//! A Tavor as its queues see it. `cq`, `qp` and `srq` each implement their part for it.

use alloc::sync::Arc;

use ibtl_ci::{Host, Rate};
use mlx_common::device::Device;
use mlx_common::queue::QueueChip;

use crate::hw::qp::rate;

/// The rates that a path can be capped to, fastest first. The link itself is no faster than 20 Gb/s.
const RATES: [(Rate, u32); 3] = [
    (Rate::Gbps10, rate::GBPS_10),
    (Rate::Gbps5, rate::GBPS_5),
    (Rate::Gbps2_5, rate::GBPS_2_5),
];

pub(crate) struct TavorQueues<H: Host>(pub Arc<Device<H>>);

impl<H: Host> Clone for TavorQueues<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> QueueChip for TavorQueues<H> {
    type Host = H;

    #[inline(always)]
    fn device(&self) -> &Arc<Device<H>> {
        &self.0
    }

    fn rate_code(&self, cap: Rate) -> u32 {
        let supported = u32::from(self.device().limits().static_rates);
        match RATES.into_iter().find(|&(known, _)| known == cap) {
            Some((_, code)) if supported & 1 << code != 0 => code,
            // Only a card with faster links has a code for 10 Gb/s.
            None | Some((Rate::Gbps10, _)) => rate::FULL,
            Some(_) => rate::GBPS_2_5,
        }
    }

    fn rate(code: u32) -> Rate {
        let known = RATES.into_iter().find(|&(_, known)| known == code);
        known.map_or(Rate::Full, |(cap, _)| cap)
    }
}
