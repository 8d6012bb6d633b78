//! Bulk data, and the cache of long buffers.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::fmt;
use core::ops::{Deref, DerefMut};

use ibtl_core::sync::SpinLock;
use ibtl_core::{Buffer, Pd};

use crate::Error;

const SMALLEST: usize = 4096;
const STEP: usize = 64 * 1024;

/// The capacity of a long buffer for `len` bytes. There are few sizes, so that buffers are used again.
pub(crate) fn room_for(len: usize) -> usize {
    match len {
        0 => 0,
        1..=STEP => len.next_power_of_two().max(SMALLEST),
        _ => len.checked_next_multiple_of(STEP).unwrap_or(len),
    }
}

/// Registered bytes that RDMA moves with no copy. It reads and writes as a slice.
///
/// It comes from [`Transport::bulk`](crate::Transport::bulk), and then goes back to the cache when it
/// drops; or from any [`Buffer`] of [`Transport::pd`](crate::Transport::pd).
///
/// It belongs to one adapter. If another carries its call, the cache's kind moves there, with one copy.
/// A kernel's own buffer makes a client use its adapter, and is copied by a server.
#[derive(Default)]
pub struct Bulk {
    /// Away while the card has it.
    buffer: Option<Buffer>,
    /// The buffer's own id, while it bears ours.
    id: u64,
    /// From here on, the buffer may hold another call's data.
    stale_from: usize,
    home: Option<Arc<dyn Home>>,
}

trait Home: Send + Sync {
    fn take_back(&self, buffer: Buffer);

    fn is_cache(&self) -> bool {
        false
    }
}

impl<F: Fn(Buffer) + Send + Sync> Home for F {
    fn take_back(&self, buffer: Buffer) {
        self(buffer);
    }
}

impl Bulk {
    /// Wraps `buffer`, and gives it to `home` when it drops: so a handler gets a result's buffer back.
    /// `home` must not wait. A buffer that the card has when its call or server is dropped is freed.
    pub fn returning(buffer: Buffer, home: impl Fn(Buffer) + Send + Sync + 'static) -> Self {
        let mut bulk = Self::from(buffer);
        bulk.home = Some(Arc::new(home));
        bulk
    }

    /// The most bytes that it holds.
    pub fn capacity(&self) -> usize {
        self.buffer.as_ref().map_or(0, Buffer::capacity)
    }

    /// Sets the length. Bytes that come into view hold what they last held. In a buffer of the cache,
    /// those that it has not shown before are zero.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        ibtl_core::Error::check_limit("the length", len, self.capacity())?;
        if let Some(buffer) = &mut self.buffer {
            buffer.set_len(len)?;
            buffer[self.stale_from.min(len)..].fill(0);
            self.stale_from = self.stale_from.max(len);
        }
        Ok(())
    }

    /// Its buffer, unless it has none because it is empty.
    pub fn into_buffer(mut self) -> Option<Buffer> {
        // A buffer's own `set_len` clears nothing.
        for len in [self.capacity(), self.len()] {
            self.set_len(len).ok()?;
        }
        self.buffer.take()
    }

    /// Nobody minds where its bytes are.
    pub(crate) fn is_movable(&self) -> bool {
        self.home.as_ref().is_some_and(|it| it.is_cache())
    }

    /// It is a kernel's own buffer in `pd`.
    pub(crate) fn is_tied_to(&self, pd: &Pd) -> bool {
        !self.is_movable() && self.buffer.as_ref().is_some_and(|it| pd.contains(it))
    }

    /// Moves its bytes into `capacity` bytes of `cache`, unless they are in that domain already.
    pub(crate) fn move_to(&mut self, cache: &Arc<Cache>, capacity: usize) -> Result<(), Error> {
        if self
            .buffer
            .as_ref()
            .is_some_and(|it| !cache.pd.contains(it))
        {
            let mut moved = cache.take(capacity)?;
            moved.set_len(self.len())?;
            moved.copy_from_slice(self);
            moved.stale_from = self.len();
            *self = moved;
        }
        Ok(())
    }

    /// Takes the buffer out for the card, under `id`.
    pub(crate) fn lend(&mut self, id: u64) -> Result<Buffer, Error> {
        let buffer = self.buffer.take();
        let buffer = buffer.ok_or(Error::InvalidArgument("the bulk data has no buffer"))?;
        self.id = buffer.id();
        Ok(buffer.with_id(id))
    }

    pub(crate) fn restore(&mut self, buffer: Buffer) {
        self.buffer = Some(buffer.with_id(self.id));
    }
}

impl From<Buffer> for Bulk {
    fn from(buffer: Buffer) -> Self {
        Self {
            buffer: Some(buffer),
            id: 0,
            stale_from: usize::MAX,
            home: None,
        }
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        if let Some((buffer, home)) = self.buffer.take().zip(self.home.take()) {
            home.take_back(buffer);
        }
    }
}

impl Deref for Bulk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Bulk {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().unwrap_or_default()
    }
}

impl fmt::Debug for Bulk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bulk({} bytes)", self.len())
    }
}

/// Long buffers that are not in use, kept to spare their registration. No peer can reach them.
pub(crate) struct Cache {
    pd: Pd,
    limit: usize,
    shelf: SpinLock<Shelf>,
}

#[derive(Default)]
struct Shelf {
    /// Oldest first.
    buffers: VecDeque<Buffer>,
    bytes: usize,
}

impl Shelf {
    fn remove(&mut self, place: usize) -> Option<Buffer> {
        let buffer = self.buffers.remove(place)?;
        self.bytes -= buffer.capacity();
        Some(buffer)
    }
}

impl Cache {
    pub fn new(pd: &Pd, limit: usize) -> Self {
        Self {
            pd: pd.clone(),
            limit,
            shelf: SpinLock::default(),
        }
    }

    /// `len` bytes that hold what they last held, so the caller must write all that it uses.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Bulk, Error> {
        if len == 0 {
            return Ok(Bulk::default());
        }
        let room = room_for(len);
        let cached = self.with(|shelf| {
            let place = shelf.buffers.iter().rposition(|it| it.capacity() == room)?;
            shelf.remove(place)
        });
        let mut buffer = cached.map_or_else(|| self.pd.buffer(room), Ok)?;
        buffer.set_len(len)?;
        Ok(Bulk {
            buffer: Some(buffer),
            id: 0,
            stale_from: len,
            home: Some(self.clone()),
        })
    }

    pub fn zeroed(self: &Arc<Self>, len: usize) -> Result<Bulk, Error> {
        let mut bulk = self.take(len)?;
        bulk.fill(0);
        Ok(bulk)
    }

    fn with<R>(&self, change: impl FnOnce(&mut Shelf) -> R) -> R {
        change(&mut self.shelf.lock(self.pd.hca().framework().scheduler()))
    }
}

impl Home for Cache {
    fn is_cache(&self) -> bool {
        true
    }

    fn take_back(&self, buffer: Buffer) {
        if buffer.capacity() > self.limit {
            return;
        }
        self.with(|shelf| {
            shelf.bytes += buffer.capacity();
            shelf.buffers.push_back(buffer);
        });
        let evict = |shelf: &mut Shelf| (shelf.bytes > self.limit).then(|| shelf.remove(0))?;
        while self.with(evict).is_some() {}
    }
}
