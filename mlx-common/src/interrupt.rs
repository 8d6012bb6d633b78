//! Lowering the card's interrupt pin.

use ibtl_ci::{Error, Host};

use crate::card::Registers;
use crate::firmware::Firmware;
use crate::hw::command::Opcode;
use crate::hw::query_adapter;

/// The 64-bit register that lowers INTx, and the bit in it that the board has wired to that pin.
pub struct IntxClear<H> {
    register: Registers<H>,
    pin: u32,
}

impl<H: Host> IntxClear<H> {
    /// Control: maps the register at `offset` in `bar`, and asks the firmware for the bit.
    pub fn new(firmware: &Firmware<H>, bar: u8, offset: u64) -> Result<Self, Error> {
        let about = firmware.query::<{ query_adapter::SIZE }>(Opcode::QueryAdapter, 0)?;
        Ok(Self {
            register: firmware.card().map(bar, offset, size_of::<u64>())?,
            pin: query_adapter::INTA_PIN.get(&about),
        })
    }

    /// The bit's number.
    pub fn pin(&self) -> u32 {
        self.pin
    }

    /// Lowers the pin. It takes no lock.
    pub fn clear(&self) {
        // The register is big-endian, so its low half comes second.
        let half = usize::from(self.pin < u32::BITS) * size_of::<u32>();
        self.register.write(half, 1 << (self.pin % u32::BITS));
    }
}
