//! Two nodes with managers on both ports, and a view of the messages between them.

use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use futures_lite::future::zip;
pub use ibcm::{Cm, Connection, Error, Limits, Listener, Options, RejectReason, ServiceId};
pub use ibmf::mad::communication::*;
pub use ibmf::mad::{Attribute, AttributeId, Mad, PathRecord};
pub use ibtl_core::{ConnectionState, QpAttributes, QpState, SendRequest, Status, Transport};
use ibtl_core::{Mtu, PKey};
pub use ibtl_sim::Endpoint;
use ibtl_sim::{Chip, PortId, Testbed};
use ibtl_wire::packet::Packet;

pub const SERVICE: ServiceId = ServiceId::new(0x0200_0000_0000_0007);
/// Longer than any timewait here.
pub const TIMEWAIT: Duration = Duration::from_secs(2);

/// Fields drop in their order.
pub struct Rig {
    pub listener: Listener,
    pub client: Cm,
    pub server: Cm,
    pub testbed: Testbed,
}

/// Runs `test` with each chip at each end. Once it has dropped its handles, nothing may be left.
pub fn across_chips(test: impl Fn(&Rig)) {
    for chips in [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]] {
        println!("from {} to {}", chips[0], chips[1]);
        let rig = Rig::new(chips, 0, &Limits::default());
        test(&rig);
        rig.assert_all_ends();
    }
}

/// A message as it left an adapter.
#[derive(Clone)]
pub struct Seen {
    pub mad: Mad,
    pub from: PortId,
    pub packet: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<Vec<Seen>>>);

impl Wire {
    pub fn all(&self) -> Vec<Seen> {
        self.0.lock().unwrap().clone()
    }

    pub fn of(&self, kind: AttributeId) -> Vec<Seen> {
        self.all()
            .into_iter()
            .filter(|seen| seen.mad.attribute_id() == kind)
            .collect()
    }
}

impl Rig {
    pub fn new(chips: [Chip; 2], seed: u64, limits: &Limits) -> Self {
        let testbed = Testbed::builder()
            .unmanaged()
            .seed(seed)
            .both_ports()
            .build(chips)
            .unwrap();
        let [client, server] = [0, 1].map(|node| {
            let ports = ibmf::Port::open_all(testbed.node(node).hca(), &ibmf::Limits::default());
            Cm::new(&ports.unwrap(), limits).unwrap()
        });
        Self {
            listener: server.listen(SERVICE, 4).unwrap(),
            client,
            server,
            testbed,
        }
    }

    pub fn assert_all_ends(&self) {
        self.testbed.run_for(Duration::from_secs(100));
        assert_eq!(
            [
                self.client.connection_count(),
                self.server.connection_count()
            ],
            [0, 0]
        );
    }

    /// From the client's port to the server's of the same number.
    pub fn path(&self, port: u8) -> PathRecord {
        let [near, far] = [0, 1].map(|node| self.testbed.node(node));
        let mut path = PathRecord::default();
        path.set_source(near.hca().gids(port).unwrap()[0])
            .set_source_lid(near.lid(port));
        path.set_destination(far.hca().gids(port).unwrap()[0])
            .set_destination_lid(far.lid(port));
        path.set_pkey(PKey::DEFAULT)
            .set_mtu(Some(Mtu::Bytes2048))
            .set_lifetime(10);
        path
    }

    /// The client's end and the server's, in RESET.
    pub fn ends(&self, transport: Transport) -> [Endpoint; 2] {
        [0, 1].map(|node| self.testbed.node(node).endpoint(transport).unwrap())
    }

    pub async fn call(&self, end: &Endpoint, options: &Options) -> Result<Connection, Error> {
        self.client
            .connect_along(&end.qp, &self.path(1), SERVICE, options)
            .await
    }

    pub async fn answer(&self, end: &Endpoint) -> Result<Connection, Error> {
        self.listener
            .next()
            .await?
            .accept(&end.qp, &Options::new())
            .await
    }

    pub fn connect(&self, [near, far]: &[Endpoint; 2], options: &Options) -> [Connection; 2] {
        let (active, passive) = self
            .testbed
            .block_on(zip(self.call(near, options), self.answer(far)));
        [active.unwrap(), passive.unwrap()]
    }

    /// Checks that a message crosses in each direction.
    pub fn exchange(&self, [near, far]: &[Endpoint; 2]) {
        for (from, to) in [(near, far), (far, near)] {
            to.qp.post_receive(to.pd.buffer(8).unwrap()).unwrap();
            send(from, b"ping");
            assert_eq!(
                &*self
                    .testbed
                    .block_on(to.cq.next())
                    .unwrap()
                    .into_result()
                    .unwrap(),
                b"ping"
            );
            assert_eq!(
                self.testbed.block_on(from.cq.next()).unwrap().status(),
                Status::Success
            );
        }
    }

    /// Records the managers' messages from now on, and drops those for which `keep` is false.
    pub fn tap(&self, mut keep: impl FnMut(&Mad) -> bool + Send + 'static) -> Wire {
        let nodes = self.testbed.nodes().iter();
        let ports = nodes
            .flat_map(|node| [1, 2].map(|port| (node.lid(port), node.host().card().port(port))));
        let (ports, wire) = (Vec::from_iter(ports), Wire::default());
        let seen = wire.clone();
        self.testbed.fabric().set_filter(move |bytes| {
            let packet = Packet::parse(bytes).unwrap();
            if packet.headers().deth.is_none() {
                return true;
            }
            let mad = Mad::from_bytes(packet.payload().try_into().unwrap());
            let from = ports
                .iter()
                .find(|port| port.0 == packet.headers().lrh.source)
                .unwrap()
                .1;
            let is_kept = keep(&mad);
            seen.0.lock().unwrap().push(Seen {
                mad,
                from,
                packet: bytes.to_vec(),
            });
            is_kept
        });
        wire
    }

    pub fn replay(&self, seen: &Seen) {
        self.testbed.fabric().inject(seen.from, seen.packet.clone());
    }

    /// Sends `mad` the way that `seen` went.
    pub fn forge(&self, seen: &Seen, mad: &Mad) {
        let headers = *Packet::parse(&seen.packet).unwrap().headers();
        let packet = headers.build(mad.as_bytes());
        self.testbed.fabric().inject(seen.from, packet);
    }
}

pub fn send(end: &Endpoint, bytes: &[u8]) {
    let mut buffer = end.pd.buffer(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    end.qp.post_send(SendRequest::send(buffer)).unwrap();
}

pub fn reason<T: std::fmt::Debug>(outcome: Result<T, Error>) -> RejectReason {
    match outcome {
        Err(Error::Rejected { reason, .. }) => reason,
        other => panic!("not rejected: {other:?}"),
    }
}
