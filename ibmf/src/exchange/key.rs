//! What ties a datagram to its transaction.

use ibtl_wire::mad::{Class, Mad};
use ibtl_wire::{Gid, Lid, Qpn};

use crate::Address;

/// Both ends choose transaction IDs, so one counts only with who chose it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    id: u64,
    class: u8,
    lid: Lid,
    opener: Opener,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Opener {
    Us,
    /// A router's LID stands for many ports, so the GID counts too.
    Peer(Qpn, Option<Gid>),
}

impl Key {
    /// Every datagram of a responder, its ACKs too, has a response method. None of a requester has.
    pub fn incoming(from: &Address, mad: &Mad) -> Self {
        Self::new(from, mad, mad.method().is_response())
    }

    pub fn outgoing(to: &Address, mad: &Mad) -> Self {
        Self::new(to, mad, !mad.method().is_response())
    }

    fn new(peer: &Address, mad: &Mad, is_ours: bool) -> Self {
        Self {
            id: mad.transaction_id(),
            class: mad.class().get(),
            // A directed route's answer comes from no LID in particular.
            lid: match mad.class() {
                Class::SUBNET_DIRECTED => Lid::PERMISSIVE,
                _ => peer.lid(),
            },
            opener: match is_ours {
                true => Opener::Us,
                false => Opener::Peer(peer.qpn, peer.gid()),
            },
        }
    }

    pub fn transaction_id(&self) -> u64 {
        self.id
    }

    /// The peer that it counts against, if that peer opened it.
    pub fn opened_by(&self) -> Option<Lid> {
        (self.opener != Opener::Us).then_some(self.lid)
    }
}
