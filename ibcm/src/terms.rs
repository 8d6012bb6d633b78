//! What the two ends agree on, and how that becomes the attributes of a queue pair.

use ibtl_core::{
    Access, Migration, Mtu, Psn, QpAttributes, QpControl, QpState, Qpn, RnrRetry, RnrTimer,
    Transport,
};
use ibtl_wire::mad::communication::{ConnectReply, ConnectRequest, RejectReason};

use crate::route::Route;
use crate::{Error, Options};

/// The codes of a reply's failover field.
pub(crate) const FAILOVER_ACCEPTED: u8 = 0;
pub(crate) const FAILOVER_REJECTED: u8 = 2;

/// The settings of this end's queue pair.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub primary: Route,
    pub alternate: Option<Route>,
    pub mtu: Mtu,
    pub access: Access,
    pub rnr_timer: RnrTimer,
    pub retry_count: u8,
    /// Each end chooses the sequence number that it first receives.
    pub receive_psn: Psn,
    pub initiator_depth: u8,
    pub responder_depth: u8,
    // The peer's side, once it has spoken.
    peer_qpn: Qpn,
    send_psn: Psn,
    rnr_retry: RnrRetry,
}

pub(crate) fn transport_code(transport: Transport) -> Option<u8> {
    [Transport::Rc, Transport::Uc]
        .into_iter()
        .zip(0..)
        .find(|it| it.0 == transport)
        .map(|it| it.1)
}

pub(crate) fn transport_of(request: &ConnectRequest) -> Option<Transport> {
    let code = Some(request.transport()).filter(|_| request.extended_transport() == 0);
    [Transport::Rc, Transport::Uc]
        .get(usize::from(code?))
        .copied()
}

impl Terms {
    /// What this end can offer, before the peer has spoken.
    pub fn offer(
        qp: &QpControl,
        primary: Route,
        mtu: Mtu,
        receive_psn: Psn,
        options: &Options,
    ) -> Self {
        let (info, is_reliable) = (qp.hca().info(), qp.transport() == Transport::Rc);
        let depth = |asked: u8, limit| if is_reliable { asked.min(limit) } else { 0 };
        Self {
            primary,
            alternate: None,
            mtu,
            access: options.access
                & if is_reliable {
                    Access::all()
                } else {
                    Access::REMOTE_WRITE
                },
            rnr_timer: options.rnr_timer,
            retry_count: options.retry_count,
            receive_psn,
            initiator_depth: depth(options.initiator_depth, info.max_initiator_depth),
            responder_depth: depth(options.responder_depth, info.max_responder_depth),
            peer_qpn: Qpn::default(),
            send_psn: Psn::default(),
            rnr_retry: RnrRetry::Times(0),
        }
    }

    pub fn meet_request(&mut self, request: &ConnectRequest) {
        self.initiator_depth = self.initiator_depth.min(request.responder_depth());
        self.responder_depth = self.responder_depth.min(request.initiator_depth());
        self.retry_count = request.retry_count();
        self.peer_qpn = request.qpn();
        self.send_psn = Psn::new(request.psn());
        self.rnr_retry = RnrRetry::from_code(request.rnr_retry());
    }

    pub fn meet_reply(
        &mut self,
        reply: &ConnectReply,
        responder_limit: u8,
    ) -> Result<(), RejectReason> {
        // Linux's servers may ask for more than was offered, and get it if the adapter has it.
        if reply.initiator_depth() > responder_limit {
            return Err(RejectReason::TOO_FEW_RESPONDER_RESOURCES);
        }
        self.initiator_depth = self.initiator_depth.min(reply.responder_depth());
        self.responder_depth = reply.initiator_depth();
        self.peer_qpn = reply.qpn();
        self.send_psn = Psn::new(reply.psn());
        self.rnr_retry = RnrRetry::from_code(reply.rnr_retry());
        self.alternate
            .take_if(|_| reply.failover() != FAILOVER_ACCEPTED);
        for route in [&mut self.primary].into_iter().chain(&mut self.alternate) {
            route.allow_for(reply.ack_delay());
        }
        Ok(())
    }

    /// Brings a queue pair in RESET or INIT to INIT, on the path's port and in its partition.
    pub fn initialize(&self, qp: &QpControl) -> Result<(), Error> {
        let needs = QpState::Init;
        if let is @ (QpState::Rtr | QpState::Rts | QpState::Error) = qp.state() {
            return Err(ibtl_core::Error::WrongState { is, needs }.into());
        }
        let port = self.primary.client.port().number();
        let attributes = QpAttributes::new()
            .port(port)
            .pkey_index(self.primary.pkey_index);
        Ok(qp.modify(needs, &attributes.access(self.access))?)
    }

    pub fn make_ready_to_receive(&self, qp: &QpControl) -> Result<(), Error> {
        let mut attributes = QpAttributes::new()
            .path(self.primary.address.vector)
            .mtu(self.mtu);
        attributes = attributes
            .remote_qpn(self.peer_qpn)
            .receive_psn(self.receive_psn);
        attributes.alternate_path = self.alternate.as_ref().map(Route::as_alternate);
        if qp.transport() == Transport::Rc {
            attributes = attributes
                .responder_depth(self.responder_depth)
                .rnr_timer(self.rnr_timer);
        }
        Ok(qp.modify(QpState::Rtr, &attributes)?)
    }

    pub fn make_ready_to_send(&self, qp: &QpControl) -> Result<(), Error> {
        let mut attributes = QpAttributes::new().send_psn(self.send_psn);
        attributes.migration = self.alternate.as_ref().map(|_| Migration::Rearm);
        if qp.transport() == Transport::Rc {
            attributes = attributes
                .ack_timeout(self.primary.ack_timeout)
                .retry_count(self.retry_count);
            attributes = attributes
                .rnr_retry(self.rnr_retry)
                .initiator_depth(self.initiator_depth);
        }
        Ok(qp.modify(QpState::Rts, &attributes)?)
    }
}
