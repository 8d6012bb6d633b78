//! Endpoints on our own stack, through its safe API.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ibtl_core::{
    Access, AddressHandle, AddressVector, Buffer, Completion, Cq, Gid, GlobalRoute, Hca, Lid, Mtu,
    Opcode, Pd, Psn, QKey, Qp, QpAttributes, QpSizes, QpState, Qpn, RKey, RemoteAddress,
    RemoteRegion, SendRequest,
};

use super::{Address, Atomic, Batch, Endpoint, Operation, Transport};

// `verbs/endpoint.h` and its sources have the same values.
const MAX_MESSAGES: usize = 1024;
const MEMORY_BYTES: usize = 1 << 20;
const FIRST_GAP: usize = 16;
const GAP_BYTES: usize = 67;
const GRH_BYTES: usize = 40;
const QKEY: QKey = QKey::new(0x1b71_c0de);
const FIRST_IMMEDIATE: u32 = 0x1b71_0000;
const GROUP: Gid = Gid::from_bytes((0xff12_u128 << 112 | 0x1b71).to_be_bytes());
const PATH_MTU: Mtu = Mtu::Bytes1024;
const READS_IN_FLIGHT: u8 = 4;

const PORT: u8 = 1;
const FIRST_PSN: u32 = 0xff_fff0;
const MAX_INLINE: usize = 32;
const LIMIT: Duration = Duration::from_secs(40);
const POLL_PAUSE: Duration = Duration::from_micros(500);

fn pattern(seed: u32, offsets: Range<usize>) -> Vec<u8> {
    let byte = |offset| {
        let mixed = (offset as u32 + (seed << 20)).wrapping_mul(0x9e37_79b1);
        ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as u8
    };
    offsets.map(byte).collect()
}

fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    let (length, wanted) = (found.len(), expected.len());
    ensure!(length == wanted, "{length} bytes for {wanted}");
    match found
        .iter()
        .zip(expected)
        .position(|(one, other)| one != other)
    {
        Some(offset) => bail!("wrong byte at offset {offset}"),
        None => Ok(()),
    }
}

/// The peer reads and writes `region`. Our own requests use a buffer for each message.
pub struct StackEndpoint {
    pd: Pd,
    cq: Cq,
    qp: Qp,
    region: RemoteRegion,
    own: Address,
    peer: Address,
    /// For datagrams: the way to the peer or to the group.
    route: Option<(AddressHandle, Qpn)>,
    in_group: bool,
    seed: u32,
    /// Where each message lies in the peer's memory, and in `region`.
    messages: Vec<Range<usize>>,
    /// The messages that our buffers came back with. If there are none, `region` has them.
    returned: Vec<Vec<u8>>,
}

impl StackEndpoint {
    pub fn open(hca: &Hca, kind: Transport) -> Result<Self> {
        let transport = match kind {
            Transport::Rc => ibtl_core::Transport::Rc,
            Transport::Uc => ibtl_core::Transport::Uc,
            Transport::Ud => ibtl_core::Transport::Ud,
            Transport::Srq => bail!("only Linux's endpoints have a shared receive queue"),
        };
        let (pd, cq) = (hca.create_pd()?, hca.create_cq(2 * MAX_MESSAGES)?);
        let mut sizes = QpSizes::new(MAX_MESSAGES, MAX_MESSAGES);
        sizes.inline = MAX_INLINE;
        let qp = pd.create_qp(transport, sizes, &cq, &cq)?;
        let region = pd.expose(hca.allocate(MEMORY_BYTES)?, Access::REMOTE)?;
        let own = Address {
            lid: hca.query_port(PORT)?.lid.get(),
            qpn: qp.qpn().get(),
            psn: FIRST_PSN,
            memory: region.remote().address,
            rkey: region.remote().key.get(),
        };
        Ok(Self {
            pd,
            cq,
            qp,
            region,
            own,
            peer: own,
            route: None,
            in_group: false,
            seed: 0,
            messages: Vec::new(),
            returned: Vec::new(),
        })
    }

    fn header_bytes(&self) -> usize {
        self.route.as_ref().map_or(0, |_| GRH_BYTES)
    }

