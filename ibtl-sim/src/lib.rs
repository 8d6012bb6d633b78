//! Simulated InfiniBand adapters, switches and links, for testing with no card.
