//! A connection's paths: from a path record, into a message, and back out of one.

use core::time::Duration;

use ibmf::{Address, Client};
use ibtl_core::{AckTimeout, AlternatePath, Lid, PKey};
use ibtl_wire::mad::PathRecord;
use ibtl_wire::mad::communication::{ConnectPath, RejectReason};

use crate::Error;
use crate::manager::Manager;
use crate::message::duration;

/// The least ACK timeout that a peer can make us use: 1 ms. Its 0, "never", would wedge a send.
const SHORTEST_ACK_TIMEOUT: u8 = 8;

/// One path, as this end uses it.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// The manager's client on the port that it leaves by.
    pub client: Client,
    /// The peer's manager. The connection's packets take the same way.
    pub address: Address,
    pub pkey_index: u16,
    pub round_trip: Duration,
    pub ack_timeout: AckTimeout,
}

impl Route {
    /// Sends a message to the peer's manager. One that cannot be queued is as good as lost.
    pub fn send(&self, mad: ibtl_wire::mad::Mad) {
        send(&self.client, &self.address, mad);
    }

    /// Sets the ACK timeout for a peer whose adapter has this delay.
    pub fn allow_for(&mut self, ack_delay: u8) {
        self.ack_timeout = self.timeout_for(ack_delay);
    }

    fn timeout_for(&self, ack_delay: u8) -> AckTimeout {
        AckTimeout::at_least(self.round_trip + duration(ack_delay))
    }

    pub fn as_alternate(&self) -> AlternatePath {
        let mut path = AlternatePath::new(self.client.port().number(), self.address.vector);
        (path.pkey_index, path.ack_timeout) = (self.pkey_index, self.ack_timeout);
        path
    }

    /// What the peer is told of `record`, from which this route was made.
    pub fn describe(&self, record: &PathRecord) -> ConnectPath {
        let own_delay = self.client.port().hca().info().ack_delay;
        let mut path = ConnectPath::default();
        path.set_local_lid(record.source_lid())
            .set_remote_lid(record.destination_lid());
        path.set_local_gid(record.source())
            .set_remote_gid(record.destination());
        path.set_flow_label(record.flow_label())
            .set_traffic_class(record.traffic_class());
        path.set_hop_limit(record.hop_limit())
            .set_subnet_local(record.hop_limit() <= 1);
        path.set_rate(record.rate())
            .set_service_level(record.service_level());
        path.set_ack_timeout(self.timeout_for(own_delay).code());
        path
    }
}

pub(crate) fn send(client: &Client, to: &Address, mad: ibtl_wire::mad::Mad) {
    if let Err(error) = client.send(to, mad) {
        log::debug!(
            "a connection message to LID {} was not sent: {error}",
            to.lid()
        );
    }
}

impl Manager {
    /// The route of a path that begins at one of its ports.
    pub fn route(&self, record: &PathRecord) -> Result<Route, Error> {
        let has_source = |client: &&Client| {
            let gids = self.hca.gids(client.port().number());
            gids.is_ok_and(|gids| gids.contains(&record.source()))
        };
        let client = self.clients.iter().find(has_source);
        let client = client.filter(|_| record.source().guid().get() != 0);
        let client = client.ok_or(Error::InvalidArgument(
            "the path begins at none of its ports",
        ))?;
        let mut route = Route {
            address: client.port().along(record)?,
            pkey_index: client.port().pkey_index(record.pkey())?,
            client: client.clone(),
            round_trip: 2 * duration(record.lifetime()),
            ack_timeout: AckTimeout::default(),
        };
        route.allow_for(self.hca.info().ack_delay);
        Ok(route)
    }

    /// The route back along a path that a peer describes, in a message that came `from` there.
    pub fn reverse(
        &self,
        path: &ConnectPath,
        pkey: PKey,
        from: &Address,
    ) -> Result<Route, RejectReason> {
        // Across a router, a peer does not know the LIDs of our subnet.
        let peer = Some(path.local_lid()).filter(|&lid| lid != Lid::PERMISSIVE);
        let ours = Some(path.remote_lid()).filter(|&lid| lid != Lid::PERMISSIVE);
        let mut record = PathRecord::default();
        record
            .set_source(path.remote_gid())
            .set_destination(path.local_gid())
            .set_pkey(pkey);
        record.set_source_lid(ours.unwrap_or(Lid::new(from.vector.path_bits.into())));
        record.set_destination_lid(peer.unwrap_or(from.lid()));
        record
            .set_flow_label(path.flow_label())
            .set_traffic_class(path.traffic_class());
        record.set_hop_limit(path.hop_limit()).set_rate(path.rate());
        record.set_service_level(path.service_level());
        if !record.destination_lid().is_unicast() {
            return Err(RejectReason::INVALID_LID);
        }
        let mut route = self.route(&record).map_err(|error| match error {
            Error::InvalidArgument(_) => RejectReason::INVALID_GID,
            _ => RejectReason::UNSUPPORTED,
        })?;
        let port = route.client.port().info();
        if ours.is_some_and(|lid| lid.get() >> port.lmc != port.lid.get() >> port.lmc) {
            return Err(RejectReason::INVALID_LID);
        }
        // The peer's figure is the round trip plus its adapter's delay, and nothing tells them apart.
        route.round_trip = duration(path.ack_timeout().max(SHORTEST_ACK_TIMEOUT));
        route.ack_timeout = AckTimeout::at_least(route.round_trip);
        Ok(route)
    }
}