    fn remote(&self, offset: usize) -> RemoteAddress {
        let (address, key) = (self.peer.memory + offset as u64, RKey::new(self.peer.rkey));
        RemoteAddress { address, key }
    }

    /// A buffer that holds our own pattern for these offsets.
    fn buffer(&self, index: usize, offsets: Range<usize>) -> Result<Buffer> {
        let mut buffer = self.pd.buffer(offsets.len().max(1))?;
        buffer.assign(&pattern(self.seed, offsets))?;
        Ok(buffer.with_id(index as u64))
    }

    /// The next completion, which must be a success of this request.
    fn take(&self, index: usize, opcode: Opcode) -> Result<Completion> {
        let began = Instant::now();
        loop {
            if let Some(done) = self.cq.poll_one()? {
                let fits =
                    (done.id(), done.opcode(), done.qpn()) == (index as u64, opcode, self.qp.qpn());
                ensure!(
                    fits && done.is_success(),
                    "expected {opcode:?} {index}, got {done:?}"
                );
                return Ok(done);
            }
            ensure!(
                began.elapsed() < LIMIT,
                "{opcode:?} {index} did not complete"
            );
            std::thread::sleep(POLL_PAUSE);
        }
    }

    fn request(&self, index: usize, operation: Operation) -> Result<SendRequest> {
        let message = &self.messages[index];
        let buffer = self.buffer(index, message.clone())?;
        let (remote, immediate) = (self.remote(message.start), FIRST_IMMEDIATE + index as u32);
        let mut request = match operation {
            Operation::Send => SendRequest::send(buffer),
            Operation::SendImmediate => SendRequest::send_with_immediate(buffer, immediate),
            Operation::Write => SendRequest::write(buffer, remote),
            Operation::WriteImmediate => {
                SendRequest::write_with_immediate(buffer, remote, immediate)
            }
            Operation::Read => SendRequest::read(buffer, remote),
        };
        if let Some((address, qpn)) = &self.route {
            request = request.to(address, *qpn, QKEY);
        }
        if index % 2 == 1 && message.len() <= MAX_INLINE && operation != Operation::Read {
            request = request.inline();
        }
        if index % 3 == 1 && index + 1 < self.messages.len() {
            request = request.unsignalled();
        }
        Ok(request)
    }

    fn check_sender(&self, done: &Completion) -> Result<()> {
        let source = done.source().context("a datagram has no source")?;
        let found = (source.lid().get(), source.qpn().get(), source.has_grh());
        let expected = (self.peer.lid, self.peer.qpn, self.in_group);
        ensure!(found == expected, "a datagram came from {source:?}");
        Ok(())
    }
}

impl Endpoint for StackEndpoint {
    fn address(&self) -> Address {
        self.own
    }

    fn connect(&mut self, peer: Address) -> Result<()> {
        self.peer = peer;
        let (path, qpn) = (AddressVector::new(Lid::new(peer.lid)), Qpn::new(peer.qpn));
        let common = QpAttributes::new().port(PORT).send_psn(Psn::new(FIRST_PSN));
        let connected = common.path(path).remote_qpn(qpn).mtu(PATH_MTU);
        let connected = connected.receive_psn(Psn::new(peer.psn));
        let attributes = match self.qp.transport() {
            ibtl_core::Transport::Rc => connected
                .access(Access::REMOTE)
                .initiator_depth(READS_IN_FLIGHT)
                .responder_depth(READS_IN_FLIGHT),
            ibtl_core::Transport::Uc => connected.access(Access::REMOTE_WRITE),
            _ => {
                self.route = Some((self.pd.create_address(PORT, &path)?, qpn));
                common.qkey(QKEY)
            }
        };
        Ok(self.qp.advance(QpState::Rts, &attributes)?)
    }

    fn join(&mut self, _: Lid) -> Result<()> {
        self.in_group = true;
        Ok(self.qp.attach_multicast(GROUP)?)
    }

    fn aim(&mut self, group: Lid) -> Result<()> {
        let path = AddressVector::new(group).global(GlobalRoute::new(GROUP));
        self.route = Some((self.pd.create_address(PORT, &path)?, Qpn::MULTICAST));
        Ok(())
    }

