//! UC, UD and the special queue pairs.

use ibtl_wire::packet::{Deth, Grh};
use ibtl_wire::{Gid, PortState};

use super::Report::*;
use super::*;

#[test]
fn uc_loses_a_damaged_message_and_gives_its_receive_to_the_next() {
    let mut pair = Pair::new(Transport::Uc, |_| {});
    pair.b.post_receive(memory(0, 1000));
    pair.a.post(SEND, memory(0, 3 * MTU));
    pair.a.post(SEND, memory(1000, 300));
    pair.run_losing(&[1]);
    assert_eq!(
        pair.trace(),
        [(0x20, 0), (0x21, 1), (0x22, 2), (0x20, 3), (0x22, 4)]
    );
    assert_eq!(
        (pair.a.reports(), pair.b.reports()),
        (vec![Sent(1), Sent(2)], vec![Received(1, 300)])
    );
    assert_eq!(pair.b.chip.memory[..300], pair.a.chip.memory[1000..1300]);
}

#[test]
fn a_failed_uc_send_stops_only_the_send_queue() {
    let mut pair = Pair::new(Transport::Uc, |_| {});
    pair.a.post(Work::Read(remote(0)), memory(0, 8));
    pair.a.post_receive(memory(0, 8));
    pair.b.post(SEND, memory(0, 8));
    pair.run();
    assert_eq!(
        (pair.a.reports(), pair.a.state()),
        (
            vec![Failed(1, Failure::LocalQpOperation), Received(2, 8)],
            QpState::Sqe
        )
    );
    pair.a.modify(Transition::SqeToRts, |_| {}).unwrap();
    pair.a.post(write(0), memory(0, 8));
    pair.run();
    assert_eq!(pair.a.reports(), [Sent(3)]);
}

fn datagram(address: Address, qpn: Qpn, qkey: u32) -> Work {
    Work::Datagram {
        to: Destination {
            address,
            qpn,
            qkey: QKey::new(qkey),
        },
        immediate: None,
    }
}

#[test]
fn a_datagram_needs_the_qkey_and_the_top_bit_asks_for_the_senders_own() {
    let mut pair = Pair::new(Transport::Ud, |_| {});
    pair.b.post_receive(memory(0, 1000));
    pair.a
        .post(datagram(path_to(2, 1).address, QPN, 1), memory(0, 1));
    pair.a.post(
        datagram(path_to(2, 1).address, QPN, 0x8000_0001),
        memory(0, MTU),
    );
    pair.a
        .post(datagram(path_to(2, 1).address, QPN, 1), memory(0, MTU + 1));
    pair.run();
    assert_eq!(
        pair.b.reports(),
        [Dropped(Violation::QKey), Received(1, 40 + MTU)]
    );
    assert_eq!(pair.b.chip.memory[40..296], pair.a.chip.memory[..256]);
    assert_eq!(
        pair.a.reports(),
        [Sent(1), Sent(2), Failed(3, Failure::LocalLength)]
    );
}

#[test]
fn a_datagram_too_long_for_its_receive_is_dropped_and_the_receive_stays() {
    let mut pair = Pair::new(Transport::Ud, |_| {});
    pair.b.post_receive(memory(0, 48));
    for length in [9, 8] {
        pair.a.post(
            datagram(path_to(2, 1).address, QPN, QKEY.get()),
            memory(0, length),
        );
    }
    pair.run();
    assert_eq!(pair.b.reports(), [Received(1, 48)]);
}

#[test]
fn a_multicast_reaches_members_at_both_ends_behind_its_grh() {
    let mut pair = Pair::new(Transport::Ud, |_| {});
    let group = Gid::from_bytes([0xff; 16]);
    let global = Some(GlobalRoute {
        destination: group,
        ..GlobalRoute::default()
    });
    let address = Address {
        destination: Lid::FIRST_MULTICAST,
        global,
        ..Address::default()
    };
    pair.a.post_receive(memory(0, 48));
    pair.b.post_receive(memory(0, 48));
    pair.a.post(
        datagram(address, Qpn::MULTICAST, QKEY.get()),
        memory(100, 8),
    );
    pair.run();
    for chip in [&pair.a.chip, &pair.b.chip] {
        let grh = Grh::from_bytes(chip.memory.first_chunk().unwrap());
        assert_eq!(
            (grh.destination, grh.source.guid().get(), chip.word(40)),
            (group, 0x11, pair.a.chip.word(100))
        );
        assert!(chip.last_receive.unwrap().has_grh);
    }
}

