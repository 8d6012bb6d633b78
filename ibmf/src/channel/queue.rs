//! A datagram queue pair, with its completion queue and its two pools of buffers.

use alloc::vec::Vec;

use ibtl_core::{
    AddressVector, Buffer, Completion, Cq, GlobalRoute, MadSender, Qp, QpAttributes, QpSizes,
    QpState, SendRequest, Source, Transport,
};
use ibtl_wire::mad::Mad;
use ibtl_wire::packet::Grh;
use ibtl_wire::{PKey, QKey, Qpn};

use super::destinations::Destinations;
use crate::address::pkey_index;
use crate::exchange::Id;
use crate::port::Site;
use crate::{Address, Error, Message};

/// The id of a send buffer whose datagram belongs to no transaction.
const NO_TRANSACTION: Id = 0;

/// A queue pair's own keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Keys {
    pub pkey: PKey,
    pub qkey: QKey,
}

/// A datagram that has come.
pub(crate) struct Arrival {
    pub from: Address,
    /// In its raw form.
    pub datagram: Message,
    /// For the firmware's key checks. A loopback has none.
    pub sender: Option<MadSender>,
}

/// What a completion says.
pub(super) enum Done {
    Sent(Option<Id>, Result<(), Error>),
    Received(Arrival),
    /// A receive failed, or its datagram cannot be answered.
    Lost,
}

pub(super) struct Queue {
    pub qp: Qp,
    pub cq: Cq,
    free_sends: Vec<Buffer>,
    unposted_receives: Vec<Buffer>,
    destinations: Destinations,
    /// A request has failed, so the card may have stopped the queue pair.
    is_suspect: bool,
}

impl Queue {
    pub fn open(site: &Site, transport: Transport, keys: Keys) -> Result<Self, Error> {
        let (sends, receives) = (site.limits.sends, site.limits.receives);
        let cq = site.hca().create_cq(sends + receives)?;
        let sizes = QpSizes::new(sends, receives);
        let qp = site.pd.create_qp(transport, sizes, &cq, &cq)?;
        qp.initialize(&attributes(site, transport, keys)?)?;
        let mut unposted_receives = site.pd.buffers(receives, Grh::LEN + Mad::SIZE)?;
        qp.post_receives(&mut unposted_receives)?;
        Ok(Self {
            qp,
            cq,
            free_sends: site.pd.buffers(sends, Mad::SIZE)?,
            unposted_receives,
            destinations: Destinations::default(),
            is_suspect: false,
        })
    }

    pub fn can_send(&self) -> bool {
        !self.free_sends.is_empty() && !self.is_suspect
    }

    pub fn send(
        &mut self,
        site: &Site,
        to: &Address,
        bytes: &[u8],
        id: Option<Id>,
    ) -> Result<(), Error> {
        let index = match self.qp.transport() {
            Transport::Gsi { port } => pkey_index(&site.hca().pkeys(port)?, to.pkey)?,
            _ => 0,
        };
        let handle = self.destinations.get(site, &to.vector)?;
        let buffer = self.free_sends.pop();
        let mut buffer = buffer.ok_or(ibtl_core::Error::QueueFull)?;
        buffer.assign(bytes)?;
        let request = SendRequest::send(buffer.with_id(id.unwrap_or(NO_TRANSACTION)));
        let request = request.to_partition(&handle, to.qpn, to.qkey, index);
        self.qp.post_send(request).map_err(|refused| {
            self.free_sends.push(refused.value.into_buffer());
            self.is_suspect = true;
            refused.error.into()
        })
    }

