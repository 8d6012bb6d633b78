//! The running totals of clients and ports.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering};

/// Declares each counter once: its public field, and the name that it is raised by.
macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $name:ident,)*) => {
        /// The running totals of a client, or of a port with all its clients. They wrap at `usize::MAX`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $field: u64,)*
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Count {
            $($name,)*
        }

        const COUNTS: usize = [$(Count::$name),*].len();

        impl Tally {
            pub fn read(&self) -> Counters {
                Counters {
                    $($field: self.counts[Count::$name as usize].load(Ordering::Relaxed) as u64,)*
                }
            }
        }
    };
}

counters! {
    /// Datagrams sent, with each segment and ACK.
    sent: Sent,
    /// Datagrams received.
    received: Received,
    /// Requests begun.
    requests: Request,
    /// Unsolicited messages given to a handler.
    unsolicited: Unsolicited,
    /// Requests and windows sent again after a silence.
    retries: Retry,
    /// Transactions that ran out of time or retries.
    timeouts: Timeout,
    /// Busy answers.
    busy: Busy,
    /// Redirects followed.
    redirects: Redirect,
    /// Transfers that either side stopped or aborted, or that a limit refused.
    transfer_errors: TransferError,
    /// Datagrams that could not be sent.
    send_errors: SendError,
    /// Ports only: datagrams that were malformed, or that nothing waited for.
    dropped: Dropped,
    /// Ports only: requests that got the error reply, because nobody serves them.
    unserved: Unserved,
    /// Ports only: requests that the firmware's agents answered.
    firmware_answers: FirmwareAnswer,
    /// Ports only: the firmware's traps, forwarded to the subnet manager.
    traps: Trap,
    /// Ports only: address handles made, because none was cached.
    destinations_made: DestinationMade,
}

/// Counters that also raise those of their port.
#[derive(Default)]
pub(crate) struct Tally {
    counts: [AtomicUsize; COUNTS],
    port: Option<Arc<Tally>>,
}

impl Tally {
    pub fn under(port: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            counts: Default::default(),
            port: Some(Arc::clone(port)),
        })
    }

    pub fn add(&self, count: Count) {
        for tally in core::iter::successors(Some(self), |tally| tally.port.as_deref()) {
            tally.counts[count as usize].fetch_add(1, Ordering::Relaxed);
        }
    }
}
