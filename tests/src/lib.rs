//! Tests of the whole stack are in `tests/`. This crate runs the README's example.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
