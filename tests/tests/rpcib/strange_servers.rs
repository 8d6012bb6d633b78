//! Our client, with servers that are not ours.

use std::pin::pin;
use std::time::Duration;

use ibtl_core::Status;
use rpcib::xdr::BulkHere;
use rpcib::*;

use crate::raw::*;
use crate::rig::*;

fn client(rig: &Rig) -> Client {
    rig.near.client(rig.peer().port(RAW_PORT))
}

/// Returns the argument of an inline call, and grants `credits`.
fn answer(server: &Raw<'_>, call: &[u32], credits: u32) {
    server.send(&[
        &[call[0], 1, credits, MSG],
        &NO_CHUNKS,
        &success(call[0]),
        &call[17..],
    ]);
}

#[test]
fn credits_begin_at_one_and_replies_may_come_in_any_order() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let client = client(&rig);
        let mut calls = pin!(all(
            (0..39u32).map(async |tag| assert_eq!(client.call(ECHO, &tag).await, Ok(tag)))
        ));
        let server = Raw::server(&rig, calls.as_mut());
        let mut sent = 0;
        for (in_flight, grant) in [(1, 0), (1, 4), (4, 1000), (32, 0), (1, 1)] {
            simmer(&rig, calls.as_mut());
            let round = Vec::from_iter(std::iter::from_fn(|| server.receive()));
            assert_eq!(round.len(), in_flight);
            for call in &round {
                assert_eq!(
                    *call,
                    [
                        &[call[0], 1, 32, MSG][..],
                        &NO_CHUNKS,
                        &call_header(call[0], ECHO),
                        &[sent]
                    ]
                    .concat()
                );
                sent += 1;
            }
            // Only the last reply raises the grant, so that each round is one window.
            round[1..]
                .iter()
                .rev()
                .for_each(|call| answer(&server, call, 1));
            answer(&server, &round[0], grant);
        }
        rig.run(calls);
    }
}

#[test]
fn what_answers_no_call_or_has_a_malformed_header_is_dropped() {
    let rig = Rig::new(ACROSS[0]);
    let client = client(&rig);
    let mut call = pin!(client.call(ECHO, &7u32));
    let server = Raw::server(&rig, call.as_mut());
    let sent = server.receive().unwrap();
    let xid = sent[0];
    for prefix in [
        [xid + 64, 1, 1, MSG],
        [xid, 1, 1, 3],
        [xid, 1, 1, 2],
        [xid, 2, 1, MSG],
    ] {
        server.send(&[&prefix, &NO_CHUNKS, &success(prefix[0]), &[8]]);
    }
    // Too short; errors that cannot be read; a Read list; a bad list; a long reply with no chunk.
    server.send(&[&[xid]]);
    let headers: [&[u32]; 6] = [
        &[MSG, 0, 0],
        &[ERROR, 3],
        &[ERROR, 1, 1],
        &[MSG, 1, 0, 1, 24, 0, 0, 0, 0, 0],
        &[MSG, 0, 2, 0],
        &[NOMSG, 0, 0, 0],
    ];
    headers
        .iter()
        .for_each(|it| server.send(&[&[xid, 1, 1], it]));
    answer(&server, &sent, 1);
    assert_eq!(rig.run(call), Ok(7u32));
}

#[test]
fn errors_and_replies_that_do_not_fit_their_call_end_it_at_once() {
    for index in 0..7 {
        let rig = Rig::new(ACROSS[index % 2]);
        let (client, mut sink) = (client(&rig), rig.bulk(b"12345678"));
        let outcome = {
            let mut call = pin!(
                client
                    .prepare(READ)
                    .receiving(&mut sink)
                    .call::<BulkHere>(&())
            );
            let server = Raw::server(&rig, call.as_mut());
            let sent = server.receive().unwrap();
            let (xid, ok) = (sent[0], success(sent[0]));
            let wrote = |len| {
                [
                    &[MSG, 0, 1, 1][..],
                    &segment(address(&sent[7..]), len),
                    &[0, 0],
                ]
                .concat()
            };
            let replies: [&[&[u32]]; 7] = [
                &[&[ERROR, 1, 2, 3]],
                &[&[ERROR, 2]],
                &[&wrote(9), &ok, &[9]],
                &[&wrote(4), &ok, &[8]],
                &[&wrote(4), &success(xid + 1), &[4]],
                &[&[MSG], &NO_CHUNKS, &ok, &[4, 0]],
                &[&[NOMSG, 0, 0, 1, 1, 1, 24, 0, 0]],
            ];
            server.send(&[&[xid, 1, 1], &replies[index].concat()]);
            rig.run(call).unwrap_err()
        };
        match index {
            0 => assert_eq!(outcome, Error::Version { low: 2, high: 3 }),
            1 => assert_eq!(outcome, Error::Chunks),
            _ => assert!(matches!(outcome, Error::BadReply(_)), "{index}: {outcome}"),
        }
        assert_eq!(&sink[..], b"12345678");
    }
}

