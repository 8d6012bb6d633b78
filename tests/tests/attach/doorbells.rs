//! A teardown, and a doorbell or an acknowledgement that is on its way.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use ibtl_ci::{Caching, Host, Interrupts, Scheduler};
use ibtl_core::{
    AddressVector, Error, Framework, Lid, Notify, QpAttributes, QpSizes, QpState, Qpn, SendRequest,
    Transport,
};
use ibtl_sim::{Chip, Profile, Signalling, SimHost, SimMemory};

use crate::rig::{Rig, attach};

thread_local! {
    /// Runs just before this thread's next doorbell or register write.
    static BEFORE_WRITE: Cell<Option<Box<dyn FnOnce()>>> = Cell::default();
}

fn hesitate() {
    if let Some(hesitation) = BEFORE_WRITE.take() {
        hesitation();
    }
}

struct Hesitant(Arc<SimHost>);

// SAFETY: the clock is the inner host's.
unsafe impl Scheduler for Hesitant {
    fn now(&self) -> Duration {
        self.0.now()
    }

    fn wait(&self, word: &AtomicU32, seen: u32, deadline: Duration) {
        self.0.wait(word, seen, deadline);
    }
}

// SAFETY: memory, mappings and registers are the inner host's.
unsafe impl Host for Hesitant {
    type Memory = SimMemory;

    fn read_config(&self, offset: u16) -> u32 {
        self.0.read_config(offset)
    }

    fn write_config(&self, offset: u16, value: u32) {
        self.0.write_config(offset, value);
    }

    fn bar_len(&self, bar: u8) -> u64 {
        self.0.bar_len(bar)
    }

    fn map_bar(&self, bar: u8, offset: u64, len: usize, caching: Caching) -> Option<NonNull<u8>> {
        self.0.map_bar(bar, offset, len, caching)
    }

    fn interrupts(&self) -> Interrupts {
        self.0.interrupts()
    }

    fn allocate_dma(&self, len: usize) -> Option<SimMemory> {
        self.0.allocate_dma(len)
    }

    unsafe fn read_register(&self, at: NonNull<u32>) -> u32 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.read_register(at) }
    }

    unsafe fn write_register(&self, at: NonNull<u32>, value: u32) {
        hesitate();
        // SAFETY: the contracts are the same.
        unsafe { self.0.write_register(at, value) }
    }

    unsafe fn ring64(&self, at: NonNull<u64>, value: u64) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.ring64(at, value) }
    }

    fn doorbell_barrier(&self) {
        hesitate();
        self.0.doorbell_barrier();
    }
}

/// Holds `verb` just before its write while `detach` runs, and says whether that overtook it.
fn is_overtaken(verb: &(dyn Fn() -> Result<(), Error> + Sync), detach: impl FnOnce()) -> bool {
    /// Long enough for a detach that does not wait.
    const PATIENCE: Duration = Duration::from_millis(300);
    let ((is_held, held), (is_detached, detached)) = (channel(), channel());
    let (tell, overtaken) = channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            BEFORE_WRITE.set(Some(Box::new(move || {
                is_held.send(()).unwrap();
                tell.send(detached.recv_timeout(PATIENCE).is_ok()).unwrap();
            })));
            verb().unwrap();
        });
        held.recv().expect("the verb writes no register");
        detach();
        let _ = is_detached.send(());
    });
    overtaken.recv().unwrap()
}

#[test]
fn a_detach_waits_for_a_doorbell_that_is_on_its_way() {
    let cases = [
        (Chip::Hermon, "send"),
        (Chip::Hermon, "arm"),
        (Chip::Tavor, "receive"),
        (Chip::Tavor, "shared receive"),
    ];
    for (chip, name) in cases {
        let rig = Rig::new(chip, Signalling::Polled, 0);
        let host = Arc::new(Hesitant(rig.host.clone()));
        let adapter = attach(chip, host.clone(), &Profile::default()).unwrap();
        let hca = Framework::new(host).attach(adapter).unwrap();
        let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(8).unwrap());
        let srq = pd.create_srq(4, 1).unwrap();
        let qp = (pd.create_qp(Transport::Rc, QpSizes::new(4, 4), &cq, &cq)).unwrap();
        let peer = QpAttributes::new()
            .path(AddressVector::new(Lid::new(9)))
            .remote_qpn(Qpn::new(9));
        qp.advance(QpState::Rts, &peer).unwrap();
        let buffers = std::sync::Mutex::new(pd.buffers(2, 64).unwrap());

        let verb = || {
            let buffer = buffers.lock().unwrap().pop().unwrap();
            match name {
                "send" => Ok(qp.post_send(SendRequest::send(buffer))?),
                "receive" => Ok(qp.post_receive(buffer)?),
                "shared receive" => Ok(srq.post_receive(buffer)?),
                _ => cq.arm(Notify::Any),
            }
        };
        let detach = || hca.detach().unwrap();
        assert!(!is_overtaken(&verb, detach), "{name}");
        assert_eq!(verb(), Err(Error::AdapterGone), "{name}");
        drop((buffers, qp, srq, cq, pd));
        hca.framework().run_deferred();
    }
}

#[test]
fn a_detach_waits_for_an_interrupt_that_is_being_acknowledged() {
    let cases = Chip::ALL.iter().flat_map(|&it| [(it, false), (it, true)]);
    for (chip, needs_reset) in cases {
        let rig = Rig::new(chip, Signalling::Intx, 0);
        let host = Arc::new(Hesitant(rig.host.clone()));
        let adapter = attach(chip, host.clone(), &Profile::default()).unwrap();
        let hca = Framework::new(host).attach(adapter).unwrap();
        let left = needs_reset.then(|| hca.create_cq(1).unwrap());
        let interrupt = || {
            hca.interrupt();
            Ok(())
        };
        let detach = || hca.detach().unwrap();
        assert!(!is_overtaken(&interrupt, detach), "{chip}, {needs_reset}");
        drop(left);
        hca.framework().run_deferred();
    }
}
