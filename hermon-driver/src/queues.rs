//! A Hermon as its queues see it. `cq`, `qp` and `srq` each implement their part for it.

use alloc::sync::Arc;

use ibtl_ci::{Host, Rate};
use mlx_common::device::Device;
use mlx_common::queue::QueueChip;

use crate::hw::qp::path::RATE_OFFSET;

/// The rates that a path can be capped to, fastest first.
const RATES: [Rate; 6] = [
    Rate::Gbps40,
    Rate::Gbps30,
    Rate::Gbps20,
    Rate::Gbps10,
    Rate::Gbps5,
    Rate::Gbps2_5,
];

pub(crate) struct HermonQueues<H: Host>(pub Arc<Device<H>>);

impl<H: Host> Clone for HermonQueues<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> QueueChip for HermonQueues<H> {
    type Host = H;

    #[inline(always)]
    fn device(&self) -> &Arc<Device<H>> {
        &self.0
    }

    fn rate_code(&self, rate: Rate) -> u32 {
        let code = |rate: Rate| u32::from(rate.code()) + RATE_OFFSET;
        let supported = u32::from(self.device().limits().static_rates);
        let mut at_most = RATES.into_iter().skip_while(|&faster| faster != rate);
        at_most
            .find(|&rate| rate == Rate::Gbps2_5 || supported & 1 << code(rate) != 0)
            .map_or(0, code)
    }

    fn rate(code: u32) -> Rate {
        Rate::from_code(code.saturating_sub(RATE_OFFSET) as u8)
    }
}
