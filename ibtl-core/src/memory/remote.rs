//! Whole regions that peers can reach.

use core::ops::Range;
use core::ptr::NonNull;

use ibtl_ci::{Access, Error, Features, RemoteAddress};

use super::{Memory, Registration, check_range, exposed};
use crate::handle::{Owned, debug_by_getters};
use crate::{Hca, Pd, Refused};

/// Memory that peers of its protection domain can reach at any moment. It gives copies, never a
/// reference; [`revoke`](Self::revoke) gives the memory back with no copy.
pub struct RemoteRegion(Owned<Registration<Memory>>);

impl Pd {
    /// Opens all of `memory` to peers, with some of the [`Access::REMOTE`] rights.
    #[doc(alias = "ibt_register_mr", alias = "ibv_reg_mr")]
    pub fn expose(&self, memory: Memory, rights: Access) -> Result<RemoteRegion, Refused<Memory>> {
        if let Err(error) = self.hca().check_remote_rights(rights) {
            return Err(Refused::new(error, memory));
        }
        // The specification gives no remote right to change memory without the local one.
        let mut access = rights;
        access.set(
            Access::LOCAL_WRITE,
            !(rights - Access::REMOTE_READ).is_empty(),
        );
        Ok(RemoteRegion(Owned::new(Registration::new(
            self, memory, access,
        )?)))
    }
}

impl Hca {
    pub(crate) fn check_remote_rights(&self, rights: Access) -> Result<(), Error> {
        if !Access::REMOTE.contains(rights) {
            return Err(Error::InvalidArgument(
                "only remote rights can be given to a peer",
            ));
        }
        if rights.contains(Access::REMOTE_ATOMIC) {
            self.require(Features::ATOMICS)?;
        }
        Ok(())
    }
}

#[expect(clippy::len_without_is_empty, reason = "it is never empty")]
impl RemoteRegion {
    /// What a peer needs in order to reach its first byte.
    pub fn remote(&self) -> RemoteAddress {
        RemoteAddress {
            address: self.0.address,
            key: self.0.driver.rkey(),
        }
    }

    /// Its length.
    pub fn len(&self) -> usize {
        self.0.memory.len()
    }

    /// Copies bytes out, from `offset`. A peer's write that is under way may show in part.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        for (at, part) in self.runs(offset, into.len())? {
            // SAFETY: the run lies in a piece, and the CPU writes there only through `&mut self`.
            unsafe { exposed::copy_out(at, &mut into[part]) };
        }
        Ok(())
    }

    /// Copies bytes in, at `offset`.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Error> {
        for (at, part) in self.runs(offset, from.len())? {
            // SAFETY: the run lies in a piece, and `self` is borrowed exclusively.
            unsafe { exposed::copy_in(&from[part], at) };
        }
        Ok(())
    }

    /// Cuts a range at the ends of pieces: where each run is, and which part of the range it is.
    fn runs(
        &self,
        offset: usize,
        len: usize,
    ) -> Result<impl Iterator<Item = (NonNull<u8>, Range<usize>)>, Error> {
        check_range(offset, len, self.len())?;
        Ok(self
            .0
            .memory
            .pieces_from(offset)
            .iter()
            .map_while(move |piece| {
                let Range { start, end } = piece.range();
                let run = start.max(offset)..end.min(offset + len);
                (!run.is_empty()).then(|| {
                    // SAFETY: the run starts inside the piece.
                    let at = unsafe { piece.bytes.cast::<u8>().add(run.start - start) };
                    (at, run.start - offset..run.end - offset)
                })
            }))
    }

    /// Returns the memory, once the card has dropped the key.
    #[doc(alias = "ibt_deregister_mr", alias = "ibv_dereg_mr")]
    pub fn revoke(self) -> Result<Memory, Refused<Self>> {
        self.0
            .destroy()
            .map(|region| region.memory)
            .map_err(|refused| refused.map(Self))
    }
}

debug_by_getters!(RemoteRegion, remote, len);