/// Posts a MAD as a driver would build it, with headers that `adjust` may change.
fn post_mad(node: &mut Node, route: RawRoute, qpn: Qpn, adjust: impl Fn(&mut Headers)) {
    let mut lrh = Lrh::new(route.destination, Lid::new(0), ServiceLevel::new(0));
    lrh.virtual_lane = if route.management_lane { 15 } else { 0 };
    let mut headers = Headers::new(
        lrh,
        Bth::new(Opcode::UD_SEND_ONLY, PKey::DEFAULT, qpn, FIRST_PSN),
    );
    headers.deth = Some(Deth {
        qkey: QKey::GSI,
        source: qpn,
    });
    adjust(&mut headers);
    let data = &mut node.post(Work::Raw(route), memory(0, 256)).data;
    data.insert(0, Piece::Inline(headers.encode(256).to_vec()));
    data.push(Piece::Inline(vec![0; 4]));
}

const TO_GSI: RawRoute = RawRoute {
    destination: Lid::new(0x21),
    management_lane: false,
    keep_source: false,
};

#[test]
fn subnet_management_crosses_a_link_that_is_not_active() {
    let route = RawRoute {
        destination: Lid::PERMISSIVE,
        management_lane: true,
        keep_source: true,
    };
    let mut pair = Pair::new(Transport::Smi, |_| {});
    (pair.a.chip.port_state, pair.b.chip.port_state) = (PortState::Init, PortState::Init);
    pair.b.post_receive(memory(0, 296));
    for _ in 0..2 {
        post_mad(&mut pair.a, route, Qpn::SMI, |headers| {
            headers.lrh.source = Lid::PERMISSIVE
        });
    }
    post_mad(&mut pair.a, TO_GSI, Qpn::GSI, |_| {});
    pair.run();
    assert_eq!(
        (pair.wire.len(), pair.b.reports()),
        (
            2,
            vec![Received(1, 296), Dropped(Violation::ManagementDropped)]
        )
    );
    assert_eq!(
        pair.b.chip.last_receive.unwrap().source_lid,
        Lid::PERMISSIVE
    );
}

#[test]
fn qp1_hears_every_partition_of_its_port_and_only_by_its_public_number() {
    let mut pair = Pair::new(Transport::Gsi, |_| {});
    pair.b.post_receive(memory(0, 296));
    post_mad(&mut pair.a, TO_GSI, QPN, |_| {});
    post_mad(&mut pair.a, TO_GSI, Qpn::GSI, |headers| {
        headers.bth.pkey = PKey::new(0x8006)
    });
    post_mad(&mut pair.a, TO_GSI, Qpn::GSI, |headers| {
        headers.bth.pkey = PKey::new(0x0005)
    });
    pair.run();
    assert_eq!(
        pair.b.reports(),
        [Dropped(Violation::PKey), Received(1, 296)]
    );
    let received = pair.b.chip.last_receive.unwrap();
    assert_eq!(
        (
            received.pkey_index,
            received.source_lid,
            received.source_qpn
        ),
        (1, Lid::new(0x11), Qpn::GSI)
    );
}

#[test]
fn an_mlx_send_that_contradicts_itself_is_a_misuse() {
    let faults: [fn(&mut Node); 3] = [
        |node| {
            post_mad(node, TO_GSI, Qpn::GSI, |headers| {
                headers.lrh.destination = Lid::new(5)
            })
        },
        |node| {
            post_mad(node, TO_GSI, Qpn::GSI, |headers| {
                headers.lrh.virtual_lane = 15
            })
        },
        |node| {
            post_mad(node, TO_GSI, Qpn::GSI, |_| {});
            node.chip.sends[0].data.pop();
        },
    ];
    for fault in faults {
        let mut pair = Pair::new(Transport::Gsi, |_| {});
        fault(&mut pair.a);
        pair.run();
        assert_eq!(
            pair.a.reports(),
            [Misused, Failed(1, Failure::LocalQpOperation)]
        );
    }
}
