//! The verbs, through the public API, the real drivers and the card models.
//!
//! Each test is one function, which an attribute of `rig` runs for each pairing of chips, as
//! `topic::name::hermon_to_tavor` and so on. A broken model rule or a leaked page fails any of them.

mod rig;

// The data path.
mod atomics;
mod flush;
mod lending;
mod multicast;
mod protection;
mod rc;
mod recovery;
mod registration;
mod rings;
mod scatter;
mod special;
mod srq;
mod statuses;
mod uc;
mod ud;

// The transport layer.
mod cached_state;
mod clients;
mod connection;
mod flow;
mod lifetimes;
mod migration;
mod notification;
mod operations;
mod panics;
mod races;
mod refusals;
mod states;
