//! One connection's protocol. It takes inputs and the time, and returns what to do.

#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use core::time::Duration;

use arrayvec::ArrayVec;
use ibtl_wire::mad::communication::{
    Answered, ConnectReject, ConnectReply, ConnectRequest, DisconnectReply, DisconnectRequest,
    ReadyToUse, ReceiptAcknowledgement, RejectReason,
};
use ibtl_wire::mad::{Attribute, Mad};
use ibtl_wire::{Guid, Qpn};

use self::State::{
    Configuring, DisconnectSent, Established, Gone, ReplySent, RequestReceived, RequestSent,
    Timewait,
};
use crate::Error;
use crate::message::{Ids, duration, read, wrap};

/// How long a listener may take over a request: 17 s.
const SERVICE_TIMEOUT: u8 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    RequestSent,
    RequestReceived,
    ReplySent,
    /// The queue pair is being brought to RTS.
    Configuring,
    Established,
    DisconnectSent,
    Timewait,
    Gone,
}

#[derive(Debug)]
pub(crate) enum Input {
    /// A message that carries this connection's IDs, or its request again.
    Message(Box<Mad>),
    /// The deadline may have come.
    Tick,
    /// The queue pair has received a packet in RTR.
    FirstData,
    Accept(Box<ConnectReply>),
    Reject(RejectReason, Box<[u8; 148]>),
    /// What came of [`Action::Configure`], with the reason to give the peer for a failure.
    Configured(Result<(), (RejectReason, Error)>),
    /// End it politely, from any state.
    Close(Error),
    /// The port has closed, so nothing can be sent.
    Abort(Error),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Along the connection's present path.
    Send(Box<Mad>),
    /// Bring the queue pair to RTS. The active side has the peer's reply.
    Configure(Option<Box<ConnectReply>>),
    Established,
    /// Move the queue pair to ERROR.
    Stop,
    /// Let go of the queue pair, and tell the user.
    Ended(Error),
    /// Timewait is over, or was never needed.
    Forget,
}

pub(crate) type Actions = ArrayVec<Action, 4>;

/// How long things take on a connection's path.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// From a message to its answer.
    pub response: Duration,
    pub retries: u8,
    pub timewait: Duration,
}

pub(crate) struct Machine {
    state: State,
    is_active: bool,
    pub ids: Ids,
    guid: Guid,
    pub qpn: Qpn,
    pub peer_qpn: Qpn,
    /// That of the request, which the whole handshake shares.
    transaction: u64,
    pub pace: Pace,
    /// The message that a timeout, or the peer's repetition, sends again.
    sent: Option<Box<Mad>>,
    deadline: Option<Duration>,
    retries_left: u8,
    /// A peer gets more time once for each message, so that it cannot hold us for ever.
    was_extended: bool,
    /// Why this side is disconnecting.
    cause: Error,
}

impl Machine {
    fn new(state: State, ids: Ids, guid: Guid, transaction: u64, pace: Pace) -> Self {
        Self {
            state,
            is_active: state == RequestSent,
            ids,
            guid,
            qpn: Qpn::default(),
            peer_qpn: Qpn::default(),
            transaction,
            pace,
            sent: None,
            deadline: None,
            retries_left: 0,
            was_extended: false,
            cause: Error::Closed,
        }
    }

    /// The active side. Its first tick sends the request.
    pub fn connect(request: &ConnectRequest, pace: Pace) -> Self {
        let ids = Ids {
            local: request.local_id(),
            remote: 0,
        };
        let transaction = u64::from(ids.local) << 32;
        Self {
            qpn: request.qpn(),
            sent: Some(wrap(transaction, request)),
            deadline: Some(Duration::ZERO),
            retries_left: pace.retries + 1,
            ..Self::new(RequestSent, ids, request.guid(), transaction, pace)
        }
    }

