//! PCI configuration space: the command register, capabilities and interrupts.

use ibtl_ci::{Error, Host, Interrupts};
use memoffset::offset_of;

use super::{ALL_ONES, Card};

/// The vendor's id, under the device's.
pub const ID: u16 = 0x00;
/// The command register, under the status register.
pub const COMMAND: u16 = 0x04;
const FIRST_CAPABILITY: u16 = 0x34;
pub(super) const HEADER_SIZE: u16 = 0x40;
/// The lower register of a word. Writing the upper one back would clear its status bits.
pub const LOWER_HALF: u32 = 0xffff;

/// The command bit that makes the BARs answer.
pub const MEMORY_SPACE: u32 = 1 << 1;
pub(super) const BUS_MASTER: u32 = 1 << 2;
pub(super) const INTX_DISABLE: u32 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;

pub(super) const PCI_X: u8 = 0x07;
pub(super) const PCI_EXPRESS: u8 = 0x10;
/// The id of the MSI-X capability.
pub const MSIX: u8 = 0x11;

const MSIX_ENABLE: u32 = 1 << 31;
const MSIX_MASK_ALL: u32 = 1 << 30;
/// The word of the capability that locates the table: an offset over a BAR's number.
const MSIX_TABLE: u16 = 4;
const MSIX_BAR: u32 = 7;

/// One vector of the MSI-X table. Unlike the card's own registers, its words are little-endian.
#[repr(C)]
pub struct MsixEntry {
    address_low: u32,
    address_high: u32,
    /// What the card writes.
    pub data: u32,
    /// Its lowest bit holds the message back.
    pub masked: u32,
}

/// The offset of the capability `id` in the configuration space that `read` reaches.
pub fn find_capability(read: impl Fn(u16) -> u32, id: u8) -> Option<u16> {
    /// More than fit, so that a list that loops ends.
    const MOST: usize = 48;
    const POINTER: u32 = 0xfc;
    /// Each capability that the drivers use has a second word, which must lie below 256 too.
    const LAST: u16 = 0xf8;
    if read(COMMAND) & HAS_CAPABILITIES == 0 {
        return None;
    }
    let first = (read(FIRST_CAPABILITY) & POINTER) as u16;
    core::iter::successors(Some(first), |&at| Some((read(at) >> 8 & POINTER) as u16))
        .take(MOST)
        .take_while(|&at| at >= HEADER_SIZE)
        .find(|&at| at <= LAST && read(at) as u8 == id)
}

/// The BAR of the MSI-X table, and its offset there, from the capability at `capability`.
pub fn msix_table(read: impl Fn(u16) -> u32, capability: u16) -> (u8, u32) {
    let table = read(capability + MSIX_TABLE);
    ((table & MSIX_BAR) as u8, table & !MSIX_BAR)
}

impl<H: Host> Card<H> {
    /// The vendor's and the device's id.
    pub(crate) fn id(&self) -> (u16, u16) {
        let word = self.host.read_config(ID);
        (word as u16, (word >> 16) as u16)
    }

    pub(super) fn change_command(&self, set: u32, clear: u32) {
        let word = self.host.read_config(COMMAND);
        // A card that does not answer must not have those ones written back to it.
        if word != ALL_ONES {
            self.host
                .write_config(COMMAND, word & LOWER_HALF & !clear | set);
        }
    }

    fn msix(&self) -> Option<u16> {
        find_capability(|at| self.host.read_config(at), MSIX)
    }

    /// Lets the card interrupt in the way that the host has chosen, and says whether there is one.
    pub(crate) fn unmask_interrupt(&self) -> Result<bool, Error> {
        match self.host.interrupts() {
            Interrupts::Intx => self.change_command(0, INTX_DISABLE),
            Interrupts::Msix { address, data } => self.enable_msix(address, data)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn enable_msix(&self, address: u64, data: u32) -> Result<(), Error> {
        let capability = self.msix().ok_or(Error::UnusableDevice {
            cause: "the host chose MSI-X, which the card lacks",
        })?;
        let (bar, offset) = msix_table(|at| self.host.read_config(at), capability);
        let entry = self.map(bar, offset.into(), size_of::<MsixEntry>())?;
        let control = self.host.read_config(capability) | MSIX_ENABLE;
        self.host.write_config(capability, control | MSIX_MASK_ALL);
        for (offset, word) in [
            (offset_of!(MsixEntry, address_low), address as u32),
            (offset_of!(MsixEntry, address_high), (address >> 32) as u32),
            (offset_of!(MsixEntry, data), data),
            (offset_of!(MsixEntry, masked), 0),
        ] {
            entry.write(offset, word.swap_bytes());
        }
        // Not every CPU keeps a register write ahead of a configuration write. A read waits for it.
        entry.read(offset_of!(MsixEntry, masked));
        self.host.write_config(capability, control & !MSIX_MASK_ALL);
        Ok(())
    }

    pub(crate) fn mask_interrupts(&self) {
        self.change_command(INTX_DISABLE, 0);
        if let Some(capability) = self.msix() {
            let control = self.host.read_config(capability);
            self.host.write_config(capability, control & !MSIX_ENABLE);
        }
        // A pin that cannot be masked has to be lowered until the card is closed or reset.
        if self.family.masks_intx || self.host.interrupts() != Interrupts::Intx {
            self.silence_handlers();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_list_is_followed_and_a_loop_in_it_ends() {
        let read = |at| match at {
            COMMAND => HAS_CAPABILITIES,
            FIRST_CAPABILITY => 0x40,
            0x40 => 0x6001,
            _ => 0x4011,
        };
        assert_eq!(find_capability(read, MSIX), Some(0x60));
        assert_eq!(find_capability(read, PCI_X), None);
    }

    #[test]
    fn a_capability_that_would_end_past_configuration_space_is_not_found() {
        let read = |at| match at {
            COMMAND => HAS_CAPABILITIES,
            FIRST_CAPABILITY => 0xfc,
            _ => 0x0011,
        };
        assert_eq!(find_capability(read, MSIX), None);
    }
}
