//! The `ibtl` command.

mod console;
mod copy;
mod decode;
mod discover;
mod options;
mod output;
#[cfg(target_os = "linux")]
mod serve_command;

use std::process::ExitCode;

use clap::Parser;

/// Bring up a simulated InfiniBand fabric, copy files over it, and decode its packets.
#[derive(Parser)]
#[command(name = "ibtl", version)]
enum Command {
    Copy(copy::Arguments),
    Decode(decode::Arguments),
    Discover(discover::Arguments),
    #[cfg(target_os = "linux")]
    Serve(serve_command::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Copy(arguments)) => copy::run(&arguments),
        Ok(Command::Decode(arguments)) => decode::run(&arguments),
        Ok(Command::Discover(arguments)) => discover::run(&arguments),
        #[cfg(target_os = "linux")]
        Ok(Command::Serve(arguments)) => match arguments.misuse() {
            Some(error) => return console::misuse(error),
            None => serve_command::run(&arguments),
        },
        Err(error) => return console::misuse(error),
    };
    outcome.map_or_else(|error| console::failure(&error), |()| ExitCode::SUCCESS)
}
