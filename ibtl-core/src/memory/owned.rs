//! Memory that a card could reach, before it is registered.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::TypeId;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::NonNull;

use ibtl_ci::{DmaMemory, Error, Features, PAGE_SIZE, Resource};

use crate::handle::debug_by_getters;
use crate::{Hca, Refused};

/// Memory that one adapter can be given. No key leads to it, so only its owner touches it.
///
/// It is one piece, unless [`append`](Self::append) has joined scattered ones. Dropping it
/// gives it straight back to the host, which may wait.
pub struct Memory {
    hca: Hca,
    pieces: Vec<Piece>,
}

// SAFETY: the bytes are owned as a `Box<[u8]>` owns them. An adopted owner is `Send`, and is
// reached only by value.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

/// A run of memory that is contiguous for the CPU, and not empty.
pub(super) struct Piece {
    /// Its offset in the whole.
    start: usize,
    pub(super) bytes: NonNull<[u8]>,
    // Declared before the owner, so that it is unmapped before it is freed.
    dma: Box<dyn DmaMemory>,
    owner: Option<Owner>,
}

/// A value whose bytes are borrowed for as long as this lives. It is not a `Box`, because moving a
/// `Box` would end that borrow.
struct Owner {
    value: NonNull<dyn Send>,
    type_id: TypeId,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and its bytes are no longer used.
        drop(unsafe { Box::from_raw(self.value.as_ptr()) });
    }
}

impl Piece {
    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes.len()
    }

    /// The bus address of each page that `range` of the whole touches. The range is in this piece.
    pub(super) fn bus_pages(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = u64> {
        let lead = self.bytes.addr().get() % PAGE_SIZE;
        let [first, end] = [range.start, range.end].map(|offset| offset - self.start + lead);
        (first / PAGE_SIZE..end.div_ceil(PAGE_SIZE)).map(move |page| {
            self.dma
                .bus_address((page * PAGE_SIZE).saturating_sub(lead))
                & !(PAGE_SIZE as u64 - 1)
        })
    }
}

impl Hca {
    /// Allocates `len` zeroed bytes that start on a page.
    #[doc(alias = "ibt_alloc_io_mem")]
    pub fn allocate(&self, len: usize) -> Result<Memory, Error> {
        check_not_empty(len)?;
        let pages = len.checked_next_multiple_of(PAGE_SIZE);
        let pages = pages.ok_or(Error::Exhausted(Resource::DmaMemory))?;
        let dma = self.create(|adapter| adapter.allocate_dma(pages))?;
        let start = dma.bytes().cast::<u8>();
        // SAFETY: the host has just given these pages to us alone.
        unsafe { start.write_bytes(0, pages) };
        Ok(self.memory(NonNull::slice_from_raw_parts(start, len), dma, None))
    }

    /// Takes over memory that the kernel already has, such as a `Vec<u8>` or a page of a cache, with
    /// no copy. [`Memory::into_owner`] gives it back.
    ///
    /// An owner that is not taken back is dropped when the card has let go of it: by deferred work, or
    /// inside any verb that makes or destroys an object. So its `Drop` must not wait for a lock that is
    /// held across such a verb.
    pub fn adopt<T: AsMut<[u8]> + Send + 'static>(&self, owner: T) -> Result<Memory, Refused<T>> {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: the box is ours, and is not touched again while these bytes are in use.
        let bytes = NonNull::from(unsafe { owner.as_mut() }.as_mut());
        let mapped = self.require(Features::ADOPTED_MEMORY).and_then(|()| {
            check_not_empty(bytes.len())?;
            // SAFETY: the piece drops the mapping before the owner.
            self.create(|adapter| unsafe { adapter.map_dma(bytes) })
        });
        match mapped {
            Ok(dma) => {
                let owner = Owner {
                    value: owner,
                    type_id: TypeId::of::<T>(),
                };
                Ok(self.memory(bytes, dma, Some(owner)))
            }
            // SAFETY: the pointer came from a `Box`, and nothing else kept it.
            Err(error) => Err(Refused::new(error, *unsafe {
                Box::from_raw(owner.as_ptr())
            })),
        }
    }

    fn memory(
        &self,
        bytes: NonNull<[u8]>,
        dma: Box<dyn DmaMemory>,
        owner: Option<Owner>,
    ) -> Memory {
        Memory {
            hca: self.clone(),
            pieces: alloc::vec![Piece {
                start: 0,
                bytes,
                dma,
                owner
            }],
        }
    }
}

