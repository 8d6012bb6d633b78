//! Finding the nodes and links of a subnet, one distance at a time.

use std::collections::BTreeMap;

use ibmf::mad::{Attribute, Mad, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use ibtl_wire::{Guid, Lid, PortState};

use super::courier::{Courier, Route};
use super::subnet::{End, Node, Port, SWITCH_PORT, Subnet};

/// A subnet has no LID for more.
const MAX_NODES: usize = Lid::FIRST_MULTICAST.get() as usize;

/// A link to look through, from the port that is known.
struct Probe {
    from: Option<End>,
    route: Route,
}

/// What was at a probe's far end.
struct Arrival {
    probe: Probe,
    at: End,
    guid: Guid,
    is_first: bool,
}

struct Discovery<'a> {
    courier: &'a mut Courier,
    subnet: Subnet,
    known: BTreeMap<Guid, usize>,
}

/// Draws the map, with no LIDs. What does not answer is left out.
pub(super) async fn discover(courier: &mut Courier) -> Subnet {
    let mut discovery = Discovery {
        courier,
        subnet: Subnet::default(),
        known: BTreeMap::new(),
    };
    let (from, route) = (None, Route::new());
    let mut probes = vec![Probe { from, route }];
    while !probes.is_empty() {
        let arrivals = discovery.look_through(probes).await;
        let firsts = Vec::from_iter(arrivals.iter().filter(|it| it.is_first));
        discovery.read_nodes(&firsts).await;
        discovery.read_ports(&arrivals).await;
        arrivals.iter().for_each(|it| discovery.link(it));
        probes = Vec::from_iter(firsts.iter().flat_map(|it| discovery.ways_on(it.at.node)));
    }
    discovery.subnet
}

impl Discovery<'_> {
    async fn read<A: Attribute>(&mut self, arrivals: &[&Arrival]) -> Vec<Option<A>> {
        let ask = |it: &&Arrival| (Mad::get::<A>(0), it.probe.route.clone());
        let smps = arrivals.iter().map(ask).collect();
        self.courier.exchange(smps).await
    }

    async fn look_through(&mut self, probes: Vec<Probe>) -> Vec<Arrival> {
        let ask = |it: &Probe| (Mad::get::<NodeInfo>(0), it.route.clone());
        let smps = probes.iter().map(ask).collect();
        let answers = self.courier.exchange::<NodeInfo>(smps).await;
        let mut arrivals = Vec::new();
        for (probe, info) in probes.into_iter().zip(answers) {
            let count = self.subnet.nodes.len();
            let Some(info) = info.filter(|_| count < MAX_NODES) else {
                continue;
            };
            let node = *self.known.entry(info.node_guid()).or_insert(count);
            let port = info.local_port();
            arrivals.push(Arrival {
                probe,
                at: End { node, port },
                guid: info.port_guid(),
                is_first: node == count,
            });
            if node == count {
                self.subnet.nodes.push(Node {
                    info,
                    description: NodeDescription::default(),
                    switch: None,
                    ports: BTreeMap::new(),
                    exits: Vec::new(),
                });
            }
        }
        arrivals
    }

    async fn read_nodes(&mut self, firsts: &[&Arrival]) {
        for (arrival, description) in firsts.iter().zip(self.read(firsts).await) {
            self.subnet.nodes[arrival.at.node].description = description.unwrap_or_default();
        }
        let mut switches = firsts.to_vec();
        switches.retain(|it| self.subnet.is_on_switch(it.at));
        let mut clears = Vec::new();
        for (arrival, info) in switches
            .iter()
            .zip(self.read::<SwitchInfo>(&switches).await)
        {
            // Cleared before the ports are read, the flag shows what changes during the sweep.
            let changed = info.iter().filter(|it| it.port_state_changed());
            clears.extend(changed.map(|it| (Mad::set(0, it), arrival.probe.route.clone())));
            self.subnet.nodes[arrival.at.node].switch = info;
        }
        self.courier.exchange::<SwitchInfo>(clears).await;
    }

    /// Reads all ports of each new switch, and each port by which an adapter was reached.
    async fn read_ports(&mut self, arrivals: &[Arrival]) {
        let mut wanted = Vec::new();
        for arrival in arrivals {
            let node = &self.subnet.nodes[arrival.at.node];
            if !node.is_switch() {
                wanted.push((arrival, arrival.at.port));
            } else if arrival.is_first && node.switch.is_some() {
                wanted.extend((SWITCH_PORT..=node.info.port_count()).map(|port| (arrival, port)));
            }
        }
        let ask = |&(arrival, port): &(&Arrival, u8)| {
            let route = arrival.probe.route.clone();
            (Mad::get::<PortInfo>(port.into()), route)
        };
        let smps = wanted.iter().map(ask).collect();
        for ((arrival, number), info) in wanted.iter().zip(self.courier.exchange(smps).await) {
            let node = &mut self.subnet.nodes[arrival.at.node];
            // A switch is of no use without the port that has its LID.
            let is_usable = !node.is_switch()
                || *number == SWITCH_PORT
                || node.ports.contains_key(&SWITCH_PORT);
            if let Some(info) = info.filter(|_| is_usable) {
                node.ports.entry(*number).or_insert(Port {
                    guid: arrival.guid,
                    info,
                    route: arrival.probe.route.clone(),
                    peer: None,
                });
            }
        }
    }

    /// A port that has a peer keeps it: two nodes with one GUID must not bend the map.
    fn link(&mut self, arrival: &Arrival) {
        let Some(from) = arrival.probe.from else {
            return;
        };
        let is_free = |end| self.subnet.port(end).is_some_and(|it| it.peer.is_none());
        if is_free(from) && is_free(arrival.at) && arrival.at.port != SWITCH_PORT {
            for (end, peer) in [(from, arrival.at), (arrival.at, from)] {
                if let Some(port) = self.subnet.port_mut(end) {
                    port.peer = Some(peer);
                }
            }
        }
    }

    /// A route goes on through a switch, and out of the manager's own port.
    fn ways_on(&self, node: usize) -> impl Iterator<Item = Probe> {
        let passes = node == 0 || self.subnet.nodes[node].is_switch();
        let ports = self.subnet.nodes[node].ports.iter();
        let open = ports.filter(move |&(&number, port)| {
            let has_room = port.route.len() < Mad::MAX_HOPS.into();
            let is_new = port.peer.is_none() && !port.is(PortState::Down);
            passes && has_room && is_new && number != SWITCH_PORT
        });
        open.map(move |(&port, it)| Probe {
            from: Some(End { node, port }),
            route: [&it.route[..], &[port]].concat(),
        })
    }
}
