//! Floods stay inside the stated limits, while a good client is served.
//!
//! The heap is that of the whole testbed, with the cards' models and all DMA memory.

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::or;
use ibcm::{Options, RejectReason, ServiceId};
use ibmf::mad::communication::{ConnectPath, ConnectReject, ConnectRequest};
use ibmf::mad::{Attribute, AttributeId, Mad, Method, RmppType};
use ibtl_core::{Access, Mtu, PKey, Qpn, RemoteAddress, RnrRetry, RnrTimer, Transport};
use ibtl_sim::{Chip, Testbed};
use ibtl_tests::Heap;
use ibtl_wire::packet::Lrh;
use rpcib::xdr::BulkHere;
use rpcib::{Limits, PORT};

use super::{CLASS, inject_mad, mirror, reflect};
use crate::raw::{MSG, NO_CHUNKS, Raw, call_header, segment, simmer};
use crate::rig::*;

const KIB: usize = 1024;
const SERVER: usize = 1;
const NOISY: usize = 2;
/// The longest that a field can ask for.
const FOR_HOURS: u8 = 31;

/// The usual rig, and a third node that hears nothing.
fn with_noisy_node([near, far]: [Chip; 2]) -> Rig {
    let testbed = Testbed::new([near, far, Chip::Hermon]).unwrap();
    let deaf = testbed.node(NOISY).lid(1);
    let is_heard = move |packet: &[u8]| Lrh::peek(packet).unwrap().destination != deaf;
    testbed.fabric().set_filter(is_heard);
    Rig::on(testbed, &Limits::default(), &Limits::default())
}

/// Sends as fast as the server's receive buffers allow.
fn flood(rig: &Rig, mads: impl IntoIterator<Item = Mad>) {
    for (count, mad) in (1..).zip(mads) {
        inject_mad(rig.node(NOISY), rig.node(SERVER), &mad);
        if count % 32 == 0 {
            rig.testbed.run_until_idle();
        }
    }
    rig.testbed.run_until_idle();
}

fn cm_message(message: &impl Attribute) -> Mad {
    Mad::set(0, message).set_method(Method::SEND).clone()
}

/// Requests to connect that ask for all the time that they can get.
fn requests(rig: &Rig, port: u16, ids: Range<u32>) -> impl Iterator<Item = Mad> + use<> {
    let (from, to) = (rig.node(NOISY), rig.node(SERVER));
    let (mut path, mut request) = (ConnectPath::default(), ConnectRequest::default());
    path.set_local_lid(from.lid(1)).set_local_gid(from.gid(1));
    path.set_remote_lid(to.lid(1)).set_remote_gid(to.gid(1));
    path.set_ack_timeout(FOR_HOURS);
    let mut ipv4_header = [0; 92];
    ipv4_header[1] = 0x40;
    request
        .set_service_id(ServiceId::tcp(port).get())
        .set_private_data(ipv4_header)
        .set_primary(path)
        .set_pkey(PKey::DEFAULT)
        .set_mtu(Some(Mtu::Bytes1024))
        .set_responder_depth(1)
        .set_local_timeout(FOR_HOURS)
        .set_max_retries(15);
    ids.map(move |id| cm_message(request.set_local_id(id).set_qpn(Qpn::new(id))))
}

/// A client whose one receive has been used, for the reply that grants it its credits.
fn taking_no_replies(rig: &Rig) -> Raw<'_> {
    let pause = RnrTimer::at_least(Duration::from_millis(100));
    let client = Raw::connect(rig, 1, Options::new().rnr(RnrRetry::Forever, pause)).unwrap();
    client.send(&[&[1, 1, 32, MSG], &NO_CHUNKS, &call_header(1, NULL)]);
    rig.testbed.run_for(Duration::from_millis(1));
    client
}

#[test]
fn connections_that_are_never_confirmed_make_way_and_lapse() {
    for chips in ACROSS {
        let rig = with_noisy_node(chips);
        let first = Heap::measure(|| flood(&rig, requests(&rig, PORT, 2..66))).peak;
        assert_eq!(rig.served(), 32);
        let more = Heap::measure(|| flood(&rig, requests(&rig, PORT, 100..400))).peak;
        println!(
            "{}: 64 requests take {first} bytes, and 300 more {more}",
            chips[1]
        );
        assert!(first <= 32 * 48 * KIB && more <= 128 * KIB);

        // The good client keeps its place against those who come after it.
        let good = rig.client();
        rig.run(echo(&good, b"x")).unwrap();
        flood(&rig, requests(&rig, PORT, 400..432));
        assert_eq!((rig.served(), rig.near.connection_count()), (32, 1));
        rig.testbed.run_for(Duration::from_secs(11));
        assert_eq!(rig.served(), 1);
    }
}

