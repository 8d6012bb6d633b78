//! How a device reports a driver's mistake.

use std::fmt;

/// A rule of the hardware that a driver broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("broken rule \"{rule}\": {detail}")]
pub struct Violation {
    rule: &'static str,
    detail: String,
}

impl Violation {
    pub(crate) fn new(rule: &'static str, detail: impl fmt::Display) -> Self {
        let detail = detail.to_string();
        Self { rule, detail }
    }

    /// The rule's name, such as `command order`.
    pub fn rule(&self) -> &'static str {
        self.rule
    }

    /// What the driver did.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}
