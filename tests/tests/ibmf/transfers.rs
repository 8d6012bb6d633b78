//! RMPP over the cards.

use std::time::Duration;

use ibmf::mad::{Method, RmppType};
use ibmf::{Address, Client, Limits, Port, Retry, Role};
use ibtl_sim::{Chip, Faults, Testbed};

use crate::rig::*;

fn echoes(rig: &Rig, client: &Client, len: usize) {
    let retry = Retry::new(3, Duration::from_secs(2));
    let request = client.request_with(&rig.to_far(), long(Method::GET, len), retry);
    assert_eq!(rig.testbed.block_on(request).unwrap().data(), pattern(len));
}

#[test]
fn payloads_around_a_segment_boundary_have_linuxs_lengths() {
    across_chips(|rig| {
        let [client, _server] = rig.echo_pair();
        // A vendor's segment has 216 bytes of data.
        for (len, lengths) in [
            (431, vec![439, 219]),
            (432, vec![440, 220]),
            (433, vec![445, 0, 5]),
        ] {
            let packets = rig.tap();
            echoes(rig, &client, len);
            let data = packets
                .take()
                .into_iter()
                .filter(|it| it.1.rmpp_type() == RmppType::DATA);
            assert_eq!(
                Vec::from_iter(data.map(|it| it.1.payload_length())),
                lengths.repeat(2)
            );
        }
    });
}

#[test]
fn each_packet_of_a_two_sided_transfer_may_be_lost() {
    across_chips(|rig| {
        let ([client, server], packets) = (rig.echo_pair(), rig.tap());
        echoes(rig, &client, 1500);
        rig.testbed.run_until_idle();
        // Seven segments and three ACKs each way, and the ACK that turns it round.
        assert_eq!(packets.take().len(), 21);
        for victim in 0..21 {
            let mut index = 0..;
            rig.testbed
                .fabric()
                .set_filter(move |_| index.next() != Some(victim));
            echoes(rig, &client, 1500);
            rig.testbed.run_for(Duration::from_secs(1));
        }
        assert_eq!(server.counters().unsolicited, 22);
        assert_eq!(
            rig.near.counters().timeouts + rig.far.counters().timeouts,
            0
        );
    });
}

#[test]
fn a_long_transfer_survives_every_fault_of_the_fabric() {
    for seed in 0..3 {
        across_chips_with(&Testbed::builder().seed(seed), &Limits::default(), |rig| {
            let [client, _server] = rig.echo_pair();
            let faults = Faults::default()
                .loss(0.04)
                .corrupt(0.01)
                .duplicate(0.05)
                .reorder(0.05);
            rig.testbed
                .fabric()
                .set_faults(faults.delay(0.02, Duration::from_millis(300)));
            echoes(rig, &client, 20_000);
            assert!(client.counters().retries > 0);
        });
    }
}

#[test]
fn a_delivery_ends_with_the_last_ack_and_a_dropped_one_goes_on() {
    across_chips(|rig| {
        let [client, server] = rig.echo_pair();
        let heard = listen(&server);
        let send = |len| client.send(&rig.to_far(), long(Method::SEND, len)).unwrap();
        assert_eq!(rig.testbed.block_on(send(4000)), Ok(()));
        assert_eq!(heard.take()[0].data(), pattern(4000));
        drop(send(5000));
        rig.testbed.run_until_idle();
        assert_eq!(heard.take()[0].data(), pattern(5000));
    });
}

#[test]
fn a_flood_of_starts_is_stopped_while_a_good_client_is_served() {
    let testbed = Testbed::builder()
        .unmanaged()
        .build([Chip::Hermon, Chip::Tavor, Chip::Hermon])
        .unwrap();
    let open = |index| Port::open(testbed.node(index).hca(), 1, &Limits::default()).unwrap();
    let [good, server, noisy] = [0, 1, 2].map(|it| open(it).register(CLASS, Role::Both).unwrap());
    server.set_handler(echo);
    let to = Address::general(server.port().info().lid);
    for id in 0..500 {
        let mut start = mad(Method::GET, 0).to_rmpp(RmppType::DATA);
        start
            .set_transaction_id(id)
            .set_segment(1)
            .set_first_segment(true);
        noisy.send(&to, start).unwrap();
    }
    let response = testbed.block_on(good.request(&to, long(Method::GET, 3000)));
    assert_eq!(response.unwrap().data(), pattern(3000));
    testbed.run_until_idle();
    let (all, refused) = (
        server.counters().received,
        server.port().counters().transfer_errors,
    );
    let of_good_client = good.port().counters().sent;
    assert!(refused > 400);
    assert_eq!(all - of_good_client - refused, 16);
}