pub(super) fn check_not_empty(len: usize) -> Result<(), Error> {
    if len == 0 {
        Err(Error::InvalidArgument("the memory is empty"))
    } else {
        Ok(())
    }
}

impl Memory {
    /// Its length.
    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |piece| piece.range().end)
    }

    /// Whether it has no bytes. That happens only when a card that could not be stopped has kept them.
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Its pieces, in order.
    pub fn pieces(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        // SAFETY: the bytes are initialised, and no key leads to memory that a caller holds.
        self.pieces
            .iter()
            .map(|piece| unsafe { piece.bytes.as_ref() })
    }

    /// Its pieces, in order, to write.
    pub fn pieces_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [u8]> {
        // SAFETY: as for `pieces`, and no two pieces overlap.
        self.pieces
            .iter_mut()
            .map(|piece| unsafe { piece.bytes.as_mut() })
    }

    /// Joins scattered memory to its end, so that one region covers both. They must meet at a page
    /// boundary: this ends on one, and `next` starts on one.
    pub fn append(&mut self, next: Self) -> Result<(), Refused<Self>> {
        let end = (self.page_offset() + self.len()) % PAGE_SIZE;
        let checked = self.hca.check_same(&next.hca).and_then(|()| {
            if end != 0 || next.page_offset() != 0 {
                return Err(Error::InvalidArgument(
                    "the pieces do not meet at a page boundary",
                ));
            }
            Ok(self.pieces.try_reserve(next.pieces.len())?)
        });
        if let Err(error) = checked {
            return Err(Refused::new(error, next));
        }
        let shift = self.len();
        let shifted = |piece: Piece| Piece {
            start: piece.start + shift,
            ..piece
        };
        self.pieces.extend(next.pieces.into_iter().map(shifted));
        Ok(())
    }

    /// Undoes every [`append`](Self::append).
    pub fn into_pieces(self) -> impl ExactSizeIterator<Item = Self> {
        let Self { hca, pieces } = self;
        pieces
            .into_iter()
            .map(move |piece| hca.memory(piece.bytes, piece.dma, piece.owner))
    }

    /// Gives back what [`Hca::adopt`] took, if this is one piece that was adopted from a `T`.
    pub fn into_owner<T: AsMut<[u8]> + 'static>(mut self) -> Result<T, Self> {
        let [piece] = &mut self.pieces[..] else {
            return Err(self);
        };
        let Some(owner) = piece
            .owner
            .take_if(|owner| owner.type_id == TypeId::of::<T>())
        else {
            return Err(self);
        };
        let value = ManuallyDrop::new(owner).value.cast::<T>();
        drop(self);
        // SAFETY: the pointer came from a `Box<T>`, and its bytes have just been unmapped.
        Ok(*unsafe { Box::from_raw(value.as_ptr()) })
    }

    /// The bus address of each page that it touches, for [`Pd::register_raw`](crate::Pd::register_raw).
    pub fn bus_pages(&self) -> impl Iterator<Item = u64> {
        self.pieces
            .iter()
            .flat_map(|piece| piece.bus_pages(piece.range()))
    }

    pub(super) fn hca(&self) -> &Hca {
        &self.hca
    }

    /// The first byte's offset within its page.
    pub(super) fn page_offset(&self) -> usize {
        self.pieces
            .first()
            .map_or(0, |piece| piece.bytes.addr().get() % PAGE_SIZE)
    }

    /// The pieces from the one that holds the byte at `offset`.
    pub(super) fn pieces_from(&self, offset: usize) -> &[Piece] {
        &self.pieces[self
            .pieces
            .partition_point(|piece| piece.range().end <= offset)..]
    }

    /// Gives the bytes up for good, because a card may still reach them.
    pub(super) fn leak(mut self) -> Self {
        core::mem::forget(core::mem::take(&mut self.pieces));
        self
    }
}

debug_by_getters!(Memory, len);
