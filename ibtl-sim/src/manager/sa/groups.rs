//! Multicast groups and their members.

use std::collections::{BTreeMap, BTreeSet};

use ibmf::Message;
use ibmf::mad::{Components, JoinState, MulticastMember as Member, Status, TrapNumber};
use ibtl_wire::{Gid, Guid, Lid, Mtu, PKey, QKey};

use super::demand::Rated;
use super::query::{Query, Record, single};
use crate::manager::subnet::{Capacity, Subnet};
use crate::manager::{routing, tables};

/// Fewer if a switch's table is shorter.
const MAX_GROUPS: u16 = 1024;

/// IPoIB's broadcast group in the default partition (RFC 4391), with OpenSM's default settings.
const BROADCAST: Gid = Gid::new(0xff12_401b_ffff_0000, Guid::new(0xffff_ffff));
const BROADCAST_QKEY: QKey = QKey::new(0x0b1b);
const BROADCAST_CAPACITY: Capacity = Capacity {
    mtu: Mtu::Bytes2048,
    rate: 4,
};
/// The first 32 bits of a GID that the administrator chooses. The subnet's prefix follows.
const CHOSEN_SIGNATURE: u128 = 0xff12_a01b;

const KEEPS_GROUP: JoinState = JoinState::FULL.union(JoinState::SEND_ONLY_FULL);
const RECEIVES: JoinState = JoinState::FULL.union(JoinState::NON_MEMBER);

impl Record for Member {
    const WIDTHS: &[u16] = &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1];
}

fn who() -> Components {
    Member::GROUP | Member::PORT | Member::JOIN_STATE
}

/// What is not compared bit for bit.
fn negotiated() -> Components {
    let selectors = Member::MTU_SELECTOR | Member::RATE_SELECTOR | Member::LIFETIME_SELECTOR;
    selectors | Member::MTU | Member::RATE | Member::LIFETIME | Member::PKEY
}

#[derive(Clone, Copy, Default)]
struct Seat {
    state: JoinState,
    /// Another port joined it, so any port may have it leave.
    is_proxy: bool,
}

pub(super) struct Group {
    /// Its settings, with no port.
    pub record: Member,
    pub capacity: Capacity,
    seats: BTreeMap<Gid, Seat>,
}

impl Group {
    fn new(mut record: Member, capacity: Capacity) -> Self {
        let scope = record.group().to_bytes()[1] & 0xf;
        record
            .set_pkey(PKey::DEFAULT)
            .set_scope(scope)
            .set_capacity(capacity);
        Self {
            record,
            capacity,
            seats: BTreeMap::new(),
        }
    }

    fn record_of(&self, port: Gid, seat: Seat) -> Member {
        let mut record = self.record.clone();
        record
            .set_port(port)
            .set_join_state(seat.state)
            .set_proxy(seat.is_proxy);
        record
    }
}

fn is_in_partition(query: &Query<'_, Member>) -> bool {
    (query.field(Member::PKEY, Member::pkey)).is_none_or(|pkey| pkey.matches(PKey::DEFAULT))
}

fn require(condition: bool) -> Result<(), Status> {
    condition.then_some(()).ok_or(Status::INVALID_REQUEST)
}

pub(super) struct Groups {
    groups: BTreeMap<Gid, Group>,
    /// The groups that were created or deleted, for the subscribers.
    news: Vec<(TrapNumber, Gid)>,
}

impl Groups {
    pub fn new() -> Self {
        let mut record = Member::default();
        record
            .set_group(BROADCAST)
            .set_lid(Lid::FIRST_MULTICAST)
            .set_qkey(BROADCAST_QKEY);
        Self {
            groups: BTreeMap::from([(BROADCAST, Group::new(record, BROADCAST_CAPACITY))]),
            news: Vec::new(),
        }
    }

    pub fn get(&self, gid: Gid) -> Option<&Group> {
        self.groups.get(&gid)
    }

    pub fn take_news(&mut self) -> Vec<(TrapNumber, Gid)> {
        std::mem::take(&mut self.news)
    }

    pub fn members(&self, subnet: &Subnet) -> tables::Groups {
        let member = |(&port, seat): (&Gid, &Seat)| {
            let receives = seat.state.intersects(RECEIVES);
            subnet
                .find(port)
                .map(|end| routing::Member { end, receives })
        };
        let members = |it: &Group| {
            (
                it.record.lid(),
                it.seats.iter().filter_map(member).collect(),
            )
        };
        self.groups.values().map(members).collect()
    }

    /// One record for each group or, if a port is named, for each of its memberships.
    pub fn find(&self, query: &Query<'_, Member>) -> Result<Message, Status> {
        let (demands, matches) = (Member::demands(query)?, query.matcher(negotiated())?);
        let port = query.field(Member::PORT, Member::port);
        let groups = self.groups.values();
        let groups = groups.filter(|group| is_in_partition(query) && demands.admit(group.capacity));
        let records = groups.filter_map(|group| match port {
            Some(port) => Some(group.record_of(port, *group.seats.get(&port)?)),
            None => Some(group.record.clone()),
        });
        query.answer(records.filter(matches))
    }

