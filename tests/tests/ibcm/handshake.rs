//! Making connections, and refusing them.

use ibmf::mad::PKeyTable;
use ibtl_core::{Gid, Lid, Mtu, PKey, RnrRetry, RnrTimer};

use crate::rig::*;

#[test]
fn three_messages_connect_rc_and_uc_and_carry_private_data_both_ways() {
    across_chips(|rig| {
        for transport in [Transport::Rc, Transport::Uc] {
            rig.assert_all_ends();
            let (ends, wire) = (rig.ends(transport), rig.tap(|_| true));
            let serve = async {
                let request = rig.listener.next().await.unwrap();
                assert_eq!(
                    (request.transport(), request.peer()),
                    (transport, rig.path(1).source())
                );
                assert_eq!((request.private_data(), request.ip()), (&[7; 92][..], None));
                request
                    .accept(&ends[1].qp, &Options::new().private_data(&[9; 196]))
                    .await
            };
            let options = Options::new().private_data(&[7; 92]);
            let (active, passive) = rig
                .testbed
                .block_on(zip(rig.call(&ends[0], &options), serve));
            assert_eq!(active.as_ref().unwrap().private_data(), [9; 196]);
            assert_eq!(passive.as_ref().unwrap().ended(), None);
            let kinds = Vec::from_iter(wire.all().iter().map(|seen| seen.mad.attribute_id()));
            assert_eq!(
                kinds,
                [ConnectRequest::ID, ConnectReply::ID, ReadyToUse::ID]
            );
            assert!(
                ends.iter()
                    .all(|end| end.qp.connection_state() == ConnectionState::Open)
            );
            rig.exchange(&ends);
        }
    });
}

