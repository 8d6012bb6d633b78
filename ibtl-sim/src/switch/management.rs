//! Port 0: the datagrams that end at the switch, and those that it sends.

use std::time::Duration;

use ibtl_wire::mad::{Class, Mad, Method};
use ibtl_wire::packet::{Bth, Deth, Headers, Lrh, Opcode, Packet};
use ibtl_wire::{Lid, PKey, Psn, QKey, Qpn, ServiceLevel};

use super::directed::{self, Hop};
use super::{MANAGEMENT_PORT, Switch};
use crate::agent::{MadOrigin, PortError, PortEvent};

/// The headers of a packet from QP0 to QP0.
pub(super) fn subnet_headers(destination: Lid, source: Lid) -> Headers {
    let mut lrh = Lrh::new(destination, source, ServiceLevel::default());
    lrh.virtual_lane = Lrh::MANAGEMENT_LANE;
    let bth = Bth::new(Opcode::UD_SEND_ONLY, PKey::DEFAULT, Qpn::SMI, Psn::new(0));
    let mut headers = Headers::new(lrh, bth);
    headers.deth = Some(Deth {
        qkey: QKey::default(),
        source: Qpn::SMI,
    });
    headers
}

impl Switch {
    /// Takes a packet that is addressed to the switch itself.
    pub(super) fn receive_management(&mut self, now: Duration, input: u8, bytes: &[u8]) {
        let Ok(packet) = Packet::parse(bytes) else {
            return self.count_error(input, PortError::Receive);
        };
        let headers = packet.headers();
        let (Ok(mad), Some(deth)) = (packet.payload().try_into(), headers.deth) else {
            return;
        };
        let mad = Mad::from_bytes(mad);
        let on_management_lane = headers.lrh.virtual_lane == Lrh::MANAGEMENT_LANE;
        let source = headers.lrh.source;
        match (headers.bth.destination, on_management_lane, mad.class()) {
            (Qpn::SMI, true, Class::SUBNET_DIRECTED) => self.direct(now, input, source, mad),
            (Qpn::SMI, true, Class::SUBNET) => {
                if let Some(response) = self.answer(now, input, source, &mad) {
                    self.send_by_lid(now, source, &response);
                }
            }
            (Qpn::GSI, false, class) if !class.is_subnet() => {
                self.receive_general(now, input, headers, deth, &mad);
            }
            _ => {}
        }
    }

    fn answer(&mut self, now: Duration, input: u8, source: Lid, request: &Mad) -> Option<Mad> {
        let origin = MadOrigin {
            check_m_key: true,
            source,
        };
        let response = self.agent.process(now, input, request, origin);
        response.filter(|response| response.method() == Method::GET_RESPONSE)
    }

    /// Takes a directed-route datagram one hop on, or answers it.
    fn direct(&mut self, now: Duration, input: u8, source: Lid, mut mad: Mad) {
        match directed::advance(&mut mad, input) {
            Some(Hop::Port(output)) => {
                let headers = subnet_headers(Lid::PERMISSIVE, Lid::PERMISSIVE);
                let packet = headers.build(mad.as_bytes());
                self.enqueue(now, input, output, headers.lrh, packet);
            }
            Some(Hop::Lid(lid)) => self.send_by_lid(now, lid, &mad),
            Some(Hop::Agent) => {
                let Some(mut response) = self.answer(now, input, source, &mad) else {
                    return;
                };
                response.set_returning(true);
                match response.directed_destination() {
                    Lid::PERMISSIVE => self.direct(now, MANAGEMENT_PORT, source, response),
                    _ => self.send_by_lid(now, source, &response),
                }
            }
            None => {}
        }
    }

    fn receive_general(&mut self, now: Duration, input: u8, got: &Headers, deth: Deth, mad: &Mad) {
        let own = self.own_port();
        let pkey = own.p_key_index(got.bth.pkey);
        let Some(pkey) = pkey.and_then(|index| own.p_key(index)) else {
            return self.count_error(MANAGEMENT_PORT, PortError::PKeyViolation);
        };
        if deth.qkey != QKey::GSI {
            return self.count_error(MANAGEMENT_PORT, PortError::QKeyViolation);
        }
        let lrh = Lrh::new(got.lrh.source, own.lid(), got.lrh.service_level);
        let Some(response) = self.answer(now, input, got.lrh.source, mad) else {
            return;
        };
        let bth = Bth::new(Opcode::UD_SEND_ONLY, pkey, deth.source, Psn::new(0));
        let mut headers = Headers::new(lrh, bth);
        headers.grh = got.grh.map(|mut grh| {
            (grh.source, grh.destination) = (grh.destination, grh.source);
            grh
        });
        headers.deth = Some(Deth {
            qkey: QKey::GSI,
            source: Qpn::GSI,
        });
        self.forward(
            now,
            MANAGEMENT_PORT,
            lrh,
            headers.build(response.as_bytes()),
        );
    }

    fn send_by_lid(&mut self, now: Duration, destination: Lid, mad: &Mad) {
        if destination.is_unicast() {
            let headers = subnet_headers(destination, self.own_port().lid());
            let packet = headers.build(mad.as_bytes());
            self.forward(now, MANAGEMENT_PORT, headers.lrh, packet);
        }
    }

    pub(super) fn send_traps(&mut self, now: Duration) {
        while let Some(event) = self.agent.take_event() {
            if let PortEvent::Trap(_, trap) = event {
                self.send_by_lid(now, self.own_port().sm_lid(), &trap);
            }
        }
    }
}
