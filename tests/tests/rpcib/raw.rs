//! A peer made of verbs, whose messages the tests spell out word by word from RFC 8166.

use std::pin::{Pin, pin};
use std::time::Duration;

use ibcm::{Connection, IpHeader, Listener, Options, ServiceId};
use ibtl_core::*;
pub use ibtl_tests::contents;

use crate::rig::{Rig, poke};

pub const MSG: u32 = 0;
pub const NOMSG: u32 = 1;
pub const ERROR: u32 = 4;
pub const NO_CHUNKS: [u32; 3] = [0; 3];
/// Where a strange server listens.
pub const RAW_PORT: u16 = 7;

const MOMENT: Duration = Duration::from_millis(20);

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_be_bytes()).collect()
}

/// The words of `bytes`, padded with zeros.
pub fn words(bytes: &[u8]) -> Vec<u32> {
    let word =
        |it: &[u8]| u32::from_be_bytes(std::array::from_fn(|at| it.get(at).copied().unwrap_or(0)));
    bytes.chunks(4).map(word).collect()
}

pub fn segment(at: RemoteAddress, len: usize) -> [u32; 4] {
    [
        at.key.get(),
        len as u32,
        (at.address >> 32) as u32,
        at.address as u32,
    ]
}

pub fn address(segment: &[u32]) -> RemoteAddress {
    RemoteAddress {
        key: RKey::new(segment[0]),
        address: u64::from(segment[2]) << 32 | u64::from(segment[3]),
    }
}

pub fn call_header(xid: u32, procedure: rpcib::Procedure) -> [u32; 10] {
    [
        xid,
        0,
        2,
        procedure.program,
        procedure.version,
        procedure.number,
        0,
        0,
        0,
        0,
    ]
}

pub fn success(xid: u32) -> [u32; 6] {
    [xid, 1, 0, 0, 0, 0]
}

/// Lets time pass, and `future` do what it can. It must not end.
#[track_caller]
pub fn simmer<F: Future + ?Sized>(rig: &Rig, future: Pin<&mut F>) {
    assert!(
        rig.run(rig.node(0).framework().timeout(MOMENT, future))
            .is_err()
    );
}

pub struct Raw<'a> {
    rig: &'a Rig,
    pub connection: Option<Connection>,
    qp: Qp,
    sends: Cq,
    receives: Cq,
}

impl<'a> Raw<'a> {
    fn new(rig: &'a Rig, node: usize, receives: usize) -> Self {
        let hca = rig.node(node).hca();
        let [sends, receive_cq] = [0; 2].map(|_| hca.create_cq(64).unwrap());
        let pd = hca.create_pd().unwrap();
        let qp = pd
            .create_qp(Transport::Rc, QpSizes::new(64, 64), &sends, &receive_cq)
            .unwrap();
        qp.initialize(&QpAttributes::new()).unwrap();
        qp.post_receives(&mut pd.buffers(receives, 1024).unwrap())
            .unwrap();
        Self {
            rig,
            connection: None,
            qp,
            sends,
            receives: receive_cq,
        }
    }

    /// A client of the rig's server that states no sizes, and so takes 1024 bytes.
    pub fn client(rig: &'a Rig) -> Self {
        Self::connect(rig, 40, Options::new()).unwrap()
    }

    pub fn connect(rig: &'a Rig, receives: usize, options: Options) -> Result<Self, ibcm::Error> {
        let mut raw = Self::new(rig, 0, receives);
        let options = options.ip(IpHeader {
            source: ([10, 0, 0, 9], 9).into(),
            destination: [10, 0, 0, 2].into(),
        });
        let (server, service) = (rig.node(1).gid(1), ServiceId::tcp(rpcib::PORT));
        raw.connection =
            Some(rig.run(rig.node(0).cm().connect(&raw.qp, server, service, &options))?);
        Ok(raw)
    }

    pub fn listen(rig: &Rig) -> Listener {
        rig.node(1)
            .cm()
            .listen(ServiceId::tcp(RAW_PORT), 4)
            .unwrap()
    }

    /// The server of the connection that `call` makes. It states no sizes.
    pub fn server<F: Future + ?Sized>(rig: &'a Rig, mut call: Pin<&mut F>) -> Self {
        let (listener, mut raw) = (Self::listen(rig), Self::new(rig, 1, 40));
        assert!(poke(call.as_mut()).is_pending());
        let request = rig.run(listener.next()).unwrap();
        assert_eq!(
            request.private_data()[..8],
            [0xf6, 0xab, 0x0e, 0x18, 1, 0, 3, 3]
        );
        raw.connection = Some(rig.run(request.accept(&raw.qp, &Options::new())).unwrap());
        simmer(rig, call);
        raw
    }

    fn buffer(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.qp.pd().buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    fn run(&self, request: SendRequest) -> Result<Buffer, Status> {
        self.qp.post_send(request).unwrap();
        self.rig.run(pin!(self.sends.next())).unwrap().into_result()
    }

    #[track_caller]
    pub fn send(&self, parts: &[&[u32]]) {
        self.run(SendRequest::send(self.buffer(&bytes(&parts.concat()))))
            .unwrap();
    }

    /// Sends messages while no software runs, on either node.
    pub fn burst(&self, messages: impl IntoIterator<Item = Vec<u32>>) {
        let request = |words: Vec<u32>| SendRequest::send(self.buffer(&bytes(&words)));
        let mut requests = Vec::from_iter(messages.into_iter().map(request));
        self.qp.post_sends(&mut requests).unwrap();
        let end = self.rig.testbed.now() + MOMENT;
        self.rig.testbed.fabric().advance_to(end);
    }

    pub fn read(&self, from: RemoteAddress, len: usize) -> Result<Vec<u8>, Status> {
        self.run(SendRequest::read(self.buffer(&vec![0; len]), from))
            .map(|it| it.to_vec())
    }

    pub fn write(&self, to: RemoteAddress, bytes: &[u8]) -> Result<(), Status> {
        self.run(SendRequest::write(self.buffer(bytes), to))
            .map(drop)
    }

    /// The next message, if one comes soon.
    pub fn receive(&self) -> Option<Vec<u32>> {
        let next = self
            .qp
            .hca()
            .framework()
            .timeout(MOMENT, self.receives.next());
        let buffer = self.rig.run(next).ok()?.unwrap().into_result().ok()?;
        let message = words(&buffer);
        self.qp.post_receive(buffer).unwrap();
        Some(message)
    }

    pub fn expose(&self, bytes: &[u8], rights: Access) -> RemoteRegion {
        let memory = self.qp.hca().allocate(bytes.len()).unwrap();
        let mut region = self.qp.pd().expose(memory, rights).unwrap();
        region.write(0, bytes).unwrap();
        region
    }
}
