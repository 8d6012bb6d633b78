//! Running totals, since each object was made.

/// An adapter's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterCounters {
    /// Firmware commands issued.
    pub commands: u64,
    /// Those that failed or timed out.
    pub failed_commands: u64,
    /// Entries read from the event queue.
    pub events: u64,
    /// Calls of the interrupt entry that the card claimed. It wraps at the CPU's word size.
    pub interrupts: u64,
}

/// A queue pair's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpCounters {
    /// Requests that the send queue accepted.
    pub sends: u64,
    /// Requests that the receive queue accepted.
    pub receives: u64,
}

/// A completion queue's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CqCounters {
    /// Completions delivered by polls.
    pub completions: u64,
    /// Those among them that failed or were flushed.
    pub errors: u64,
    /// Entries dropped because they named no outstanding request. A sound card writes none.
    pub discarded: u64,
}