    fn prepare(&mut self, batch: Batch, seed: u32) -> Result<()> {
        let mut end = FIRST_GAP;
        let place = |length| {
            end += GAP_BYTES + length;
            end - length..end
        };
        self.messages = (batch.lengths.iter().cycle().take(batch.count))
            .map(place)
            .collect();
        self.seed = seed;
        self.returned.clear();
        Ok(self.region.write(0, &pattern(seed, 0..end + GAP_BYTES))?)
    }

    fn post_receives(&mut self) -> Result<()> {
        let header = self.header_bytes();
        let buffers = (self.messages.iter().enumerate())
            .map(|(index, message)| self.buffer(index, message.start - header..message.end));
        let mut buffers = buffers.collect::<Result<_>>()?;
        Ok(self.qp.post_receives(&mut buffers)?)
    }

    fn transfer(&mut self, operation: Operation) -> Result<()> {
        let requests = (0..self.messages.len()).map(|index| self.request(index, operation));
        self.qp.post_sends(&mut requests.collect::<Result<_>>()?)?;
        let opcode = match operation {
            Operation::Send | Operation::SendImmediate => Opcode::Send,
            Operation::Write | Operation::WriteImmediate => Opcode::Write,
            Operation::Read => Opcode::Read,
        };
        for index in 0..self.messages.len() {
            let buffer = self.take(index, opcode)?.into_buffer();
            self.returned.push(buffer.to_vec());
        }
        Ok(())
    }

    fn await_receives(&mut self, operation: Operation) -> Result<()> {
        let opcode = match operation {
            Operation::SendImmediate => Opcode::ReceiveWithImmediate,
            Operation::WriteImmediate => Opcode::ReceiveWriteWithImmediate,
            _ => Opcode::Receive,
        };
        let header = self.header_bytes();
        for (index, message) in self.messages.iter().enumerate() {
            let done = self.take(index, opcode)?;
            let immediate = (opcode != Opcode::Receive).then_some(FIRST_IMMEDIATE + index as u32);
            let length = Some((header + message.len()) as u32);
            let fits = (done.immediate(), done.byte_len()) == (immediate, length);
            ensure!(fits, "{done:?} has {:x?}", done.immediate());
            if self.route.is_some() {
                self.check_sender(&done)?;
            }
            let buffer = done.into_buffer();
            if self.in_group {
                compare(
                    &buffer[header - size_of::<Gid>()..header],
                    &GROUP.to_bytes(),
                )?;
            }
            if operation != Operation::WriteImmediate {
                self.returned.push(buffer[header..].to_vec());
            }
        }
        Ok(())
    }

    fn check(&mut self, seed: u32) -> Result<()> {
        let end = self.messages.last().map_or(0, |last| last.end) + GAP_BYTES;
        let mut expected = pattern(self.seed, 0..end);
        for (index, message) in self.messages.iter().enumerate() {
            let bytes = pattern(seed, message.clone());
            match self.returned.get(index) {
                Some(found) => {
                    compare(found, &bytes).with_context(|| format!("message {index}"))?
                }
                None => expected[message.clone()].copy_from_slice(&bytes),
            }
        }
        let mut found = vec![0; end];
        self.region.read(0, &mut found)?;
        compare(&found, &expected).context("the exposed region")
    }

    fn exchange_word(&mut self, value: u64) -> Result<u64> {
        let mut before = [0; 8];
        self.region.read(0, &mut before)?;
        self.region.write(0, &value.to_ne_bytes())?;
        Ok(u64::from_ne_bytes(before))
    }

    fn atomic(&mut self, atomic: Atomic) -> Result<u64> {
        let (buffer, word) = (self.buffer(0, 0..8)?, self.remote(0));
        let (request, opcode) = match atomic {
            Atomic::Add(amount) => (
                SendRequest::fetch_add(buffer, word, amount),
                Opcode::FetchAdd,
            ),
            Atomic::Swap { expected, new } => (
                SendRequest::compare_swap(buffer, word, expected, new),
                Opcode::CompareSwap,
            ),
        };
        self.qp.post_send(request)?;
        let buffer = self.take(0, opcode)?.into_buffer();
        Ok(u64::from_ne_bytes(buffer[..].try_into()?))
    }
}
