//! An adapter that stands between the core and a real driver, to watch or fail its QP verbs.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ibtl_ci::driver::{
    Adapter, AddressHandle, CompletionQueue, Event, LendingKey, PdNumber, QpSpec, QueuePair,
    Region, RegionSpec, SharedReceiveQueue,
};
use ibtl_ci::{Completion, DmaMemory, Operation, PostError, ReceiveRequest, SendRequest};
use ibtl_core::*;
use ibtl_wire::mad::Mad;

use super::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Modify(QpState, QpState),
    Query,
    Reset,
    Destroy,
    /// A fast registration with these rights is being posted.
    FastRegister(Access),
}

type Hook = Arc<dyn Fn(Verb, &dyn QueuePair) -> Result<(), Error> + Send + Sync>;

#[derive(Clone, Default)]
struct Tap {
    hook: Arc<Mutex<Option<Hook>>>,
    withholds_events: Arc<AtomicBool>,
    has_lost_events: Arc<AtomicBool>,
    delays_events: Arc<AtomicBool>,
}

impl Tap {
    fn call(&self, verb: Verb, qp: &dyn QueuePair) -> Result<(), Error> {
        let hook = self.hook.lock().unwrap().clone();
        hook.map_or(Ok(()), |hook| hook(verb, qp))
    }
}

/// The first node's card, attached again behind the spy. Dropping it detaches it.
pub struct Spy {
    pub hca: Hca,
    tap: Tap,
}

impl Spy {
    pub fn new(rig: &Rig) -> Self {
        let node = rig.node(0);
        node.detach().unwrap();
        let tap = Tap::default();
        let adapter = Watched {
            inner: rig.a.bring_up(),
            tap: tap.clone(),
        };
        let hca = node.framework().attach(Box::new(adapter)).unwrap();
        rig.run_until_idle();
        Self { hca, tap }
    }

    /// Runs `hook` ahead of each QP verb, with the driver's own queue pair. Its error fails the verb.
    pub fn hook(
        &self,
        hook: impl Fn(Verb, &dyn QueuePair) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        *self.tap.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    pub fn unhook(&self) {
        *self.tap.hook.lock().unwrap() = None;
    }

    /// From now on the core gets no events, as if another thread had taken each and been held up.
    pub fn withhold_events(&self) {
        self.tap.withholds_events.store(true, Ordering::Relaxed);
    }

    /// While this is on, events stay with the driver, as if behind a flood.
    pub fn delay_events(&self, is_on: bool) {
        self.tap.delays_events.store(is_on, Ordering::Relaxed);
    }

    pub fn report_lost_events(&self) {
        self.tap.has_lost_events.store(true, Ordering::Relaxed);
    }

    pub fn qp(&self, transport: Transport) -> (Qp, Cq) {
        let (pd, cq) = (
            self.hca.create_pd().unwrap(),
            self.hca.create_cq(64).unwrap(),
        );
        (
            pd.create_qp(transport, QpSizes::new(8, 8), &cq, &cq)
                .unwrap(),
            cq,
        )
    }
}

impl Drop for Spy {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.unhook();
            self.hca.detach().unwrap();
        }
    }
}

struct Watched<T> {
    inner: T,
    tap: Tap,
}

macro_rules! pass_on {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $output {
            self.inner.$name($($argument),*)
        }
    )*};
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        unsafe fn $name(&self, $($argument: $type),*) -> $output {
            // SAFETY: the contracts are the same.
            unsafe { self.inner.$name($($argument),*) }
        }
    )*};
}

type Outcome<T = ()> = Result<T, Error>;