#[test]
fn each_queue_pair_gets_what_the_two_ends_agree_on() {
    across_chips(|rig| {
        let ([near, far], wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let asked = Options::new()
            .read_depths(4, 1)
            .retry_count(3)
            .rnr(RnrRetry::Forever, RnrTimer::from_code(5));
        let granted = Options::new()
            .read_depths(4, 2)
            .rnr(RnrRetry::Times(2), RnrTimer::from_code(9));
        let serve = async { rig.listener.next().await?.accept(&far.qp, &granted).await };
        let _connections = rig.testbed.block_on(zip(rig.call(&near, &asked), serve));
        let [near, far] = [near, far].map(|end| end.qp.query().unwrap().1);
        let terms = |it: QpAttributes| {
            let depths = (it.initiator_depth.unwrap(), it.responder_depth.unwrap());
            (
                depths,
                it.retry_count.unwrap(),
                it.rnr_retry.unwrap(),
                it.rnr_timer.unwrap().code(),
                it.mtu.unwrap(),
            )
        };
        assert_eq!(
            terms(near),
            ((2, 1), 3, RnrRetry::Times(2), 5, Mtu::Bytes2048)
        );
        assert_eq!(
            terms(far),
            ((1, 2), 3, RnrRetry::Forever, 9, Mtu::Bytes2048)
        );
        assert_eq!(
            (near.send_psn, far.send_psn),
            (far.receive_psn, near.receive_psn)
        );
        assert_ne!(near.send_psn, far.send_psn);
        // As in Linux, a message names the first sequence number that its sender expects.
        let request: ConnectRequest = wire.all()[0].mad.attribute();
        assert_eq!(request.psn(), near.receive_psn.unwrap().get());
    });
}

#[test]
fn a_refusal_names_its_reason_and_the_queue_pair_can_try_again() {
    across_chips(|rig| {
        let (ends, options) = (rig.ends(Transport::Rc), Options::new());
        let try_along = |path: &PathRecord, service| {
            reason(
                rig.testbed.block_on(rig.client.connect_along(
                    &ends[0].qp,
                    path,
                    service,
                    &options,
                )),
            )
        };
        assert_eq!(
            try_along(&rig.path(1), ServiceId::new(8)),
            RejectReason::INVALID_SERVICE
        );
        assert_eq!(
            try_along(
                rig.path(1).set_destination(Gid::from_bytes([1; 16])),
                SERVICE
            ),
            RejectReason::INVALID_GID
        );
        assert_eq!(
            try_along(
                rig.path(1).set_destination(rig.path(2).destination()),
                SERVICE
            ),
            RejectReason::INVALID_LID
        );

        let reject = async { rig.listener.next().await?.reject(b"busy") };
        let (refused, _) = rig
            .testbed
            .block_on(zip(rig.call(&ends[0], &options), reject));
        let Err(Error::Rejected {
            reason: RejectReason::CONSUMER,
            private_data,
        }) = refused
        else {
            panic!("{refused:?}")
        };
        assert_eq!(
            (&private_data[..5], private_data.len()),
            (&b"busy\0"[..], 148)
        );
        let ignore = async { drop(rig.listener.next().await) };
        assert_eq!(
            reason(
                rig.testbed
                    .block_on(zip(rig.call(&ends[0], &options), ignore))
                    .0
            ),
            RejectReason::CONSUMER
        );

        let [_, unreliable] = rig.ends(Transport::Uc);
        let (active, passive) = rig
            .testbed
            .block_on(zip(rig.call(&ends[0], &options), rig.answer(&unreliable)));
        assert_eq!(reason(active), RejectReason::INVALID_TRANSPORT);
        assert!(matches!(passive, Err(Error::InvalidArgument(_))));

        let _connections = rig.connect(&ends, &options);
        rig.exchange(&ends);
    });
}

#[test]
fn bad_arguments_send_nothing() {
    across_chips(|rig| {
        let ([near, far], wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let error =
            |end, options: Options| rig.testbed.block_on(rig.call(end, &options)).unwrap_err();
        assert_eq!(
            error(&near, Options::new().private_data(&[0; 93])),
            Error::PrivateDataTooLong { len: 93, limit: 92 }
        );
        assert_eq!(
            error(&far, Options::new()),
            ibtl_core::Error::WrongAdapter.into()
        );
        assert!(matches!(
            error(&near, Options::new().retry_count(8)),
            Error::Verb(ibtl_core::Error::OverLimit { .. })
        ));
        let [datagram, _] = rig.ends(Transport::Ud);
        assert!(matches!(
            error(&datagram, Options::new()),
            Error::Verb(ibtl_core::Error::WrongTransport { .. })
        ));
        near.qp.flush().unwrap();
        assert_eq!(
            error(&near, Options::new()),
            ibtl_core::Error::WrongState {
                is: QpState::Error,
                needs: QpState::Init
            }
            .into()
        );
        assert_eq!(
            rig.server.listen(SERVICE, 1).unwrap_err(),
            Error::ServiceInUse(SERVICE)
        );
        assert!(wire.all().is_empty());
    });
}

#[test]
fn a_silent_peer_is_asked_as_often_as_the_options_say() {
    across_chips(|rig| {
        let ([near, _], wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let mut nowhere = rig.path(1);
        nowhere.set_destination_lid(Lid::new(0x999));
        let options = Options::new().patience(Duration::from_millis(60), 3);
        let start = rig.testbed.now();
        let outcome = rig.testbed.block_on(
            rig.client
                .connect_along(&near.qp, &nowhere, SERVICE, &options),
        );
        assert_eq!(
            (outcome.unwrap_err(), wire.of(ConnectRequest::ID).len()),
            (Error::TimedOut, 4)
        );
        // Four waits of 67 ms, each with a round trip of 8 ms.
        assert_eq!((rig.testbed.now() - start).as_millis() / 10, 30);
    });
}

#[test]
fn a_slow_listener_buys_time_with_an_acknowledgement() {
    across_chips(|rig| {
        let (ends, wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let slowly = async {
            rig.server
                .hca()
                .framework()
                .sleep(Duration::from_secs(10))
                .await;
            rig.answer(&ends[1]).await
        };
        let hasty = Options::new().patience(Duration::from_millis(60), 2);
        let (active, passive) = rig
            .testbed
            .block_on(zip(rig.call(&ends[0], &hasty), slowly));
        assert!(active.is_ok() && passive.is_ok());
        assert_eq!(
            [ConnectRequest::ID, ReceiptAcknowledgement::ID].map(|kind| wire.of(kind).len()),
            [2, 1]
        );
    });
}

#[test]
fn a_caller_that_gives_up_is_taken_out_of_the_backlog_and_fails_a_late_acceptance() {
    across_chips(|rig| {
        let ([near, far], options) = (rig.ends(Transport::Rc), Options::new());
        let give_up = || {
            rig.client
                .hca()
                .framework()
                .timeout(Duration::from_millis(5), rig.call(&near, &options))
        };
        assert!(rig.testbed.block_on(give_up()).is_err());
        rig.testbed.run_until_idle();
        assert_eq!(
            [rig.client.connection_count(), rig.server.connection_count()],
            [0, 0]
        );

        let (_, request) = rig.testbed.block_on(zip(give_up(), rig.listener.next()));
        rig.testbed.run_until_idle();
        assert_eq!(
            reason(
                rig.testbed
                    .block_on(request.unwrap().accept(&far.qp, &options))
            ),
            RejectReason::TIMEOUT
        );
        assert_eq!(far.qp.state(), QpState::Reset);
    });
}

#[test]
fn a_request_that_nobody_takes_is_rejected_so_that_linux_finds_the_connection() {
    across_chips(|rig| {
        let ([near, _], wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
        let outcome = rig.testbed.block_on(rig.call(&near, &Options::new()));
        assert_eq!(reason(outcome), RejectReason::NO_RESOURCES);
        let request: ConnectRequest = wire.all()[0].mad.attribute();
        let reject: ConnectReject = wire.of(ConnectReject::ID)[0].mad.attribute();
        assert_eq!(
            (reject.answered(), reject.remote_id()),
            (Answered::REQUEST, request.local_id())
        );
    });
}

#[test]
fn a_limited_member_is_served_with_the_full_key_of_a_port_that_has_both() {
    across_chips(|rig| {
        for (cm, keys) in [(&rig.client, [0x7fff, 0]), (&rig.server, [0xffff, 0x7fff])] {
            let table = PKeyTable::from_iter(keys.map(PKey::new));
            let mut set = Mad::set(0, &table);
            assert!(cm.hca().process_mad(1, None, &mut set).unwrap());
        }
        rig.testbed.run_until_idle();
        let (ends, mut path, options) = (rig.ends(Transport::Rc), rig.path(1), Options::new());
        path.set_pkey(PKey::new(0x7fff));
        let call = rig
            .client
            .connect_along(&ends[0].qp, &path, SERVICE, &options);
        let (active, passive) = rig.testbed.block_on(zip(call, rig.answer(&ends[1])));
        let _connections = [active.unwrap(), passive.unwrap()];
        assert_eq!(ends[1].qp.query().unwrap().1.pkey_index, Some(0));
        rig.exchange(&ends);
    });
}
