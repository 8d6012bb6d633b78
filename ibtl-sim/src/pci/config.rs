//! Configuration space: a type 0 header and two capabilities, little-endian.

use super::Identity;

const SIZE: usize = 0x100;

const VENDOR: usize = 0x00;
const DEVICE: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const REVISION_AND_CLASS: usize = 0x08;
const CACHE_LINE_AND_LATENCY: usize = 0x0c;
const BARS: usize = 0x10;
const SUBSYSTEM_VENDOR: usize = 0x2c;
const SUBSYSTEM: usize = 0x2e;
const FIRST_CAPABILITY: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;
const INTERRUPT_PIN: usize = 0x3d;

/// Serial bus controller, InfiniBand.
const CLASS: u32 = 0x0c_0600;
const PIN_A: u8 = 1;
const BAR_64_BIT: u64 = 0b0100;
const BAR_PREFETCHABLE: u64 = 0b1000;
const STATUS_INTERRUPT: u8 = 1 << 3;
const STATUS_CAPABILITIES: u8 = 1 << 4;

/// Bits of the command register.
pub(super) mod command {
    pub const MEMORY: u16 = 1 << 1;
    pub const BUS_MASTER: u16 = 1 << 2;
    pub const PARITY_ERRORS: u16 = 1 << 6;
    pub const SYSTEM_ERRORS: u16 = 1 << 8;
    pub const INTX_DISABLE: u16 = 1 << 10;
    pub const WRITABLE: u16 = MEMORY | BUS_MASTER | PARITY_ERRORS | SYSTEM_ERRORS | INTX_DISABLE;
}

mod msix {
    pub const AT: usize = 0x40;
    pub const ID: u8 = 0x11;
    pub const CONTROL: usize = AT + 2;
    pub const TABLE: usize = AT + 4;
    pub const PENDING: usize = AT + 8;
    pub const ENABLE: u16 = 1 << 15;
    pub const MASK_ALL: u16 = 1 << 14;
}

/// Where the capability of the bus stands, past the two words that drivers take for a gateway.
const BUS_CAPABILITY: usize = 0x60;

mod pci_x {
    use super::BUS_CAPABILITY as AT;

    pub const ID: u8 = 0x07;
    pub const COMMAND: usize = AT + 2;
    pub const COMMAND_WRITABLE: u16 = 0x007f;
    pub const STATUS: usize = AT + 4;
    /// 64 bits wide, 133 MHz, reads of up to 4096 bytes.
    pub const STATUS_VALUE: u32 = 1 << 16 | 1 << 17 | 3 << 21;
}

mod express {
    use super::BUS_CAPABILITY as AT;

    pub const ID: u8 = 0x10;
    pub const FLAGS: usize = AT + 2;
    pub const VERSION_2_ENDPOINT: u16 = 2;
    pub const DEVICE_CAPABILITIES: usize = AT + 4;
    /// Payloads of 256 bytes, role-based error reporting.
    pub const DEVICE_CAPABILITIES_VALUE: u32 = 1 | 1 << 15;
    pub const DEVICE_CONTROL: usize = AT + 8;
    pub const READS_OF_512_BYTES: u16 = 2 << 12;
    pub const DEVICE_CONTROL_WRITABLE: u16 = 0x7fff;
    pub const LINK_CAPABILITIES: usize = AT + 0xc;
    pub const LINK_CONTROL: usize = AT + 0x10;
    pub const LINK_CONTROL_WRITABLE: u16 = 0x00cb;
    pub const LINK_STATUS: usize = AT + 0x12;
    /// Eight lanes of 2.5 GT/s.
    pub const LINK: u16 = 8 << 4 | 1;
}

pub(super) struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
}

impl ConfigSpace {
    pub fn new(identity: &Identity) -> Self {
        let mut space = Self {
            bytes: [0; SIZE],
            writable: [0; SIZE],
        };
        space.describe_header(identity);
        space.describe_msix(identity);
        match identity.express {
            true => space.describe_express(),
            false => space.describe_pci_x(),
        }
        space
    }

