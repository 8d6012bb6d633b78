//! Seeded fault campaigns: the whole stack's traffic, on a fabric, a host and a card that misbehave.
//!
//! `cargo test` runs a quick share of each. `IBTL_SEEDS` chooses others: `all`, `17` or `100..200`.

// What the campaigns share.
mod dice;
mod journal;
mod obituaries;
mod runner;
mod traffic;

mod device;
mod fabric;
mod heap;
mod host;
mod threads;

#[global_allocator]
static HEAP: ibtl_tests::Heap = ibtl_tests::Heap;
