//! Memory, in the forms that say who may touch it.
//!
//! | Type | The CPU | The card | Peers |
//! |---|---|---|---|
//! | [`Memory`] | slices | no | no |
//! | [`Buffer`], from a [`Region`] | a slice, until it is posted | while it is posted | no |
//! | [`RemoteRegion`], [`Lease`] | copies | yes | yes |
//! | [`ExposedBuffer`] | no | yes | yes |

mod buffer;
mod exposed;
mod lease;
mod owned;
mod region;
mod remote;

pub use buffer::Buffer;
pub(crate) use buffer::{Attachment, Route};
pub(crate) use lease::LoanRequest;
pub use lease::{Lease, LendingKey};
pub use owned::Memory;
pub use region::Region;
pub(crate) use region::Registration;
pub use remote::{ExposedBuffer, RemoteRegion};

use ibtl_ci::Error;

/// Checks that `len` bytes from `offset` lie inside `size`.
fn check_range(offset: usize, len: usize, size: usize) -> Result<(), Error> {
    Error::check_limit("the end of the range", offset.saturating_add(len), size)
}