#[test]
fn a_write_chunk_has_room_for_padding_which_the_server_may_count() {
    // The last sink of each three has no room to offer.
    let cases = (5..8).flat_map(|len| [(len, 8, len), (len, 8, 8), (len, len, len)]);
    for (len, room, written) in cases {
        let rig = Rig::new(ACROSS[len % 2]);
        let (client, pd) = (client(&rig), rig.near.pd(rig.node(0).hca()).unwrap());
        let mut sink = match room == len {
            true => Bulk::from(pd.buffer(len).unwrap()),
            false => rig.near.bulk(len).unwrap(),
        };
        {
            let mut call = pin!(client.prepare(READ).receiving(&mut sink).call(&()));
            let server = Raw::server(&rig, call.as_mut());
            let sent = server.receive().unwrap();
            assert_eq!((&sent[4..7], sent[8]), (&[0, 1, 1][..], room as u32));
            let at = address(&sent[7..]);
            server.write(at, &pattern(written)).unwrap();
            server.send(&[
                &[sent[0], 1, 1, MSG, 0, 1, 1],
                &segment(at, written),
                &[0, 0],
                &success(sent[0]),
                &[len as u32, 3],
            ]);
            assert_eq!(rig.run(call), Ok((BulkHere, 3u32)));
        }
        assert_eq!(sink[..], pattern(len));
    }
}

#[test]
fn a_read_chunk_leaves_its_padding_out_and_none_goes_inline() {
    for len in 5..8 {
        let rig = Rig::new(ACROSS[len % 2]);
        let (client, mut source) = (client(&rig), rig.bulk(&pattern(len)));
        let call = client.prepare(REVERSE).sending(&mut source);
        let mut call = pin!(call.call::<()>(&(1u32, BulkHere, 2u32)));
        let server = Raw::server(&rig, call.as_mut());
        let sent = server.receive().unwrap();
        assert_eq!(sent[7], len as u32);
        assert!(sent.ends_with(&[1, len as u32, 2]), "{sent:?}");
        assert_eq!(server.read(address(&sent[6..]), len), Ok(pattern(len)));
    }
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    WrongRight,
    PastTheEnd,
    Answered,
    Cancelled,
}

#[test]
fn a_chunk_has_the_least_rights_and_only_while_its_call_lasts() {
    use Moment::*;
    let moments = [WrongRight, PastTheEnd, Answered, Cancelled];
    let cases = moments.into_iter().flat_map(|it| [(it, true), (it, false)]);
    for (chips, (moment, reads)) in cases.flat_map(|case| ACROSS.map(|chips| (chips, case))) {
        let rig = Rig::new(chips);
        let (client, mut source, mut sink) = (client(&rig), rig.bulk(b"hello"), rig.bulk(b"1234"));
        let call = client
            .prepare(REVERSE)
            .sending(&mut source)
            .receiving(&mut sink);
        let mut call = Box::pin(call.call::<()>(&(1u32, BulkHere)));
        let server = Raw::server(&rig, call.as_mut());
        let sent = server.receive().unwrap();
        assert_eq!(
            (&sent[4..6], sent[7], &sent[sent.len() - 2..]),
            (&[1, 48][..], 5, &[1, 5][..])
        );
        let (mut from, mut to) = (address(&sent[6..]), address(&sent[13..]));
        assert_eq!(
            (server.read(from, 5), server.write(to, b"abcd")),
            (Ok(b"hello".to_vec()), Ok(()))
        );
        match moment {
            WrongRight => (from, to) = (to, from),
            PastTheEnd => (from, to) = (from.offset(5), to.offset(4)),
            Answered => {
                server.send(&[&[sent[0], 1, 1, MSG], &NO_CHUNKS, &success(sent[0])]);
                rig.run(call).unwrap();
            }
            Cancelled => {
                drop(call);
                rig.testbed.run_until_idle();
            }
        }
        let outcome = if reads {
            server.read(from, 1).map(drop)
        } else {
            server.write(to, b"x")
        };
        assert_eq!(
            outcome,
            Err(Status::RemoteAccess),
            "{chips:?} {moment:?} {reads}"
        );
    }
}

