//! Disconnecting, timewait, stale connections and adapters that go.

use crate::rig::*;

#[track_caller]
fn assert_one_request_was_answered(wire: &Wire) {
    let [requests, replies] = [DisconnectRequest::ID, DisconnectReply::ID]
        .map(|kind| Vec::from_iter(wire.of(kind).iter().map(|it| it.mad.transaction_id())));
    assert_eq!((requests.len(), &requests), (1, &replies));
}

#[test]
fn either_side_disconnects_and_both_queue_pairs_are_flushed_and_later_reused() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        for first in [0, 1] {
            let mut connections = Vec::from(rig.connect(&ends, &Options::new()));
            rig.exchange(&ends);
            ends.iter()
                .for_each(|end| end.qp.post_receive(end.pd.buffer(8).unwrap()).unwrap());
            let wire = rig.tap(|_| true);
            rig.testbed.block_on(connections.remove(first).disconnect());
            assert_one_request_was_answered(&wire);
            assert_eq!(
                rig.testbed.block_on(connections[0].closed()),
                Error::Disconnected
            );
            for end in &ends {
                assert_eq!(end.qp.connection_state(), ConnectionState::Closing);
                assert_eq!(
                    rig.testbed.block_on(end.cq.next()).unwrap().status(),
                    Status::Flushed
                );
            }
            rig.testbed.run_for(TIMEWAIT);
            ends.iter()
                .for_each(|end| assert!(end.qp.recycle(&QpAttributes::new()).unwrap().is_empty()));
        }
    });
}

#[test]
fn a_queue_pair_is_freed_at_once_after_a_disconnect_and_its_adapter_waits_for_timewait() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let [active, _passive] = rig.connect(&ends, &Options::new());
        let [near, _] = ends;
        let qp = near.qp.destroy().unwrap_err().value;
        rig.testbed.block_on(active.disconnect());
        qp.destroy().unwrap();
        assert!(matches!(
            rig.client.hca().detach(),
            Err(ibtl_core::Error::InUse(_))
        ));
        rig.testbed.run_for(TIMEWAIT);
        rig.client.hca().detach().unwrap();
    });
}

#[test]
fn requests_to_disconnect_that_cross_are_each_answered_under_their_own_id() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let [active, passive] = rig.connect(&ends, &Options::new());
        // Both are held until both have been sent.
        let wire = rig.tap(|mad| mad.attribute_id() != DisconnectRequest::ID);
        drop((active, passive));
        rig.testbed.run_until_idle();
        let requests = wire.of(DisconnectRequest::ID);
        // In turn: while disconnecting, in timewait, and when the connection is forgotten.
        for wait in [Duration::ZERO, Duration::ZERO, TIMEWAIT] {
            rig.testbed.run_for(wait);
            requests.iter().for_each(|request| rig.replay(request));
            rig.testbed.run_until_idle();
        }
        for request in &requests {
            let answers = wire.of(DisconnectReply::ID).into_iter();
            let own = answers.filter(|it| {
                it.mad.transaction_id() == request.mad.transaction_id() && it.from != request.from
            });
            assert_eq!(own.count(), 3);
        }
        assert_eq!(
            (requests.len(), wire.of(DisconnectRequest::ID).len()),
            (2, 2)
        );
    });
}

#[test]
fn a_disconnect_ends_even_if_the_peer_is_gone() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let [active, _passive] = rig.connect(
            &ends,
            &Options::new().patience(Duration::from_millis(60), 2),
        );
        let wire = rig.tap(|_| false);
        rig.testbed.block_on(active.disconnect());
        assert_eq!(wire.of(DisconnectRequest::ID).len(), 3);
    });
}

