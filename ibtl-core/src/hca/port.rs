//! Ports, and the cache of their P_Key and GID tables.

use alloc::sync::Arc;
use alloc::vec;

use ibtl_ci::driver::Adapter;
use ibtl_ci::sync::atomic::{AtomicBool, Ordering};
use ibtl_ci::sync::{SpinLock, WaitLock};
use ibtl_ci::{AddressVector, Error, MadSender, PortEvent, PortInfo};
use ibtl_wire::mad::{Mad, Method, PortCapabilities};
use ibtl_wire::{Gid, PKey, PortState};

use super::events::Delivery;
use super::{Hca, Mailbox};

const MAX_PATH_BITS: u8 = 0x7f;
const MAX_FLOW_LABEL: u32 = 0xf_ffff;

pub(super) struct Port {
    cache: SpinLock<Snapshot>,
    /// Keeps an older reading from replacing a newer one.
    refreshing: WaitLock<()>,
    mailbox: Mailbox<PortEvent>,
    /// The card's own events may have been lost, so a delivery is to read the port.
    distrusted: AtomicBool,
    /// No reading since such a loss has agreed with the latest event.
    is_unconfirmed: AtomicBool,
    /// What the latest event said. The cache may be ahead of it.
    was_told_active: AtomicBool,
}

#[derive(Clone)]
struct Snapshot {
    info: PortInfo,
    pkeys: Arc<[PKey]>,
    gids: Arc<[Gid]>,
}

impl Snapshot {
    fn read(adapter: &dyn Adapter, port: u8) -> Result<Self, Error> {
        let info = adapter.query_port(port)?;
        let mut pkeys = vec![PKey::INVALID; adapter.info().pkeys.into()];
        adapter.read_pkeys(port, &mut pkeys)?;
        let mut gids = vec![Gid::default(); adapter.info().gids.into()];
        adapter.read_gids(port, &mut gids)?;
        Ok(Self {
            info,
            pkeys: pkeys.into(),
            gids: gids.into(),
        })
    }

    /// The events that the card does not raise itself.
    fn changes_since(&self, old: &Self) -> impl Iterator<Item = PortEvent> + use<> {
        let lid = |port: &Self| (port.info.lid, port.info.lmc);
        let manager = |port: &Self| (port.info.sm_lid, port.info.sm_service_level);
        [
            (lid(self) != lid(old), PortEvent::LidChanged),
            (manager(self) != manager(old), PortEvent::ManagerChanged),
            (self.pkeys != old.pkeys, PortEvent::PKeysChanged),
            (self.gids != old.gids, PortEvent::GidsChanged),
        ]
        .into_iter()
        .filter_map(|(changed, event)| changed.then_some(event))
    }

    fn is_active(&self) -> bool {
        self.info.state == PortState::Active
    }
}

impl Port {
    pub(super) fn read(adapter: &dyn Adapter, port: u8) -> Result<Self, Error> {
        let snapshot = Snapshot::read(adapter, port)?;
        Ok(Self {
            was_told_active: AtomicBool::new(snapshot.is_active()),
            cache: SpinLock::new(snapshot),
            refreshing: WaitLock::new(()),
            mailbox: Mailbox::new(),
            distrusted: AtomicBool::new(false),
            is_unconfirmed: AtomicBool::new(false),
        })
    }
}

impl Hca {
    /// Asks the card for a port's present state. Ports count from 1.
    #[doc(alias = "ibt_query_hca_ports", alias = "ibv_query_port")]
    pub fn query_port(&self, port: u8) -> Result<PortInfo, Error> {
        self.port(port)?;
        self.control(|adapter| adapter.query_port(port))
    }

