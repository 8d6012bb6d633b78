//! The safe API's work: requests that carry buffers in, and completions that carry them out.

mod completion;
pub(crate) mod post;
mod request;
mod returned;

pub use completion::Completion;
pub use request::SendRequest;
pub(crate) use returned::{Ids, Returned};
