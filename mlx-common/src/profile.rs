//! How large an adapter's tables are.

/// How many objects of each kind an adapter is to hold. The default suits a unikernel.
///
/// Attaching refuses a profile that the card cannot hold, and names the count that is too large.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Profile {
    pub(crate) pds: u32,
    pub(crate) qps: u32,
    pub(crate) cqs: u32,
    pub(crate) srqs: u32,
    pub(crate) keys: u32,
    pub(crate) pages: u32,
    pub(crate) multicast_groups: u32,
    pub(crate) responder_depth: u8,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            pds: 1024,
            qps: 1024,
            cqs: 1024,
            srqs: 256,
            keys: 8192,
            pages: 1 << 20,
            multicast_groups: 64,
            responder_depth: 16,
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {
        impl Profile {$(
            $(#[$doc])*
            pub fn $name(self, $name: $type) -> Self {
                Self { $name, ..self }
            }
        )*}
    };
}

setters! {
    /// Protection domains; 1024 by default.
    pds: u32;
    /// Queue pairs, the special ones aside; 1024 by default.
    qps: u32;
    /// Completion queues; 1024 by default.
    cqs: u32;
    /// Shared receive queues; 256 by default.
    srqs: u32;
    /// Regions, windows and fast-registration keys together; 8192 by default.
    keys: u32;
    /// The size of the table that translates the 4 KiB pages of regions and queues; 2^20 by default.
    /// Each takes a power of two of at least 8 entries, and the largest can take half the table.
    pages: u32;
    /// Multicast groups; 64 by default.
    multicast_groups: u32;
    /// The RDMA reads and atomics that a queue pair can serve at once, rounded up to a power of two;
    /// 16 by default.
    responder_depth: u8;
}
