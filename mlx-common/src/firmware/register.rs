//! The protocol of the command register (HCR).

use ibtl_ci::{Error, Host};

use super::command::{Command, Outcome};
use crate::card::{ALL_ONES, Card, Registers, VANISHED};
use crate::hw::hcr;
use crate::hw::pci::REGISTER_BAR;

const CONTROL: usize = hcr::GO.offset();

/// What the register is told beside the command itself.
pub(super) struct Envelope {
    /// The bus address of the input mailbox.
    pub input: u64,
    /// The bus address of the output mailbox.
    pub output: u64,
    /// The token of the completion event, or `None` for a polled command.
    pub token: Option<u16>,
}

pub(super) struct CommandRegister<H> {
    registers: Registers<H>,
    /// The toggle bit last written, on a chip that has one.
    toggle: Option<bool>,
}

impl<H: Host> CommandRegister<H> {
    /// The register of a card that has just been reset.
    pub fn new(card: &Card<H>) -> Result<Self, Error> {
        Ok(Self {
            registers: card.map(REGISTER_BAR, hcr::BASE as u64, hcr::SIZE)?,
            toggle: card.family().has_toggle.then_some(false),
        })
    }

    /// The status in the register, if the firmware has let go of it.
    pub fn status(&self, card: &Card<H>) -> Result<Option<u8>, Error> {
        let control = self.registers.read(CONTROL);
        if control == ALL_ONES {
            return Err(card.fail(VANISHED));
        }
        // A read may overtake the last write, and see the go bit of the command before it.
        let stale = (self.toggle).is_some_and(|toggle| toggle != hcr::TOGGLE.extract(control));
        let busy = stale || hcr::GO.extract(control);
        Ok((!busy).then_some(hcr::STATUS.extract(control) as u8))
    }

    /// How the polled command ended, if it has.
    pub fn outcome(&self, card: &Card<H>) -> Result<Option<Outcome>, Error> {
        let half = |offset| u64::from(self.registers.read(hcr::OUTPUT.offset() + offset));
        Ok(self.status(card)?.map(|status| Outcome {
            status,
            value: half(0) << 32 | half(size_of::<u32>()),
        }))
    }

    /// Starts a command. The register must be free.
    pub fn post(&mut self, host: &H, command: &Command<'_>, envelope: &Envelope) {
        self.toggle = self.toggle.map(|toggle| !toggle);
        let mut image = [0; hcr::SIZE];
        let input = command.input.map_or(command.value, |_| envelope.input);
        hcr::INPUT.set(&mut image, input);
        hcr::INPUT_MODIFIER.set(&mut image, command.modifier);
        if command.output.is_some() {
            hcr::OUTPUT.set(&mut image, envelope.output);
        }
        hcr::TOKEN.set(&mut image, envelope.token.unwrap_or(u16::MAX).into());
        hcr::EVENT.set(&mut image, envelope.token.is_some());
        hcr::TOGGLE.set(&mut image, self.toggle == Some(true));
        hcr::OPCODE_MODIFIER.set(&mut image, command.variant.into());
        hcr::OPCODE.set(&mut image, command.opcode.code().into());
        hcr::GO.set(&mut image, true);

        for (index, &word) in image.as_chunks().0.iter().enumerate() {
            let offset = index * word.len();
            if offset == CONTROL {
                // The mailbox, the MTTs and the other words must be there before the go bit is.
                host.doorbell_barrier();
            }
            self.registers.write(offset, u32::from_be_bytes(word));
        }
        host.doorbell_barrier();
    }
}
