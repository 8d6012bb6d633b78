//! Keys: regions, windows, and keys for fast registration.

mod key;
mod lender;

pub(crate) use key::Entry;
pub use key::Key;
pub use lender::Lender;
