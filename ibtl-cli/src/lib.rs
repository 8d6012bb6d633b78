//! The part of the `ibtl` command that programs can embed.

#[cfg(target_os = "linux")]
pub mod serve;
