//! The `ibtl` command.

fn main() {}