    /// The passive side, with the request that has come.
    pub fn receive(now: Duration, local: u32, guid: Guid, mad: &Mad, pace: Pace) -> Self {
        let request: ConnectRequest = mad.attribute();
        let ids = Ids {
            local,
            remote: request.local_id(),
        };
        Self {
            peer_qpn: request.qpn(),
            deadline: Some(now + duration(SERVICE_TIMEOUT)),
            ..Self::new(RequestReceived, ids, guid, mad.transaction_id(), pace)
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn is_established(&self) -> bool {
        self.state == Established
    }

    pub fn handle(&mut self, now: Duration, input: Input) -> Actions {
        let mut actions = Actions::new();
        let out = &mut actions;
        match (self.state, input) {
            (Gone, _) => {}
            (_, Input::Message(mad)) => self.on_message(now, &mad, out),
            (_, Input::Tick) if self.deadline.is_some_and(|at| at <= now) => {
                self.on_timeout(now, out)
            }
            (ReplySent, Input::FirstData) => self.configure(None, out),
            (RequestReceived, Input::Accept(mut reply)) => {
                reply
                    .set_local_id(self.ids.local)
                    .set_remote_id(self.ids.remote);
                self.qpn = reply.qpn();
                self.ask(now, ReplySent, wrap(self.transaction, &*reply), out);
            }
            (RequestReceived, Input::Reject(reason, private_data)) => {
                let mut reject = self.ids.rejection(Answered::REQUEST, reason);
                out.push(Action::Send(wrap(
                    self.transaction,
                    reject.set_private_data(*private_data),
                )));
                self.end(now, Error::Closed, out);
            }
            (Configuring, Input::Configured(Ok(()))) => self.establish(out),
            (Configuring, Input::Configured(Err((reason, error)))) => {
                self.give_up(now, reason, error, out)
            }
            (RequestSent, Input::Close(error)) => {
                self.give_up(now, RejectReason::TIMEOUT, error, out)
            }
            (RequestReceived | ReplySent, Input::Close(error)) => {
                self.give_up(now, RejectReason::CONSUMER, error, out);
            }
            (Established, Input::Close(error)) => self.disconnect(now, error, out),
            (state, Input::Abort(error)) => {
                // If only the port has closed, the card would go on serving the peer.
                let is_connected = matches!(state, ReplySent | Configuring | Established);
                out.extend(is_connected.then_some(Action::Stop));
                self.rest(Gone, None);
                out.extend([Action::Ended(error), Action::Forget]);
            }
            _ => {}
        }
        actions
    }

    fn on_message(&mut self, now: Duration, mad: &Mad, out: &mut Actions) {
        let ids = Ids::of(mad);
        // Until the reply, only the ID of ours that it carries ties a message to the connection.
        if ids.remote != self.ids.remote && self.state != RequestSent {
            return;
        }
        let again = self.sent.clone().map(Action::Send);
        match (self.state, mad.attribute_id()) {
            (RequestReceived, ConnectRequest::ID) => {
                let mut receipt = ReceiptAcknowledgement::default();
                receipt
                    .set_local_id(self.ids.local)
                    .set_remote_id(self.ids.remote);
                receipt
                    .set_answered(Answered::REQUEST)
                    .set_service_timeout(SERVICE_TIMEOUT);
                out.push(Action::Send(wrap(self.transaction, &receipt)));
            }
            (ReplySent, ConnectRequest::ID) | (Established, ConnectReply::ID) => out.extend(again),
            (Timewait, ConnectRequest::ID) => {
                let reject = self
                    .ids
                    .rejection(Answered::REQUEST, RejectReason::STALE_CONNECTION);
                out.push(Action::Send(wrap(mad.transaction_id(), &reject)));
            }
            (RequestSent | ReplySent, ReceiptAcknowledgement::ID) => {
                self.extend(now, &mad.attribute())
            }
            (RequestSent, ConnectReply::ID) => {
                let reply: Box<ConnectReply> = Box::new(mad.attribute());
                (self.ids.remote, self.peer_qpn) = (ids.remote, reply.qpn());
                self.configure(Some(reply), out);
            }
            (ReplySent, ReadyToUse::ID) => self.configure(None, out),
            (DisconnectSent, ConnectReject::ID | DisconnectReply::ID | DisconnectRequest::ID) => {
                self.end(now, self.cause.clone(), out);
            }
            (RequestSent | RequestReceived | ReplySent | Established, ConnectReject::ID) => {
                let reject: ConnectReject = mad.attribute();
                let (reason, private_data) = (reject.reason(), reject.private_data().into());
                self.end(
                    now,
                    Error::Rejected {
                        reason,
                        private_data,
                    },
                    out,
                );
            }
            (ReplySent | Established, _)
                if read(mad).is_some_and(|it: DisconnectRequest| it.remote_qpn() == self.qpn) =>
            {
                self.end(now, Error::Disconnected, out);
            }
            _ => {}
        }
    }

    fn on_timeout(&mut self, now: Duration, out: &mut Actions) {
        match (self.state, &self.sent) {
            (Timewait, _) => {
                self.rest(Gone, None);
                out.push(Action::Forget);
            }
            (_, Some(sent)) if self.retries_left > 0 => {
                out.push(Action::Send(sent.clone()));
                self.retries_left -= 1;
                self.deadline = Some(now + self.pace.response);
            }
            (DisconnectSent, _) => self.end(now, self.cause.clone(), out),
            // Linux looks a timeout's rejection up by our ID, which it learns only from a reply.
            (RequestReceived, _) => {
                self.give_up(now, RejectReason::NO_RESOURCES, Error::TimedOut, out)
            }
            _ => self.give_up(now, RejectReason::TIMEOUT, Error::TimedOut, out),
        }
    }

    /// Sends a message that needs an answer.
    fn ask(&mut self, now: Duration, state: State, mad: Box<Mad>, out: &mut Actions) {
        self.rest(state, Some(now + self.pace.response));
        (self.retries_left, self.was_extended) = (self.pace.retries, false);
        self.sent = Some(mad.clone());
        out.push(Action::Send(mad));
    }

    /// Enters a state with nothing to repeat.
    fn rest(&mut self, state: State, deadline: Option<Duration>) {
        (self.state, self.deadline, self.sent) = (state, deadline, None);
    }

    fn extend(&mut self, now: Duration, receipt: &ReceiptAcknowledgement) {
        let awaited = if self.is_active {
            Answered::REQUEST
        } else {
            Answered::REPLY
        };
        if receipt.answered() == awaited && !core::mem::replace(&mut self.was_extended, true) {
            self.deadline = Some(now + duration(receipt.service_timeout()) + self.pace.response);
        }
    }

    fn configure(&mut self, reply: Option<Box<ConnectReply>>, out: &mut Actions) {
        self.rest(Configuring, None);
        out.push(Action::Configure(reply));
    }

    fn establish(&mut self, out: &mut Actions) {
        self.state = Established;
        if self.is_active {
            let mut ready = ReadyToUse::default();
            ready
                .set_local_id(self.ids.local)
                .set_remote_id(self.ids.remote);
            self.sent = Some(wrap(self.transaction, &ready));
            out.extend(self.sent.clone().map(Action::Send));
        }
        out.push(Action::Established);
    }

    fn disconnect(&mut self, now: Duration, cause: Error, out: &mut Actions) {
        let mut request = DisconnectRequest::default();
        request
            .set_local_id(self.ids.local)
            .set_remote_id(self.ids.remote)
            .set_remote_qpn(self.peer_qpn);
        self.cause = cause;
        out.push(Action::Stop);
        self.ask(
            now,
            DisconnectSent,
            wrap(u64::from(self.ids.local) << 32 | 1, &request),
            out,
        );
    }

    /// Rejects a connection that is not yet established.
    fn give_up(&mut self, now: Duration, reason: RejectReason, error: Error, out: &mut Actions) {
        let answered = match self.state {
            RequestReceived => Answered::REQUEST,
            Configuring if self.is_active => Answered::REPLY,
            _ => Answered::OTHER,
        };
        let mut reject = self.ids.rejection(answered, reason);
        if reason == RejectReason::TIMEOUT {
            // A peer whose ID we never learned finds the connection by our GUID and our ID.
            reject
                .set_info_len(size_of::<u64>() as u8)
                .set_guid(self.guid);
        }
        out.push(Action::Send(wrap(self.transaction, &reject)));
        self.end(now, error, out);
    }

    fn end(&mut self, now: Duration, error: Error, out: &mut Actions) {
        // Before the reply, no queue pair of the peer can have been pointed at ours.
        if matches!(self.state, RequestSent | RequestReceived) {
            self.rest(Gone, None);
            out.extend([Action::Ended(error), Action::Forget]);
        } else {
            out.extend((self.state != DisconnectSent).then_some(Action::Stop));
            self.rest(Timewait, Some(now + self.pace.timewait));
            out.push(Action::Ended(error));
        }
    }
}
