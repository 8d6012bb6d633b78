//! The packets that wait for one output port.

use std::collections::VecDeque;
use std::time::Duration;

/// With this many data packets waiting, the inputs that feed the queue are stalled.
pub(super) const DATA_LIMIT: usize = 32;
/// Subnet management has no flow control: beyond this many, its packets are dropped.
pub(super) const MANAGEMENT_LIMIT: usize = 64;
/// A queue that stalls inputs and has not moved for this long is emptied, so that one stuck link
/// cannot stop traffic between the others.
pub(super) const STALL_LIFE: Duration = Duration::from_millis(250);

/// Once it holds [`DATA_LIMIT`] data packets, it takes one more from each input.
#[derive(Default)]
pub(super) struct OutputQueue {
    management: VecDeque<Vec<u8>>,
    data: VecDeque<Vec<u8>>,
    stalled_inputs: Vec<u8>,
    /// When the first data packet became the first.
    head_since: Duration,
}

impl OutputQueue {
    /// Takes a data packet, and says whether `input` must now wait.
    pub fn push(&mut self, now: Duration, input: u8, packet: Vec<u8>) -> bool {
        self.append(now, packet);
        let stalls = self.data.len() >= DATA_LIMIT && !self.stalled_inputs.contains(&input);
        if stalls {
            self.stalled_inputs.push(input);
        }
        stalls
    }

    /// Takes a data packet of the switch's own agent, which cannot wait, if there is room.
    pub fn push_own(&mut self, now: Duration, packet: Vec<u8>) -> bool {
        let has_room = self.data.len() < 2 * DATA_LIMIT;
        if has_room {
            self.append(now, packet);
        }
        has_room
    }

    fn append(&mut self, now: Duration, packet: Vec<u8>) {
        if self.data.is_empty() {
            self.head_since = now;
        }
        self.data.push_back(packet);
    }

    /// Takes a subnet management packet, if there is room.
    pub fn push_management(&mut self, packet: Vec<u8>) -> bool {
        let has_room = self.management.len() < MANAGEMENT_LIMIT;
        if has_room {
            self.management.push_back(packet);
        }
        has_room
    }

    pub fn pop(&mut self, now: Duration) -> Option<Vec<u8>> {
        self.management.pop_front().or_else(|| {
            self.head_since = now;
            self.data.pop_front()
        })
    }

    /// The inputs that need wait no longer.
    pub fn take_released(&mut self) -> impl Iterator<Item = u8> {
        let released = match self.data.len() < DATA_LIMIT {
            true => self.stalled_inputs.len(),
            false => 0,
        };
        self.stalled_inputs.drain(..released)
    }

    /// When it counts as stuck, if nothing leaves until then.
    pub fn expiry(&self) -> Option<Duration> {
        (!self.stalled_inputs.is_empty()).then(|| self.head_since + STALL_LIFE)
    }

    /// Drops all packets, and says how many.
    pub fn clear(&mut self) -> usize {
        self.management.drain(..).count() + self.data.drain(..).count()
    }
}
