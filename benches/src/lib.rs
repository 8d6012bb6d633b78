//! Benchmarks of posting and polling.
