//! The simulator's host, with a card that answers otherwise than the model does.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ibtl_ci::{Caching, DmaMemory, Host, Interrupts, PAGE_SIZE, Scheduler};
use ibtl_sim::{SimHost, SimMemory};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::hcr;

use crate::rig::Rig;

/// The start of a mailbox, which is all that the tests look at.
pub type Mailbox = [u8; 256];
type Change = Box<dyn Fn(Opcode, &mut Mailbox) + Send + Sync>;

const PCI_COMMAND: u16 = 4;

#[derive(Default)]
struct Seen {
    /// Where the CPU finds each bus page.
    pages: HashMap<u64, usize>,
    register: [u8; hcr::SIZE],
    inputs: Vec<(Opcode, Mailbox)>,
    /// The opcode modifier and the input modifier of each command.
    modifiers: Vec<(Opcode, u32, u32)>,
    /// The output mailbox of the latest command.
    output: Option<(Opcode, usize)>,
    config_writes: Vec<(u16, u32)>,
    bridge_writes: Vec<(u16, u32)>,
}

pub struct Altered {
    inner: Arc<SimHost>,
    /// The function's vendor and device.
    pub id: Option<u32>,
    /// Those of a bridge, each of whose other words is its offset.
    pub bridge_id: Option<u32>,
    /// The bits of the PCI command register that have no effect.
    pub dead_command_bits: u32,
    /// Changes a command's output. It may see one output several times.
    pub change: Change,
    seen: Mutex<Seen>,
}

impl Altered {
    pub fn new(rig: &Rig, alter: impl FnOnce(&mut Self)) -> Arc<Self> {
        let mut host = Self {
            inner: rig.host.clone(),
            id: None,
            bridge_id: None,
            dead_command_bits: 0,
            change: Box::new(|_, _| {}),
            seen: Mutex::default(),
        };
        alter(&mut host);
        Arc::new(host)
    }

    pub fn answering(
        rig: &Rig,
        change: impl Fn(Opcode, &mut Mailbox) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::new(rig, |host| host.change = Box::new(change))
    }

    /// The input of the latest such command.
    pub fn input_of(&self, opcode: Opcode) -> Mailbox {
        let inputs = &self.seen.lock().unwrap().inputs;
        inputs.iter().rfind(|input| input.0 == opcode).unwrap().1
    }

    /// The opcode modifier of the latest such command.
    pub fn opcode_modifier_of(&self, opcode: Opcode) -> u32 {
        self.modifiers_of(opcode).1
    }

    pub fn input_modifier_of(&self, opcode: Opcode) -> u32 {
        self.modifiers_of(opcode).2
    }

    fn modifiers_of(&self, opcode: Opcode) -> (Opcode, u32, u32) {
        let seen = &self.seen.lock().unwrap().modifiers;
        *seen.iter().rfind(|seen| seen.0 == opcode).unwrap()
    }

    pub fn take_config_writes(&self) -> Vec<(u16, u32)> {
        std::mem::take(&mut self.seen.lock().unwrap().config_writes)
    }

    pub fn take_bridge_writes(&self) -> Vec<(u16, u32)> {
        std::mem::take(&mut self.seen.lock().unwrap().bridge_writes)
    }
}

impl Seen {
    fn note_write(&mut self, offset: usize, value: u32) {
        self.register[offset..][..4].copy_from_slice(&value.to_ne_bytes());
        if offset != hcr::GO.offset() {
            return;
        }
        let opcode = Opcode::from_code(hcr::OPCODE.get(&self.register) as u16).unwrap();
        let [variant, modifier] =
            [hcr::OPCODE_MODIFIER, hcr::INPUT_MODIFIER].map(|it| it.get(&self.register));
        self.modifiers.push((opcode, variant, modifier));
        let [input, output] =
            [hcr::INPUT, hcr::OUTPUT].map(|field| self.pages.get(&field.get(&self.register)));
        if let Some(&input) = input {
            // SAFETY: the driver keeps its mailboxes while a command runs.
            let bytes = unsafe { std::ptr::with_exposed_provenance::<Mailbox>(input).read() };
            self.inputs.push((opcode, bytes));
        }
        self.output = output.map(|&output| (opcode, output));
    }
}

// SAFETY: the clock is the inner host's.
unsafe impl Scheduler for Altered {
    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn wait(&self, word: &AtomicU32, seen: u32, deadline: Duration) {
        self.inner.wait(word, seen, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        self.inner.wake(word);
    }
}

// SAFETY: memory, mappings and registers are the inner host's.
unsafe impl Host for Altered {
    type Memory = SimMemory;

    fn read_config(&self, offset: u16) -> u32 {
        (self.id.filter(|_| offset == 0)).unwrap_or_else(|| self.inner.read_config(offset))
    }

    fn write_config(&self, offset: u16, mut value: u32) {
        let mut seen = self.seen.lock().unwrap();
        seen.config_writes.push((offset, value));
        // Every teardown comes here before it frees the mailboxes.
        seen.output = None;
        drop(seen);
        if offset == PCI_COMMAND {
            value &= !self.dead_command_bits;
        }
        self.inner.write_config(offset, value);
    }

    fn read_bridge_config(&self, offset: u16) -> Option<u32> {
        (self.bridge_id).map(|id| if offset == 0 { id } else { offset.into() })
    }

    fn write_bridge_config(&self, offset: u16, value: u32) {
        (self.seen.lock().unwrap().bridge_writes).push((offset, value));
    }

    fn bar_len(&self, bar: u8) -> u64 {
        self.inner.bar_len(bar)
    }

    fn map_bar(&self, bar: u8, offset: u64, len: usize, caching: Caching) -> Option<NonNull<u8>> {
        self.inner.map_bar(bar, offset, len, caching)
    }

    fn allocate_dma(&self, len: usize) -> Option<SimMemory> {
        let memory = self.inner.allocate_dma(len)?;
        let start = memory.bytes().as_ptr().expose_provenance();
        let pages = (0..len).step_by(PAGE_SIZE);
        (self.seen.lock().unwrap().pages)
            .extend(pages.map(|at| (memory.bus_address(at), start + at)));
        Some(memory)
    }

    fn interrupts(&self) -> Interrupts {
        self.inner.interrupts()
    }

    unsafe fn read_register(&self, at: NonNull<u32>) -> u32 {
        // SAFETY: the contracts are the same.
        unsafe { self.inner.read_register(at) }
    }

    unsafe fn write_register(&self, at: NonNull<u32>, value: u32) {
        // No other register that the drivers write has these offsets in its page.
        let offset = at.addr().get().wrapping_sub(hcr::BASE) % PAGE_SIZE;
        if offset < hcr::SIZE {
            self.seen.lock().unwrap().note_write(offset, value);
        }
        // SAFETY: the contracts are the same.
        unsafe { self.inner.write_register(at, value) }
    }

    unsafe fn ring64(&self, at: NonNull<u64>, value: u64) {
        // SAFETY: the contracts are the same.
        unsafe { self.inner.ring64(at, value) }
    }

    fn dma_read_barrier(&self) {
        self.inner.dma_read_barrier();
        if let Some((opcode, output)) = self.seen.lock().unwrap().output {
            // SAFETY: the mailbox is still there, and the test's one thread is here.
            (self.change)(opcode, unsafe {
                &mut *std::ptr::with_exposed_provenance_mut(output)
            });
        }
    }

    fn dma_write_barrier(&self) {
        self.inner.dma_write_barrier();
    }

    fn doorbell_barrier(&self) {
        self.inner.doorbell_barrier();
    }
}
