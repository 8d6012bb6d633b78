//! Tavor's own registers: the causes of interrupts, and the window on its memory.

use tavor_driver::hw::eq::MSIX;
use tavor_driver::hw::pci::{
    CLEAR_EVENT_CAUSE, CLEAR_INTERRUPT, DDR_BAR, EVENT_CAUSE, REGISTER_BAR, UAR_BAR,
};

use super::ddr::DDR;
use super::{TavorCard, doorbell};

/// The bit of the interrupt clear register that lowers INTx.
pub(super) const INTA_PIN: u32 = 0x15;

const WIDTH: usize = size_of::<u64>();

pub(super) fn read(card: &mut TavorCard, bar: u8, offset: u64) -> Option<u32> {
    let session = &card.silicon().session;
    match (bar, usize::try_from(offset).ok()?) {
        (REGISTER_BAR, EVENT_CAUSE) => Some((session.causes >> u32::BITS) as u32),
        (REGISTER_BAR, low) if low == EVENT_CAUSE + WIDTH / 2 => Some(session.causes as u32),
        (DDR_BAR, _) if session.is_enabled => {
            let word = card.board().read_array(DDR.start + offset);
            word.map(u32::from_be_bytes).ok()
        }
        _ => None,
    }
}

pub(super) fn write(card: &mut TavorCard, bar: u8, offset: u64, bytes: &[u8]) -> bool {
    let memory = &mut card.hca.memory;
    let session = &mut memory.silicon.session;
    match bar {
        UAR_BAR => doorbell::store(card, offset, bytes),
        DDR_BAR if session.is_enabled => {
            // A store has no status. One that is refused has been reported, and is lost.
            let _ = session
                .tables
                .store(&mut memory.board, DDR.start + offset, bytes);
            true
        }
        REGISTER_BAR => {
            if let Some(bits) = bits_written(CLEAR_EVENT_CAUSE, offset, bytes) {
                session.causes &= !bits;
            } else if let Some(bits) = bits_written(CLEAR_INTERRUPT, offset, bytes) {
                if bits >> INTA_PIN & 1 != 0 {
                    card.pci.set_intx(false);
                }
            } else {
                return false;
            }
            true
        }
        _ => false,
    }
}

/// What a store gives the 64-bit register at `register`, if it lies within it.
fn bits_written(register: usize, offset: u64, bytes: &[u8]) -> Option<u64> {
    let start = usize::try_from(offset).ok()?.checked_sub(register)?;
    let mut whole = [0; WIDTH];
    whole
        .get_mut(start..start + bytes.len())?
        .copy_from_slice(bytes);
    Some(u64::from_be_bytes(whole))
}

/// An armed EQ has a new entry.
pub(super) fn interrupt(card: &mut TavorCard, eqn: u32, code: u32) {
    card.silicon().session.causes |= 1 << (eqn % u64::BITS);
    match code.checked_sub(MSIX) {
        Some(vector) => card.pci.signal(vector as u16),
        None => card.pci.set_intx(true),
    }
}