    /// Takes a completion's buffer back. A receive is posted again before anyone sees its datagram.
    pub fn settle(&mut self, site: &Site, keys: Keys, completion: Completion) -> Done {
        self.is_suspect |= !completion.is_success();
        if !completion.opcode().is_receive() {
            let id = Some(completion.id()).filter(|&id| id != NO_TRANSACTION);
            let result = completion.is_success().then_some(());
            let result = result.ok_or(Error::Send(completion.status()));
            self.free_sends.push(completion.into_buffer());
            return Done::Sent(id, result);
        }
        let (source, index) = (completion.source(), completion.pkey_index());
        let buffer = completion.into_buffer();
        let arrival = source.and_then(|source| self.read(site, keys, source, index, &buffer));
        if self.is_suspect {
            self.unposted_receives.push(buffer);
        } else if let Err(refused) = self.qp.post_receive(buffer) {
            self.unposted_receives.push(refused.value);
            self.is_suspect = true;
        }
        arrival.map_or(Done::Lost, Done::Received)
    }

    fn read(
        &self,
        site: &Site,
        keys: Keys,
        source: Source,
        pkey_index: Option<u16>,
        buffer: &[u8],
    ) -> Option<Arrival> {
        let (grh, bytes) = buffer.split_first_chunk()?;
        let grh = source.has_grh().then(|| Grh::from_bytes(grh));
        let mut vector = AddressVector::new(source.lid()).service_level(source.service_level());
        vector.path_bits = source.path_bits();
        if let Some(grh) = &grh {
            vector.global = Some(way_back(site, grh)?);
        }
        let pkey = match self.qp.transport() {
            Transport::Gsi { port } => {
                let table = site.hca().pkeys(port).ok()?;
                *table.get(usize::from(pkey_index?))?
            }
            _ => keys.pkey,
        };
        let mut sender = MadSender::default();
        (sender.local_qpn, sender.source, sender.pkey) = (self.qp.qpn(), source, pkey);
        sender.gids = grh.map(|grh| (grh.source, grh.destination));
        // A completion does not show the sender's Q_Key, so it is taken to share ours.
        let (qpn, qkey) = match source.qpn() {
            Qpn::GSI => (Qpn::GSI, QKey::GSI),
            other => (other, keys.qkey),
        };
        Some(Arrival {
            from: Address {
                vector,
                qpn,
                qkey,
                pkey,
            },
            datagram: Message::raw(bytes).ok()?,
            sender: Some(sender),
        })
    }

    /// Starts a queue pair that a failure has stopped, and returns the requests that it still held.
    pub fn repair(&mut self, site: &Site, keys: Keys) -> Result<Vec<Done>, Error> {
        if !self.is_suspect {
            return Ok(Vec::new());
        }
        let flushed = match self.qp.query()?.0 {
            QpState::SendQueueError => self.qp.recover().map(|()| Vec::new())?,
            QpState::Error => {
                let attributes = attributes(site, self.qp.transport(), keys)?;
                self.qp.recycle(&attributes)?
            }
            _ => Vec::new(),
        };
        let flushed = Vec::from_iter(flushed.into_iter().map(|it| self.settle(site, keys, it)));
        self.qp.post_receives(&mut self.unposted_receives)?;
        self.is_suspect = false;
        Ok(flushed)
    }
}

fn attributes(site: &Site, transport: Transport, keys: Keys) -> Result<QpAttributes, Error> {
    if transport != Transport::Ud {
        return Ok(QpAttributes::new());
    }
    let index = pkey_index(&site.hca().pkeys(site.number)?, keys.pkey)?;
    let attributes = QpAttributes::new().port(site.number);
    Ok(attributes.pkey_index(index).qkey(keys.qkey))
}

/// The route of an answer, which comes from the GID that was asked.
fn way_back(site: &Site, grh: &Grh) -> Option<GlobalRoute> {
    let gids = site.hca().gids(site.number).ok()?;
    let index = gids.iter().position(|&gid| gid == grh.destination);
    let mut route = GlobalRoute::new(grh.source);
    route.source_index = u8::try_from(index.unwrap_or(0)).ok()?;
    route.traffic_class = grh.traffic_class;
    route.flow_label = grh.flow_label;
    // What was left of the hop limit says nothing of the way back.
    route.hop_limit = u8::MAX;
    Some(route)
}