#[test]
fn a_chunk_that_cannot_be_revoked_is_cut_off_before_its_call_ends() {
    let rig = Rig::new(ACROSS[1]);
    let (client, mut sink) = (client(&rig), rig.bulk(b"1234"));
    let mut call = pin!(client.prepare(READ).receiving(&mut sink).call::<()>(&()));
    let server = Raw::server(&rig, call.as_mut());
    let sent = server.receive().unwrap();
    rig.node(0).inject(ibtl_sim::CardFault::FailedCommand {
        after: 0,
        status: 3,
    });
    server.send(&[&[sent[0], 1, 1, MSG], &NO_CHUNKS, &success(sent[0])]);
    assert!(matches!(rig.run(call), Err(Error::Verb(_))));
    let closed = server.connection.as_ref().unwrap().closed();
    assert_eq!(
        rig.run(
            rig.node(1)
                .framework()
                .timeout(Duration::from_secs(1), closed)
        ),
        Ok(ibcm::Error::Disconnected)
    );
}

#[test]
fn hermon_registers_chunks_with_no_firmware_command_and_tavor_with_them() {
    for (chips, is_fast) in ACROSS.into_iter().zip([true, false]) {
        let rig = Rig::new(chips);
        let client = rig.client();
        rig.run(rig.reverse(&client, 5000, 1)).unwrap();
        let before = rig.node(0).hca().counters().commands;
        rig.run(rig.reverse(&client, 5000, 1)).unwrap();
        assert_eq!(rig.node(0).hca().counters().commands == before, is_fast);
    }
}

#[test]
fn a_silent_server_costs_its_connection_and_stalls_no_other_peer() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let (client, limit) = (client(&rig), Duration::from_secs(2));
        let hasty = async |factor| {
            client
                .prepare(NULL)
                .timeout(limit * factor)
                .call::<()>(&())
                .await
        };
        let (start, mut calls) = (rig.testbed.now(), pin!(all([hasty(1), hasty(5)])));
        let server = Raw::server(&rig, calls.as_mut());
        rig.run(rig.reverse(&rig.client(), 100, 1)).unwrap();
        assert_eq!(rig.run(calls), [Err(Error::TimedOut), Err(Error::Stalled)]);
        assert_eq!((rig.testbed.now() - start).as_secs(), 2);
        assert_eq!(
            rig.run(server.connection.as_ref().unwrap().closed()),
            ibcm::Error::Disconnected
        );
    }
}

#[test]
fn a_cancelled_call_keeps_its_credit_until_its_reply() {
    let rig = Rig::new(ACROSS[1]);
    let client = client(&rig);
    let (mut first, mut second) = (
        Box::pin(client.call::<u32>(ECHO, &1u32)),
        pin!(client.call(ECHO, &2u32)),
    );
    let server = Raw::server(&rig, first.as_mut());
    let sent = server.receive().unwrap();
    drop(first);
    simmer(&rig, second.as_mut());
    assert_eq!(server.receive(), None);
    answer(&server, &sent, 1);
    simmer(&rig, second.as_mut());
    answer(&server, &server.receive().unwrap(), 1);
    assert_eq!(rig.run(second), Ok(2u32));
}

#[test]
fn a_disconnect_fails_every_waiter_at_once() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let client = client(&rig);
        let mut calls = pin!(all((0..3).map(|tag| rig.reverse(&client, 100, tag))));
        drop(Raw::server(&rig, calls.as_mut()));
        let start = rig.testbed.now();
        assert_eq!(
            rig.run(calls),
            vec![Err(Error::Disconnected(ibcm::Error::Disconnected)); 3]
        );
        assert!(rig.testbed.now() - start < Duration::from_millis(100));
    }
}