    fn describe_header(&mut self, identity: &Identity) {
        for (vendor, device) in [(VENDOR, DEVICE), (SUBSYSTEM_VENDOR, SUBSYSTEM)] {
            self.put(vendor, identity.vendor.to_le_bytes());
            self.put(device, identity.device.to_le_bytes());
        }
        self.allow(COMMAND, command::WRITABLE.to_le_bytes());
        self.put(STATUS, [STATUS_CAPABILITIES]);
        let class = CLASS << 8 | u32::from(identity.revision);
        self.put(REVISION_AND_CLASS, class.to_le_bytes());
        self.allow(CACHE_LINE_AND_LATENCY, [0xff; 2]);
        for (index, size) in identity.bars.into_iter().enumerate() {
            if size != 0 {
                // Reading a register may have an effect, and the first BAR has them all.
                let prefetch = if index == 0 { 0 } else { BAR_PREFETCHABLE };
                self.put(BARS + 8 * index, (BAR_64_BIT | prefetch).to_le_bytes());
                self.allow(BARS + 8 * index, size.wrapping_neg().to_le_bytes());
            }
        }
        self.put(FIRST_CAPABILITY, [msix::AT as u8]);
        self.allow(INTERRUPT_LINE, [0xff]);
        self.put(INTERRUPT_PIN, [PIN_A]);
    }

    fn describe_msix(&mut self, identity: &Identity) {
        self.put(msix::AT, [msix::ID, BUS_CAPABILITY as u8]);
        self.put(msix::CONTROL, (identity.msix_vectors - 1).to_le_bytes());
        self.allow(msix::CONTROL, (msix::ENABLE | msix::MASK_ALL).to_le_bytes());
        self.put(msix::TABLE, identity.msix_table.to_le_bytes());
        self.put(msix::PENDING, identity.msix_pba.to_le_bytes());
    }

    fn describe_pci_x(&mut self) {
        use pci_x::*;
        self.put(BUS_CAPABILITY, [ID]);
        self.allow(COMMAND, COMMAND_WRITABLE.to_le_bytes());
        self.put(STATUS, STATUS_VALUE.to_le_bytes());
    }

    fn describe_express(&mut self) {
        use express::*;
        self.put(BUS_CAPABILITY, [ID]);
        self.put(FLAGS, VERSION_2_ENDPOINT.to_le_bytes());
        self.put(DEVICE_CAPABILITIES, DEVICE_CAPABILITIES_VALUE.to_le_bytes());
        self.put(DEVICE_CONTROL, READS_OF_512_BYTES.to_le_bytes());
        self.allow(DEVICE_CONTROL, DEVICE_CONTROL_WRITABLE.to_le_bytes());
        self.put(LINK_CAPABILITIES, LINK.to_le_bytes());
        self.allow(LINK_CONTROL, LINK_CONTROL_WRITABLE.to_le_bytes());
        self.put(LINK_STATUS, LINK.to_le_bytes());
    }

    fn put<const N: usize>(&mut self, offset: usize, value: [u8; N]) {
        self.bytes[offset..][..N].copy_from_slice(&value);
    }

    fn allow<const N: usize>(&mut self, offset: usize, bits: [u8; N]) {
        self.writable[offset..][..N].copy_from_slice(&bits);
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.bytes[offset], self.bytes[offset + 1]])
    }

    /// Extended configuration space reads as zero, which says that it holds no capability.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        for (at, byte) in (offset..).zip(into) {
            *byte = self.bytes.get(at).copied().unwrap_or(0);
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        for (at, byte) in (offset..SIZE).zip(bytes) {
            self.bytes[at] ^= (self.bytes[at] ^ byte) & self.writable[at];
        }
    }

    pub fn command(&self) -> u16 {
        self.word(COMMAND)
    }

    pub fn msix_enabled(&self) -> bool {
        self.word(msix::CONTROL) & msix::ENABLE != 0
    }

    pub fn msix_masked(&self) -> bool {
        self.word(msix::CONTROL) & msix::MASK_ALL != 0
    }

    pub fn interrupt_status(&self) -> bool {
        self.bytes[STATUS] & STATUS_INTERRUPT != 0
    }

    pub fn set_interrupt_status(&mut self, asserted: bool) {
        self.bytes[STATUS] = STATUS_CAPABILITIES | if asserted { STATUS_INTERRUPT } else { 0 };
    }
}
