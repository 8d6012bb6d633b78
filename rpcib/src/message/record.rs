//! Record marking: how messages are kept apart in a byte stream (RFC 5531 11).

use alloc::vec::Vec;

use arrayvec::ArrayVec;

use crate::xdr::Error;

const LAST_FRAGMENT: u32 = 1 << 31;

/// The four bytes to send before a message of `len` bytes, which is less than 2 GiB.
pub fn record_mark(len: usize) -> Result<[u8; 4], Error> {
    let len = Error::check_len(len, !LAST_FRAGMENT as usize)?;
    Ok((len as u32 | LAST_FRAGMENT).to_be_bytes())
}

/// Gathers the messages of a byte stream.
#[derive(Debug)]
pub struct RecordReader {
    limit: usize,
    message: Vec<u8>,
    mark: ArrayVec<u8, 4>,
    /// Where in the message the present fragment begins.
    start: usize,
    is_whole: bool,
}

impl RecordReader {
    /// For messages of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            message: Vec::new(),
            mark: ArrayVec::new(),
            start: 0,
            is_whole: false,
        }
    }

    /// Takes bytes off the front of `input` until it has a message or they run out. An error is
    /// final: close the stream.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, Error> {
        if core::mem::take(&mut self.is_whole) {
            self.message.clear();
            self.start = 0;
        }
        let mut take = |most: usize| input.split_off(..most.min(input.len())).unwrap_or_default();
        while !self.is_whole {
            self.mark
                .extend(take(self.mark.remaining_capacity()).iter().copied());
            let Some(mark) = self.mark.as_array().copied().map(u32::from_be_bytes) else {
                return Ok(None);
            };
            let end = self.start.saturating_add((mark & !LAST_FRAGMENT) as usize);
            Error::check_len(end, self.limit)?;
            self.message
                .extend_from_slice(take(end - self.message.len()));
            if self.message.len() < end {
                return Ok(None);
            }
            self.mark.clear();
            (self.start, self.is_whole) = (end, mark & LAST_FRAGMENT != 0);
        }
        Ok(Some(&self.message))
    }
}
