//! Taking the card, resetting it, and giving it back.

use core::time::Duration;

use ibtl_ci::sync::sleep;
use ibtl_ci::{Error, Host};

use super::config::{
    BUS_MASTER, COMMAND, HEADER_SIZE, ID, INTX_DISABLE, LOWER_HALF, MEMORY_SPACE, PCI_EXPRESS,
    PCI_X, find_capability,
};
use super::{ALL_ONES, Card, OWNED, Registers, VANISHED};
use crate::hw::pci::{REGISTER_BAR, RESET, RESET_VALUE};

/// How long the chip must be left alone after a reset, and after its ownership is given up.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a flash update may hold the reset off, and how long the chip may then take to answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// The words of capabilities that a reset clears: a capability, an offset in it, the bits to keep.
type Controls = [(u8, u16, u32)];
/// PCI-X's command; PCI Express's device control and link control.
const FUNCTION_CONTROLS: &Controls = &[
    (PCI_X, 0x00, u32::MAX),
    (PCI_EXPRESS, 0x08, LOWER_HALF),
    (PCI_EXPRESS, 0x10, LOWER_HALF),
];
/// The upstream and the downstream split transaction controls.
const BRIDGE_CONTROLS: &Controls = &[(PCI_X, 0x08, u32::MAX), (PCI_X, 0x0c, u32::MAX)];

/// The configuration words to write after a reset, in order.
struct SavedConfig(alloc::vec::Vec<(u16, u32)>);

impl SavedConfig {
    fn read(read: impl Fn(u16) -> u32, controls: &Controls) -> Self {
        let controls = controls.iter().filter_map(|&(id, offset, mask)| {
            let at = find_capability(&read, id)? + offset;
            (at <= u8::MAX.into()).then_some((at, mask))
        });
        let header = (COMMAND + 4..HEADER_SIZE).step_by(4);
        // The command register goes last, because it turns on what the others describe.
        let words = (controls.chain(header.map(|at| (at, u32::MAX))))
            .chain([(COMMAND, LOWER_HALF)])
            .map(|(at, mask)| (at, read(at) & mask));
        Self(words.collect())
    }

    fn write(&self, write: impl Fn(u16, u32)) {
        self.0.iter().for_each(|&(at, word)| write(at, word));
    }
}

/// The right to drive and to reset a card. Its registers are mapped ahead, so that stopping the card
/// cannot fail for want of a mapping.
pub(crate) struct Claim<H> {
    reset: Registers<H>,
    reset_semaphore: Option<Registers<H>>,
    owner_semaphore: Option<Registers<H>>,
}

impl<H: Host> Card<H> {
    /// Takes the card, unless another driver has it.
    pub(crate) fn claim(&self) -> Result<Claim<H>, Error> {
        let word = |offset: usize| self.map(REGISTER_BAR, offset as u64, size_of::<u32>());
        let claim = Claim {
            reset: word(RESET)?,
            reset_semaphore: self.family.reset_semaphore.map(word).transpose()?,
            owner_semaphore: self.family.owner_semaphore.map(word).transpose()?,
        };
        self.change_command(MEMORY_SPACE, 0);
        let cause = match claim.owner_semaphore.as_ref().map(|owner| owner.read(0)) {
            None | Some(0) => return Ok(claim),
            Some(ALL_ONES) => "its registers read as all ones, so nothing answers there",
            Some(_) => OWNED,
        };
        Err(Error::UnusableDevice { cause })
    }

    /// Resets the card, and lets it reach memory but not interrupt.
    pub(crate) fn start(&self, claim: &Claim<H>) -> Result<(), Error> {
        self.reset(claim)?;
        self.change_command(BUS_MASTER | INTX_DISABLE, 0);
        Ok(())
    }

    /// Ends all DMA, by a reset unless the firmware is `closed`, and gives the card up.
    pub(crate) fn stop(&self, claim: &Claim<H>, closed: bool) -> Result<(), Error> {
        if !closed {
            // That is no proof that DMA has ended, but it is the best that is left to do.
            (self.reset(claim)).inspect_err(|_| self.change_command(0, BUS_MASTER))?;
        }
        self.release(claim);
        Ok(())
    }

    /// Gives up a card that holds none of our memory.
    pub(crate) fn release(&self, claim: &Claim<H>) {
        self.silence_handlers();
        self.change_command(0, BUS_MASTER);
        self.set_stopped();
        if let Some(owner) = &claim.owner_semaphore {
            owner.write(0, 0);
            sleep(self.host(), SETTLE);
        }
    }

    fn reset(&self, claim: &Claim<H>) -> Result<(), Error> {
        let host = self.host();
        let read_function = |at| host.read_config(at);
        let read_bridge = |at| host.read_bridge_config(at).unwrap_or(ALL_ONES);
        if read_function(ID) == ALL_ONES {
            return Err(Error::AdapterFailed { cause: VANISHED });
        }
        let function = SavedConfig::read(read_function, FUNCTION_CONTROLS);
        let bridge_id = Some((read_bridge(ID) >> 16) as u16);
        let bridge = (bridge_id == self.family.own_bridge)
            .then(|| SavedConfig::read(read_bridge, BRIDGE_CONTROLS));

        if let Some(semaphore) = &claim.reset_semaphore {
            self.wait_for("the reset semaphore", || semaphore.read(0) == 0)?;
        }
        // Handlers reach only a card that has run.
        let has_handlers = self.is_stopping();
        if has_handlers {
            self.hush_handlers();
        }
        claim.reset.write(0, RESET_VALUE);
        if has_handlers {
            self.silence_handlers();
        }
        sleep(host, SETTLE);

        if let Some(bridge) = bridge {
            self.wait_for("the bridge's reset", || read_bridge(ID) != ALL_ONES)?;
            bridge.write(|at, word| host.write_bridge_config(at, word));
        }
        // A function that is not ready gives all ones, or the vendor id 1 to ask for a retry.
        self.wait_for("the card's reset", || {
            self.family.vendors.contains(&self.id().0)
        })?;
        function.write(|at, word| host.write_config(at, word));
        Ok(())
    }

    fn wait_for(&self, what: &'static str, done: impl Fn() -> bool) -> Result<(), Error> {
        self.poll(PATIENCE, || Ok(done().then_some(())))?
            .ok_or(Error::TimedOut { what })
    }
}
