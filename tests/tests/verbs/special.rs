//! QP0 and QP1, whose packets the driver builds.

use ibtl_wire::mad::{Mad, NodeInfo};
use ibtl_wire::packet::Grh;

use crate::rig::*;

const SMI: Transport = Transport::Smi { port: 1 };
const GSI: Transport = Transport::Gsi { port: 1 };
const RECEIVE_LEN: usize = Grh::LEN + Mad::SIZE;

fn special(node: &Node, transport: Transport) -> End {
    let end = node.end(transport, sizes());
    end.qp.initialize(&QpAttributes::new()).unwrap();
    end.offer_many(4, RECEIVE_LEN);
    end
}

#[apply(on_all_pairings)]
fn qp1_carries_a_mad_with_or_without_a_grh(rig: &Rig) {
    let (a, b) = (special(&rig.a, GSI), special(&rig.b, GSI));
    let local = b.path().service_level(ServiceLevel::new(6));
    for path in [local, local.global(GlobalRoute::new(b.gid()))] {
        let wire = rig.watch();
        a.succeed(
            a.send(&pattern(256))
                .to(&a.address(path), Qpn::GSI, QKey::GSI),
        );
        let received = b.wait();
        let source = received.source().unwrap();
        assert_eq!(
            (received.qpn(), received.opcode(), received.pkey_index()),
            (Qpn::GSI, Opcode::Receive, Some(0))
        );
        assert_eq!(
            (source.qpn(), source.lid(), source.service_level().get()),
            (Qpn::GSI, a.lid(1), 6)
        );
        assert_eq!(source.has_grh(), path.global.is_some());
        assert_eq!(received.into_buffer()[Grh::LEN..], pattern(256));
        assert_eq!(
            wire.packets()[0].grh.map(|grh| grh.source),
            path.global.map(|_| a.gid())
        );
    }
}

#[apply(on_all_pairings)]
fn qp1_chooses_a_partition_for_each_send_and_reports_the_receivers_index(rig: &Rig) {
    rig.a.set_pkeys(&[0xffff, 0x8001, 0x8002, 0x8003]);
    rig.b.set_pkeys(&[0xffff, 0x8002, 0x8009, 0x8001]);
    let (a, b) = (special(&rig.a, GSI), special(&rig.b, GSI));
    let address = a.address(b.path());
    for index in 0..4 {
        a.succeed(
            a.send(&[0; 256])
                .to_partition(&address, Qpn::GSI, QKey::GSI, index),
        );
    }
    assert!(
        b.wait_for(3)
            .iter()
            .map(Completion::pkey_index)
            .eq([0, 3, 1].map(Some))
    );
}

#[apply(on_all_pairings)]
fn qp1_and_an_ordinary_queue_pair_can_talk(rig: &Rig) {
    let (a, b) = (special(&rig.a, GSI), rig.b.ud());
    b.offer(RECEIVE_LEN);
    a.succeed(a.datagram(&pattern(256), &b));
    assert_eq!(b.wait().source().unwrap().qpn(), Qpn::GSI);
    for qkey in [QKEY, QKey::GSI] {
        // The key of QP1 has its top bit set, so what is sent is the sender's own.
        b.qp.modify(QpState::Rts, &QpAttributes::new().qkey(qkey))
            .unwrap();
        b.succeed(
            b.send(&pattern(256))
                .to(&b.address(a.path()), Qpn::GSI, QKey::GSI),
        );
    }
    assert_eq!(a.wait_for(1)[0].source().unwrap().qpn(), b.qp.qpn());
}

#[apply(on_all_pairings)]
fn an_smp_reaches_software_on_vl15_and_the_firmware_answers_only_when_asked(rig: &Rig) {
    let (a, b) = (special(&rig.a, SMI), special(&rig.b, SMI));
    let wire = rig.watch();
    a.succeed(a.send(Mad::get::<NodeInfo>(0).as_bytes()).to(
        &a.address(b.path()),
        Qpn::SMI,
        QKey::default(),
    ));
    let request = b.wait();
    assert_eq!(
        (request.qpn(), request.source().unwrap().lid()),
        (Qpn::SMI, a.lid(1))
    );
    a.assert_idle();

    let mut mad = Mad::from_bytes(*request.into_buffer().last_chunk().unwrap());
    assert_eq!(b.hca.process_mad(1, None, &mut mad), Ok(true));
    b.succeed(
        b.send(mad.as_bytes())
            .to(&b.address(a.path()), Qpn::SMI, QKey::default()),
    );
    let answer = Mad::from_bytes(*a.take().last_chunk().unwrap());
    assert_eq!(answer.attribute::<NodeInfo>().node_guid(), b.hca.guid());
    assert!(
        wire.packets()
            .iter()
            .map(|packet| packet.lrh.virtual_lane)
            .eq([15, 15])
    );
}

#[apply(on_all_pairings)]
fn a_directed_smp_keeps_the_permissive_lid_and_the_switch_answers_it(rig: &Rig) {
    let (a, wire) = (special(&rig.a, SMI), rig.watch());
    let mut mad = Mad::get::<NodeInfo>(0).directed(&[1]).unwrap();
    mad.set_hop_pointer(1);
    a.succeed(a.send(mad.as_bytes()).to(
        &a.address(AddressVector::new(Lid::PERMISSIVE)),
        Qpn::SMI,
        QKey::default(),
    ));
    assert_eq!(wire.packets()[0].lrh.source, Lid::PERMISSIVE);
    let answer = Mad::from_bytes(*a.take().last_chunk().unwrap());
    assert_eq!(
        answer.attribute::<NodeInfo>().node_type(),
        ibtl_wire::mad::NodeType::SWITCH
    );
}

#[apply(on_all_pairings)]
fn each_port_has_a_qp1_of_its_own(rig: &Rig) {
    let second = Transport::Gsi { port: 2 };
    let (a, b1, b2) = (
        special(&rig.a, second),
        special(&rig.b, GSI),
        special(&rig.b, second),
    );
    let address =
        a.pd.create_address(2, &AddressVector::new(b2.lid(2)))
            .unwrap();
    a.succeed(a.send(&[0; 256]).to(&address, Qpn::GSI, QKey::GSI));
    assert_eq!(b2.wait().source().unwrap().lid(), a.lid(2));
    b1.assert_idle();
}

#[apply(on_all_pairings)]
fn a_queue_full_of_mads_keeps_each_ones_header_lap_after_lap(rig: &Rig) {
    let (a, b) = (special(&rig.a, GSI), rig.b.end(GSI, QpSizes::new(1, 128)));
    b.qp.initialize(&QpAttributes::new()).unwrap();
    let depth = a.qp.sizes().sends;
    let addresses =
        [0, 1, 2].map(|level| a.address(b.path().service_level(ServiceLevel::new(level))));
    for _lap in 0..5 {
        b.offer_many(depth, RECEIVE_LEN);
        let address = |buffer: Buffer| {
            let address = &addresses[buffer.id() as usize % 3];
            SendRequest::send(buffer).to(address, Qpn::GSI, QKey::GSI)
        };
        a.qp.post_sends(&mut a.buffers(depth, 256).into_iter().map(address).collect())
            .unwrap();
        assert_eq!(
            outcomes(&a.wait_for(depth)),
            all(0..depth as u64, Status::Success)
        );
        assert!(
            b.wait_for(depth).iter().all(|done| u64::from(
                done.source().unwrap().service_level().get()
            ) == done.id() % 3)
        );
    }
}