    /// A port's P_Key table, from the cache. It never waits.
    #[doc(
        alias = "ibt_index2pkey",
        alias = "ibt_pkey2index",
        alias = "ibv_query_pkey"
    )]
    pub fn pkeys(&self, port: u8) -> Result<Arc<[PKey]>, Error> {
        self.check_alive()?;
        Ok(Arc::clone(
            &self.port(port)?.cache.lock(self.scheduler()).pkeys,
        ))
    }

    /// A port's GID table, from the cache. It never waits.
    #[doc(alias = "ibt_get_port_state", alias = "ibv_query_gid")]
    pub fn gids(&self, port: u8) -> Result<Arc<[Gid]>, Error> {
        self.check_alive()?;
        Ok(Arc::clone(
            &self.port(port)?.cache.lock(self.scheduler()).gids,
        ))
    }

    /// Sets and clears bits of a port's capability mask, by which it advertises its services.
    #[doc(alias = "ibt_modify_port")]
    pub fn change_port_capabilities(
        &self,
        port: u8,
        set: PortCapabilities,
        clear: PortCapabilities,
    ) -> Result<(), Error> {
        self.port(port)?;
        self.control(|adapter| adapter.change_port_capabilities(port, set, clear))
    }

    /// Gives a subnet or performance datagram to the firmware's agent for `port`, and replaces it with
    /// the answer. It returns false if the agent drops it. With no `sender`, the request is local and
    /// skips the key checks. What it changes reaches the cached tables and the clients.
    pub fn process_mad(
        &self,
        port: u8,
        sender: Option<&MadSender>,
        mad: &mut Mad,
    ) -> Result<bool, Error> {
        self.port(port)?;
        let may_change_port = is_subnet_set(mad);
        let answered = self.control(|adapter| adapter.process_mad(port, sender, mad));
        // A driver can fail after the card has taken the request.
        if answered != Ok(false) && may_change_port {
            self.refresh_port(port)?;
        }
        answered
    }

    fn port(&self, port: u8) -> Result<&Port, Error> {
        self.0
            .ports
            .get(usize::from(port).wrapping_sub(1))
            .ok_or(Error::NoSuchPort(port))
    }

    pub(crate) fn check_port(&self, port: u8) -> Result<(), Error> {
        self.port(port).map(drop)
    }

    pub(crate) fn check_pkey_index(&self, index: u16) -> Result<(), Error> {
        Error::check_limit(
            "the P_Key index",
            index,
            self.info().pkeys.saturating_sub(1),
        )
    }

    pub(crate) fn check_path(&self, path: &AddressVector) -> Result<(), Error> {
        if path.lid.get() == 0 {
            return Err(Error::InvalidArgument("LID 0 is no destination"));
        }
        Error::check_limit("the source path", path.path_bits, MAX_PATH_BITS)?;
        let Some(route) = path.global else {
            return Ok(());
        };
        Error::check_limit("the flow label", route.flow_label, MAX_FLOW_LABEL)?;
        Error::check_limit(
            "the GID index",
            route.source_index,
            self.info().gids.saturating_sub(1),
        )
    }

    /// Fills in a global route's source, or zeroes it if the port or the index is out of range.
    pub(crate) fn fill_source_gid(&self, port: u8, path: &mut AddressVector) {
        if let Some(route) = &mut path.global {
            let gids = self.gids(port).unwrap_or_default();
            route.source = gids
                .get(usize::from(route.source_index))
                .copied()
                .unwrap_or_default();
        }
    }

    /// Repeats a verb that the firmware refuses, for upkeep that no later event would make up for.
    #[doc(hidden)]
    pub fn insist<T>(&self, verb: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
        const TRIES: usize = 3;
        for _ in 1..TRIES {
            match verb() {
                Err(error @ Error::Firmware { .. }) => {
                    log::warn!("adapter {}: {error}", self.guid())
                }
                outcome => return outcome,
            }
        }
        verb()
    }

    fn refresh_port(&self, number: u8) -> Result<(), Error> {
        let port = self.port(number)?;
        let _refreshing = port.refreshing.lock(self.scheduler());
        // Cleared first, so that a loss during the reading counts.
        let is_unconfirmed = port.is_unconfirmed.swap(false, Ordering::AcqRel);
        let stay_unconfirmed = || {
            _ = port
                .is_unconfirmed
                .fetch_or(is_unconfirmed, Ordering::AcqRel)
        };
        let new = self.insist(|| self.control(|adapter| Snapshot::read(adapter, number)));
        let new = new.inspect_err(|_| stay_unconfirmed())?;
        let old = core::mem::replace(&mut *port.cache.lock(self.scheduler()), new.clone());
        new.changes_since(&old)
            .for_each(|event| self.note_port_event(number, event));
        if is_unconfirmed && new.is_active() != port.was_told_active.load(Ordering::Acquire) {
            // This event may overtake a newer one of the card's, which its own delivery then finds.
            stay_unconfirmed();
            let event = match new.is_active() {
                true => PortEvent::Active,
                false => PortEvent::Down,
            };
            self.note_port_event(number, event);
        }
        Ok(())
    }

    pub(super) fn note_port_event(&self, number: u8, event: PortEvent) {
        let Ok(port) = self.port(number) else { return };
        if is_the_cards(event) {
            let is_active = event == PortEvent::Active;
            port.was_told_active.store(is_active, Ordering::Release);
        }
        if port.mailbox.post(self.scheduler(), event) {
            self.schedule(Delivery::Port(number));
        }
    }

    pub(super) fn distrust_ports(&self) {
        for (port, number) in self.0.ports.iter().zip(1..=u8::MAX) {
            port.is_unconfirmed.store(true, Ordering::Release);
            if !port.distrusted.swap(true, Ordering::AcqRel) {
                self.schedule(Delivery::Port(number));
            }
        }
    }

    pub(super) fn deliver_port_events(&self, number: u8) {
        let Ok(port) = self.port(number) else { return };
        let events = port.mailbox.take(self.scheduler());
        let is_distrusted = port.distrusted.swap(false, Ordering::AcqRel);
        if (is_distrusted || events.iter().copied().any(is_the_cards))
            && let Err(error) = self.refresh_port(number)
        {
            log::warn!(
                "adapter {}: port {number} could not be read: {error}",
                self.guid()
            );
        }
        for event in events {
            self.framework()
                .tell_clients(|client| client.port_event(self, number, event));
        }
    }
}

fn is_the_cards(event: PortEvent) -> bool {
    matches!(event, PortEvent::Active | PortEvent::Down)
}

fn is_subnet_set(mad: &Mad) -> bool {
    mad.class().is_subnet() && mad.method() == Method::SET
}
