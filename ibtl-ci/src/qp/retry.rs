//! The timers and counts that govern retransmission.

use core::time::Duration;

/// How long a requester waits for an acknowledgement: 4.096 µs times a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckTimeout(u8);

impl AckTimeout {
    /// It waits for ever.
    pub const NEVER: Self = Self(0);

    /// From the low 5 bits of `code`, the exponent.
    pub const fn from_code(code: u8) -> Self {
        Self(code & 31)
    }

    /// The exponent, or 0 for [`NEVER`](Self::NEVER).
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The shortest timeout of at least `time`, or the longest there is.
    pub fn at_least(time: Duration) -> Self {
        let mut timeouts = (1..=31).map(Self);
        timeouts
            .find(|timeout| timeout.duration() >= Some(time))
            .unwrap_or(Self(31))
    }

    /// The time, unless it is [`NEVER`](Self::NEVER).
    pub const fn duration(self) -> Option<Duration> {
        match self.0 {
            0 => None,
            exponent => Some(Duration::from_nanos(4096 << exponent)),
        }
    }
}

impl Default for AckTimeout {
    /// 67 ms.
    fn default() -> Self {
        Self(14)
    }
}

/// How often a requester tries again after "receiver not ready".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RnrRetry {
    /// At most this often, from 0 to 6. Then the request fails.
    Times(u8),
    /// Until the peer posts a receive, or the queue pair is flushed.
    Forever,
}

impl RnrRetry {
    /// From the low 3 bits of `code`.
    pub const fn from_code(code: u8) -> Self {
        match code & 7 {
            7 => Self::Forever,
            times => Self::Times(times),
        }
    }

    /// The 3-bit code.
    pub const fn code(self) -> u8 {
        match self {
            Self::Times(times @ 0..=6) => times,
            Self::Times(_) => 6,
            Self::Forever => 7,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_timeout_is_rounded_up_and_never_to_never() {
        assert_eq!(AckTimeout::at_least(Duration::ZERO).code(), 1);
        assert_eq!(AckTimeout::at_least(Duration::from_millis(67)).code(), 14);
        assert_eq!(AckTimeout::at_least(Duration::from_millis(68)).code(), 15);
        assert_eq!(AckTimeout::at_least(Duration::MAX).code(), 31);
    }
}
