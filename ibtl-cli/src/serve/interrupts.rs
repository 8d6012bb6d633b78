//! The guest's interrupts: an eventfd for each MSI-X vector, and one for INTx.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_MASK, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_ACTION_TYPE_MASK,
    VFIO_IRQ_SET_ACTION_UNMASK, VFIO_IRQ_SET_DATA_EVENTFD,
};

#[derive(Default)]
struct Vector {
    trigger: Option<File>,
    /// It fired before the guest had unmasked it for the first time.
    pending: bool,
}

/// The emulator keeps the MSI-X table and its masks. INTx is a level that an eventfd cannot carry,
/// so it masks itself when it fires, and fires again if it is still raised when unmasked.
#[derive(Default)]
pub(super) struct Interrupts {
    /// Empty while MSI-X is off.
    vectors: Vec<Vector>,
    intx: Option<File>,
    intx_asserted: bool,
    intx_masked: bool,
}

fn fire(mut trigger: &File) {
    // It fails only if the counter is full, when the guest has an interrupt waiting anyway.
    let _ = trigger.write(&1_u64.to_ne_bytes());
}

/// Firing happens while the fabric is locked, so it must never wait for a guest.
fn unblocked(trigger: Option<File>) -> io::Result<Option<File>> {
    if let Some(trigger) = &trigger {
        rustix::io::ioctl_fionbio(trigger, true)?;
    }
    Ok(trigger)
}

impl Interrupts {
    /// Obeys a request about INTx. A trigger with no file switches it off.
    pub fn configure_intx(&mut self, flags: u32, trigger: Option<File>) -> io::Result<()> {
        match (flags & VFIO_IRQ_SET_ACTION_TYPE_MASK, trigger) {
            (VFIO_IRQ_SET_ACTION_TRIGGER, trigger) => {
                self.intx = unblocked(trigger)?;
                self.intx_masked = false;
            }
            (VFIO_IRQ_SET_ACTION_MASK, None) => self.intx_masked = true,
            (VFIO_IRQ_SET_ACTION_UNMASK, None) => self.intx_masked = false,
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        self.set_intx(self.intx_asserted);
        Ok(())
    }

    /// Gives `count` of the card's `total` vectors their triggers, or takes them away. A count of
    /// zero switches MSI-X off.
    pub fn configure_msix(
        &mut self,
        flags: u32,
        (start, count, total): (usize, usize, usize),
        triggers: Vec<File>,
    ) -> io::Result<()> {
        if count == 0 {
            self.vectors.clear();
            return Ok(());
        }
        if flags != VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD {
            return Err(ErrorKind::Unsupported.into());
        }
        if start.saturating_add(count) > total {
            return Err(ErrorKind::InvalidInput.into());
        }
        self.vectors.resize_with(total, Vector::default);
        let mut triggers = triggers.into_iter();
        for vector in &mut self.vectors[start..start + count] {
            vector.trigger = unblocked(triggers.next())?;
            if let Some(trigger) = &vector.trigger
                && std::mem::take(&mut vector.pending)
            {
                fire(trigger);
            }
        }
        Ok(())
    }

    pub fn msix_enabled(&self) -> bool {
        !self.vectors.is_empty()
    }

    pub fn signal_msix(&mut self, number: u16) {
        if let Some(vector) = self.vectors.get_mut(usize::from(number)) {
            match &vector.trigger {
                Some(trigger) => fire(trigger),
                None => vector.pending = true,
            }
        }
    }

    pub fn set_intx(&mut self, asserted: bool) {
        self.intx_asserted = asserted;
        if let Some(trigger) = self.intx.as_ref().filter(|_| asserted && !self.intx_masked) {
            fire(trigger);
            self.intx_masked = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const SET_TRIGGER: u32 = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;

    /// A trigger, and a way to ask how often it has fired since the last time.
    fn trigger() -> (File, impl FnMut() -> usize) {
        let (near, mut far) = UnixStream::pair().unwrap();
        far.set_nonblocking(true).unwrap();
        let fired = move || far.read(&mut [0; 64]).unwrap_or(0) / 8;
        (OwnedFd::from(near).into(), fired)
    }

    #[test]
    fn intx_fires_again_only_if_it_is_still_raised_when_unmasked() {
        let (mut interrupts, (file, mut fired)) = (Interrupts::default(), trigger());
        interrupts.configure_intx(SET_TRIGGER, Some(file)).unwrap();
        interrupts.set_intx(true);
        interrupts.set_intx(true);
        assert_eq!(fired(), 1);
        for (asserted, expected) in [(true, 1), (false, 0)] {
            interrupts.set_intx(asserted);
            let unmasked = interrupts.configure_intx(VFIO_IRQ_SET_ACTION_UNMASK, None);
            assert_eq!((unmasked.is_ok(), fired()), (true, expected));
        }
    }

    #[test]
    fn a_vector_that_fires_before_it_has_a_trigger_is_not_lost() {
        let (mut interrupts, (file, mut fired)) = (Interrupts::default(), trigger());
        let enabled = interrupts.configure_msix(SET_TRIGGER, (0, 1, 2), vec![]);
        assert!(enabled.is_ok() && interrupts.msix_enabled());
        interrupts.signal_msix(1);
        let given = interrupts.configure_msix(SET_TRIGGER, (1, 1, 2), vec![file]);
        assert_eq!((given.is_ok(), fired()), (true, 1));
    }

    #[test]
    fn vectors_that_the_card_lacks_are_refused() {
        let refusal = Interrupts::default().configure_msix(SET_TRIGGER, (1, 2, 2), vec![]);
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn a_guest_that_never_takes_its_interrupts_blocks_nobody() {
        let (mut interrupts, (file, mut fired)) = (Interrupts::default(), trigger());
        let given = interrupts.configure_msix(SET_TRIGGER, (0, 1, 1), vec![file]);
        (0..50_000).for_each(|_| interrupts.signal_msix(0));
        assert!(given.is_ok() && fired() > 0);
    }
}
