//! Queue pairs made and connected in one call.

use ibtl_core::{
    Access, AddressVector, Cq, Error, Pd, Psn, Qp, QpAttributes, QpControl, QpSizes, QpState,
    Transport,
};

use super::{Node, Testbed};

const QUEUE_DEPTH: usize = 64;

/// A queue pair, with its domain and the one completion queue of its sends and receives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its protection domain, from which its buffers come.
    pub pd: Pd,
    /// Where they come back.
    pub cq: Cq,
    /// The queue pair.
    pub qp: Qp,
}

impl Node {
    /// A new endpoint in RESET, for 64 sends and 64 receives of one segment.
    pub fn endpoint(&self, transport: Transport) -> Result<Endpoint, Error> {
        let pd = self.hca().create_pd()?;
        let sizes = QpSizes::new(QUEUE_DEPTH, QUEUE_DEPTH);
        // A driver may round each queue up, to nearly twice its size.
        let cq = self.hca().create_cq(4 * QUEUE_DEPTH)?;
        let qp = pd.create_qp(transport, sizes, &cq, &cq)?;
        Ok(Endpoint { pd, cq, qp })
    }
}

impl Testbed {
    /// Two RC or UC endpoints that are connected: one on the first node, and one on the last.
    pub fn pair(&self, transport: Transport) -> Result<[Endpoint; 2], Error> {
        let (Some(first), Some(last)) = (self.nodes.first(), self.nodes.last()) else {
            return Err(Error::InvalidArgument("the testbed has no nodes"));
        };
        let ends = [first.endpoint(transport)?, last.endpoint(transport)?];
        self.connect(&ends[0].qp, &ends[1].qp)?;
        Ok(ends)
    }

    /// Brings two RC or UC queue pairs to RTS, each with the other as its peer. They use port 1,
    /// the largest MTU of both, all remote rights, and sequence numbers from the seed.
    pub fn connect(&self, one: &QpControl, other: &QpControl) -> Result<(), Error> {
        self.connect_with(one, other, &QpAttributes::new())
    }

    /// [`connect`](Self::connect), with `attributes` in place of the defaults, for both ends. A
    /// `send_psn` sets the other end's `receive_psn` too.
    pub fn connect_with(
        &self,
        one: &QpControl,
        other: &QpControl,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        let mut random = self.fabric().fork_random();
        let mut end = |qp: &QpControl| {
            let port = qp.hca().query_port(attributes.port.unwrap_or(1))?;
            let psn = Psn::new(random.next_u64() as u32);
            Ok::<_, Error>((port, attributes.send_psn.unwrap_or(psn)))
        };
        let (one, other) = ((one, end(one)?), (other, end(other)?));
        for ((qp, (port, psn)), (peer, (peer_port, peer_psn))) in [(&one, &other), (&other, &one)] {
            let rights = match qp.transport() {
                Transport::Uc => Access::REMOTE_WRITE,
                _ => Access::REMOTE,
            };
            let defaults = QpAttributes::new()
                .path(AddressVector::new(peer_port.lid))
                .remote_qpn(peer.qpn())
                .mtu(port.active_mtu.min(peer_port.active_mtu))
                .access(rights)
                .send_psn(*psn)
                .receive_psn(*peer_psn);
            qp.advance(QpState::Rts, &attributes.or(&defaults))?;
        }
        Ok(())
    }
}
