//! Alternate queue pairs.

use ibmf::mad::{Mad, Method, PKeyTable};
use ibmf::{Address, AlternateQp, Error, Framing, Message, Port};
use ibtl_core::{QpAttributes, SendRequest, Transport};
use ibtl_sim::CardFault;
use ibtl_wire::{PKey, QKey};

use crate::rig::*;

const KEY: QKey = QKey::new(0x1234);

fn pair(rig: &Rig, framing: Framing) -> ([AlternateQp; 2], Address) {
    let open = |port: &Port| {
        port.create_alternate_qp(framing, PKey::DEFAULT, KEY)
            .unwrap()
    };
    let ends = [open(&rig.near), open(&rig.far)];
    let to = rig.to_far().queue_pair(ends[1].qpn(), KEY);
    (ends, to)
}

#[test]
fn only_an_rmpp_queue_pair_carries_segmented_messages() {
    across_chips(|rig| {
        for framing in [Framing::Mad, Framing::Rmpp] {
            let ([client, server], to) = pair(rig, framing);
            server.set_handler(echo);
            let ask = |message| rig.testbed.block_on(client.request(&to, message));
            assert_eq!(
                ask(mad(Method::GET, 7).into())
                    .unwrap()
                    .mad()
                    .attribute_modifier(),
                7
            );
            let echoed = ask(long(Method::GET, 900)).map(|it| it.data().to_vec());
            assert_eq!(
                echoed.ok(),
                (framing == Framing::Rmpp).then(|| pattern(900))
            );
        }
    });
}

#[test]
fn a_raw_queue_pair_carries_any_bytes_up_to_256() {
    across_chips(|rig| {
        let ([client, server], to) = pair(rig, Framing::Raw);
        let heard = listen(&client);
        server.set_handler(|server, it| drop(server.respond(&it, it.message.clone())));
        let sent = [0, 1, 255, 256].map(pattern);
        for bytes in &sent {
            client.send(&to, Message::raw(bytes).unwrap()).unwrap();
        }
        rig.testbed.run_until_idle();
        assert_eq!(
            Vec::from_iter(heard.take().iter().map(|it| it.data())),
            sent
        );
        let (len, limit) = (257, 256);
        assert_eq!(
            Message::raw(&pattern(257)),
            Err(Error::TooLong { len, limit })
        );
    });
}

#[test]
fn new_keys_take_effect_and_follow_the_partition_through_the_table() {
    across_chips(|rig| {
        let (partition, new_key) = (PKey::new(0x8005), QKey::new(0x5678));
        let ([ours, theirs], to) = pair(rig, Framing::Mad);
        assert_eq!(
            ours.modify(partition, KEY),
            Err(Error::NotInPartition(partition))
        );
        ours.modify(PKey::DEFAULT, new_key).unwrap();
        let heard = listen(&ours);
        for qkey in [KEY, new_key] {
            let back = Address::general(rig.near.info().lid).queue_pair(ours.qpn(), qkey);
            theirs.send(&back, mad(Method::SEND, qkey.get())).unwrap();
        }
        rig.testbed.run_until_idle();
        let arrived = heard
            .take()
            .into_iter()
            .map(|it| it.mad().attribute_modifier());
        assert_eq!(Vec::from_iter(arrived), [new_key.get()]);

        let key_on_wire = || {
            let packets = rig.tap();
            ours.send(&to, mad(Method::SEND, 0)).unwrap();
            rig.testbed.run_until_idle();
            packets.take()[0].0.bth.pkey
        };
        rig.write(&PKeyTable::from_iter([PKey::DEFAULT, partition]));
        ours.modify(partition, KEY).unwrap();
        assert_eq!(
            (ours.pkey(), ours.qkey(), key_on_wire()),
            (partition, KEY, partition)
        );
        rig.write(&PKeyTable::from_iter([partition, PKey::DEFAULT]));
        assert_eq!(key_on_wire(), partition);
    });
}

#[test]
fn freeing_one_fails_its_requests() {
    across_chips(|rig| {
        let ([client, server], to) = pair(rig, Framing::Mad);
        let _unanswered = listen(&server);
        let request = client.request(&to, mad(Method::GET, 0));
        rig.testbed.run_until_idle();
        drop(client);
        assert_eq!(rig.testbed.block_on(request), Err(Error::Freed));
    });
}

