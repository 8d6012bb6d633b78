//! Which device is served next. An idle device has no entry, and so costs nothing.

use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Schedule {
    queue: BTreeSet<(Duration, usize)>,
    /// Each device's one entry in `queue`.
    entries: Vec<Option<Duration>>,
}

impl Schedule {
    /// Has `device` served at `time`, unless it is to be served earlier.
    pub fn wake_by(&mut self, device: usize, time: Duration) {
        if device >= self.entries.len() {
            self.entries.resize(device + 1, None);
        }
        if let Some(planned) = self.entries[device] {
            if planned <= time {
                return;
            }
            self.queue.remove(&(planned, device));
        }
        self.entries[device] = Some(time);
        self.queue.insert((time, device));
    }

    pub fn next(&self) -> Option<Duration> {
        self.queue.first().map(|&(time, _)| time)
    }

    pub fn take_due(&mut self, limit: Duration) -> Option<(Duration, usize)> {
        self.next().filter(|&time| time <= limit)?;
        let (time, device) = self.queue.pop_first()?;
        self.entries[device] = None;
        Some((time, device))
    }
}
