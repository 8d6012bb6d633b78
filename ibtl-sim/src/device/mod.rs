//! What the fabric asks of the things that it connects.
//!
//! Devices do nothing by themselves. Time is a [`Duration`] since the fabric began, and is passed
//! in. After any call that takes `&mut self`, but for a host's reads, the fabric calls [`Device::step`], offers each free
//! link to [`Device::transmit`], and then asks for [`Device::next_deadline`]. Otherwise it leaves
//! the device alone until that deadline.

mod bus;
mod chip;
mod fault;
mod violation;

use std::sync::Arc;
use std::time::Duration;

use ibtl_wire::mad::NodeDescription;
use ibtl_wire::{Guid, Lid};

pub(crate) use bus::Date;
pub use bus::{Bus, DmaFault};
pub use chip::Chip;
pub use fault::CardFault;
pub use violation::Violation;

/// How long a port takes to send `bytes`, on four lanes at quad data rate.
pub(crate) fn time_to_send(bytes: usize) -> Duration {
    const BYTES_PER_NANOSECOND: u64 = 4;
    Duration::from_nanos((bytes as u64 / BYTES_PER_NANOSECOND).max(1))
}

/// The earlier of two deadlines, where `None` is never.
pub(crate) fn earliest(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        (one, None) => one,
        (None, other) => other,
    }
}

/// A thing with ports: an adapter or a switch. Ports count from 1.
pub(crate) trait Device: Send {
    /// The number of ports that can take a cable.
    fn port_count(&self) -> u8;

    /// Whether `port` has room for a packet. While it has none, packets wait on the link, and the
    /// far end is not asked for more.
    fn can_receive(&self, _port: u8) -> bool {
        true
    }

    /// Takes a packet, from LRH to VCRC. The link has already discarded those that it damaged.
    fn receive(&mut self, now: Duration, port: u8, packet: Vec<u8>);

    /// Notes that the link discarded a damaged packet on its way into `port`.
    fn receive_damaged(&mut self, _port: u8) {}

    /// The next packet that leaves `port`, from LRH to VCRC. It is asked for only when the link is
    /// up and can take one, so a packet is best built here.
    fn transmit(&mut self, now: Duration, port: u8) -> Option<Vec<u8>>;

    /// Whether `port` would train its link. A link is up only while both ends would.
    fn link_enabled(&self, _port: u8) -> bool {
        true
    }

    /// Notes that the physical link of `port` came up or went down. All begin down.
    fn set_link(&mut self, now: Duration, port: u8, up: bool);

    /// Does the work that is due. It may stop early and ask to go on by a deadline of `now`.
    fn step(&mut self, now: Duration);

    /// When [`step`](Self::step) next has work. Packets that wait for a link need no deadline.
    fn next_deadline(&self) -> Option<Duration>;

    /// Whether a store to its host's memory, with no register write, could give it work.
    fn watches_memory(&self) -> bool {
        false
    }

    /// Asks a device that watches memory to look once more, at about `time`.
    fn look_again(&mut self, _time: Duration) {}

    /// Replaces the GUIDs and the description that it came with.
    fn set_label(&mut self, _label: &Label) {}

    /// Stands in for a subnet manager: from now on, and across resets, `port` has this LID and
    /// becomes Active whenever it would be in Init. A switch gets one call, for port 0, which
    /// covers all its ports.
    fn preset_port(&mut self, now: Duration, port: u8, lid: Lid);

    /// Stands in for a subnet manager: a switch forwards `lid` through `port`.
    fn preset_route(&mut self, _lid: Lid, _port: u8) {}

    /// Stands in for a subnet manager: a switch copies the group `lid` to `ports`.
    fn preset_multicast(&mut self, _lid: Lid, _ports: &[u8]) {}
}

/// Who a device says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub guid: Guid,
    /// Of an adapter's ports in order, or of a switch's port 0.
    pub port_guids: Vec<Guid>,
    pub description: NodeDescription,
}

/// What makes one card differ from another of its chip.
pub(crate) struct CardSetup {
    /// The node's GUID. Port `n` has this plus `n`; the low 4 bits are zero.
    pub guid: Guid,
    /// Decides the card's noise, delays and reserved counts.
    pub seed: u64,
    /// Its host.
    pub bus: Arc<dyn Bus>,
}

/// A PCI function. Bytes are in the bus's order, and an access may have any offset and length.
///
/// The simulated host posts register writes, as PCI does: they arrive in order, before the next
/// read and before the clock moves, but memory may have changed since.
pub(crate) trait Card: Device {
    /// Reads configuration space.
    fn read_config(&mut self, now: Duration, offset: u16, into: &mut [u8]);

    /// Writes configuration space.
    fn write_config(&mut self, now: Duration, offset: u16, bytes: &[u8]);

    /// The size of what the base address register `bar` (0 to 5) maps, or 0.
    fn bar_size(&self, bar: u8) -> u64;

    /// Reads registers.
    fn read_bar(&mut self, now: Duration, bar: u8, offset: u64, into: &mut [u8]);

    /// Writes registers.
    fn write_bar(&mut self, now: Duration, bar: u8, offset: u64, bytes: &[u8]);

    /// A reset from the bus, as at power-on: the card forgets all host memory and answers at once.
    fn reset(&mut self, now: Duration);

    /// The rules broken since the last call. A card keeps a bounded number, the oldest first.
    /// The simulated host reports a [`DmaFault`] itself.
    fn take_violations(&mut self) -> Vec<Violation>;

    /// Makes the card misbehave.
    fn inject(&mut self, now: Duration, fault: CardFault);

    /// Whether it has stopped, or left the bus. No interrupt says so.
    fn has_failed(&self) -> bool;

    /// How many request packets it has sent again, over its whole life.
    fn retransmissions(&self) -> u64;
}
