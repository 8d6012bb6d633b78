//! One card on one switch, with no transport layer.

use std::sync::Arc;
use std::time::Duration;

use hermon_driver::Hermon;
use ibtl_ci::driver::{Adapter, Event, PdNumber, Region, RegionSpec};
use ibtl_ci::sync::sleep;
use ibtl_ci::{Access, DmaMemory, Error, Host, PAGE_SIZE};
use ibtl_sim::{CardFault, Chip, Fabric, Profile, SharedFabric, Signalling, SimHost};
use tavor_driver::Tavor;

/// The firmware's status for an internal error.
pub const INTERNAL_ERROR: u8 = 1;

/// Dropping it fails the test if a rule of the card or of the host was broken.
pub struct Rig {
    pub host: Arc<SimHost>,
}

/// Runs `test` on each model.
pub fn on_each_card(test: impl Fn(&Rig)) {
    for &chip in Chip::ALL {
        test(&Rig::new(chip, Signalling::Msix, 0));
    }
}

pub fn attach(
    chip: Chip,
    host: Arc<impl Host>,
    profile: &Profile,
) -> Result<Box<dyn Adapter>, Error> {
    match chip {
        Chip::Hermon => Hermon::attach(host, profile),
        _ => Tavor::attach(host, profile),
    }
}

impl Rig {
    pub fn new(chip: Chip, signalling: Signalling, seed: u64) -> Self {
        let fabric = SharedFabric::new(Fabric::new(seed));
        let host = Arc::new(SimHost::new(&fabric, chip, signalling));
        let mut fabric = fabric.lock();
        let switch = fabric.add_switch(1);
        fabric.connect(host.card().port(1), switch.port(1));
        fabric.preset_subnet();
        Self { host }
    }

    pub fn is_hermon(&self) -> bool {
        self.host.chip() == Chip::Hermon
    }

    pub fn attach_with(&self, profile: &Profile) -> Result<Box<dyn Adapter>, Error> {
        attach(self.host.chip(), self.host.clone(), profile)
    }

    #[track_caller]
    pub fn attach(&self) -> Box<dyn Adapter> {
        self.attach_with(&Profile::default()).unwrap()
    }

    pub fn inject(&self, fault: CardFault) {
        let mut fabric = self.host.fabric().lock();
        fabric.card(self.host.card()).inject(fault);
    }

    /// Has one command fail, after `after` more have succeeded.
    pub fn fail_command(&self, after: u32) {
        let status = INTERNAL_ERROR;
        self.inject(CardFault::FailedCommand { after, status });
    }

    /// What `action` gives, and the time that it took.
    pub fn timed<T>(&self, action: impl FnOnce() -> T) -> (T, Duration) {
        let start = self.host.fabric().now();
        (action(), self.host.fabric().now() - start)
    }

    /// Lets a link come up or go down, and takes the events.
    pub fn events(&self, adapter: &dyn Adapter) -> Vec<Event> {
        sleep(&*self.host, Duration::from_millis(100));
        std::iter::from_fn(|| adapter.next_event()).collect()
    }

    /// Shuts the adapter down, and checks that every page is back while the adapter still exists.
    #[track_caller]
    pub fn shut_down(&self, adapter: &dyn Adapter) {
        adapter.shut_down().unwrap();
        assert_eq!(self.host.live_pages(), 0);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.host.clear_interrupt_handler();
        let of_card = self.host.fabric().lock().take_violations();
        let mut broken = self.host.take_violations();
        broken.extend(of_card.into_iter().map(|(_, violation)| violation));
        if std::thread::panicking() {
            eprintln!("on {}, with broken rules {broken:?}", self.host.chip());
        } else {
            assert_eq!(broken, [], "on {}", self.host.chip());
        }
    }
}

/// Registers a region of `pages` pages, which are all the first page of `memory`.
///
/// The caller destroys the region, or shuts the adapter down, before it drops `memory`.
pub fn register(
    adapter: &dyn Adapter,
    pd: PdNumber,
    memory: &dyn DmaMemory,
    pages: usize,
) -> Result<Box<dyn Region>, Error> {
    let (len, pages) = (pages * PAGE_SIZE, vec![memory.bus_address(0); pages]);
    let spec = RegionSpec::new(pd, 0, len as u64, &pages, Access::LOCAL_WRITE);
    // SAFETY: no request names the region, so the card never touches the page.
    unsafe { adapter.register(&spec) }
}
