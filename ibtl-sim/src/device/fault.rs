//! The faults that a test can give a card.

use std::time::Duration;

/// A way for a card to misbehave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CardFault {
    /// The next firmware command takes this long.
    SlowCommand(Duration),
    /// The next firmware command never ends. A reset cures it.
    HungCommand,
    /// One firmware command does nothing and fails. Several of these take turns.
    FailedCommand {
        /// How many commands succeed before it.
        after: u32,
        /// The status that it returns.
        status: u8,
    },
    /// A queue pair stops, and its requests are flushed. No event is raised.
    FailedQueuePair {
        /// Its port, which tells one QP0 or QP1 from another.
        port: u8,
        /// Its number on the wire.
        qpn: ibtl_wire::Qpn,
        /// It goes to SQE, as after a failed send, unless it is RC. Otherwise it goes to ERROR.
        sends_only: bool,
    },
    /// From now on the firmware refuses to take a queue pair from RTS to SQD, as a real Hermon's may.
    RefusedDrain,
    /// The card can no longer write to the completion queue of a queue pair's receives, and says so.
    /// Each queue pair fails when it next has a completion for it.
    FailedCompletionQueue {
        /// The queue pair's port, which tells one QP0 or QP1 from another.
        port: u8,
        /// Its number on the wire.
        qpn: ibtl_wire::Qpn,
    },
    /// The card gives up the shared receive queue of a queue pair, and says so. All its queue pairs
    /// fail.
    FailedSharedReceiveQueue {
        /// The queue pair's number.
        qpn: ibtl_wire::Qpn,
    },
    /// An entry of noise lands in the completion queue of a queue pair's receives.
    WildCompletion {
        /// The queue pair's port, which tells one QP0 or QP1 from another.
        port: u8,
        /// Its number on the wire.
        qpn: ibtl_wire::Qpn,
        /// The entry has that queue pair's number. Otherwise it has that of none.
        names_it: bool,
    },
    /// An event of noise, of any kind but those that end the card. Enough of them overrun its queue.
    WildEvent,
    /// The firmware reports a catastrophic error, and the card stops until it is reset.
    Catastrophe,
    /// The card leaves the bus: reads give all ones, writes are lost, and DMA stops.
    Vanish,
}
