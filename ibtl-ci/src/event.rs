//! Things that happen outside any request.

/// Something happened to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortEvent {
    /// It carries data.
    Active,
    /// It no longer does.
    Down,
    /// Its LID changed.
    LidChanged,
    /// Its P_Key table changed.
    PKeysChanged,
    /// Its GID table changed.
    GidsChanged,
    /// Its subnet manager changed.
    ManagerChanged,
}

/// Something happened to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpEvent {
    /// The first packet arrived in RTR.
    Established,
    /// A paused send queue has finished the requests that it had begun.
    SendQueueDrained,
    /// The alternate path has become the primary one.
    PathMigrated,
    /// The peer asked to migrate, and its path did not match the alternate one.
    PathMigrationFailed,
    /// In ERROR, it takes no more requests from its shared receive queue.
    LastWqeReached,
    /// The peer sent an invalid request. The state is now ERROR.
    InvalidRequest,
    /// The peer broke a key, a bound or a right. The state is now ERROR.
    AccessViolation,
    /// An error that no completion could report. The state is now ERROR.
    Fatal,
}

/// Something happened to a completion queue. Its queue pairs fail with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CqEvent {
    /// The card found it full.
    Overrun,
    /// The card could not write to it.
    Fatal,
}

/// Something happened to a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SrqEvent {
    /// Fewer requests are left than the limit, which is now disarmed.
    LimitReached,
    /// The card can no longer use it.
    Fatal,
}
