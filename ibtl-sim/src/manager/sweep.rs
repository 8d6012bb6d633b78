//! One sweep: find the subnet, give LIDs, program the switches, and make the links Active.

use std::collections::{BTreeMap, BTreeSet};

use ibmf::Client;
use ibmf::mad::{Mad, PhysicalState, PortCapabilities, PortInfo, SwitchInfo};
use ibtl_wire::PortState::{Active, Armed, Init};
use ibtl_wire::{Gid, Guid, Lid, PortState, ServiceLevel};

use super::PACKET_LIFETIME;
use super::courier::Courier;
use super::discovery::discover;
use super::subnet::{End, Subnet};
use super::tables::{Groups, Tables};

/// What a sweep found. A port whose link has been down meanwhile has both left and come.
#[derive(Default)]
pub(super) struct Changes {
    pub left: Vec<Guid>,
    pub came: Vec<Guid>,
    /// A link came or went during the sweep, perhaps before its switch could send a trap.
    pub is_outdated: bool,
}

pub(super) struct Sweeper {
    courier: Courier,
    subnet: Subnet,
    /// A port that returns gets its LID again.
    lids: BTreeMap<Guid, Lid>,
    tables: Tables,
}

impl Sweeper {
    pub fn new(client: Client) -> Self {
        Self {
            courier: Courier::new(client),
            subnet: Subnet::default(),
            lids: BTreeMap::new(),
            tables: Tables::default(),
        }
    }

    pub fn subnet(&self) -> &Subnet {
        &self.subnet
    }

    /// Whether the latest sweep, and all since, reached everything.
    pub fn is_whole(&self) -> bool {
        !self.courier.has_missed
    }

    pub async fn sweep(&mut self) -> Changes {
        self.courier.has_missed = false;
        let found = discover(&mut self.courier).await;
        let Some(home) = found.home().filter(|&it| found[it].peer.is_some()) else {
            // The rest is likely as it was. No event tells when a port has reached Init.
            self.courier.has_missed = true;
            return Changes::default();
        };
        let earlier = std::mem::replace(&mut self.subnet, found);
        self.assign_lids();

        let stayed = self.subnet.by_lid.iter().filter(|&(lid, &end)| {
            let port = &self.subnet[end];
            let is_up = port.is(Active) || self.subnet.is_on_switch(end);
            is_up && port.info.lid() == *lid && earlier.by_guid.contains_key(&port.guid)
        });
        let stayed = BTreeSet::from_iter(stayed.map(|(_, &end)| self.subnet[end].guid));
        self.tables.trust_only(|guid| stayed.contains(&guid));

        self.arm(home, &stayed).await;
        self.subnet.route();
        (self.tables.write_unicast(&mut self.courier, &self.subnet)).await;
        let is_outdated = self.open_tables().await;
        self.activate(home).await;

        let others = |subnet: &Subnet| {
            let guids = subnet.by_guid.keys().copied();
            guids.filter(|guid| !stayed.contains(guid)).collect()
        };
        Changes {
            left: others(&earlier),
            came: others(&self.subnet),
            is_outdated,
        }
    }

    /// Has the switches copy each group's packets to its members.
    pub async fn forward(&mut self, groups: &Groups) {
        (self
            .tables
            .write_multicast(&mut self.courier, &self.subnet, groups))
        .await;
    }

    /// A port gets the LID that it had from us, or else the one that it has, or else the lowest
    /// that is free. Adapters come first.
    fn assign_lids(&mut self) {
        let subnet = &mut self.subnet;
        let mut ends = Vec::from_iter(subnet.ends().filter(|&end| subnet.addressed(end) == end));
        ends.sort_by_key(|&end| subnet.is_on_switch(end));
        let mut taken = BTreeSet::from_iter(self.lids.values().copied());
        for port in ends.iter().map(|&end| &subnet[end]) {
            let lid = port.info.lid();
            if !self.lids.contains_key(&port.guid) && lid.is_unicast() && taken.insert(lid) {
                self.lids.insert(port.guid, lid);
            }
        }
        let unicast = (1..Lid::FIRST_MULTICAST.get()).map(Lid::new);
        let mut free = unicast.filter(|lid| !taken.contains(lid));
        for end in ends {
            let guid = subnet[end].guid;
            let lid = self.lids.get(&guid).copied().or_else(|| free.next());
            if let Some(lid) = lid.filter(|_| !subnet.by_guid.contains_key(&guid)) {
                self.lids.insert(guid, lid);
                subnet.by_lid.insert(lid, end);
                subnet.by_guid.insert(guid, end);
            }
        }
    }

