//! The harm that a fabric can do to packets.

use std::time::Duration;

use ibtl_wire::packet::Lrh;

use super::link::Flight;
use crate::random::Random;

/// Long enough for several packets of the largest MTU to overtake.
const LONGEST_DETOUR: Duration = Duration::from_micros(8);

/// What befalls packets. Each probability applies once to each packet, as it leaves an adapter.
///
/// ```
/// let faults = ibtl_sim::Faults::default().loss(0.05).reorder(0.01);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults {
    loss: f64,
    duplicate: f64,
    reorder: f64,
    corrupt: f64,
    delay: f64,
    longest_delay: Duration,
    spares_management: bool,
}

impl Faults {
    /// The packet never arrives.
    pub const fn loss(mut self, probability: f64) -> Self {
        self.loss = probability;
        self
    }

    /// The packet arrives twice.
    pub const fn duplicate(mut self, probability: f64) -> Self {
        self.duplicate = probability;
        self
    }

    /// Later packets overtake it.
    pub const fn reorder(mut self, probability: f64) -> Self {
        self.reorder = probability;
        self
    }

    /// It is damaged on the link, so the next port counts an error and discards it.
    pub const fn corrupt(mut self, probability: f64) -> Self {
        self.corrupt = probability;
        self
    }

    /// It is held for up to `longest`, and those behind it wait.
    pub const fn delay(mut self, probability: f64, longest: Duration) -> Self {
        self.delay = probability;
        self.longest_delay = longest;
        self
    }

    /// Subnet management packets, those on VL15, come to no harm.
    pub const fn sparing_subnet_management(mut self) -> Self {
        self.spares_management = true;
        self
    }

    /// Those that apply to `packet`.
    pub(super) fn facing(self, packet: &[u8]) -> Self {
        let lane = Lrh::peek(packet).map(|lrh| lrh.virtual_lane);
        if self.spares_management && lane == Some(Lrh::MANAGEMENT_LANE) {
            return Self::default();
        }
        self
    }

    pub(super) fn loses(&self, fate: &mut Random) -> bool {
        fate.chance(self.loss)
    }

    pub(super) fn stall(&self, fate: &mut Random) -> Duration {
        lateness(fate, self.delay, self.longest_delay)
    }

    /// What arrives of a packet that was not lost.
    pub(super) fn flights(
        &self,
        fate: &mut Random,
        packet: Vec<u8>,
        arrival: Duration,
    ) -> impl Iterator<Item = Flight> + use<> {
        let copy = fate.chance(self.duplicate).then(|| packet.clone());
        let mut fly = |packet| Flight {
            arrival: arrival + lateness(fate, self.reorder, LONGEST_DETOUR),
            packet: (!fate.chance(self.corrupt)).then_some(packet),
        };
        std::iter::once(fly(packet)).chain(copy.map(fly))
    }
}

fn lateness(fate: &mut Random, probability: f64, longest: Duration) -> Duration {
    if !fate.chance(probability) {
        return Duration::ZERO;
    }
    let longest = u64::try_from(longest.as_nanos()).unwrap_or(u64::MAX);
    Duration::from_nanos(fate.below(longest))
}
