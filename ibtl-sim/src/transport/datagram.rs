//! Datagrams: those that the engine addresses, those that software built, and who may receive one.

use ibtl_wire::packet::{Deth, Headers, ICRC_LEN, Lrh, Opcode, Packet, VCRC_LEN, seal};
use ibtl_wire::{Mtu, Psn, QKey};

use super::qp::Context;
use super::route::{Payload, is_management};
use super::{Access, Destination, Failure, RawRoute, SendRequest, Transport, Violation};

/// The size of every management datagram.
const MAD_LEN: usize = 256;
/// In a request's Q_Key, it asks for the queue pair's own.
const USE_OWN_QKEY: u32 = 1 << 31;

/// The longest data of an MLX send.
pub(super) const MAX_RAW_LEN: u32 = (Headers::MAX_LEN + Mtu::Bytes4096.bytes() + ICRC_LEN) as u32;

impl Context<'_> {
    /// Builds the packet of a UD send of `length` bytes.
    pub(super) fn datagram(
        &mut self,
        request: &SendRequest,
        length: u32,
        to: Destination,
        immediate: Option<u32>,
        psn: Psn,
    ) -> Result<Vec<u8>, Failure> {
        let opcode = immediate.map_or(Opcode::UD_SEND_ONLY, |_| Opcode::UD_SEND_ONLY_IMMEDIATE);
        let qkey = if to.qkey.get() & USE_OWN_QKEY == 0 {
            to.qkey
        } else {
            self.attributes.qkey
        };
        let mut headers = self.headers_to(&to.address, to.qpn, opcode, psn);
        headers.bth.solicited = request.solicited;
        headers.deth = Some(Deth {
            qkey,
            source: self.qpn,
        });
        headers.immediate = immediate;
        let payload = Payload {
            list: &request.data,
            offset: 0,
            length,
            access: Access::LocalRead,
        };
        self.build(&headers, payload)
            .map_err(|_| Failure::LocalProtection)
    }

    /// Finishes the packet of an MLX send of `length` bytes.
    pub(super) fn raw(
        &mut self,
        request: &SendRequest,
        length: u32,
        route: RawRoute,
    ) -> Result<Vec<u8>, Failure> {
        let mut packet = vec![0; length as usize];
        self.gather(&request.data, 0, Access::LocalRead, &mut packet)
            .map_err(|_| Failure::LocalProtection)?;
        packet.truncate(packet.len().saturating_sub(ICRC_LEN));
        packet.resize(packet.len().next_multiple_of(4) + ICRC_LEN + VCRC_LEN, 0);
        match self.finish_raw(&mut packet, route) {
            Ok(()) => Ok(packet),
            Err(what) => {
                self.adapter.misuse(self.qpn, what);
                Err(Failure::LocalQpOperation)
            }
        }
    }

    fn finish_raw(&self, packet: &mut [u8], route: RawRoute) -> Result<(), &'static str> {
        const MALFORMED: &str = "an MLX send is not a whole packet with room for the ICRC";
        let mut lrh = Lrh::peek(packet).ok_or(MALFORMED)?;
        if lrh.destination != route.destination {
            return Err("an MLX send's header and control segment name different LIDs");
        }
        if is_management(&lrh) != route.management_lane {
            return Err("an MLX send's header and control segment disagree on VL15");
        }
        if let Some(port) = self
            .adapter
            .port(self.attributes.path.port)
            .filter(|_| !route.keep_source)
        {
            lrh.source = port.source(port.path_bits(lrh.source));
        }
        lrh.rewrite(packet.first_chunk_mut().ok_or(MALFORMED)?);
        seal(packet);
        Packet::parse(packet).map(drop).map_err(|_| MALFORMED)
    }

    /// If this queue pair takes a datagram, the entry of the partition table that admits it.
    pub(super) fn admit_datagram(&mut self, port: u8, packet: &Packet<'_>) -> Option<u16> {
        let (headers, path) = (packet.headers(), self.attributes.path);
        let fits = packet.payload().len() <= self.attributes.mtu.bytes();
        let deth = headers.deth.filter(|_| fits && port == path.port)?;
        let is_mad = packet.payload().len() == MAD_LEN && headers.immediate.is_none();
        let (pkey_index, qkey) = match self.attributes.transport {
            Transport::Smi => return is_mad.then_some(path.pkey_index),
            Transport::Gsi if is_mad => (self.find_partition(port, headers)?, QKey::GSI),
            Transport::Ud => {
                let is_member = self.check_partition(&path, headers);
                is_member.then_some((path.pkey_index, self.attributes.qkey))?
            }
            _ => return None,
        };
        if deth.qkey != qkey {
            self.adapter.count_violation(port, Violation::QKey, headers);
            return None;
        }
        Some(pkey_index)
    }

    /// QP1 is a member of every partition of its port.
    fn find_partition(&mut self, port: u8, headers: &Headers) -> Option<u16> {
        let found = (0..=u16::MAX)
            .map_while(|index| self.adapter.pkey(port, index))
            .position(|pkey| pkey.matches(headers.bth.pkey));
        if found.is_none() {
            self.adapter.count_violation(port, Violation::PKey, headers);
        }
        found.map(|index| index as u16)
    }
}
