//! The sizes and times that a kernel chooses.

use core::time::Duration;

use crate::Error;
use crate::bulk::room_for;
use crate::sizes::Sizes;

const MIB: usize = 1 << 20;

/// The buffers that the connections of one side share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolSize {
    /// The most connections. One credit is kept for each, so that none can starve another.
    pub connections: usize,
    /// The most calls in flight on all of them together. Each takes two inline buffers.
    pub credits: usize,
}

impl PoolSize {
    /// From its parts.
    pub const fn new(connections: usize, credits: usize) -> Self {
        Self {
            connections,
            credits,
        }
    }
}

/// The bounds on a [`Transport`](crate::Transport), for each adapter. The default pools take 960 KiB together.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest message that needs no chunk: whole KiB, up to 256. The default is 4 KiB.
    pub inline_size: usize,
    /// The pool of all clients: 8 connections and 40 credits by default.
    pub client: PoolSize,
    /// The pool of all servers: 32 connections and 80 credits by default.
    pub server: PoolSize,
    /// The most calls in flight on one connection: 32 by default.
    pub credits_per_connection: usize,
    /// The most that a server fetches for one call, and writes of bulk results or of a long reply:
    /// 1 MiB and 64 KiB by default.
    pub max_message: usize,
    /// The memory that the servers' calls may hold for chunks at once: 8 MiB by default. Further calls
    /// wait. Beyond its first call, a connection gets a quarter and a port half. It must hold four of the largest messages.
    pub server_memory: usize,
    /// Long buffers that are kept registered for another use: 4 MiB by default.
    pub cached_memory: usize,
    /// A call's time limit, connecting included, unless it sets its own: 60 s by default.
    pub call_timeout: Duration,
    /// A server cuts a client off that takes nothing from it, or leaves its connection unconfirmed, for
    /// this long: 10 s by default.
    pub stall_timeout: Duration,
    /// Either side closes a connection that has had no call for this long: 5 minutes by default.
    pub idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            inline_size: 4096,
            client: PoolSize::new(8, 40),
            server: PoolSize::new(32, 80),
            credits_per_connection: 32,
            max_message: MIB + MIB / 16,
            server_memory: 8 * MIB,
            cached_memory: 4 * MIB,
            call_timeout: Duration::from_secs(60),
            stall_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(300),
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_sound = |pool: PoolSize| (1..=pool.credits).contains(&pool.connections);
        let times = [self.call_timeout, self.stall_timeout, self.idle_timeout];
        let rules = [
            (
                Sizes::can_state(self.inline_size),
                "the inline size is not from 1 to 256 whole KiB",
            ),
            (
                is_sound(self.client) && is_sound(self.server),
                "a pool needs a connection, and a credit for each",
            ),
            (
                (1..=1 << 14).contains(&self.credits_per_connection),
                "the credits of a connection are not from 1 to 16,384",
            ),
            (
                (self.inline_size..=256 * MIB).contains(&self.max_message),
                "the largest message is not between the inline size and 256 MiB",
            ),
            (
                self.server_memory / 4 >= room_for(self.max_message),
                "the server's memory does not hold four of the largest messages",
            ),
            (!times.contains(&Duration::ZERO), "a time limit is 0"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(Error::InvalidArgument(rule)))
    }
}
