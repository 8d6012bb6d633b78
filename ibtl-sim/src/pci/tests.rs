//! Offsets and bits here are those of the PCI Local Bus Specification.

use std::sync::Mutex;

use super::*;
use crate::device::DmaFault;

#[derive(Debug, PartialEq)]
enum Seen {
    Message(u16),
    Line(bool),
}

#[derive(Default)]
struct Controller(Mutex<Vec<Seen>>);

impl Controller {
    fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Bus for Controller {
    fn read(&self, address: u64, _: &mut [u8]) -> Result<(), DmaFault> {
        Err(DmaFault::new(address))
    }

    fn write(&self, address: u64, _: &[u8]) -> Result<(), DmaFault> {
        Err(DmaFault::new(address))
    }

    fn signal_msix(&self, vector: u16) {
        self.0.lock().unwrap().push(Seen::Message(vector));
    }

    fn set_intx(&self, asserted: bool) {
        self.0.lock().unwrap().push(Seen::Line(asserted));
    }
}

const TABLE: u64 = 0x8_2000;
const PENDING: u64 = 0x8_2200;

fn function() -> (Function, Arc<Controller>) {
    let identity = Identity {
        vendor: 0x15b3,
        device: 0x5a44,
        revision: 0xa1,
        bars: [1 << 20, 8 << 20, 0],
        express: false,
        msix_vectors: 32,
        msix_table: TABLE as u32,
        msix_pba: PENDING as u32,
    };
    let controller = Arc::new(Controller::default());
    (Function::new(identity, controller.clone()), controller)
}

fn read(function: &Function, offset: u16) -> u32 {
    let mut word = [0; 4];
    function.read_config(offset, &mut word);
    u32::from_le_bytes(word)
}

#[test]
fn a_bar_written_with_ones_shows_its_size_until_a_reset() {
    let (mut function, _) = function();
    function.write_config(0x00, &[0xff; 0x28]);
    let bars = |function: &Function| [0x10, 0x14, 0x18, 0x20].map(|at| read(function, at));
    assert_eq!(bars(&function), [0xfff0_0004, 0xffff_ffff, 0xff80_000c, 0]);
    assert_eq!(read(&function, 0x00), 0x5a44_15b3);
    assert!(function.is_bus_master() && function.decodes_memory());

    function.reset();
    assert_eq!(bars(&function), [0x4, 0, 0xc, 0]);
    assert!(!function.is_bus_master() && !function.decodes_memory());
}

#[test]
fn a_masked_vector_is_pending_until_it_is_unmasked() {
    let (mut function, controller) = function();
    let capability = read(&function, 0x34) as u16;
    assert_eq!(read(&function, capability) & 0xffff_00ff, 31 << 16 | 0x11);
    function.write_config(capability + 2, &0x8000u16.to_le_bytes());

    function.signal(9);
    let mut pending = [0; 4];
    assert!(function.read_msix(PENDING, &mut pending));
    assert_eq!(
        (u32::from_le_bytes(pending), controller.take()),
        (1 << 9, vec![])
    );

    assert!(function.write_msix(TABLE + 9 * 16 + 12, &[0; 4]));
    assert_eq!(controller.take(), [Seen::Message(9)]);
}

#[test]
fn the_line_is_low_while_intx_is_disabled() {
    let (mut function, controller) = function();
    function.set_intx(true);
    function.write_config(0x04, &0x0400u16.to_le_bytes());
    assert_ne!(read(&function, 0x04) & 1 << 19, 0, "the status bit stays");
    function.write_config(0x04, &[0; 2]);
    function.reset();
    assert_eq!(
        controller.take(),
        [true, false, true, false].map(Seen::Line)
    );
}
