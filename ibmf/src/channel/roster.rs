//! Which client takes which unsolicited messages.

use alloc::collections::BTreeMap;
use alloc::sync::Weak;
use alloc::vec::Vec;

use ibtl_wire::mad::{Attribute, Class, Mad, Method, SmInfo};

use crate::client::ClientState;
use crate::{Error, Role};

/// What a client is registered for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Seat {
    Class(Class, Role),
    /// All that reaches an alternate queue pair.
    Everything,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Agent(u8),
    Manager(u8),
    Everything,
}

/// Both ways of routing subnet management are one class to its clients.
fn number(class: Class) -> u8 {
    match class.is_subnet() {
        true => Class::SUBNET.get(),
        false => class.get(),
    }
}

impl Seat {
    fn places(self) -> impl Iterator<Item = Place> {
        let Self::Class(class, role) = self else {
            return [Some(Place::Everything), None].into_iter().flatten();
        };
        let agent = (role != Role::Manager).then_some(Place::Agent(number(class)));
        let manager = (role != Role::Agent).then_some(Place::Manager(number(class)));
        [agent, manager].into_iter().flatten()
    }
}

#[derive(Default)]
pub(super) struct Roster(BTreeMap<Place, Weak<ClientState>>);

impl Roster {
    /// A client's places are free again once it has dropped.
    pub fn add(&mut self, seat: Seat, client: &Weak<ClientState>) -> Result<(), Error> {
        self.0.retain(|_, client| client.strong_count() > 0);
        if let Seat::Class(class, _) = seat
            && seat.places().any(|place| self.0.contains_key(&place))
        {
            return Err(Error::AlreadyRegistered(class));
        }
        let places = seat.places().map(|place| (place, client.clone()));
        self.0.extend(places);
        Ok(())
    }

    pub fn find(&self, mad: &Mad) -> Option<Weak<ClientState>> {
        let class = number(mad.class());
        let (agent, manager) = (Place::Agent(class), Place::Manager(class));
        let places = match mad.method() {
            Method::TRAP | Method::REPORT => [manager; 2],
            Method::SEND => [agent, manager],
            _ if mad.class().is_subnet() && mad.attribute_id() == SmInfo::ID => [manager; 2],
            _ => [agent; 2],
        };
        let places = places.into_iter().chain([Place::Everything]);
        let mut clients = places.filter_map(|place| self.0.get(&place));
        clients.find(|client| client.strong_count() > 0).cloned()
    }

    pub fn take_all(&mut self) -> Vec<Weak<ClientState>> {
        core::mem::take(&mut self.0).into_values().collect()
    }
}
