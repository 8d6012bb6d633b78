//! The ways through a subnet: shortest ones for each LID, and one tree for all groups.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ibtl_wire::Lid;

use super::subnet::{Capacity, End, Subnet};

/// In a forwarding table: drop the packet.
pub(super) const NO_EXIT: u8 = 0xff;

/// A port of a multicast group.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub end: End,
    pub receives: bool,
}

impl Subnet {
    /// Fills in each switch's exits. Of equally short ways, a LID takes the least used.
    pub fn route(&mut self) {
        let length = usize::from(self.highest_lid().get()) + 1;
        let switches = Vec::from_iter(self.switches().map(|(node, ..)| node));
        let mut served = BTreeMap::<usize, Vec<(Lid, u8)>>::new();
        for (&lid, &end) in &self.by_lid {
            if let Some(exit) = self.last_exit(end) {
                served.entry(exit.node).or_default().push((lid, exit.port));
            }
        }
        let mut exits = vec![vec![NO_EXIT; length]; switches.len()];
        let mut loads = vec![[0_u32; 256]; switches.len()];
        for (&last, lids) in &served {
            let distances = self.distances_to(last);
            for ((&node, exits), loads) in switches.iter().zip(&mut exits).zip(&mut loads) {
                let nearer = self.nodes[node].links();
                let nearer = nearer.filter(|(_, far)| distances[far.node] < distances[node]);
                let nearer = Vec::from_iter(nearer.map(|(port, _)| port));
                for &(lid, last_port) in lids {
                    let best = nearer.iter().min_by_key(|&&port| loads[usize::from(port)]);
                    let exit = (node == last).then_some(&last_port).or(best);
                    let exit = exit.copied().unwrap_or(NO_EXIT);
                    exits[usize::from(lid.get())] = exit;
                    loads[usize::from(exit)] += 1;
                }
            }
        }
        for (node, exits) in switches.into_iter().zip(exits) {
            self.nodes[node].exits = exits;
        }
    }

    pub fn highest_lid(&self) -> Lid {
        self.by_lid.keys().next_back().copied().unwrap_or_default()
    }

    /// How many links each switch is from the switch `last`. Adapters are infinitely far.
    fn distances_to(&self, last: usize) -> Vec<u32> {
        let mut distances = vec![u32::MAX; self.nodes.len()];
        let mut frontier = VecDeque::from([last]);
        distances[last] = 0;
        while let Some(node) = frontier.pop_front() {
            for (_, far) in self.nodes[node].links() {
                if self.is_on_switch(far) && distances[far.node] == u32::MAX {
                    distances[far.node] = distances[node] + 1;
                    frontier.push_back(far.node);
                }
            }
        }
        distances
    }

    /// What the ways between two ports carry in both directions. `None` if one is missing.
    pub fn capacity_between(&self, one: End, other: End) -> Option<Capacity> {
        let there = self.capacity_towards(one, other)?;
        Some(there.min(self.capacity_towards(other, one)?))
    }

    fn capacity_towards(&self, mut at: End, to: End) -> Option<Capacity> {
        let lid = usize::from(self[to].info.lid().get());
        let mut capacity = self[at].capacity();
        // Each exit leads nearer, so this ends.
        while self.addressed(at) != to {
            if self.is_on_switch(at) {
                at.port = *self.nodes[at.node].exits.get(lid)?;
            }
            let exit = self.port(at)?;
            capacity = capacity.min(exit.capacity());
            at = exit.peer.filter(|&it| it == to || self.is_on_switch(it))?;
        }
        Some(capacity)
    }

    /// The ports of switches that copy a group's packets: those towards a member that receives,
    /// and both ends of each link that has members on both sides. The links are those by which
    /// the sweep first reached each switch, so they form a tree.
    pub fn multicast_exits(&self, members: &[Member]) -> BTreeSet<End> {
        let mut exits = BTreeSet::new();
        let mut behind = BTreeMap::<(End, End), usize>::new();
        for member in members {
            let Some(exit) = self.last_exit(member.end) else {
                continue;
            };
            exits.extend(member.receives.then_some(exit));
            let ways_up =
                std::iter::successors(self.uplink(exit.node), |it| self.uplink(it.1.node));
            ways_up.for_each(|link| *behind.entry(link).or_default() += 1);
        }
        let dividing = behind.into_iter().filter(|it| it.1 < members.len());
        exits.extend(dividing.flat_map(|((near, far), _)| [near, far]));
        exits
    }

    /// The link from a switch to the switch before it, on the way from the manager.
    fn uplink(&self, node: usize) -> Option<(End, End)> {
        let port = self.nodes[node].info.local_port();
        let near = End { node, port };
        let far = self.port(near)?.peer?;
        (far.node < node && self.is_on_switch(far)).then_some((near, far))
    }
}
