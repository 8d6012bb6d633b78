//! Finding what each incoming message belongs to.

use alloc::boxed::Box;
use alloc::sync::Arc;

use ibmf::{Client, Received};
use ibtl_core::{Features, Guid, Qpn};
use ibtl_wire::mad::communication::{
    AlternatePathResponse, Answered, ConnectPath, ConnectReject, ConnectReply, ConnectRequest,
    DisconnectReply, DisconnectRequest, LoadAlternatePath, ReadyToUse, ReceiptAcknowledgement,
    RejectReason, ServiceReply, ServiceRequest,
};
use ibtl_wire::mad::{Attribute, Class, ClassPortInfo, Mad, Method, Status};

use crate::entry::Entry;
use crate::listener::Pending;
use crate::machine::{Input, Machine, Pace};
use crate::manager::Manager;
use crate::message::{Ids, disconnect_reply, duration, read, wrap};
use crate::terms::transport_of;
use crate::{Error, ServiceId, route};

/// The longest that a requester can make us wait for each of its answers: 4.3 s, as Linux asks.
const LONGEST_RESPONSE: u8 = 20;

impl Manager {
    pub fn receive(self: &Arc<Self>, client: &Client, received: &Received) {
        let mad = received.mad();
        let answer = if mad.method() != Method::SEND {
            answer_query(mad)
        } else if mad.class_version() != Class::COMMUNICATION.version() {
            read(mad).map(|_: ConnectRequest| rejection(mad, RejectReason::INVALID_CLASS_VERSION))
        } else {
            self.dispatch(client.port(), received)
        };
        if let Some(answer) = answer {
            route::send(client, &received.from, *answer);
        }
    }

