//! The extended header of a response, and the codes within it.

use core::time::Duration;

/// The acknowledge extended header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aeth {
    /// The responder's verdict.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, modulo 2^24.
    pub msn: u32,
}

impl Aeth {
    const MSN_MASK: u32 = 0xff_ffff;

    pub(super) const fn decode(word: u32) -> Self {
        Self {
            syndrome: Syndrome::from_code((word >> 24) as u8),
            msn: word & Self::MSN_MASK,
        }
    }

    pub(super) const fn encode(self) -> u32 {
        (self.syndrome.code() as u32) << 24 | self.msn & Self::MSN_MASK
    }
}

/// What a response says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Syndrome {
    /// It was accepted.
    Ack(Credits),
    /// No receive was posted: try again after this time.
    ReceiverNotReady(RnrTimer),
    /// It was refused.
    Nak(Nak),
    /// A code with no meaning on these transports.
    Reserved(u8),
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nak {
    /// An earlier packet is missing.
    Sequence = 0x60,
    /// The request is malformed, or exceeds what the connection allows.
    InvalidRequest,
    /// Its key, range or rights are wrong.
    RemoteAccess,
    /// The responder itself failed.
    RemoteOperation,
}

const VALUE_MASK: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;

impl Syndrome {
    /// From the byte on the wire.
    pub const fn from_code(code: u8) -> Self {
        match code {
            ..RNR_NAK => Self::Ack(Credits(code)),
            RNR_NAK..0x40 => Self::ReceiverNotReady(RnrTimer::from_code(code)),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => Self::Reserved(code),
        }
    }

    /// The byte on the wire.
    pub const fn code(self) -> u8 {
        match self {
            Self::Ack(Credits(code)) | Self::Reserved(code) => code,
            Self::ReceiverNotReady(timer) => RNR_NAK | timer.0,
            Self::Nak(nak) => nak as u8,
        }
    }
}

/// The scale of credits and RNR delays: 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
const fn half_octaves(code: u8) -> u32 {
    match code {
        0 | 1 => code as u32,
        _ => (2 + code as u32 % 2) << (code / 2 - 1),
    }
}

/// How many receives a responder has posted, on a logarithmic scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credits(u8);

impl Credits {
    /// The responder does not count, as with a shared receive queue.
    pub const UNLIMITED: Self = Self(VALUE_MASK);

    /// The largest step of the scale that `receives` reaches.
    pub fn at_most(receives: u32) -> Self {
        let reached = (1..VALUE_MASK).take_while(|&code| half_octaves(code) <= receives);
        Self(reached.last().unwrap_or(0))
    }

    /// The number of receives, if the responder counts them.
    pub const fn count(self) -> Option<u32> {
        match self.0 {
            VALUE_MASK => None,
            code => Some(half_octaves(code)),
        }
    }
}

/// How long a requester waits after "receiver not ready": 10 µs (code 1) to 655.36 ms (code 0).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Takes the low 5 bits of `code`.
    pub const fn from_code(code: u8) -> Self {
        Self(code & VALUE_MASK)
    }

    /// The code on the wire and in adapters.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The shortest wait of at least `time`, or the longest there is.
    pub fn at_least(time: Duration) -> Self {
        (1..=VALUE_MASK)
            .map(Self)
            .find(|timer| timer.duration() >= time)
            .unwrap_or(Self(0))
    }

    /// The time that it stands for.
    pub const fn duration(self) -> Duration {
        let step = if self.0 == 0 { 32 } else { self.0 };
        Duration::from_micros(10 * half_octaves(step) as u64)
    }
}

impl Default for RnrTimer {
    /// 640 µs.
    fn default() -> Self {
        Self(12)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_stand_for_the_standard_delays() {
        let micros = [0, 1, 2, 3, 5, 12, 13, 20, 31]
            .map(|code| RnrTimer::from_code(code).duration().as_micros());
        assert_eq!(micros, [655_360, 10, 20, 30, 60, 640, 960, 10_240, 491_520]);
        let codes = micros.map(|it| RnrTimer::at_least(Duration::from_micros(it as u64)).code());
        assert_eq!(codes, [0, 1, 2, 3, 5, 12, 13, 20, 31]);
    }

    #[test]
    fn credits_round_down_to_the_standard_scale() {
        let coded = [0, 1, 5, 6, 100, 32_767, u32::MAX].map(Credits::at_most);
        assert_eq!(
            coded.map(|credits| credits.0),
            [0, 1, 4, 5, 0xd, 0x1d, 0x1e]
        );
        assert_eq!(
            coded.map(Credits::count),
            [0, 1, 4, 6, 96, 24_576, 32_768].map(Some)
        );
    }

    #[test]
    fn every_syndrome_is_written_back_as_it_was_read() {
        assert!((0..=u8::MAX).all(|code| Syndrome::from_code(code).code() == code));
    }
}
