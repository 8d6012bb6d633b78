//! How the command reports: each error is one line, whatever text it quotes.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::error::{ContextValue, ErrorKind as Misuse};

const MISUSE: u8 = 2;

pub fn failure(error: &anyhow::Error) -> ExitCode {
    complain(&format!("{error:#}"));
    ExitCode::FAILURE
}

/// Reports what clap refused, or prints the help or the version that was asked for.
pub fn misuse(mut error: clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == Misuse::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // Once the user's words are escaped, every line break is clap's own.
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, ContextValue::String(escape(text)))),
        _ => None,
    });
    for (kind, value) in Vec::from_iter(quoted) {
        error.insert(kind, value);
    }
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let paragraphs = paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(|text| Vec::from_iter(text.lines().map(str::trim)).join(" "));
    complain(&Vec::from_iter(paragraphs).join("; "));
    ExitCode::from(MISUSE)
}

/// The outcome of printing. A reader that has left, such as `head`, is no failure.
pub fn printed(outcome: io::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot print"),
    }
}

fn complain(message: &str) {
    // If even this cannot be printed, the status still tells.
    let _ = writeln!(io::stderr(), "ibtl: {}", escape(message));
}

/// Text from a peer or a user, with its control characters spelled out.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\'' | '"' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}