    /// Acts on a message, and returns the answer that goes straight back to its sender.
    fn dispatch(self: &Arc<Self>, port: &ibmf::Port, received: &Received) -> Option<Box<Mad>> {
        let mad = received.mad();
        let is_about_path = |it: ReceiptAcknowledgement| it.answered() == Answered::OTHER;
        match mad.attribute_id() {
            ConnectRequest::ID => self
                .on_request(received)
                .err()
                .map(|reason| rejection(mad, reason)),
            LoadAlternatePath::ID => self.on_alternate_path(received),
            ServiceRequest::ID => Some(self.on_service_request(port, received)),
            AlternatePathResponse::ID | ServiceReply::ID => self.on_answer(mad),
            _ if read(mad).is_some_and(is_about_path) => self.on_answer(mad),
            ReceiptAcknowledgement::ID
            | ConnectReject::ID
            | ConnectReply::ID
            | ReadyToUse::ID
            | DisconnectRequest::ID
            | DisconnectReply::ID => {
                let entry = self.addressee(mad);
                if let Some(entry) = &entry {
                    entry.step(Input::Message(Box::new(mad.clone())));
                }
                match (mad.attribute_id(), entry) {
                    (DisconnectRequest::ID, _) => Some(disconnect_reply(mad)),
                    (ConnectReply::ID, None) => {
                        let reject =
                            Ids::of(mad).rejection(Answered::REPLY, RejectReason::INVALID_ID);
                        Some(wrap(mad.transaction_id(), &reject))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub fn addressee(&self, mad: &Mad) -> Option<Arc<Entry>> {
        let ids = Ids::of(mad);
        let abandoned =
            read::<ConnectReject>(mad).filter(|it| it.reason() == RejectReason::TIMEOUT);
        self.with(|tables| {
            let by_peer = || {
                tables
                    .by_peer_id
                    .get(&(abandoned?.guid(), ids.remote))
                    .copied()
            };
            let id = Some(ids.local).filter(|&id| id != 0).or_else(by_peer)?;
            tables.entries.get(&id).cloned()
        })
    }

    fn on_request(self: &Arc<Self>, received: &Received) -> Result<(), RejectReason> {
        let request: Box<ConnectRequest> = Box::new(received.mad().attribute());
        let key = (request.guid(), request.local_id());
        let known = self.with(|tables| tables.entries.get(tables.by_peer_id.get(&key)?).cloned());
        if let Some(entry) = known {
            entry.step(Input::Message(Box::new(received.mad().clone())));
            return Ok(());
        }
        let pending = self.check_request(request, received)?;
        let service = ServiceId::new(pending.request.service_id());
        let backlog = self.with(|tables| tables.listeners.get(&service).cloned());
        let backlog = backlog.ok_or(RejectReason::INVALID_SERVICE)?;
        service
            .split(&pending.request.private_data())
            .ok_or(RejectReason::CONSUMER)?;
        self.check_not_stale(pending.request.guid(), pending.request.qpn())?;
        let asker = pending.asker;
        let asked = self.with(|tables| tables.asked_by.get(&asker).copied().unwrap_or(0));
        if asked >= self.limits.connections_per_peer || !backlog.make_room(asker) {
            return Err(RejectReason::NO_RESOURCES);
        }

        let route = &pending.primary;
        let pace = Pace {
            response: duration(pending.request.local_timeout().min(LONGEST_RESPONSE))
                + route.round_trip.min(duration(LONGEST_RESPONSE)),
            retries: pending.request.max_retries(),
            timewait: route.round_trip,
        };
        let (now, guid) = (self.framework().now(), self.hca.guid());
        let machine = |id| Machine::receive(now, id, guid, received.mad(), pace);
        let entry = self.admit(|id| Entry::new(self, machine(id), route.clone()));
        let entry = entry.map_err(|_| RejectReason::NO_RESOURCES)?;
        self.record_peer(&entry, pending.request.guid(), pending.request.qpn());
        self.with(|tables| {
            tables.by_peer_id.insert(key, entry.id);
            tables.asked_by.insert(asker, asked + 1);
        });
        entry.with(|state| (state.asker, state.backlog) = (Some(asker), Arc::downgrade(&backlog)));
        entry.step(Input::Tick);
        backlog.push(entry, pending);
        Ok(())
    }

    fn check_request(
        &self,
        request: Box<ConnectRequest>,
        received: &Received,
    ) -> Result<Box<Pending>, RejectReason> {
        let transport = transport_of(&request).ok_or(RejectReason::INVALID_TRANSPORT)?;
        // The key has the peer's membership, and two limited members cannot talk.
        let pkey = request.pkey().with_membership(true);
        let reverse = |path| self.reverse(&path, pkey, &received.from);
        let primary = reverse(request.primary())?;
        let fits = |mtu: &_| *mtu <= primary.client.port().info().active_mtu;
        let mtu = request
            .mtu()
            .filter(fits)
            .ok_or(RejectReason::INVALID_MTU)?;
        let can_migrate = self.hca.info().features.contains(Features::PATH_MIGRATION);
        let offered = Some(request.alternate()).filter(|path| *path != ConnectPath::default());
        let alternate = offered.map(|path| reverse(path).ok().filter(|_| can_migrate));
        Ok(Box::new(Pending {
            request,
            asker: received.from.lid(),
            transport,
            mtu,
            primary,
            alternate,
        }))
    }

    /// A queue pair has one connection at a time. If it asks for another, it has forgotten the first.
    fn check_not_stale(&self, guid: Guid, qpn: Qpn) -> Result<(), RejectReason> {
        let old = self.with(|tables| {
            // The next try must not have to wait until the old connection's end is answered.
            let id = tables.by_peer_qpn.remove(&(guid, qpn))?;
            tables.entries.get(&id).cloned()
        });
        let Some(old) = old else { return Ok(()) };
        old.step(Input::Close(Error::Stale));
        Err(RejectReason::STALE_CONNECTION)
    }

    fn record_peer(&self, entry: &Entry, guid: Guid, qpn: Qpn) {
        self.with(|tables| tables.by_peer_qpn.insert((guid, qpn), entry.id));
        entry.with(|state| state.peer = Some((guid, qpn)));
    }

    pub fn claim_peer(&self, entry: &Entry, guid: Guid, qpn: Qpn) -> Result<(), RejectReason> {
        self.check_not_stale(guid, qpn)
            .map(|()| self.record_peer(entry, guid, qpn))
    }
}

/// Refuses a request for which no connection is kept.
fn rejection(request: &Mad, reason: RejectReason) -> Box<Mad> {
    let ids = Ids {
        local: 0,
        ..Ids::of(request)
    };
    wrap(
        request.transaction_id(),
        &ids.rejection(Answered::REQUEST, reason),
    )
}

/// The class has one attribute that can be read.
fn answer_query(mad: &Mad) -> Option<Box<Mad>> {
    /// RC and UC, and service ID resolution.
    const CAPABILITIES: u16 = 1 << 9 | 1 << 12 | 1 << 13;
    mad.method().response()?;
    if (mad.method(), mad.attribute_id()) != (Method::GET, ClassPortInfo::ID) {
        return Some(Box::new(mad.response(Status::UNSUPPORTED_ATTRIBUTE)));
    }
    let mut info = ClassPortInfo::default();
    info.set_base_version(Mad::VERSION)
        .set_class_version(Class::COMMUNICATION.version());
    info.set_capabilities(CAPABILITIES)
        .set_response_time(LONGEST_RESPONSE);
    let mut response = Box::new(mad.response(Status::SUCCESS));
    response.set_attribute(&info);
    Some(response)
}