#[test]
fn a_new_request_from_a_connected_queue_pair_is_stale_and_ends_the_old_connection() {
    across_chips(|rig| {
        let (ends, wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let [_active, passive] = rig.connect(&ends, &Options::new());
        // As the peer would ask after a reboot.
        let seen = wire.of(ConnectRequest::ID).remove(0);
        let mut request: ConnectRequest = seen.mad.attribute();
        request.set_local_id(request.local_id() ^ 1);
        rig.forge(&seen, seen.mad.clone().set_attribute(&request));
        assert_eq!(rig.testbed.block_on(passive.closed()), Error::Stale);
        let reject: ConnectReject = wire.of(ConnectReject::ID)[0].mad.attribute();
        assert_eq!(
            (reject.reason(), reject.remote_id()),
            (RejectReason::STALE_CONNECTION, request.local_id())
        );
    });
}

#[test]
fn after_either_sides_reset_one_try_is_stale_and_the_next_succeeds() {
    use ibtl_sim::{CardFault, Chip, Testbed};
    for reset in [0, 1] {
        let mut testbed = Testbed::new([Chip::Hermon, Chip::Tavor]).unwrap();
        let connect = |testbed: &Testbed| {
            let [client, server] = [0, 1].map(|it| testbed.node(it));
            let [near, far] = [client, server].map(|it| it.endpoint(Transport::Rc).unwrap());
            let (listener, options) = (server.cm().listen(SERVICE, 1).unwrap(), Options::new());
            let calling = (client.cm()).connect(&near.qp, server.gid(1), SERVICE, &options);
            let answering = async { listener.next().await?.accept(&far.qp, &options).await };
            let answering = server.framework().timeout(TIMEWAIT, answering);
            let outcome = testbed.block_on(zip(calling, answering));
            (outcome, near, far)
        };
        let old = connect(&testbed);
        testbed.node(reset).inject(CardFault::Catastrophe);
        testbed.run_for(Duration::from_secs(3));
        testbed.reattach(reset).unwrap();

        let ((refusal, _), near, _far) = connect(&testbed);
        let reason = match (reset, refusal.unwrap_err(), near.qp.state()) {
            (0, Error::Rejected { reason, .. }, QpState::Init) => reason,
            (1, Error::BadReply(reason), QpState::Error) => reason,
            other => panic!("{other:?}"),
        };
        assert_eq!(reason, RejectReason::STALE_CONNECTION);
        let ((active, passive), ..) = connect(&testbed);
        assert!(active.is_ok() && passive.unwrap().is_ok());
        drop(old);
    }
}

#[test]
fn a_stale_number_is_refused_only_once_and_then_guards_its_new_connection() {
    across_chips(|rig| {
        let (ends, wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let [_active, passive] = rig.connect(&ends, &Options::new());
        let seen = wire.of(ConnectRequest::ID).remove(0);
        let ask = |change: u32| {
            let mut request: ConnectRequest = seen.mad.attribute();
            request.set_local_id(request.local_id() ^ change);
            rig.forge(&seen, seen.mad.clone().set_attribute(&request));
            rig.testbed.run_until_idle();
        };
        let wire = rig.tap(|mad| mad.attribute_id() != DisconnectRequest::ID);
        ask(1);
        ask(2);
        assert_eq!(
            (wire.of(ConnectReject::ID).len(), passive.ended()),
            (1, None)
        );
        let _request = rig.testbed.block_on(rig.listener.next()).unwrap();

        let wire = rig.tap(|_| true);
        assert_eq!(rig.testbed.block_on(passive.closed()), Error::Stale);
        ask(4);
        let rejects = wire.of(ConnectReject::ID);
        let mut reasons = rejects
            .iter()
            .map(|it| it.mad.attribute::<ConnectReject>().reason());
        assert!(reasons.any(|it| it == RejectReason::STALE_CONNECTION));
    });
}

#[test]
fn an_adapter_that_goes_fails_its_listeners_and_connections() {
    across_chips(|rig| {
        let ends = rig.ends(Transport::Rc);
        let [_active, passive] = rig.connect(&ends, &Options::new());
        rig.server.hca().detach().unwrap();
        let gone = Error::Verb(ibtl_core::Error::AdapterGone);
        assert_eq!(passive.ended(), Some(gone.clone()));
        assert_eq!(rig.testbed.block_on(rig.listener.next()).unwrap_err(), gone);
        assert_eq!(rig.server.listen(ServiceId::new(1), 1).unwrap_err(), gone);
    });
}

#[test]
fn a_caller_that_heard_no_reply_tries_again_during_the_listeners_timewait() {
    across_chips(|rig| {
        let ([near, first], [_, second]) = (rig.ends(Transport::Rc), rig.ends(Transport::Rc));
        let (clock, options) = (rig.client.hca().framework(), Options::new());
        rig.tap(|mad| mad.attribute_id() != ConnectReply::ID);
        let call = clock.timeout(Duration::from_millis(100), rig.call(&near, &options));
        let (_, passive) = rig.testbed.block_on(zip(call, rig.answer(&first)));
        assert_eq!(reason(passive), RejectReason::TIMEOUT);

        rig.tap(|_| true);
        let ends = [near, second];
        let _connections = rig.connect(&ends, &options);
        assert_eq!(first.qp.connection_state(), ConnectionState::Closing);
        rig.exchange(&ends);
    });
}

#[test]
fn a_request_to_disconnect_that_comes_in_place_of_the_rtu_is_answered() {
    across_chips(|rig| {
        let [near, far] = rig.ends(Transport::Rc);
        let wire = rig.tap(|mad| mad.attribute_id() != ReadyToUse::ID);
        let briefly = async {
            let connection = rig.call(&near, &Options::new()).await.unwrap();
            connection.disconnect().await;
        };
        let ((), passive) = rig.testbed.block_on(zip(briefly, rig.answer(&far)));
        assert_eq!(passive.unwrap_err(), Error::Disconnected);
        assert_eq!(far.qp.state(), QpState::Error);
        assert_one_request_was_answered(&wire);
    });
}

#[test]
fn a_request_to_disconnect_is_answered_before_the_reply_too() {
    across_chips(|rig| {
        let ([near, far], wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let meddle = async {
            let request = rig.listener.next().await.unwrap();
            // The listener's acknowledgement of a repeated request gives its ID away.
            let asked = wire.of(ConnectRequest::ID).remove(0);
            rig.replay(&asked);
            let pause = || rig.client.hca().framework().sleep(Duration::from_millis(1));
            pause().await;
            let acknowledged = wire.of(ReceiptAcknowledgement::ID).remove(0);
            let ids: ReceiptAcknowledgement = acknowledged.mad.attribute();
            let (passive, active) = (ids.local_id(), ids.remote_id());
            for (way, from, to, qp, transaction) in [
                (&asked, active, passive, &far.qp, 71),
                (&acknowledged, passive, active, &near.qp, 72),
            ] {
                let (mut message, mut mad) = (DisconnectRequest::default(), way.mad.clone());
                message
                    .set_local_id(from)
                    .set_remote_id(to)
                    .set_remote_qpn(qp.qpn());
                mad.set_attribute_id(DisconnectRequest::ID)
                    .set_attribute(&message)
                    .set_transaction_id(transaction);
                rig.forge(way, &mad);
                pause().await;
                let reply = wire.of(DisconnectReply::ID).pop().unwrap();
                assert_eq!(reply.mad.transaction_id(), transaction);
                assert_ne!(reply.from, way.from);
            }
            drop(request);
        };
        let (called, ()) = rig
            .testbed
            .block_on(zip(rig.call(&near, &Options::new()), meddle));
        assert!(called.is_err());
    });
}
