//! Subscriptions, and the reports that they cause.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use ibmf::mad::{
    Attribute, Class, InformInfo, Mad, Method, Notice, NoticeType, Status, TrapNumber,
};
use ibmf::{Address, Client, Message, Request, Retry};
use ibtl_wire::{Gid, Guid, Lid, Qpn};

use super::query::{Query, single};
use crate::manager::subnet::Subnet;

const MAX_SUBSCRIPTIONS_PER_PORT: usize = 64;
/// Beyond this many unsent reports, the oldest is lost.
const MAX_WAITING: usize = 1 << 16;
const IN_FLIGHT: usize = 32;
const RETRIES: u8 = 7;
const RESPONSE_TIME: Duration = Duration::from_secs(1);

/// [`Notice::producer`] of the administrator's own notices.
const CLASS_MANAGER: u32 = 4;
const ANY_PRODUCER: u32 = 0xff_ffff;

#[derive(PartialEq)]
struct Subscription {
    address: Address,
    info: InformInfo,
}

impl Subscription {
    fn wants(&self, notice: &Notice, issuer: Gid) -> bool {
        let info = &self.info;
        let is_about_them = match (info.gid(), info.first_lid()) {
            (gid, _) if gid != Gid::default() => gid == issuer || gid == notice.subject_gid(),
            (_, Lid::PERMISSIVE) => true,
            (_, first) => (first..=first.max(info.last_lid())).contains(&notice.issuer()),
        };
        is_about_them
            && info.is_generic() == notice.is_generic()
            && [u16::MAX, notice.notice_type().get().into()].contains(&info.notice_type())
            && [TrapNumber::ANY, notice.trap_number()].contains(&info.trap_number())
            && [ANY_PRODUCER, notice.producer()].contains(&info.producer())
    }
}

pub(super) struct Notices {
    client: Client,
    subscriptions: BTreeMap<Guid, Vec<Subscription>>,
    waiting: VecDeque<(Address, Mad)>,
    in_flight: Vec<Request>,
}

impl Notices {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            subscriptions: BTreeMap::new(),
            waiting: VecDeque::new(),
            in_flight: Vec::new(),
        }
    }

    /// Begins or ends a subscription. Reports go to the queue pair that asked.
    pub fn subscribe(
        &mut self,
        port: Guid,
        address: Address,
        query: &Query<'_, InformInfo>,
    ) -> Result<Message, Status> {
        let mut info = query.template.clone();
        info.set_subscribes(true)
            .set_qpn(Qpn::default())
            .set_response_time(0);
        let subscription = Subscription { address, info };
        let held = self.subscriptions.entry(port).or_default();
        let place = held.iter().position(|it| *it == subscription);
        match (query.template.subscribes(), place) {
            (true, Some(_)) => {}
            (true, None) if held.len() < MAX_SUBSCRIPTIONS_PER_PORT => held.push(subscription),
            (true, None) => return Err(Status::NO_RESOURCES),
            (false, Some(place)) => _ = held.remove(place),
            (false, None) => return Err(Status::INVALID_REQUEST),
        }
        Ok(single(query.mad, &query.template))
    }

    pub fn forget(&mut self, port: Guid) {
        self.subscriptions.remove(&port);
    }

    /// Reports that a port or a group has come or gone.
    pub fn announce(&mut self, subnet: &Subnet, trap: TrapNumber, subject: Gid) {
        let mut notice = Notice::default();
        notice
            .set_generic(true)
            .set_notice_type(NoticeType::SUBNET_MANAGEMENT)
            .set_producer(CLASS_MANAGER)
            .set_trap_number(trap)
            .set_issuer(self.client.port().info().lid)
            .set_subject_gid(subject);
        self.report(subnet, &notice);
    }

    pub fn report(&mut self, subnet: &Subnet, notice: &Notice) {
        let issuer = subnet.by_lid.get(&notice.issuer());
        let issuer = issuer.map(|&end| subnet[end].gid()).unwrap_or_default();
        let mut report = Mad::new(Class::SUBNET_ADMINISTRATION, Method::REPORT, Notice::ID, 0);
        report.set_attribute(notice.clone().set_issuer_gid(issuer));
        let subscriptions = self.subscriptions.values().flatten();
        for subscription in subscriptions.filter(|it| it.wants(notice, issuer)) {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.pop_front();
            }
            (self.waiting).push_back((subscription.address, report.clone()));
        }
    }

    /// Keeps reports moving, and has `context` woken when there is room for more.
    pub fn send(&mut self, context: &mut Context<'_>) {
        let mut is_open = |request: &mut Request| Pin::new(request).poll(context).is_pending();
        self.in_flight.retain_mut(&mut is_open);
        while self.in_flight.len() < IN_FLIGHT
            && let Some((address, report)) = self.waiting.pop_front()
        {
            let retry = Retry::new(RETRIES, RESPONSE_TIME);
            let mut request = self.client.request_with(&address, report, retry);
            if is_open(&mut request) {
                self.in_flight.push(request);
            }
        }
    }
}
