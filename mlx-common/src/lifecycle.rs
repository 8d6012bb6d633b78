//! An adapter's way up and its way down, as far as both chips take the same steps.

use alloc::boxed::Box;
use alloc::sync::Arc;

use ibtl_ci::driver::{Adapter, PdNumber};
use ibtl_ci::{Error, Features, Host, Interrupts};
use ibtl_wire::Guid;

use crate::Profile;
use crate::adapter::Driver;
use crate::card::{Card, Claim};
use crate::chip::{BringUp, Family};
use crate::device::{Device, QueueBuffer};
use crate::firmware::{Command, EventQueue, Firmware, routed_events};
use crate::hw::command::Opcode;
use crate::hw::eqe::{self, map_eq};
use crate::hw::pci;
use crate::multicast::Groups;
use crate::queue::QpChip;

/// What a card that has started consists of.
pub(crate) struct Parts<H: Host> {
    pub device: Arc<Device<H>>,
    pub groups: Groups,
    pub guid: Guid,
}

/// What only the teardown needs.
pub(crate) struct Footing<H: Host> {
    claim: Claim<H>,
    /// The event queue's ring, until the teardown has been tried.
    events: Option<QueueBuffer<H>>,
}

/// Takes the card behind `host`, resets it, and brings it up with its ports open.
///
/// A failure leaves the card reset and frees all memory, unless the reset fails too.
pub fn attach<H: Host, Q: QpChip<Host = H>>(
    host: Arc<H>,
    profile: &Profile,
    family: &'static Family,
    bring_up: BringUp<H>,
    queues: fn(Arc<Device<H>>) -> Q,
) -> Result<Box<dyn Adapter>, Error> {
    let card = Arc::new(Card::new(host, family));
    let (vendor, device) = card.id();
    if family.name_of(vendor, device).is_none() {
        return Err(Error::ForeignDevice {
            driver: family.driver,
            vendor,
            device,
            name: pci::describe(vendor, device),
        });
    }
    let claim = card.claim()?;
    card.start(&claim).inspect_err(|_| card.release(&claim))?;

    // Until the card is running, memory that is dropped stays allocated for it.
    match start(&card, profile, bring_up) {
        Ok((parts, events)) => {
            card.set_running();
            let events = Some(events);
            let (queues, footing) = (queues(parts.device.clone()), Footing { claim, events });
            Ok(Box::new(Driver::new(parts, queues, footing)))
        }
        Err(error) => {
            if let Err(stuck) = card.stop(&claim, false) {
                log::error!("{}: the card could not be reset: {stuck}", family.driver);
            }
            Err(error)
        }
    }
}

/// Control: from the reset to open ports. It gives the event queue's ring too.
fn start<H: Host>(
    card: &Arc<Card<H>>,
    profile: &Profile,
    bring_up: BringUp<H>,
) -> Result<(Parts<H>, QueueBuffer<H>), Error> {
    let firmware = Arc::new(Firmware::new(card.clone())?);
    let started = bring_up(&firmware, profile)?;
    let (entries, max_commands) = (started.event_entries, started.firmware.max_commands);
    let groups = Groups::new(&started.plan.groups)?;
    let device = Arc::new(Device::new(firmware, started)?);

    let driver_pd = PdNumber(device.limits().driver_pd);
    let events = device.queue_buffer(driver_pd, (entries as usize).saturating_mul(eqe::SIZE))?;
    let queue = EventQueue::new(card.clone(), events.memory().clone());
    let ring = device.chip.open_events(&events, queue)?;
    device.run(route_events(&device, true))?;
    device.firmware.use_events(ring, entries, max_commands)?;

    (device.chip).configure_special_qps(Some(device.first_special_qp))?;
    (1..=device.info().ports).try_for_each(|port| device.open_port(port))?;
    let guid = device.node_guid()?;
    Ok((
        Parts {
            device,
            groups,
            guid,
        },
        events,
    ))
}

fn route_events<H: Host>(device: &Device<H>, route: bool) -> Command<'static> {
    let mask = routed_events(device.info().features.contains(Features::SRQ));
    let modifier = map_eq::UNMAP.place(!route) | map_eq::EQN.place(device.limits().eqn);
    Command::new(Opcode::MapEq).value(mask).modifier(modifier)
}

impl<H: Host> Footing<H> {
    pub fn has_been_tried(&self) -> bool {
        self.events.is_none()
    }

    /// Stops the card and frees the driver's memory. After a failure, it can be tried again.
    pub fn shut_down(&mut self, device: &Device<H>) -> Result<(), Error> {
        let card = device.card();
        if card.is_stopped() {
            return Ok(());
        }
        if !self.has_been_tried() {
            // If a logger unwinds from here, the card must keep all that is then dropped.
            let _stopping = StoppingOnDrop(card);
            device.tidy();
        }
        let mut closed = false;
        if let Some(events) = self.events.take() {
            device.firmware.close();
            device.wait_for_doorbells();
            card.mask_interrupts();
            closed = close(device, &events)
                .inspect_err(|why| {
                    log::warn!("{}: resetting the card: {why}", card.family().driver)
                })
                .is_ok();
            // The card is stopping, so all this is kept until it has stopped.
            drop(events);
            device.chip.forget();
            device.firmware.forget();
        }
        card.stop(&self.claim, closed)?;
        device.tidy();
        Ok(())
    }
}

struct StoppingOnDrop<'a, H: Host>(&'a Card<H>);

impl<H: Host> Drop for StoppingOnDrop<'_, H> {
    fn drop(&mut self) {
        self.0.set_stopping();
    }
}

/// Takes everything back from the firmware, if it is well and holds no object of a client's.
fn close<H: Host>(device: &Device<H>, events: &QueueBuffer<H>) -> Result<(), Error> {
    device.card().check_well()?;
    let events_have_key = device.card().family().queues_take_keys;
    if device.pools.lock(device.host()).live != usize::from(events_have_key) {
        return Err(Error::InUse("a queue or a key"));
    }
    let run = |command: Command<'_>| device.run(command.closing());
    for port in 1..=device.info().ports {
        run(Command::new(Opcode::ClosePort).modifier(port.into()))?;
    }
    device.chip.configure_special_qps(None)?;
    run(route_events(device, false))?;
    let take_events = Command::new(Opcode::Hw2SwEq).modifier(device.limits().eqn);
    run(take_events.output(&mut []))?;
    if device.host().interrupts() == Interrupts::Intx {
        // The kernel's handler may be gone, and nothing else would lower the pin.
        device.chip.acknowledge_intx();
    }
    if events_have_key {
        run(device.key_removal(events.lkey()))?;
    }
    run(Command::new(Opcode::CloseHca))?;
    device.chip.power_down()
}
