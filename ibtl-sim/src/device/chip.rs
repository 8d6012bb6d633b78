//! The adapters that there are models of.

use std::fmt;

/// A kind of adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// ConnectX.
    Hermon,
    /// InfiniHost: the MT23108 on PCI-X, with its own memory hidden.
    Tavor,
    /// InfiniHost III Ex acting as Tavor, for the same driver: the MT25208 on PCI Express, with its
    /// own memory behind a BAR.
    Arbel,
}

impl Chip {
    /// One chip for each driver.
    pub const ONE_PER_DRIVER: &[Self] = &[Self::Hermon, Self::Tavor];
    /// Every chip that has a model.
    pub const ALL: &[Self] = &[Self::Hermon, Self::Tavor, Self::Arbel];

    /// The chip that has this PCI device ID.
    pub(crate) fn with_device_id(id: u16) -> Option<Self> {
        match id {
            hermon_driver::hw::pci::DEVICE_CONNECTX3 => Some(Self::Hermon),
            tavor_driver::hw::pci::DEVICE_TAVOR => Some(Self::Tavor),
            tavor_driver::hw::pci::DEVICE_ARBEL_AS_TAVOR => Some(Self::Arbel),
            _ => None,
        }
    }

    /// Its name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hermon => "hermon",
            Self::Tavor => "tavor",
            Self::Arbel => "arbel",
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