    fn lid(&self, end: End) -> Option<Lid> {
        let guid = self.subnet[end].guid;
        let lid = self.lids.get(&guid).copied();
        lid.filter(|_| self.subnet.by_guid.get(&guid) == Some(&end))
    }

    /// Gives ports their addresses and what both ends of their links can do, and arms new links.
    async fn arm(&mut self, home: End, stayed: &BTreeSet<Guid>) {
        let manager = self.lid(home).unwrap_or_default();
        let mut writes = Vec::new();
        for end in self.subnet.ends() {
            let port = &self.subnet[end];
            let mut info = port.info.clone();
            if let Some(lid) = self.lid(end) {
                // The clients of any other port register once it is Active.
                let can_be_asked =
                    (info.capabilities()).contains(PortCapabilities::CLIENT_REREGISTER);
                let is_forgotten = port.is(Active) && !stayed.contains(&port.guid);
                info.set_lid(lid)
                    .set_lmc(0)
                    .set_gid_prefix(Gid::DEFAULT_PREFIX)
                    .set_sm_lid(manager)
                    .set_sm_service_level(ServiceLevel::default())
                    .set_subnet_timeout(PACKET_LIFETIME)
                    .set_client_reregister(can_be_asked && is_forgotten);
            }
            let is_addressed = self.lid(self.subnet.addressed(end)).is_some();
            let new_link = port.peer.filter(|_| port.is(Init) && is_addressed);
            if let Some(far) = new_link.map(|peer| &self.subnet[peer].info) {
                info.set_neighbor_mtu(far.mtu_capacity().min(port.info.mtu_capacity()))
                    .set_operational_vls(far.vl_capacity().min(port.info.vl_capacity()));
            }
            if new_link.is_some() || info != port.info {
                writes.push((end, info, new_link.map(|_| Armed)));
            }
        }
        self.write_ports(writes).await;
    }

    /// Lets the switches use their tables, and says whether a link has changed since discovery.
    async fn open_tables(&mut self) -> bool {
        let top = self.subnet.highest_lid();
        let smps = self.subnet.switches().map(|(_, port, info)| {
            let mut info = info.clone();
            info.set_linear_top(top).set_port_state_changed(false);
            (Mad::set(0, &info), port.route.clone())
        });
        let answers = self.courier.exchange(smps.collect()).await;
        answers.iter().flatten().any(SwitchInfo::port_state_changed)
    }

    /// Adapters go last, so that a client's first request finds its way open.
    async fn activate(&mut self, home: End) {
        for adapters in [false, true] {
            let subnet = &self.subnet;
            let is_ready = |&end: &End| {
                let far = subnet[end].peer.map(|peer| &subnet[peer]);
                let is_its_turn = adapters == (end != home && !subnet.is_on_switch(end));
                is_its_turn && subnet[end].is(Armed) && far.is_some_and(|far| !far.is(Init))
            };
            let ready = subnet.ends().filter(is_ready);
            let writes = ready.map(|end| (end, subnet[end].info.clone(), Some(Active)));
            self.write_ports(writes.collect()).await;
        }
    }

    /// Writes each port's settings and any new state, and notes what the port then has.
    async fn write_ports(&mut self, mut writes: Vec<(End, PortInfo, Option<PortState>)>) {
        let smps = writes.iter_mut().map(|(end, info, state)| {
            info.set_state(*state)
                .set_physical_state(PhysicalState::NO_CHANGE);
            let route = self.subnet[*end].route.clone();
            (Mad::set(end.port.into(), info), route)
        });
        let answers = self.courier.exchange::<PortInfo>(smps.collect()).await;
        for ((end, ..), answer) in writes.into_iter().zip(answers) {
            if let (Some(port), Some(info)) = (self.subnet.port_mut(end), answer) {
                port.info = info;
                port.info.set_client_reregister(false);
            }
        }
    }
}
