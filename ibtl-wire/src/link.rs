//! The properties of a link or a path.

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1024 bytes.
    Bytes1024,
    /// 2048 bytes.
    Bytes2048,
    /// 4096 bytes.
    Bytes4096,
}

impl Mtu {
    /// From the code that management datagrams and adapters use.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Bytes256,
            2 => Self::Bytes512,
            3 => Self::Bytes1024,
            4 => Self::Bytes2048,
            5 => Self::Bytes4096,
            _ => return None,
        })
    }

    /// The code that management datagrams and adapters use.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size.
    pub const fn bytes(self) -> usize {
        128 << self.code()
    }
}

/// A port's logical state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PortState {
    /// No link.
    Down = 1,
    /// A link that carries only subnet management.
    Init,
    /// Configured: it receives data, but sends none.
    Armed,
    /// It carries everything.
    Active,
}

impl PortState {
    /// From the code in PortInfo.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Down,
            2 => Self::Init,
            3 => Self::Armed,
            4 => Self::Active,
            _ => return None,
        })
    }

    /// The code in PortInfo.
    pub const fn code(self) -> u8 {
        self as u8
    }
}

/// One of the sixteen classes of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceLevel(u8);

impl ServiceLevel {
    /// Takes the low 4 bits of `value`.
    #[inline]
    pub const fn new(value: u8) -> Self {
        Self(value & 0xf)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u8 {
        self.0
    }
}
