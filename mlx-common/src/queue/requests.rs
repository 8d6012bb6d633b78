//! The host's record of a work queue's outstanding requests.
//!
//! The card never sees it, so a completion entry can only point at a request, and never make one up.
//! Posting holds one end under the work queue's lock, and polling the other under the CQ's.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::CachePadded;
use ibtl_ci::Error;

use super::Geometry;

/// # Invariants
///
/// `head - tail` is at most the number of records. Those from `tail` up to `head` are initialised,
/// and only the consumer reads them. Only the producer writes the others.
struct Shared<T> {
    head: CachePadded<AtomicU32>,
    tail: CachePadded<AtomicU32>,
    records: NonNull<[MaybeUninit<T>]>,
}

// SAFETY: the invariants give each record to one end at a time.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: `requests` leaked this box, and both ends are gone.
        drop(unsafe { Box::from_raw(self.records.as_ptr()) });
    }
}

/// What each end keeps beside its own index, so that it need not fetch the other end's cache line.
struct End<T> {
    shared: Arc<Shared<T>>,
    records: NonNull<T>,
    geometry: Geometry,
}

// SAFETY: `records` points into `shared`.
unsafe impl<T: Send> Send for End<T> {}

impl<T> End<T> {
    #[inline(always)]
    fn record(&self, index: u32) -> NonNull<T> {
        // SAFETY: there is a record for each slot.
        unsafe { self.records.add(self.geometry.wrap(index) as usize) }
    }
}

/// Both ends of an empty record, for a ring that may hold `capacity` requests.
pub(super) fn requests<T: Copy>(
    geometry: Geometry,
    capacity: usize,
) -> Result<(Producer<T>, Consumer<T>), Error> {
    let count = geometry.count() as usize;
    let mut records = Vec::new();
    records.try_reserve_exact(count)?;
    records.resize(count, MaybeUninit::uninit());
    let shared = Arc::new(Shared {
        head: CachePadded::default(),
        tail: CachePadded::default(),
        records: NonNull::from(records.leak()),
    });
    let end = || End {
        shared: shared.clone(),
        records: shared.records.cast(),
        geometry,
    };
    let capacity = capacity.min(count) as u32;
    let producer = Producer {
        end: end(),
        head: 0,
        limit: capacity,
        capacity,
    };
    let consumer = Consumer(end());
    Ok((producer, consumer))
}

/// The end at which requests are posted.
pub(super) struct Producer<T> {
    end: End<T>,
    head: u32,
    /// How far `head` could go when `tail` was last read.
    limit: u32,
    capacity: u32,
}

impl<T: Copy> Producer<T> {
    #[inline(always)]
    fn look_at_tail(&mut self) -> u32 {
        let tail = self.end.shared.tail.load(Ordering::Acquire);
        self.limit = tail.wrapping_add(self.capacity);
        self.limit.wrapping_sub(self.head)
    }

    /// The place for one more request, unless the queue is full.
    #[inline(always)]
    pub(super) fn vacancy(&mut self) -> Option<Vacancy<'_, T>> {
        if self.head == self.limit && self.look_at_tail() == 0 {
            return None;
        }
        Some(Vacancy(self))
    }

    /// The running count of the next request.
    #[inline(always)]
    pub(super) fn head(&self) -> u32 {
        self.head
    }
}

/// A free place at the head.
pub(super) struct Vacancy<'a, T>(&'a mut Producer<T>);

impl<T: Copy> Vacancy<'_, T> {
    /// Its running count.
    #[inline(always)]
    pub(super) fn index(&self) -> u32 {
        self.0.head
    }

    /// Whether no other is free.
    #[inline]
    pub(super) fn is_last(&mut self) -> bool {
        self.0.head.wrapping_add(1) == self.0.limit && self.0.look_at_tail() == 1
    }

    /// Makes the request outstanding. A poll on another CPU may return it at once.
    #[inline(always)]
    pub(super) fn fill(self, record: T) {
        let Producer { end, head, .. } = self.0;
        // SAFETY: the record lies outside `tail..head`, so it is the producer's.
        unsafe { end.record(*head).write(record) };
        *head = head.wrapping_add(1);
        end.shared.head.store(*head, Ordering::Release);
    }
}

/// The end at which requests complete.
pub(super) struct Consumer<T>(End<T>);

impl<T: Copy> Consumer<T> {
    #[inline(always)]
    pub(super) fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    /// The running count of the oldest outstanding request.
    #[inline(always)]
    pub(super) fn tail(&self) -> u32 {
        self.0.shared.tail.load(Ordering::Relaxed)
    }

