//! Queue pairs made and connected in one call.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_lite::future::try_zip;
use ibcm::{Connection, Options, ServiceId};
use ibtl_core::{
    Access, AddressVector, Cq, Error, Pd, Psn, Qp, QpAttributes, QpControl, QpSizes, QpState,
    Transport,
};
use ibtl_wire::PortState;

use super::{Node, Testbed};

const QUEUE_DEPTH: usize = 64;
/// Among the service IDs for local use.
const FIRST_SERVICE: u64 = 0x02ff_ffff_0000_0000;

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
    /// What the connection manager made of it, if anything. Dropping the last disconnects both ends.
    pub connection: Option<Arc<Connection>>,
}

impl Node {
    /// A new endpoint in RESET, for 64 sends and 64 receives of one segment.
    pub fn endpoint(&self, transport: Transport) -> Result<Endpoint, Error> {
        let pd = self.hca().create_pd()?;
        let sizes = QpSizes::new(QUEUE_DEPTH, QUEUE_DEPTH);
        // A driver may round each queue up, to nearly twice its size.
        let cq = self.hca().create_cq(4 * QUEUE_DEPTH)?;
        let qp = pd.create_qp(transport, sizes, &cq, &cq)?;
        Ok(Endpoint {
            pd,
            cq,
            qp,
            connection: None,
        })
    }
}

impl Testbed {
    /// Two RC or UC endpoints with all remote rights: one on the first node, which connects to one
    /// on the last. They meet through the connection managers or, in an unmanaged testbed, by
    /// [`connect`](Self::connect).
    ///
    /// # Panics
    /// As [`block_on`](Self::block_on) does.
    #[track_caller]
    pub fn pair(&self, transport: Transport) -> Result<[Endpoint; 2], ibcm::Error> {
        let (Some(first), Some(last)) = (self.nodes.first(), self.nodes.last()) else {
            return Err(ibcm::Error::InvalidArgument("the testbed has no nodes"));
        };
        let (mut active, mut passive) = (first.endpoint(transport)?, last.endpoint(transport)?);
        if !self.is_managed {
            self.connect(&active.qp, &passive.qp)?;
            return Ok([active, passive]);
        }
        let is_active = |port: &&ibmf::Port| port.info().state == PortState::Active;
        let port = last.ports().iter().find(is_active);
        let peer = port.ok_or(ibcm::Error::NoActivePort)?.gid()?;
        let service = ServiceId::new(FIRST_SERVICE + self.pairs.fetch_add(1, Ordering::Relaxed));
        let listener = last.cm().listen(service, 1)?;
        let options = Options::new().access(all_rights(transport));
        let (called, accepted) = self.block_on(try_zip(
            first.cm().connect(&active.qp, peer, service, &options),
            async { listener.next().await?.accept(&passive.qp, &options).await },
        ))?;
        active.connection = Some(Arc::new(called));
        passive.connection = Some(Arc::new(accepted));
        Ok([active, passive])
    }

    /// Brings two RC or UC queue pairs to RTS with no connection manager. They use port 1,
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
            let defaults = QpAttributes::new()
                .path(AddressVector::new(peer_port.lid))
                .remote_qpn(peer.qpn())
                .mtu(port.active_mtu.min(peer_port.active_mtu))
                .access(all_rights(qp.transport()))
                .send_psn(*psn)
                .receive_psn(*peer_psn);
            qp.advance(QpState::Rts, &attributes.or(&defaults))?;
        }
        Ok(())
    }
}

fn all_rights(transport: Transport) -> Access {
    match transport {
        Transport::Uc => Access::REMOTE_WRITE,
        _ => Access::REMOTE,
    }
}
