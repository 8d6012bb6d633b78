//! The event queue, whose entries are handed back to the card one by one, and the cause register.

use alloc::boxed::Box;

use ibtl_ci::{Error, Host, Interrupts};
use mlx_common::card::Registers;
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::{Command, EventQueue, EventRing, Firmware};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::eqe::{self, EventType};
use mlx_common::interrupt::IntxClear;

use crate::hw::doorbell::eq as doorbell;
use crate::hw::eq;
use crate::hw::pci::{self, PAGE_SIZE, REGISTER_BAR, UAR_BAR};

/// The EQs whose bits lie in the low half of the cause register, as a power of two.
pub const LOG_MAX_EQS: u32 = 5;
const LOW_HALF: usize = size_of::<u32>();

/// Where the event queue stands, and how it interrupts.
pub struct Events<H> {
    eqn: u32,
    /// The UAR page of its doorbell. No queue shares it, so its two halves stay together.
    uar: u32,
    pd: u32,
    intx: IntxClear<H>,
    cause: Registers<H>,
    clear_cause: Registers<H>,
}

struct Ring<H: Host> {
    queue: EventQueue<H>,
    eqn: u32,
    page: Registers<H>,
}

impl<H: Host> Events<H> {
    /// Control: maps the interrupt registers.
    pub fn new(firmware: &Firmware<H>, eqn: u32, uar: u32, pd: u32) -> Result<Self, Error> {
        let low_half =
            |offset| (firmware.card()).map(REGISTER_BAR, (offset + LOW_HALF) as u64, LOW_HALF);
        Ok(Self {
            intx: IntxClear::new(firmware, REGISTER_BAR, pci::CLEAR_INTERRUPT as u64)?,
            cause: low_half(pci::EVENT_CAUSE)?,
            clear_cause: low_half(pci::CLEAR_EVENT_CAUSE)?,
            eqn,
            uar,
            pd,
        })
    }

    /// Control: hands the queue to the card.
    pub fn open(
        &self,
        firmware: &Firmware<H>,
        buffer: &QueueBuffer<H>,
        queue: EventQueue<H>,
    ) -> Result<Box<dyn EventRing>, Error> {
        let card = firmware.card();
        let page = card.map(UAR_BAR, u64::from(self.uar) * PAGE_SIZE as u64, PAGE_SIZE)?;
        (0..queue.entries()).for_each(|index| queue.set_owner(index));
        let interrupt = match card.host().interrupts() {
            Interrupts::Msix { .. } => eq::MSIX,
            _ => self.intx.pin(),
        };
        let mut context = [0; eq::SIZE];
        eq::TRANSLATE.set(&mut context, true);
        for (field, value) in [
            (eq::OWNER, eq::OWNER_HARDWARE),
            (eq::STATE, eq::STATE_FIRED),
            (eq::LOG_ENTRIES, queue.entries().ilog2()),
            (eq::UAR, self.uar),
            (eq::PD, self.pd),
            (eq::INTERRUPT, interrupt),
            (eq::LKEY, buffer.lkey()),
        ] {
            field.set(&mut context, value);
        }
        let eqn = self.eqn;
        firmware.run(Command::new(Opcode::Sw2HwEq).modifier(eqn).input(&context))?;
        Ok(Box::new(Ring { queue, eqn, page }))
    }

    /// Lowers INTx, and says whether the card had raised it.
    pub fn acknowledge(&self) -> bool {
        self.intx.clear();
        let cause = self.cause.read(0);
        if cause != 0 {
            self.clear_cause.write(0, cause);
        }
        cause != 0
    }
}

impl<H: Host> Ring<H> {
    fn ring(&self, command: u32, parameter: u32) {
        let mut bytes = [0; doorbell::SIZE];
        doorbell::COMMAND.set(&mut bytes, command);
        doorbell::EQN.set(&mut bytes, self.eqn);
        doorbell::PARAMETER.set(&mut bytes, parameter);
        self.page.ring64(doorbell::OFFSET, bytes);
    }
}

impl<H: Host> EventRing for Ring<H> {
    fn pop(&mut self) -> Option<[u8; eqe::SIZE]> {
        let index = self.queue.consumed();
        let entry = self.queue.take_if(false)?;
        self.queue.set_owner(index);
        if eqe::TYPE.get(&entry) == EventType::Completion.code().into() {
            // Until this, the card ignores the CQ's next arming.
            self.ring(doorbell::DISARM_CQ, eqe::NUMBER.get(&entry));
        }
        Some(entry)
    }

    fn publish(&mut self) {
        let consumer = self.queue.consumed() % self.queue.entries();
        self.ring(doorbell::SET_CONSUMER, consumer);
    }

    fn arm(&mut self) {
        self.ring(doorbell::ARM, 0);
    }
}
