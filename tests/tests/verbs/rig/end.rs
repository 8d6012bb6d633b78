//! A queue pair with its completion queue and its events.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use ibtl_core::*;

use super::Node;

/// Collects the events that a handler is given.
pub struct Events<E>(Arc<Mutex<Vec<E>>>);

impl<E: Send + 'static> Events<E> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn handler(&self) -> impl Fn(E) + Send + Sync + 'static {
        let events = Arc::clone(&self.0);
        move |event| events.lock().unwrap().push(event)
    }

    pub fn take(&self) -> Vec<E> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// One end of a conversation. Its node's methods are its own too.
pub struct End {
    pub qp: Qp,
    /// Where both its queues complete.
    pub cq: Cq,
    events: Events<QpEvent>,
    node: Node,
}

impl Deref for End {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Node {
    /// A queue pair in RESET, with a completion queue of its own.
    pub fn end(&self, transport: Transport, sizes: QpSizes) -> End {
        let cq = self
            .hca
            .create_cq(4 * (sizes.sends + sizes.receives) + 128)
            .unwrap();
        self.end_of(self.pd.create_qp(transport, sizes, &cq, &cq).unwrap(), &cq)
    }

    /// Wraps a queue pair that completes in `cq`.
    pub fn end_of(&self, qp: Qp, cq: &Cq) -> End {
        let events = Events::new();
        qp.set_event_handler(events.handler());
        End {
            qp,
            cq: cq.clone(),
            events,
            node: self.clone(),
        }
    }

    /// A UD queue pair in RTS, with [`QKEY`](super::QKEY).
    pub fn ud(&self) -> End {
        let end = self.end(Transport::Ud, super::sizes());
        end.qp
            .initialize(&QpAttributes::new().qkey(super::QKEY))
            .unwrap();
        end
    }
}

impl End {
    /// Brings only this end to RTS, with `peer` as its peer.
    #[track_caller]
    pub fn connect_to(&self, peer: &Self, attributes: &QpAttributes) {
        let defaults = QpAttributes::new()
            .path(peer.path())
            .remote_qpn(peer.qp.qpn())
            .access(Access::REMOTE);
        self.qp
            .advance(QpState::Rts, &attributes.or(&defaults))
            .unwrap();
    }

    #[track_caller]
    pub fn post(&self, request: SendRequest) {
        self.qp.post_send(request).unwrap();
    }

    /// Posts a receive of `len` bytes.
    #[track_caller]
    pub fn offer(&self, len: usize) {
        self.qp.post_receive(self.buffer(len)).unwrap();
    }

    /// Posts `count` receives of `len` bytes, with ids from 0.
    #[track_caller]
    pub fn offer_many(&self, count: usize, len: usize) {
        self.qp
            .post_receives(&mut self.buffers(count, len))
            .unwrap();
    }

    /// Posts a small receive with each id.
    #[track_caller]
    pub fn offer_ids(&self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            self.qp.post_receive(self.buffer(8).with_id(id)).unwrap();
        }
    }

    /// Posts a send of one byte, which is also its id.
    #[track_caller]
    pub fn send_id(&self, id: u8) {
        self.post(SendRequest::send(self.holding(&[id]).with_id(id.into())));
    }

    /// Sends `count` messages to `peer`, one by one, and checks that each arrives.
    #[track_caller]
    pub fn exchange(&self, peer: &Self, count: u8) {
        for id in 0..count {
            peer.offer(8);
            self.send_id(id);
            self.take();
            assert_eq!(*peer.take(), [id]);
        }
    }

    /// The completions that are there now.
    #[track_caller]
    pub fn drain(&self) -> Vec<Completion> {
        std::iter::from_fn(|| self.cq.poll_one().unwrap()).collect()
    }

    /// The next completion.
    #[track_caller]
    pub fn wait(&self) -> Completion {
        self.block_on(self.cq.next()).unwrap()
    }

    /// The next `count` completions, after which there must be no more.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Completion> {
        let mut completions = Vec::new();
        while completions.len() < count {
            completions.push(self.wait());
        }
        self.assert_idle();
        completions
    }

    /// The buffer of the next completion, which must be a success.
    #[track_caller]
    pub fn take(&self) -> Buffer {
        self.wait().into_result().unwrap()
    }

    /// Posts a request, and gives the next completion.
    #[track_caller]
    pub fn run(&self, request: SendRequest) -> Completion {
        self.post(request);
        self.wait()
    }

    /// Posts a request that must succeed, and gives its buffer back.
    #[track_caller]
    pub fn succeed(&self, request: SendRequest) -> Buffer {
        self.post(request);
        self.take()
    }

    /// Why a request is refused.
    #[track_caller]
    pub fn refusal(&self, request: SendRequest) -> Error {
        self.qp.post_send(request).unwrap_err().error
    }

    /// A send of these bytes.
    pub fn send(&self, bytes: &[u8]) -> SendRequest {
        SendRequest::send(self.holding(bytes))
    }

    /// A write of these bytes.
    pub fn write(&self, bytes: &[u8], to: RemoteAddress) -> SendRequest {
        SendRequest::write(self.holding(bytes), to)
    }

    /// A read of `len` bytes.
    pub fn read(&self, len: usize, from: RemoteAddress) -> SendRequest {
        SendRequest::read(self.buffer(len), from)
    }

    /// A datagram of these bytes, to the first port of `to`.
    pub fn datagram(&self, bytes: &[u8], to: &Self) -> SendRequest {
        self.send(bytes)
            .to(&self.address(to.path()), to.qp.qpn(), super::QKEY)
    }

    /// Checks that no completion comes.
    #[track_caller]
    pub fn assert_idle(&self) {
        self.settle();
        let completion = self.cq.poll_one().unwrap();
        assert!(completion.is_none(), "unexpected {completion:?}");
    }

    /// The events since the last call.
    pub fn events(&self) -> Vec<QpEvent> {
        self.settle();
        self.events.take()
    }

    /// The state, as the card has it.
    #[track_caller]
    pub fn state(&self) -> QpState {
        self.qp.query().unwrap().0
    }
}

/// The id and the status of each completion.
pub fn outcomes(completions: &[Completion]) -> Vec<(u64, Status)> {
    completions
        .iter()
        .map(|completion| (completion.id(), completion.status()))
        .collect()
}

/// What [`outcomes`] gives for requests that all ended alike.
pub fn all(ids: impl IntoIterator<Item = u64>, status: Status) -> Vec<(u64, Status)> {
    ids.into_iter().map(|id| (id, status)).collect()
}
