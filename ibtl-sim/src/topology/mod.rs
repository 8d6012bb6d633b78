//! A subnet's nodes and cables, from the output of `ibnetdiscover`.

mod draft;
mod line;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::str::FromStr;

use crate::device::{Chip, Label};
use draft::Draft;

/// The nodes and cables of a subnet, from what `ibnetdiscover` prints by default or with `-p`.
/// [`TestbedBuilder::build_topology`](crate::TestbedBuilder::build_topology) brings it up.
///
/// ```
/// let topology: ibtl_sim::Topology = "
///     CA 1 1 0x11 4x SDR - SW 3 1 0x30 ( 'one' - 'between' )
///     CA 2 1 0x21 4x SDR - SW 3 2 0x30 ( 'other' - 'between' )".parse()?;
/// let testbed = ibtl_sim::Testbed::builder().build_topology(&topology)?;
/// assert_eq!(testbed.node(1).gid(1).guid().get(), 0x21);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub(crate) devices: Vec<(Kind, Label)>,
    pub(crate) cables: Vec<[End; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Adapter(Chip),
    Switch { ports: u8 },
}

/// A port, by the index of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct End {
    pub device: usize,
    pub port: u8,
}

/// Why a [`Topology`] cannot be read. Lines count from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum TopologyError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("it has no adapter with a cable")]
    NoAdapter,
}

impl Topology {
    /// The most bytes of text.
    pub const MAX_BYTES: usize = 16 << 20;
    /// The most adapters.
    pub const MAX_ADAPTERS: usize = 1024;
    /// The most switches.
    pub const MAX_SWITCHES: usize = 512;

    /// Reads one, and stops at the first byte past the limit.
    pub fn read(reader: impl Read) -> Result<Self, TopologyError> {
        let mut bytes = Vec::new();
        reader
            .take(Self::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        String::from_utf8_lossy(&bytes).parse()
    }
}

impl FromStr for Topology {
    type Err = TopologyError;

    fn from_str(text: &str) -> Result<Self, TopologyError> {
        let (mut draft, mut bytes) = (Draft::default(), 0);
        for (line, text) in (1..).zip(text.split_inclusive('\n')) {
            bytes += text.len();
            let parsed = match bytes <= Self::MAX_BYTES {
                // Files that were joined have a byte-order mark at each seam.
                true => line::parse(text.trim_start_matches('\u{feff}').trim()),
                false => Err(format!(
                    "the text goes on past {} MiB",
                    Self::MAX_BYTES >> 20
                )),
            };
            let added = parsed.and_then(|parsed| draft.add(line, parsed));
            added.map_err(|cause| TopologyError::Line { line, cause })?;
        }
        draft.finish()
    }
}
