//! Writing the switches' forwarding tables, block by block, where they differ.

use std::collections::{BTreeMap, BTreeSet};

use ibmf::mad::{Attribute, LinearForwardingTable, Mad, MulticastForwardingTable};
use ibtl_wire::{Guid, Lid};

use super::courier::Courier;
use super::routing::{Member, NO_EXIT};
use super::subnet::{Port, Subnet};

/// A multicast table has one mask for each 16 ports, and the modifier's top bits choose it.
const PORTS_PER_MASK: u8 = 16;
const MASK_SHIFT: u32 = 28;

/// The members of each multicast LID that is in use.
pub(super) type Groups = BTreeMap<Lid, Vec<Member>>;

/// The blocks of one table that switches are known to hold, by GUID and modifier.
#[derive(Default)]
struct Written<A>(BTreeMap<(Guid, u32), A>);

impl<A: Attribute + PartialEq> Written<A> {
    async fn write(&mut self, courier: &mut Courier, mut blocks: Vec<(&Port, u32, A)>) {
        blocks.retain(|(switch, modifier, it)| self.0.get(&(switch.guid, *modifier)) != Some(it));
        let set = |(switch, modifier, it): &(&Port, _, A)| {
            (Mad::set(*modifier, it), switch.route.clone())
        };
        let answers = courier.exchange(blocks.iter().map(set).collect()).await;
        for ((switch, modifier, _), answer) in blocks.into_iter().zip(answers) {
            match answer {
                Some(block) => self.0.insert((switch.guid, modifier), block),
                None => self.0.remove(&(switch.guid, modifier)),
            };
        }
    }
}

#[derive(Default)]
pub(super) struct Tables {
    unicast: Written<LinearForwardingTable>,
    multicast: Written<MulticastForwardingTable>,
    /// A block that has held a group is kept up, so that the last group to leave it is wiped.
    multicast_blocks: BTreeSet<u16>,
}

impl Tables {
    /// Forgets what the other switches hold: they may have been reset.
    pub fn trust_only(&mut self, is_trusted: impl Fn(Guid) -> bool) {
        self.unicast.0.retain(|key, _| is_trusted(key.0));
        self.multicast.0.retain(|key, _| is_trusted(key.0));
    }

    pub async fn write_unicast(&mut self, courier: &mut Courier, subnet: &Subnet) {
        let mut blocks = Vec::new();
        for (node, switch, _) in subnet.switches() {
            let chunks = subnet.nodes[node]
                .exits
                .chunks(LinearForwardingTable::ENTRIES);
            for (number, exits) in (0..).zip(chunks) {
                let exits = exits.iter().copied().chain(std::iter::repeat(NO_EXIT));
                blocks.push((switch, number, exits.collect()));
            }
        }
        self.unicast.write(courier, blocks).await;
    }

    pub async fn write_multicast(
        &mut self,
        courier: &mut Courier,
        subnet: &Subnet,
        groups: &Groups,
    ) {
        const ENTRIES: usize = MulticastForwardingTable::ENTRIES;
        let mut masks = BTreeMap::<(usize, u8, u16), [u16; ENTRIES]>::new();
        for (lid, members) in groups {
            let index = lid.get() - Lid::FIRST_MULTICAST.get();
            let (number, entry) = (index / ENTRIES as u16, usize::from(index) % ENTRIES);
            self.multicast_blocks.insert(number);
            for exit in subnet.multicast_exits(members) {
                let block = masks.entry((exit.node, exit.port / PORTS_PER_MASK, number));
                block.or_default()[entry] |= 1 << (exit.port % PORTS_PER_MASK);
            }
        }
        let mut blocks = Vec::new();
        for (node, switch, info) in subnet.switches() {
            let fits = |&&number: &&u16| number * (ENTRIES as u16) < info.multicast_capacity();
            for &number in self.multicast_blocks.iter().filter(fits) {
                for mask in 0..=subnet.nodes[node].info.port_count() / PORTS_PER_MASK {
                    let entries = masks.remove(&(node, mask, number)).unwrap_or_default();
                    let modifier = u32::from(mask) << MASK_SHIFT | u32::from(number);
                    blocks.push((switch, modifier, entries.into_iter().collect()));
                }
            }
        }
        self.multicast.write(courier, blocks).await;
    }
}