#[test]
fn datagrams_that_are_no_mads_are_dropped_and_do_no_harm() {
    across_chips(|rig| {
        let ([client, server], to) = pair(rig, Framing::Rmpp);
        server.set_handler(echo);
        let stranger = rig.testbed.node(0).endpoint(Transport::Ud).unwrap();
        stranger
            .qp
            .initialize(&QpAttributes::new().qkey(KEY))
            .unwrap();
        let handle = stranger.pd.create_address(1, &to.vector).unwrap();
        let good = mad(Method::GET, 0).as_bytes().to_vec();
        let with = |offset: usize, value| [&good[..offset], &[value], &good[offset + 1..]].concat();
        let (base_version, class) = (with(0, 2), with(1, 0x81));
        for bytes in [
            vec![],
            good[..255].to_vec(),
            good.repeat(2),
            base_version,
            class,
        ] {
            let mut buffer = stranger.pd.buffer(512).unwrap();
            buffer.assign(&bytes).unwrap();
            let request = SendRequest::send(buffer).to(&handle, to.qpn, KEY);
            stranger.qp.post_send(request).unwrap();
            rig.testbed.run_until_idle();
        }
        let request = client.request(&to, mad(Method::GET, 0));
        assert!(rig.testbed.block_on(request).is_ok());
        assert_eq!(server.counters().unsolicited, 1);
        // The card itself drops the one that is too long.
        assert_eq!(rig.far.counters().dropped, 4);
    });
}

#[test]
fn it_is_closed_when_another_partition_takes_the_place_of_its_own() {
    across_chips(|rig| {
        let [ours, other] = [0x8005, 0x8006].map(PKey::new);
        let set_table = |second| {
            let mut set = Mad::set(0, &PKeyTable::from_iter([PKey::DEFAULT, second]));
            assert_eq!(rig.near.hca().process_mad(1, None, &mut set), Ok(true));
            rig.testbed.run_until_idle();
        };
        set_table(ours);
        let qp = rig
            .near
            .create_alternate_qp(Framing::Mad, ours, KEY)
            .unwrap();
        set_table(other);
        let sent = qp.send(&rig.to_far(), mad(Method::SEND, 0));
        assert_eq!(sent.err(), Some(Error::NotInPartition(ours)));
    });
}

#[test]
fn a_change_of_keys_succeeds_whichever_of_its_commands_is_refused() {
    across_chips(|rig| {
        let ([client, server], to) = pair(rig, Framing::Mad);
        let (heard, node) = (listen(&server), rig.testbed.node(0));
        for after in 0.. {
            let before = node.hca().counters().failed_commands;
            node.inject(CardFault::FailedCommand { after, status: 3 });
            assert_eq!(client.modify(PKey::DEFAULT, QKey::new(after)), Ok(()));
            let has_struck = node.hca().counters().failed_commands > before;
            while !has_struck && node.hca().query_port(1).is_ok() {}
            client.send(&to, mad(Method::SEND, 0)).unwrap();
            rig.testbed.run_until_idle();
            assert_eq!(heard.take().len(), 1, "{after}");
            if !has_struck {
                assert!(after > 2);
                break;
            }
        }
    });
}

#[test]
fn one_that_the_card_stops_as_its_partition_moves_starts_again_in_that_partition() {
    for sends_only in [false, true] {
        across_chips(|rig| {
            let (partition, node) = (PKey::new(0x8005), rig.testbed.node(0));
            rig.write(&PKeyTable::from_iter([PKey::DEFAULT, partition]));
            let ours = (rig.near.create_alternate_qp(Framing::Mad, partition, KEY)).unwrap();
            let mut set = Mad::set(0, &PKeyTable::from_iter([partition, PKey::DEFAULT]));
            assert_eq!(rig.near.hca().process_mad(1, None, &mut set), Ok(true));
            node.inject(CardFault::FailedQueuePair {
                port: 1,
                qpn: ours.qpn(),
                sends_only,
            });
            rig.testbed.run_until_idle();
            let packets = rig.tap();
            for _ in 0..2 {
                ours.send(&rig.to_far(), mad(Method::SEND, 0)).unwrap();
                rig.testbed.run_until_idle();
            }
            assert_eq!(packets.take().pop().unwrap().0.bth.pkey, partition);
        });
    }
}
