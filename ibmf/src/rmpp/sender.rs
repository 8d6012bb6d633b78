//! Cutting a message into segments, a window at a time.

use ibtl_wire::mad::{Mad, RmppStatus, RmppType};

use super::{Ack, class_header_len};
use crate::Message;

/// How often in a row a window is sent again before the receiver is given up.
const MAX_SILENCES: u8 = 6;

/// A sender's place in a message that its caller keeps. Segments count from 1.
#[derive(Debug)]
pub(crate) struct Sender {
    segments: u32,
    acked: u32,
    next: u32,
    window: u32,
    silences: u8,
}

impl Sender {
    /// `window` is 1, unless the receiver has already granted more.
    pub fn new(message: &Message, window: u32) -> Self {
        let segments = message.data().len().div_ceil(message.mad().data().len());
        Self {
            segments: segments.max(1) as u32,
            acked: 0,
            next: 1,
            window: window.max(1),
            silences: 0,
        }
    }

    pub fn has_segment(&self) -> bool {
        self.next <= self.window.min(self.segments)
    }

    pub fn is_done(&self) -> bool {
        self.acked == self.segments
    }

    /// The timeouts since the latest progress.
    pub fn silences(&self) -> u8 {
        self.silences
    }

    pub fn next_segment(&mut self, message: &Message) -> Option<Mad> {
        if !self.has_segment() {
            return None;
        }
        let number = self.next;
        self.next += 1;
        let mut mad = message.mad().to_rmpp(RmppType::DATA);
        let mut pieces = message.data().chunks(mad.data().len());
        let piece = pieces.nth(number as usize - 1).unwrap_or_default();
        mad.data_mut()[..piece.len()].copy_from_slice(piece);

        let (first, last) = (number == 1, number == self.segments);
        let header = class_header_len(&mad);
        let length = match (first, last) {
            (_, true) => header + piece.len(),
            (true, _) => header * self.segments as usize + message.data().len(),
            _ => 0,
        };
        mad.set_segment(number)
            .set_first_segment(first)
            .set_last_segment(last)
            .set_payload_length(length as u32);
        Some(mad)
    }

    /// Returns whether the ACK says anything new.
    pub fn on_ack(&mut self, ack: Ack) -> Result<bool, RmppStatus> {
        if ack.segment > self.window.min(self.segments) {
            return Err(RmppStatus::SEGMENT_TOO_BIG);
        }
        // An ACK that another has overtaken takes nothing back.
        let is_news = ack.segment > self.acked || ack.window > self.window;
        if ack.segment > self.acked {
            self.acked = ack.segment;
            self.next = self.next.max(ack.segment + 1);
            self.silences = 0;
        }
        self.window = self.window.max(ack.window);
        Ok(is_news)
    }

    /// Goes back to the first segment that has no ACK. If the window is shut, it goes back one
    /// more, because only a repeat draws the ACK that may have opened it.
    pub fn on_silence(&mut self) -> Result<(), RmppStatus> {
        if self.silences == MAX_SILENCES {
            return Err(RmppStatus::TOO_MANY_RETRIES);
        }
        self.silences += 1;
        self.next = (self.acked + 1).min(self.window);
        Ok(())
    }
}