    /// Offers up to `limit` requests, oldest first, each with its running count and the number
    /// before it. It retires those that `accept` takes, up to the first that it refuses, and returns
    /// how many.
    #[inline(always)]
    pub(super) fn retire(
        &mut self,
        limit: usize,
        mut accept: impl FnMut(u32, usize, T) -> bool,
    ) -> usize {
        let (shared, records, geometry) = (&*self.0.shared, self.0.records, self.0.geometry);
        let mut tail = shared.tail.load(Ordering::Relaxed);
        let outstanding = shared.head.load(Ordering::Acquire).wrapping_sub(tail);
        let (limit, mut count) = (limit.min(outstanding as usize), 0);
        while count < limit {
            // SAFETY: the record lies inside `tail..head`, so it is initialised and ours.
            let record = unsafe { records.add(geometry.wrap(tail) as usize).read() };
            if !accept(tail, count, record) {
                break;
            }
            (tail, count) = (tail.wrapping_add(1), count + 1);
        }
        shared.tail.store(tail, Ordering::Release);
        count
    }

    /// The request that has `skipped` older ones before it, if that many are outstanding.
    #[inline]
    pub(super) fn peek(&self, skipped: u32) -> Option<T> {
        let (head, tail) = (self.0.shared.head.load(Ordering::Acquire), self.tail());
        (skipped < head.wrapping_sub(tail))
            // SAFETY: the record lies inside `tail..head`, so it is initialised and ours.
            .then(|| unsafe { self.0.record(tail.wrapping_add(skipped)).read() })
    }

    /// Retires the oldest request, if `accept` takes its running count.
    #[inline(always)]
    pub(super) fn pop_if(&mut self, accept: impl FnOnce(u32) -> bool) -> Option<T> {
        let shared = &*self.0.shared;
        let tail = shared.tail.load(Ordering::Relaxed);
        if shared.head.load(Ordering::Acquire) == tail || !accept(tail) {
            return None;
        }
        // SAFETY: the record lies inside `tail..head`, so it is initialised and ours.
        let record = unsafe { self.0.record(tail).read() };
        shared.tail.store(tail.wrapping_add(1), Ordering::Release);
        Some(record)
    }

    /// Retires the oldest request.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }

    /// Gives every outstanding request to `give`, oldest first, and counts from 0 again.
    pub(super) fn restart(&mut self, producer: &mut Producer<T>, mut give: impl FnMut(T)) {
        assert!(Arc::ptr_eq(&self.0.shared, &producer.end.shared));
        while let Some(record) = self.pop() {
            give(record);
        }
        (producer.head, producer.limit) = (0, producer.capacity);
        self.0.shared.head.store(0, Ordering::Release);
        self.0.shared.tail.store(0, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(capacity: usize) -> (Producer<u64>, Consumer<u64>) {
        requests(Geometry::covering(4, 16), capacity).unwrap()
    }

    #[test]
    fn it_holds_its_capacity_and_frees_a_place_for_each_retired_request() {
        let (mut producer, mut consumer) = ring(3);
        for id in 0..3 {
            let mut vacancy = producer.vacancy().unwrap();
            assert_eq!(vacancy.is_last(), id == 2);
            vacancy.fill(id);
        }
        assert!(producer.vacancy().is_none());
        assert_eq!((consumer.peek(2), consumer.peek(3)), (Some(2), None));
        assert_eq!(consumer.retire(9, |_, _, id| id < 2), 2);
        assert!(!producer.vacancy().unwrap().is_last());
        assert_eq!((consumer.pop(), consumer.pop()), (Some(2), None));
    }

    #[test]
    fn order_holds_where_the_counts_pass_32_bits() {
        let (mut producer, mut consumer) = ring(4);
        let start = u32::MAX - 5;
        (producer.head, producer.limit) = (start, start);
        producer.end.shared.head.store(start, Ordering::Relaxed);
        producer.end.shared.tail.store(start, Ordering::Relaxed);
        let (mut posted, mut retired) = (0.., Vec::new());
        for _ in 0..3 {
            while let Some(vacancy) = producer.vacancy() {
                vacancy.fill(posted.next().unwrap());
            }
            consumer.retire(9, |_, _, id| {
                retired.push(id);
                true
            });
        }
        assert_eq!(retired, Vec::from_iter(0..12));
    }

    #[test]
    fn a_restart_gives_back_what_is_outstanding() {
        let (mut producer, mut consumer) = ring(4);
        (7..10).for_each(|id| producer.vacancy().unwrap().fill(id));
        consumer.pop();
        let mut returned = Vec::new();
        consumer.restart(&mut producer, |id| returned.push(id));
        assert_eq!(returned, [8, 9]);
        assert_eq!(
            (producer.head(), consumer.tail(), consumer.peek(0)),
            (0, 0, None)
        );
    }
}
