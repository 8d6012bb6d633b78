//! Attributes, features and transports that are refused by name.

use std::time::Duration;

use ibtl_core::QpState::{Init, Reset, Rtr, Rts};
use ibtl_sim::Chip;

use crate::rig::*;

#[apply(on_all_pairings)]
fn bad_attributes_are_refused_before_the_first_step(rig: &Rig) {
    let (hca, qp) = (&rig.a.hca, rig.a.end(Transport::Rc, sizes()).qp);
    let good = towards_nobody(Transport::Rc);
    let over = |what, asked: u16, limit: u16| Error::OverLimit {
        what,
        asked: asked.into(),
        limit: limit.into(),
    };
    let (pkeys, depth) = (hca.info().pkeys, hca.info().max_responder_depth);
    let missing = Modify::PATH | Modify::REMOTE_QPN;
    let multicast = AddressVector::new(Lid::FIRST_MULTICAST);
    for (attributes, error) in [
        (
            QpAttributes::new(),
            Error::MissingAttributes {
                from: Init,
                to: Rtr,
                missing,
            },
        ),
        (
            good.qkey(QKEY),
            Error::ExtraAttributes {
                from: Reset,
                to: Rts,
                extra: Modify::QKEY,
            },
        ),
        (good.port(0), Error::NoSuchPort(0)),
        (good.port(3), Error::NoSuchPort(3)),
        (
            good.pkey_index(pkeys),
            over("the P_Key index", pkeys, pkeys - 1),
        ),
        (good.retry_count(8), over("the retry count", 8, 7)),
        (
            good.rnr_retry(RnrRetry::Times(7)),
            over("the RNR retry count", 7, 6),
        ),
        (
            good.responder_depth(255),
            over("the responder depth", 255, depth.into()),
        ),
        (
            good.path(multicast),
            Error::InvalidArgument("a connection's path needs a unicast LID"),
        ),
        (
            good.access(Access::BIND),
            Error::InvalidArgument("only remote rights can be given to a peer"),
        ),
    ] {
        assert_eq!(qp.advance(Rts, &attributes), Err(error));
        assert_eq!(qp.query().unwrap().0, Reset);
    }
}

#[apply(on_all_pairings)]
fn what_a_chip_lacks_is_reported_and_refused_by_name(rig: &Rig) {
    let end = rig.a.end(Transport::Rc, sizes());
    let large = towards_nobody(Transport::Rc).mtu(Mtu::Bytes4096);
    let invalidating =
        || SendRequest::send_with_invalidate(end.pd.buffer(0).unwrap(), RKey::new(1));
    let mtu = end.qp.advance(Rts, &large);
    if mtu.is_err() {
        end.qp.advance(Rts, &large.mtu(Mtu::Bytes2048)).unwrap();
    }
    for (feature, result) in [
        (Features::MTU_4096, mtu),
        (
            Features::FAST_REGISTRATION,
            end.pd.create_fast_key(1).map(drop),
        ),
        (
            Features::INVALIDATION,
            end.qp.post_send(invalidating()).map_err(Error::from),
        ),
        (
            Features::CQ_MODERATION,
            end.cq.moderate(2, Duration::from_micros(10)),
        ),
    ] {
        let has = rig.chips()[0] == Chip::Hermon;
        assert_eq!(end.qp.hca().info().features.contains(feature), has);
        assert_eq!(
            result,
            if has {
                Ok(())
            } else {
                Err(Error::Unsupported(feature))
            }
        );
    }
}

#[apply(on_all_pairings)]
fn unsupported_transports_and_a_second_special_qp_are_refused(rig: &Rig) {
    let create = |transport| rig.node(0).endpoint(transport).map(|end| end.qp);
    for transport in [Transport::Rd, Transport::RawIp, Transport::RawEthertype] {
        assert_eq!(
            create(transport).unwrap_err(),
            Error::UnsupportedTransport(transport)
        );
    }
    assert_eq!(
        create(Transport::Gsi { port: 3 }).unwrap_err(),
        Error::NoSuchPort(3)
    );
    let kinds = [1, 2].map(|port| {
        [
            (Transport::Smi { port }, Qpn::SMI),
            (Transport::Gsi { port }, Qpn::GSI),
        ]
    });
    let kinds = kinds.as_flattened();
    let first = Vec::from_iter(kinds.iter().map(|kind| create(kind.0).unwrap()));
    for (qp, &(transport, qpn)) in first.into_iter().zip(kinds) {
        assert_eq!(qp.qpn(), qpn);
        assert!(matches!(create(transport), Err(Error::InUse(_))));
        drop(qp);
        create(transport).unwrap();
    }
}