#[test]
fn a_silent_connection_makes_way_for_another_port_and_a_busy_one_does_not() {
    let two = limits(|it| (it.server.connections, it.server.credits) = (2, 2));
    let testbed = Testbed::new([Chip::Hermon, Chip::Tavor, Chip::Hermon]).unwrap();
    let rig = Rig::on(testbed, &Limits::default(), &two);
    let other = rpcib::Transport::new(rig.node(2).cm(), &two)
        .unwrap()
        .client(rig.peer());
    let busy = [0; 2].map(|_| taking_no_replies(&rig));
    for client in &busy {
        client.send(&[&[2, 1, 1, MSG], &NO_CHUNKS, &call_header(2, NULL)]);
    }
    let refusal = rig.run(echo(&other, b"x"));
    assert!(
        matches!(refusal, Err(rpcib::Error::Connect(_))),
        "{refusal:?}"
    );

    busy[1].receive().unwrap();
    rig.testbed.run_for(Duration::from_secs(1));
    rig.run(echo(&other, b"x")).unwrap();
    let ends = busy
        .each_ref()
        .map(|it| it.connection.as_ref().unwrap().ended());
    assert_eq!(ends, [None, Some(ibcm::Error::Disconnected)]);
}

#[test]
fn a_full_backlog_takes_the_request_of_another_port() {
    let rig = with_noisy_node(ACROSS[0]);
    let service = ServiceId::tcp(1);
    let listener = rig.node(SERVER).cm().listen(service, 3).unwrap();
    flood(&rig, requests(&rig, 1, 2..20));
    let header = ibcm::IpHeader {
        source: ([0; 4], 1).into(),
        destination: [0; 4].into(),
    };
    let (end, options) = (
        rig.node(0).endpoint(Transport::Rc).unwrap(),
        Options::new().ip(header),
    );
    let connecting =
        (rig.node(0).cm()).connect(&end.qp, rig.node(SERVER).gid(1), service, &options);
    let mut connecting = pin!(connecting);
    simmer(&rig, connecting.as_mut());
    flood(&rig, requests(&rig, 1, 20..40));
    assert_eq!(rig.node(SERVER).cm().connection_count(), 3);
    let askers = [0; 3].map(|_| rig.run(listener.next()).unwrap().peer_lid());
    assert_eq!(askers, [NOISY, NOISY, 0].map(|it| rig.node(it).lid(1)));
}

#[test]
fn one_port_cannot_fill_the_tables_with_timewait() {
    let rig = with_noisy_node(ACROSS[1]);
    let abandon = |id| {
        let mut reject = ConnectReject::default();
        cm_message(reject.set_local_id(id).set_reason(RejectReason::TIMEOUT))
    };
    let heap = Heap::measure(|| {
        for ids in (1..=18).map(|round| 32 * round..32 * round + 32) {
            flood(&rig, requests(&rig, PORT, ids.clone()));
            flood(&rig, ids.map(abandon));
        }
    });
    println!("576 abandoned requests take {} bytes", heap.peak);
    let cm = rig.node(SERVER).cm();
    assert!(heap.peak <= 32 * 48 * KIB + 512 * 8 * KIB);
    assert_eq!((cm.connection_count(), rig.served()), (512, 0));
    rig.run(echo(&rig.client(), b"x")).unwrap();

    rig.testbed.run_for(Duration::from_secs(70));
    flood(&rig, requests(&rig, PORT, 2..3));
    assert_eq!((cm.connection_count(), rig.served()), (2, 2));
}

#[test]
fn unfinished_transfers_take_no_more_than_a_peers_share() {
    const TRANSFERS: u64 = 16;
    /// As many of 216 bytes as fit in 32 KiB.
    const SEGMENTS: u32 = 151;
    let rig = with_noisy_node(ACROSS[0]);
    let [good, server] = [0, SERVER].map(|it| mirror(rig.node(it)));
    let piece = |id, number| {
        let mut mad = Mad::new(CLASS, Method::GET, AttributeId::new(1), 0).to_rmpp(RmppType::DATA);
        mad.set_transaction_id(id)
            .set_segment(number)
            .set_first_segment(number == 1);
        mad
    };
    let heap = Heap::measure(|| {
        flood(&rig, (0..300).map(|id| piece(id, 1)));
        let rest = (0..TRANSFERS).flat_map(|id| (2..=SEGMENTS).map(move |it| piece(id, it)));
        flood(&rig, rest);
    });
    println!(
        "300 RMPP starts, and all that they may hold, take {} bytes",
        heap.peak
    );
    let stopped = || server.port().counters().transfer_errors;
    assert_eq!(stopped(), 300 - TRANSFERS);
    assert!((500 * KIB..=(512 + 128) * KIB).contains(&heap.peak));
    rig.run(reflect(&good, rig.node(SERVER), &pattern(3000)));

    flood(&rig, [piece(0, SEGMENTS + 1)]);
    assert_eq!(stopped(), 301 - TRANSFERS);
    let lapse = Heap::measure(|| rig.testbed.run_for(Duration::from_secs(41)));
    assert!(lapse.freed >= 15 * 32 * KIB);
}

