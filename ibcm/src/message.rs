//! Putting the class's messages into datagrams, and the answers that need no connection.

use alloc::boxed::Box;
use core::time::Duration;

use ibtl_wire::mad::communication::{
    Answered, ConnectReject, DisconnectReply, ReadyToUse, RejectReason,
};
use ibtl_wire::mad::{Attribute, Mad, Method};

/// The longest of a peer's timeouts that is believed: 69 s, which Linux's MRA asks for.
const LONGEST_TIMEOUT: u8 = 24;

/// The time that a timeout field stands for.
pub(crate) fn duration(code: u8) -> Duration {
    Duration::from_nanos(4096 << code.min(LONGEST_TIMEOUT))
}

pub(crate) fn wrap<A: Attribute>(transaction: u64, message: &A) -> Box<Mad> {
    let mut mad = Box::new(Mad::new(A::CLASS, Method::SEND, A::ID, 0));
    mad.set_transaction_id(transaction).set_attribute(message);
    mad
}

pub(crate) fn read<A: Attribute>(mad: &Mad) -> Option<A> {
    (mad.attribute_id() == A::ID).then(|| mad.attribute())
}

/// The IDs of a connection's two ends, as this end sees them. 0 is one that is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub local: u32,
    pub remote: u32,
}

impl Ids {
    /// Those of a received message. All but the requests for a connection or a service begin alike.
    pub fn of(mad: &Mad) -> Self {
        let start: ReadyToUse = mad.attribute();
        Self {
            local: start.remote_id(),
            remote: start.local_id(),
        }
    }

    pub fn rejection(self, answered: Answered, reason: RejectReason) -> ConnectReject {
        let mut reject = ConnectReject::default();
        reject.set_local_id(self.local).set_remote_id(self.remote);
        reject.set_answered(answered).set_reason(reason);
        reject
    }
}

/// The answer to a request to disconnect, whether or not the connection is known.
pub(crate) fn disconnect_reply(request: &Mad) -> Box<Mad> {
    let (ids, mut reply) = (Ids::of(request), DisconnectReply::default());
    wrap(
        request.transaction_id(),
        reply.set_local_id(ids.local).set_remote_id(ids.remote),
    )
}
