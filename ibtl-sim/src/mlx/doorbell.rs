//! Doorbells of 64 bits, which a 32-bit host rings in two stores.

use std::collections::BTreeMap;

use super::board::{Board, PAGE};
use super::rule::Rule;

const HALF: usize = size_of::<u32>();

/// The high halves that await their low ones, one for each UAR page at most.
#[derive(Default)]
pub(crate) struct DoorbellLatch(BTreeMap<u64, (u64, [u8; HALF])>);

impl DoorbellLatch {
    /// Takes a store to either half of the doorbell, by its offset in the BAR. Gives the whole
    /// doorbell once it is there.
    pub fn store(
        &mut self,
        board: &mut Board,
        offset: u64,
        bytes: &[u8],
    ) -> Option<[u8; 2 * HALF]> {
        let is_high = offset.is_multiple_of(2 * HALF as u64);
        if is_high {
            self.interrupt(board, offset);
        }
        match (is_high, <[u8; HALF]>::try_from(bytes)) {
            (true, Ok(high)) => _ = self.0.insert(offset / PAGE, (offset, high)),
            (true, Err(_)) if bytes.len() == 2 * HALF => return bytes.try_into().ok(),
            (false, Ok(low)) => match self.0.remove(&(offset / PAGE)) {
                Some((first, high)) if first + HALF as u64 == offset => {
                    return [high, low].as_flattened().try_into().ok();
                }
                _ => board.report(Rule::Doorbell, "a low half without its high half"),
            },
            _ => board.report(
                Rule::Doorbell,
                format_args!("a store of {} bytes", bytes.len()),
            ),
        }
        None
    }

    /// Notes a store to another doorbell, which must not come between two halves on its page.
    pub fn interrupt(&mut self, board: &mut Board, offset: u64) {
        if self.0.remove(&(offset / PAGE)).is_some() {
            board.report(Rule::Doorbell, "another doorbell comes between two halves");
        }
    }
}
