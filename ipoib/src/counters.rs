//! What a link has carried and lost.

/// A link's running totals. ARP packets count as datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams given to the card.
    pub sent: u64,
    /// Datagrams that came from others, whatever became of them.
    pub received: u64,
    /// Those that were malformed, or neither IPv4 nor ARP.
    pub ignored: u64,
    /// IP packets dropped because too many were waiting for smoltcp.
    pub overruns: u64,
    /// ARP packets in which another interface claimed our IP address.
    pub conflicts: u64,
    /// Our IP packets dropped for want of a route, an answer to ARP, a path, or room to wait.
    pub undeliverable: u64,
    /// Sends and receives that the card refused or failed, and packets over the MTU.
    pub errors: u64,
}