// SAFETY: a real driver does all the work.
unsafe impl Adapter for Watched<Box<dyn Adapter>> {
    pass_on! {
        fn info() -> &AdapterInfo;
        fn counters() -> AdapterCounters;
        fn enable_interrupts() -> Outcome<bool>;
        fn interrupt() -> bool;
        fn shut_down() -> Outcome;
        fn query_port(port: u8) -> Outcome<PortInfo>;
        fn read_pkeys(port: u8, table: &mut [PKey]) -> Outcome;
        fn read_gids(port: u8, table: &mut [Gid]) -> Outcome;
        fn change_port_capabilities(port: u8, set: PortCapabilities, clear: PortCapabilities) -> Outcome;
        fn process_mad(port: u8, from: Option<&MadSender>, mad: &mut Mad) -> Outcome<bool>;
        fn allocate_dma(len: usize) -> Outcome<Box<dyn DmaMemory>>;
        fn allocate_pd() -> Outcome<PdNumber>;
        fn create_window(pd: PdNumber) -> Outcome<Box<dyn LendingKey>>;
        fn create_fast_key(pd: PdNumber, pages: usize) -> Outcome<Box<dyn LendingKey>>;
        fn create_address(pd: PdNumber, port: u8, to: &AddressVector) -> Outcome<Box<dyn AddressHandle>>;
        fn attach_multicast(group: Gid, qpn: Qpn) -> Outcome;
        fn detach_multicast(group: Gid, qpn: Qpn) -> Outcome;
    }

    pass_on! {
        unsafe fn map_dma(memory: NonNull<[u8]>) -> Outcome<Box<dyn DmaMemory>>;
        unsafe fn free_pd(pd: PdNumber) -> ();
        unsafe fn register(spec: &RegionSpec<'_>) -> Outcome<Box<dyn Region>>;
        unsafe fn create_cq(entries: usize) -> Outcome<Arc<dyn CompletionQueue>>;
        unsafe fn create_srq(pd: PdNumber, requests: usize, segments: usize) -> Outcome<Arc<dyn SharedReceiveQueue>>;
    }

    fn next_event(&self) -> Option<Event> {
        if self.tap.delays_events.load(Ordering::Relaxed) {
            return None;
        }
        let withheld = self.tap.withholds_events.load(Ordering::Relaxed);
        let lost = || {
            self.tap
                .has_lost_events
                .swap(false, Ordering::Relaxed)
                .then_some(Event::Lost)
        };
        self.inner.next_event().filter(|_| !withheld).or_else(lost)
    }

    unsafe fn create_qp(&self, spec: &QpSpec<'_>) -> Outcome<Arc<dyn QueuePair>> {
        // SAFETY: the contracts are the same.
        let inner = unsafe { self.inner.create_qp(spec) }?;
        self.tap
            .call(Verb::Create, &*inner)
            .expect("a hook may not fail a creation");
        Ok(Arc::new(Watched {
            inner,
            tap: self.tap.clone(),
        }))
    }
}

// SAFETY: a real driver does all the work.
unsafe impl QueuePair for Watched<Arc<dyn QueuePair>> {
    pass_on! {
        fn qpn() -> Qpn;
        fn hardware_number() -> Qpn;
        fn sizes() -> QpSizes;
        fn counters() -> QpCounters;
        fn release_number() -> Outcome;
    }

    pass_on! {
        unsafe fn post_receives(requests: &[ReceiveRequest<'_>]) -> Result<(), PostError>;
    }

    unsafe fn post_sends(&self, requests: &[SendRequest<'_>]) -> Result<(), PostError> {
        for request in requests {
            if let Operation::FastRegister(loan) = request.operation {
                self.tap
                    .call(Verb::FastRegister(loan.access), &*self.inner)
                    .expect("a hook may not fail a post");
            }
        }
        // SAFETY: the contracts are the same.
        unsafe { self.inner.post_sends(requests) }
    }

    fn modify(&self, from: QpState, to: QpState, all: &QpAttributes, changed: Modify) -> Outcome {
        self.tap.call(Verb::Modify(from, to), &*self.inner)?;
        self.inner.modify(from, to, all, changed)
    }

    fn query(&self) -> Outcome<(QpState, QpAttributes)> {
        self.tap.call(Verb::Query, &*self.inner)?;
        self.inner.query()
    }

    fn reset(&self, returned: &mut Vec<Completion>) -> Outcome {
        self.tap.call(Verb::Reset, &*self.inner)?;
        self.inner.reset(returned)
    }

    fn destroy(&self) -> Outcome {
        self.tap.call(Verb::Destroy, &*self.inner)?;
        self.inner.destroy()
    }
}
