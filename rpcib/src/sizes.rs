//! The inline sizes that the two ends state when they connect (RFC 8797).

const FORMAT: [u8; 4] = 0xf6ab_0e18_u32.to_be_bytes();
const VERSION: u8 = 1;
/// The one flag says that replies may invalidate a key, which we do not ask for.
const NO_FLAGS: u8 = 0;
const UNIT: usize = 1024;

/// The largest messages that go each way, seen from one end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub send: usize,
    pub receive: usize,
}

impl Sizes {
    /// What holds for a peer that states nothing.
    pub const LEAST: Self = Self {
        send: UNIT,
        receive: UNIT,
    };

    pub fn can_state(size: usize) -> bool {
        size.is_multiple_of(UNIT) && (1..=256).contains(&(size / UNIT))
    }

    /// The private data of an end whose buffers have `size` bytes.
    pub fn state(size: usize) -> [u8; 8] {
        let ([a, b, c, d], code) = (FORMAT, (size / UNIT - 1) as u8);
        [a, b, c, d, VERSION, NO_FLAGS, code, code]
    }

    /// What such an end may use, given its peer's private data. Other layers may have put their own
    /// bytes in front.
    pub fn agree(size: usize, private_data: &[u8]) -> Self {
        let decode = |code: u8| size.min((usize::from(code) + 1) * UNIT);
        let stated = private_data.windows(8).find(|it| it.starts_with(&FORMAT));
        match stated {
            Some(&[.., VERSION, _, sends, receives]) => Self {
                send: decode(receives),
                receive: decode(sends),
            },
            _ => Self::LEAST,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_stated_in_kibibytes_less_one() {
        assert_eq!(Sizes::state(4096), [0xf6, 0xab, 0x0e, 0x18, 1, 0, 3, 3]);
        assert_eq!(Sizes::state(256 * 1024)[6..], [255, 255]);
    }

    #[test]
    fn each_way_takes_the_smaller_size_and_silence_means_the_least() {
        let mut data = [9, 9, 9, 0xf6, 0xab, 0x0e, 0x18, 1, 1, 1, 7, 0];
        assert_eq!(
            Sizes::agree(4096, &data),
            Sizes {
                send: 4096,
                receive: 2048
            }
        );
        assert_eq!(Sizes::agree(4096, &data[..10]), Sizes::LEAST);
        data[7] = 2;
        assert_eq!(Sizes::agree(4096, &data), Sizes::LEAST);
    }
}