    pub fn join(
        &mut self,
        subnet: &Subnet,
        sender: Gid,
        query: &Query<'_, Member>,
    ) -> Result<Message, Status> {
        query.require(who())?;
        let (port, state) = (query.template.port(), query.template.join_state());
        let link = subnet[subnet.find(port).ok_or(Status::INVALID_REQUEST)?].capacity();
        require(!state.is_empty() && is_in_partition(query))?;

        let group = match self.groups.get_mut(&query.template.group()) {
            Some(group) => {
                let matches = query.matcher(who() | negotiated() | Member::PROXY)?;
                require(matches(&group.record) && Member::demands(query)?.admit(group.capacity))?;
                require(group.capacity.min(link) == group.capacity)?;
                group
            }
            None => {
                let created = self.plan(subnet, link, query)?;
                let gid = created.record.group();
                self.news.push((TrapNumber::GROUP_CREATED, gid));
                self.groups.entry(gid).or_insert(created)
            }
        };
        let seat = group.seats.entry(port).or_default();
        seat.is_proxy = port != sender && (seat.is_proxy || seat.state.is_empty());
        seat.state |= state;
        let seat = *seat;
        Ok(single(query.mad, &group.record_of(port, seat)))
    }

    /// A new group. Unless more is demanded, it asks no more than every link of the subnet carries.
    fn plan(
        &self,
        subnet: &Subnet,
        link: Capacity,
        query: &Query<'_, Member>,
    ) -> Result<Group, Status> {
        let wanted = &query.template;
        require(wanted.join_state().intersects(KEEPS_GROUP))?;
        let route = Member::SERVICE_LEVEL | Member::FLOW_LABEL | Member::TRAFFIC_CLASS;
        query.require(Member::QKEY | Member::PKEY | route)?;
        require(wanted.group().is_multicast() || wanted.group() == Gid::default())?;

        let linked = subnet.ends().filter(|&end| subnet[end].peer.is_some());
        let least = linked
            .map(|end| subnet[end].capacity())
            .fold(link, Capacity::min);
        let demands = Member::demands(query)?;
        let capacity = demands
            .best_within(least)
            .or_else(|| demands.best_within(link));
        let capacity = capacity.ok_or(Status::INVALID_REQUEST)?;

        let lid = self.free_lid(subnet).ok_or(Status::NO_RESOURCES)?;
        let gid = match wanted.group().is_multicast() {
            true => wanted.group(),
            false => self.free_gid().ok_or(Status::NO_RESOURCES)?,
        };
        let mut record = Member::default();
        record
            .set_group(gid)
            .set_lid(lid)
            .set_qkey(wanted.qkey())
            .set_service_level(wanted.service_level())
            .set_flow_label(wanted.flow_label())
            .set_traffic_class(wanted.traffic_class())
            .set_hop_limit(
                query
                    .field(Member::HOP_LIMIT, Member::hop_limit)
                    .unwrap_or(0),
            );
        Ok(Group::new(record, capacity))
    }

    fn free_lid(&self, subnet: &Subnet) -> Option<Lid> {
        let capacities = subnet
            .switches()
            .map(|(.., info)| info.multicast_capacity());
        let taken = BTreeSet::from_iter(self.groups.values().map(|it| it.record.lid()));
        let indices = 0..capacities.fold(MAX_GROUPS, u16::min);
        let mut lids = indices.map(|index| Lid::new(Lid::FIRST_MULTICAST.get() + index));
        lids.find(|lid| !taken.contains(lid))
    }

    fn free_gid(&self) -> Option<Gid> {
        let first = CHOSEN_SIGNATURE << 96 | u128::from(Gid::DEFAULT_PREFIX) << 32;
        let gid = |serial: u16| Gid::from_bytes((first | u128::from(serial)).to_be_bytes());
        (0..=MAX_GROUPS)
            .map(gid)
            .find(|gid| !self.groups.contains_key(gid))
    }

    /// The answer holds the ways in which the port still belongs.
    pub fn leave(&mut self, sender: Gid, query: &Query<'_, Member>) -> Result<Message, Status> {
        query.require(who())?;
        let (port, state) = (query.template.port(), query.template.join_state());
        let group = self.groups.get_mut(&query.template.group());
        let group = group.ok_or(Status::INVALID_REQUEST)?;
        let seat = group.seats.get_mut(&port).ok_or(Status::INVALID_REQUEST)?;
        require(
            (port == sender || seat.is_proxy) && !state.is_empty() && seat.state.contains(state),
        )?;
        seat.state -= state;
        let seat = *seat;
        if seat.state.is_empty() {
            group.seats.remove(&port);
        }
        let answer = single(query.mad, &group.record_of(port, seat));
        self.delete_abandoned();
        Ok(answer)
    }

    pub fn forget(&mut self, port: Gid) {
        for group in self.groups.values_mut() {
            group.seats.remove(&port);
        }
        self.delete_abandoned();
    }

    fn delete_abandoned(&mut self) {
        let abandoned = self.groups.extract_if(.., |&gid, group| {
            gid != BROADCAST
                && !group
                    .seats
                    .values()
                    .any(|it| it.state.intersects(KEEPS_GROUP))
        });
        (self.news).extend(abandoned.map(|(gid, _)| (TrapNumber::GROUP_DELETED, gid)));
    }
}
