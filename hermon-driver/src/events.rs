//! The event queue, whose entries say by their lap whether they are new.

use alloc::boxed::Box;

use ibtl_ci::{Error, Host};
use mlx_common::card::Registers;
use mlx_common::device::QueueBuffer;
use mlx_common::firmware::{Command, EventQueue, EventRing, Firmware};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::eqe;

use crate::hw::eq::{self, doorbell};
use crate::hw::pci::UAR_BAR;

struct Ring<H: Host> {
    queue: EventQueue<H>,
    doorbell: Registers<H>,
}

/// Control: hands the queue to the card, which presets its owner bits. It interrupts by vector 0.
pub fn open<H: Host>(
    firmware: &Firmware<H>,
    eqn: u32,
    buffer: &QueueBuffer<H>,
    queue: EventQueue<H>,
) -> Result<Box<dyn EventRing>, Error> {
    let offset = eq::doorbell_offset(eqn) as u64;
    let doorbell = firmware.card().map(UAR_BAR, offset, doorbell::SIZE)?;
    let mut context = [0; eq::SIZE];
    eq::STATE.set(&mut context, eq::STATE_FIRED);
    eq::LOG_ENTRIES.set(&mut context, queue.entries().ilog2());
    eq::MTT_OFFSET.set(&mut context, buffer.mtt_offset());
    firmware.run(Command::new(Opcode::Sw2HwEq).modifier(eqn).input(&context))?;
    Ok(Box::new(Ring { queue, doorbell }))
}

impl<H: Host> Ring<H> {
    fn ring(&self, arm: bool) {
        let consumer = doorbell::CONSUMER.place(self.queue.consumed());
        self.doorbell.ring32(0, doorbell::ARM.place(arm) | consumer);
    }
}

impl<H: Host> EventRing for Ring<H> {
    fn pop(&mut self) -> Option<[u8; eqe::SIZE]> {
        let odd_lap = self.queue.consumed() & self.queue.entries() != 0;
        self.queue.take_if(odd_lap)
    }

    fn publish(&mut self) {
        self.ring(false);
    }

    fn arm(&mut self) {
        self.ring(true);
    }
}
