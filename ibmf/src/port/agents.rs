//! The subnet and performance agents: the firmware answers, and we carry its mail.

use alloc::boxed::Box;

use ibtl_wire::mad::{Attribute, Class, Mad, Method, PortInfo, SmInfo, Status};

use super::{Event, Site};
use crate::Address;
use crate::channel::Arrival;
use crate::counters::Count;

/// The attributes from here on are vendors'.
const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

/// What becomes of a datagram that came to QP0 or QP1.
pub(crate) enum Verdict {
    /// It is for transactions and clients.
    Pass,
    /// The agents have dealt with it, and this is to be sent.
    Send(Address, Box<Mad>),
    /// The agents have dealt with it.
    Taken,
    Drop,
}

/// Whether the port's own agents hold the agent's role in a class.
pub(super) fn serve(class: Class) -> bool {
    class.is_subnet() || class == Class::PERFORMANCE
}

pub(crate) fn consider(site: &Site, arrival: &Arrival) -> Verdict {
    let mad = arrival.datagram.mad();
    let (class, id) = (mad.class(), mad.attribute_id());
    // The firmware has no way to the link, so it sends its traps to our queue pairs, from LID 0.
    if mad.method() == Method::TRAP && arrival.sender.is_some() && arrival.from.is_loopback() {
        return forward_trap(site, mad);
    }
    let is_for_firmware = match mad.method() {
        _ if class.is_subnet() && id == SmInfo::ID => false,
        Method::GET | Method::SET => serve(class),
        Method::TRAP_REPRESS => class.is_subnet(),
        _ => false,
    };
    match is_for_firmware {
        true => ask_firmware(site, arrival),
        false => Verdict::Pass,
    }
}

fn forward_trap(site: &Site, trap: &Mad) -> Verdict {
    let info = site.info();
    // Without a LID of our own, a trap that came back to us would be forwarded for ever.
    if !info.sm_lid.is_unicast() || !info.lid.is_unicast() {
        return Verdict::Drop;
    }
    let mut manager = match trap.class().is_subnet() {
        true => Address::subnet(info.sm_lid),
        false => Address::general(info.sm_lid),
    };
    manager.vector.service_level = info.sm_service_level;
    site.tally.add(Count::Trap);
    Verdict::Send(manager, Box::new(trap.clone()))
}

fn ask_firmware(site: &Site, arrival: &Arrival) -> Verdict {
    let request = arrival.datagram.mad();
    let mut answer = request.clone();
    let sender = arrival.sender.as_ref();
    match site.hca().process_mad(site.number, sender, &mut answer) {
        Ok(true) if request.method() == Method::TRAP_REPRESS => return Verdict::Taken,
        Ok(true) => {}
        // Not every firmware knows its vendor's attributes, and managers wait for the refusal.
        Ok(false) if request.attribute_id().get() >= FIRST_VENDOR_ATTRIBUTE => {
            return Verdict::Pass;
        }
        // A wrong M_Key, for one, must get no answer.
        Ok(false) => return Verdict::Drop,
        Err(error) => {
            log::warn!("adapter {}: an agent failed: {error}", site.hca().guid());
            return Verdict::Drop;
        }
    }
    let answer = Box::new(answer);
    site.tally.add(Count::FirmwareAnswer);
    if request.class().is_subnet()
        && (request.method(), request.attribute_id()) == (Method::SET, PortInfo::ID)
        && answer.status() == Status::SUCCESS
    {
        site.refresh();
        if request.attribute::<PortInfo>().client_reregister() {
            site.announce(Event::Reregister);
        }
    }
    // A sender with no LID cannot be answered by LID.
    if arrival.sender.is_some() && arrival.from.is_loopback() {
        return Verdict::Taken;
    }
    Verdict::Send(arrival.from, answer)
}
