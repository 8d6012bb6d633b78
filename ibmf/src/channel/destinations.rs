//! The address handles of recent peers.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use ibtl_core::{AddressHandle, AddressVector, Error};
use ibtl_wire::{Gid, Lid};

use crate::counters::Count;
use crate::port::Site;

/// An address vector's fields, which have an order.
type Way = (Lid, [u8; 3], Option<(Gid, u32, [u8; 3])>);

fn way(vector: &AddressVector) -> Way {
    let level = vector.service_level.get();
    let local = [level, vector.path_bits, vector.rate.code()];
    let global = vector.global.map(|route| {
        let rest = [route.source_index, route.traffic_class, route.hop_limit];
        (route.destination, route.flow_label, rest)
    });
    (vector.lid, local, global)
}

#[derive(Default)]
pub(super) struct Destinations {
    /// Each with the count of look-ups at its latest use.
    handles: BTreeMap<Way, (AddressHandle, u64)>,
    lookups: u64,
    /// Handles hold the port's own addresses, so they last only until the port changes.
    port_revision: u32,
}

impl Destinations {
    pub fn get(&mut self, site: &Site, vector: &AddressVector) -> Result<AddressHandle, Error> {
        let revision = site.revision();
        if core::mem::replace(&mut self.port_revision, revision) != revision {
            self.handles.clear();
        }
        self.lookups += 1;
        if let Some((handle, used)) = self.handles.get_mut(&way(vector)) {
            *used = self.lookups;
            return Ok(handle.clone());
        }
        if self.handles.len() >= site.limits.destinations_high {
            self.keep_latest(site.limits.destinations_low);
        }
        let handle = site.pd.create_address(site.number, vector)?;
        site.tally.add(Count::DestinationMade);
        let entry = (handle.clone(), self.lookups);
        self.handles.insert(way(vector), entry);
        Ok(handle)
    }

    /// A posted send keeps its own handle alive.
    fn keep_latest(&mut self, count: usize) {
        let mut uses = Vec::from_iter(self.handles.values().map(|&(_, used)| used));
        let (_, &mut last_to_go, _) = uses.select_nth_unstable_by(count, |a, b| b.cmp(a));
        self.handles.retain(|_, (_, used)| *used > last_to_go);
    }
}
