//! Addressing: the headers of outgoing packets, and which incoming ones a port or a connection takes.

use ibtl_wire::packet::{Bth, Grh, Headers, ICRC_LEN, Lrh, Opcode, VCRC_LEN, seal};
use ibtl_wire::{Lid, PKey, PortState, Psn, Qpn};

use super::qp::Context;
use super::{
    Access, Adapter, Address, Denied, Migration, Path, Piece, PortStatus, QpEvent, Violation,
};

impl PortStatus {
    /// The part of `lid` that chooses among this port's addresses.
    pub(super) fn path_bits(self, lid: Lid) -> u8 {
        (lid.get() & self.path_mask()) as u8
    }

    /// The address of this port that `path_bits` chooses.
    pub(super) fn source(self, path_bits: u8) -> Lid {
        Lid::new(self.lid.get() & !self.path_mask() | u16::from(path_bits) & self.path_mask())
    }

    /// Whether `lid` is one of this port's addresses.
    pub(super) fn owns(self, lid: Lid) -> bool {
        lid.is_unicast() && self.source(self.path_bits(lid)) == lid
    }

    /// Whether the port's state lets a packet out.
    pub(super) fn sends(self, lrh: &Lrh) -> bool {
        self.state
            >= if is_management(lrh) {
                PortState::Init
            } else {
                PortState::Active
            }
    }

    /// Whether the port's state lets a packet in.
    pub(super) fn receives(self, lrh: &Lrh) -> bool {
        self.state
            >= if is_management(lrh) {
                PortState::Init
            } else {
                PortState::Armed
            }
    }

    fn path_mask(self) -> u16 {
        (1 << (self.lmc & 7)) - 1
    }
}

pub(super) fn is_management(lrh: &Lrh) -> bool {
    lrh.virtual_lane == Lrh::MANAGEMENT_LANE
}

/// Whether a unicast packet's addresses and lane are right for a port.
pub(super) fn is_for_port(
    adapter: &dyn Adapter,
    port: u8,
    status: PortStatus,
    headers: &Headers,
) -> bool {
    let Headers { lrh, grh, bth, .. } = headers;
    let is_for_smi = bth.destination == Qpn::SMI;
    if is_for_smi != is_management(lrh) {
        return false;
    }
    if is_for_smi {
        return lrh.destination == Lid::PERMISSIVE || status.owns(lrh.destination);
    }
    status.owns(lrh.destination)
        && lrh.source != Lid::PERMISSIVE
        && grh.is_none_or(|grh| adapter.has_gid(port, grh.destination))
}

/// The part of a message that one packet carries.
pub(super) struct Payload<'a> {
    pub list: &'a [Piece],
    pub offset: u32,
    pub length: u32,
    pub access: Access,
}

impl Context<'_> {
    /// The headers of a packet from this queue pair to `qpn` at `address`.
    pub(super) fn headers_to(
        &self,
        address: &Address,
        qpn: Qpn,
        opcode: Opcode,
        psn: Psn,
    ) -> Headers {
        let path = &self.attributes.path;
        let port = self.adapter.port(path.port);
        let source = port.map_or(Lid::default(), |port| port.source(address.path_bits));
        let mut lrh = Lrh::new(address.destination, source, address.service_level);
        lrh.virtual_lane = self.adapter.lane(path.port, lrh.service_level).unwrap_or(0);
        let mut headers = Headers::new(lrh, Bth::new(opcode, self.pkey(path), qpn, psn));
        headers.bth.migrated = self.attributes.migration == Migration::Migrated;
        headers.grh = address.global.map(|route| Grh {
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            hop_limit: route.hop_limit,
            source: self
                .adapter
                .gid(path.port, route.gid_index)
                .unwrap_or_default(),
            destination: route.destination,
        });
        headers
    }

    /// The headers of a packet to the other end of the connection.
    pub(super) fn headers(&self, opcode: Opcode, psn: Psn) -> Headers {
        self.headers_to(
            &self.attributes.path.address,
            self.attributes.remote_qpn,
            opcode,
            psn,
        )
    }

    /// Builds a packet, with its payload read straight into place.
    pub(super) fn build(
        &mut self,
        headers: &Headers,
        payload: Payload<'_>,
    ) -> Result<Vec<u8>, Denied> {
        let length = payload.length as usize;
        let head = headers.encode(length);
        let mut packet = vec![0; head.len() + length.next_multiple_of(4) + ICRC_LEN + VCRC_LEN];
        let (start, rest) = packet.split_at_mut(head.len());
        start.copy_from_slice(&head);
        self.gather(
            payload.list,
            payload.offset,
            payload.access,
            &mut rest[..length],
        )?;
        seal(&mut packet);
        Ok(packet)
    }

    fn pkey(&self, path: &Path) -> PKey {
        self.adapter
            .pkey(path.port, path.pkey_index)
            .unwrap_or(PKey::INVALID)
    }

    /// Whether a packet belongs to the partition of `path`. One that does not is counted.
    pub(super) fn check_partition(&mut self, path: &Path, headers: &Headers) -> bool {
        let matches = self.pkey(path).matches(headers.bth.pkey);
        if !matches {
            self.adapter
                .count_violation(path.port, Violation::PKey, headers);
        }
        matches
    }

    fn came_by(&mut self, path: Path, port: u8, headers: &Headers) -> bool {
        let gids = path.address.global.zip(headers.grh);
        path.port == port
            && self.check_partition(&path, headers)
            && path.address.destination == headers.lrh.source
            && gids.is_none_or(|(route, grh)| route.destination.guid() == grh.source.guid())
    }

    /// Whether a packet comes from the other end of the connection. Its MigReq bit arms this end,
    /// or moves it to the alternate path.
    pub(super) fn admit(&mut self, port: u8, headers: &Headers) -> bool {
        if self.attributes.migration == Migration::Armed && headers.bth.migrated {
            if !self.came_by(self.attributes.alternate, port, headers) {
                self.raise_once(QpEvent::PathMigrationFailed);
                return false;
            }
            self.migrate();
        } else if !self.came_by(self.attributes.path, port, headers) {
            return false;
        } else if self.attributes.migration == Migration::Rearm && !headers.bth.migrated {
            self.attributes.migration = Migration::Armed;
        }
        true
    }

    /// Makes the alternate path the primary one.
    pub(super) fn migrate(&mut self) {
        self.attributes.path = self.attributes.alternate;
        self.attributes.migration = Migration::Migrated;
        self.adapter.raise(self.qpn, QpEvent::PathMigrated);
    }
}
