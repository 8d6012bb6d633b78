//! What an adapter's objects share: its firmware, its tables and its doorbells.
//!
//! All that is handed out here is given back by dropping it, which never waits. What then still
//! needs a command is left for [`Device::tidy`].

mod buffer;
mod number;
mod ringers;
mod slot;
mod uar;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use ibtl_ci::sync::SpinLock;
use ibtl_ci::{AdapterInfo, Error, Features, Host};
use ibtl_wire::{PKey, ServiceLevel};

pub use buffer::QueueBuffer;
pub use number::{Number, Table};
pub(crate) use ringers::Ringer;
pub use slot::Slot;
pub use uar::{BlueFlame, BlueFlamePage, Uar};

use crate::card::Card;
use crate::chip::{Chip, Started};
use crate::firmware::{Command, Firmware};
use crate::memory::Entry;
use crate::port::PortTables;
use number::Pools;
use ringers::Ringers;
use slot::FreeSlots;

/// What the queues need to know of the card, beyond [`AdapterInfo`].
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The longest send WQE, in bytes.
    pub max_send_wqe_size: usize,
    /// The longest receive WQE, in bytes.
    pub max_receive_wqe_size: usize,
    /// A bit for each of the chip's rate codes that the firmware takes.
    pub static_rates: u16,
    /// The event queue, which serves every CQ.
    pub eqn: u32,
    /// The protection domain of the driver's own memory.
    pub driver_pd: u32,
    /// The UAR page of the queues' doorbells. The event queue has another.
    pub uar: u32,
    /// That page's BlueFlame page.
    pub blueflame: Option<BlueFlamePage>,
    /// Tavor: where the responder slots of QP 0 would lie in the card's memory.
    pub responder_base: u64,
    /// Tavor: the bytes from one QP's responder slots to the next one's.
    pub responder_stride: u64,
}

impl Limits {
    /// Tavor: where a QP's responder slots lie in the card's memory.
    pub fn responder_slots(&self, qpn: u32) -> u64 {
        self.responder_base + u64::from(qpn) * self.responder_stride
    }
}

/// One adapter, as its objects see it.
pub struct Device<H: Host> {
    card: Arc<Card<H>>,
    pub(crate) firmware: Arc<Firmware<H>>,
    pub(crate) chip: Box<dyn Chip<H>>,
    info: AdapterInfo,
    limits: Limits,
    uar: Uar<H>,
    ringers: Ringers,
    pub(crate) pools: SpinLock<Pools>,
    pub(crate) key_table_size: u32,
    pub(crate) first_special_qp: u32,
    slots: SpinLock<FreeSlots<H>>,
    /// Keys that were dropped while the card held them.
    pub(crate) retired: SpinLock<Vec<Entry<H>>>,
    pub(crate) ports: PortTables,
}

impl<H: Host> Device<H> {
    pub(crate) fn new(firmware: Arc<Firmware<H>>, started: Started<H>) -> Result<Self, Error> {
        let Started {
            chip, plan, limits, ..
        } = started;
        let card = firmware.card().clone();
        let pools = SpinLock::new(Pools::new(&plan)?);
        let mut info = plan.info.clone();
        (info.vendor, info.device) = card.id();
        let name = card.family().name_of(info.vendor, info.device);
        info.name = name.unwrap_or(card.family().driver);
        info.firmware = started.firmware.version;
        let can_adopt = card.host().can_map_dma();
        info.features.set(Features::ADOPTED_MEMORY, can_adopt);
        Ok(Self {
            uar: Uar::new(&card, &limits)?,
            ports: PortTables::new(&info)?,
            key_table_size: plan.keys.size(),
            first_special_qp: plan.first_special_qp,
            limits: Limits {
                driver_pd: plan.driver_pd(),
                ..limits
            },
            ringers: Ringers::new(Default::default()),
            slots: SpinLock::default(),
            retired: SpinLock::default(),
            card,
            firmware,
            chip,
            info,
            pools,
        })
    }

    /// The kernel's side.
    #[inline]
    pub fn host(&self) -> &H {
        self.card.host()
    }

    pub(crate) fn card(&self) -> &Arc<Card<H>> {
        &self.card
    }

    /// The adapter's limits, and its identity but for the GUID.
    #[inline]
    pub fn info(&self) -> &AdapterInfo {
        &self.info
    }

    /// The limits that only the drivers need.
    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The queues' doorbells.
    #[inline]
    pub fn uar(&self) -> &Uar<H> {
        &self.uar
    }

    /// Refuses a verb on a card that has failed or is being shut down. It is one load.
    #[inline]
    pub fn check_alive(&self) -> Result<(), Error> {
        self.card.check_alive()
    }

    /// Whether [`check_alive`](Self::check_alive) would pass.
    #[inline(always)]
    pub fn is_alive(&self) -> bool {
        !self.card.is_dead()
    }

    /// Whether the adapter has been shut down, so that the card holds nothing and does no DMA.
    pub fn is_stopped(&self) -> bool {
        self.card.is_stopped()
    }

    /// An entry of a port's P_Key table. It takes no lock.
    #[inline]
    pub fn pkey(&self, port: u8, index: u16) -> Option<PKey> {
        self.ports.pkey(port, index)
    }

    /// The virtual lane on which a port sends a service level. It takes no lock.
    #[inline]
    pub fn lane(&self, port: u8, level: ServiceLevel) -> u8 {
        self.ports.lane(port, level)
    }

    /// Control: runs a command, and gives its immediate output.
    pub fn run(&self, command: Command<'_>) -> Result<u64, Error> {
        self.firmware.run(command)
    }

    /// Control: runs a command that takes something from the card. After a shut-down, which has
    /// taken everything, it succeeds at once.
    pub fn reclaim(&self, command: Command<'_>) -> Result<(), Error> {
        match self.run(command) {
            Err(error) if !self.is_stopped() => Err(error),
            _ => Ok(()),
        }
    }

    /// Control: finishes what drops have left. What the firmware refuses is left for the next time.
    pub fn tidy(&self) {
        let retired = core::mem::take(&mut *self.retired.lock(self.host()));
        let mut refusal = None;
        for mut entry in retired.into_iter().map(Some) {
            if let Err(error) = self.remove_key(&mut entry) {
                self.retired.lock(self.host()).extend(entry);
                refusal = Some(error);
            }
        }
        // Only now, because a logger may unwind.
        if let Some(error) = refusal {
            log::debug!("a key stays with the card for now: {error}");
        }
        self.chip.trim();
    }
}
