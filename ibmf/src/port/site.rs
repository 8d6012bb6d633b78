//! What a port's queue pairs share: the adapter, the port's state, and those who watch it.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use ibtl_core::sync::SpinLock;
use ibtl_core::{Framework, Hca, Pd, PortEvent, PortInfo};
use ibtl_wire::PortState;

use crate::counters::Tally;
use crate::{Error, Limits};

/// Something happened to a [`Port`](crate::Port). Its [`info`](crate::Port::info) already shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It has become Active.
    Active,
    /// It no longer is.
    Down,
    /// Its LID, its subnet manager, or its table of P_Keys or GIDs has changed.
    Changed,
    /// The subnet manager has lost what it knew, and asks clients to register again.
    Reregister,
    /// Its adapter is detaching or has failed. This is the last event, and every call now fails.
    Closed(Error),
}

type Handler = Arc<dyn Fn(Event) + Send + Sync>;

/// Keeps a handler of a port's events. Dropping it removes the handler; a call that another thread
/// has begun may still finish.
#[must_use = "dropping it removes the handler"]
#[derive(Debug)]
pub struct Watch {
    site: Weak<Site>,
    serial: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(site) = self.site.upgrade() {
            site.with_status(|status| status.watchers.remove(&self.serial));
        }
    }
}

pub(crate) struct Site {
    pub pd: Pd,
    pub number: u8,
    pub limits: Limits,
    pub tally: Arc<Tally>,
    status: SpinLock<Status>,
}

struct Status {
    info: PortInfo,
    /// Rises with each change of the port's addresses.
    revision: u32,
    /// How many readings of `info` have begun, and which of them it holds.
    readings: u64,
    reading: u64,
    closed: Option<Error>,
    watchers: BTreeMap<u64, Handler>,
    next_serial: u64,
}

impl Status {
    fn begin_reading(&mut self) -> u64 {
        self.readings += 1;
        self.readings
    }
}

impl Site {
    pub(super) fn new(hca: &Hca, number: u8, limits: &Limits) -> Result<Self, Error> {
        Ok(Self {
            status: SpinLock::new(Status {
                info: hca.query_port(number)?,
                revision: 0,
                readings: 0,
                reading: 0,
                closed: None,
                watchers: BTreeMap::new(),
                next_serial: 0,
            }),
            pd: hca.create_pd()?,
            number,
            limits: limits.clone(),
            tally: Arc::default(),
        })
    }

    pub fn hca(&self) -> &Hca {
        self.pd.hca()
    }

    pub fn framework(&self) -> &Framework {
        self.hca().framework()
    }

    pub fn now(&self) -> Duration {
        self.framework().now()
    }

    fn with_status<R>(&self, change: impl FnOnce(&mut Status) -> R) -> R {
        change(&mut self.status.lock(self.framework().scheduler()))
    }

    pub fn info(&self) -> PortInfo {
        self.with_status(|status| status.info.clone())
    }

    pub fn revision(&self) -> u32 {
        self.with_status(|status| status.revision)
    }

    pub fn check_open(&self) -> Result<(), Error> {
        self.with_status(|status| status.closed.map_or(Ok(()), Err))
    }

    /// A closed port keeps no handler, so that no cycle outlives it.
    pub fn watch(self: &Arc<Self>, handler: impl Fn(Event) + Send + Sync + 'static) -> Watch {
        let handler: Handler = Arc::new(handler);
        let serial = self.with_status(|status| {
            status.next_serial += 1;
            if status.closed.is_none() {
                let handler = Arc::clone(&handler);
                status.watchers.insert(status.next_serial, handler);
            }
            status.next_serial
        });
        let site = Arc::downgrade(self);
        Watch { site, serial }
    }

    /// Calls the watchers, oldest first, skipping those that an earlier call adds or removes.
    pub(super) fn announce(&self, event: Event) {
        let serials = self.with_status(|status| Vec::from_iter(status.watchers.keys().copied()));
        for serial in serials {
            if let Some(handler) = self.with_status(|it| it.watchers.get(&serial).cloned()) {
                handler(event);
            }
        }
    }

    /// Reads the port's state, and announces what has changed.
    pub(super) fn refresh(&self) {
        let reading = self.with_status(Status::begin_reading);
        // If the adapter has failed, it will tell us so. If not, the port's next event makes up for it.
        let Ok(new) = self.hca().insist(|| self.hca().query_port(self.number)) else {
            return;
        };
        // The opener reads beside deferred work, and must not undo what that has since learnt.
        let old = self.with_status(|status| {
            status.reading = status.reading.max(reading);
            (status.reading == reading).then(|| core::mem::replace(&mut status.info, new.clone()))
        });
        let Some(old) = old else { return };
        let addresses = |it: &PortInfo| (it.lid, it.lmc, it.sm_lid, it.sm_service_level);
        if addresses(&new) != addresses(&old) {
            self.note_change();
        }
        match [old.state, new.state].map(|state| state == PortState::Active) {
            [false, true] => self.announce(Event::Active),
            [true, false] => self.announce(Event::Down),
            _ => {}
        }
    }

    fn note_change(&self) {
        self.with_status(|status| status.revision = status.revision.wrapping_add(1));
        self.announce(Event::Changed);
    }

    pub fn close(&self, error: Error) {
        let watchers = self.with_status(|status| {
            status.closed.get_or_insert(error);
            core::mem::take(&mut status.watchers)
        });
        for handler in watchers.into_values() {
            handler(Event::Closed(error));
        }
    }

    fn is_on(&self, hca: &Hca) -> bool {
        hca == self.hca()
    }
}

impl ibtl_core::Client for Site {
    fn port_event(&self, hca: &Hca, port: u8, event: PortEvent) {
        if !self.is_on(hca) || port != self.number {
            return;
        }
        match event {
            PortEvent::PKeysChanged | PortEvent::GidsChanged => self.note_change(),
            // The port may be Active again by now, but the manager has seen it go.
            PortEvent::Down => {
                let down = PortState::Down;
                let was = self.with_status(|it| core::mem::replace(&mut it.info.state, down));
                if was == PortState::Active {
                    self.announce(Event::Down);
                }
                self.refresh();
            }
            _ => self.refresh(),
        }
    }

    fn detaching(&self, hca: &Hca) {
        self.failed(hca, ibtl_core::Error::AdapterGone);
    }

    fn failed(&self, hca: &Hca, error: ibtl_core::Error) {
        if self.is_on(hca) {
            self.close(error.into());
        }
    }
}
