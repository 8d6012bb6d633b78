//! The `ibtl` command.

mod console;
mod decode;

use std::process::ExitCode;

use clap::Parser;

/// Copy files over a simulated InfiniBand fabric, and decode its packets.
#[derive(Parser)]
#[command(name = "ibtl", version)]
enum Command {
    Decode(decode::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Decode(arguments)) => decode::run(&arguments),
        Err(error) => return console::misuse(error),
    };
    outcome.map_or_else(|error| console::failure(&error), |()| ExitCode::SUCCESS)
}