#[test]
fn calls_beyond_the_credits_whose_replies_nobody_takes_stay_inside_the_servers_memory() {
    const LEN: u32 = 33_000;
    const MEMORY: usize = 256 * KIB;
    let small = limits(|it| (it.max_message, it.server_memory) = (64 * KIB, MEMORY));
    for chips in ACROSS {
        let testbed = Testbed::new([Chip::Hermon, chips[1], chips[0]]).unwrap();
        let mut rig = Rig::on(testbed, &Limits::default(), &small);
        rig.near = rpcib::Transport::new(rig.node(2).cm(), &Limits::default()).unwrap();
        let good = rig.client();
        rig.run(rig.reverse(&good, 100, 0)).unwrap();
        let hogs = [0; 3].map(|_| {
            let hog = taking_no_replies(&rig);
            let region = hog.expose(&[0; LEN as usize], Access::REMOTE_WRITE);
            (hog, region)
        });
        for (hog, region) in &hogs {
            let lists = [
                &[0, 1, 1][..],
                &segment(region.remote(), region.len()),
                &[0, 0],
            ]
            .concat();
            let call = |xid| {
                [
                    &[xid, 1, 32, MSG][..],
                    &lists,
                    &call_header(xid, READ),
                    &[LEN],
                ]
                .concat()
            };
            hog.burst((2..42).map(call));
        }
        let start = rig.testbed.now();
        let heap = Heap::measure(|| {
            rig.testbed.run_for(Duration::from_millis(10));
            (0..4).for_each(|tag| rig.run(rig.reverse(&good, 100, tag)).unwrap());
        });
        println!(
            "{}: 120 calls for {LEN} bytes each take {}",
            chips[1], heap.peak
        );
        assert!((2 * LEN as usize..=MEMORY / 2 + 128 * KIB).contains(&heap.peak));
        assert!(rig.testbed.now() - start < Duration::from_secs(1));
        assert_eq!(rig.served(), 4);
    }
}

#[test]
fn one_port_that_asks_for_all_the_memory_holds_up_no_other() {
    const LEN: usize = 1 << 20;
    for [far, other] in ACROSS {
        let testbed = Testbed::new([Chip::Hermon, far, other]).unwrap();
        let rig = Rig::on(testbed, &Limits::default(), &Limits::default());
        // The key is never used, because NULL has no results.
        let chunk = [&[1][..], &segment(RemoteAddress::default(), LEN)].concat();
        let lists = [&[0, 1][..], &chunk, &[0, 1], &chunk].concat();
        let _hogs = [0; 32].map(|_| {
            let hog = taking_no_replies(&rig);
            hog.send(&[&[2, 1, 1, MSG], &lists, &call_header(2, NULL)]);
            hog
        });
        assert_eq!(rig.served(), 32);

        let rpc = rpcib::Transport::new(rig.node(2).cm(), &Limits::default()).unwrap();
        let (good, start) = (rpc.client(rig.peer()), rig.testbed.now());
        let mut sink = rpc.bulk(LEN).unwrap();
        let call = good.prepare(READ).receiving(&mut sink);
        let _: (BulkHere, u32) = rig.run(call.call(&(LEN as u32))).unwrap();
        assert!(sink[..] == pattern(LEN));
        assert!(rig.testbed.now() - start < Duration::from_secs(1));
    }
}

#[test]
fn a_client_connects_and_calls_while_a_flood_goes_on() {
    for chips in ACROSS {
        let rig = with_noisy_node(chips);
        flood(&rig, requests(&rig, PORT, 2..66));
        let (good, mut sent) = (rig.client(), 0);
        let flooding = async {
            // Some come between any two steps of the good client.
            for mad in requests(&rig, PORT, 100..u32::MAX) {
                inject_mad(rig.node(NOISY), rig.node(SERVER), &mad);
                sent += 1;
                if sent % 8 == 0 {
                    let pause = Duration::from_micros(1);
                    rig.node(NOISY).framework().sleep(pause).await;
                }
            }
            unreachable!()
        };
        let start = rig.testbed.now();
        rig.run(or(rig.reverse(&good, 5000, 0), flooding)).unwrap();
        assert!(
            sent > 32 && rig.testbed.now() - start < Duration::from_secs(1),
            "{sent}"
        );
        assert_eq!(rig.served(), 32);
    }
}
