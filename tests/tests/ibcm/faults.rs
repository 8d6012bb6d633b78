//! Lost, repeated, late and malformed messages.

use ibtl_core::Qpn;
use ibtl_sim::{Chip, Faults};

use crate::rig::*;

#[test]
fn first_data_establishes_the_passive_side_when_every_rtu_is_lost() {
    across_chips(|rig| {
        let ([near, far], wire) = (
            rig.ends(Transport::Rc),
            rig.tap(|mad| mad.attribute_id() != ReadyToUse::ID),
        );
        far.qp.initialize(&QpAttributes::new()).unwrap();
        far.qp.post_receive(far.pd.buffer(8).unwrap()).unwrap();
        let call = async {
            let connection = rig.call(&near, &Options::new()).await;
            rig.client
                .hca()
                .framework()
                .sleep(Duration::from_secs(3))
                .await;
            send(&near, b"early");
            connection
        };
        let (active, passive) = rig.testbed.block_on(zip(call, rig.answer(&far)));
        assert!(active.is_ok() && passive.is_ok());
        assert_eq!(
            [ConnectReply::ID, ReadyToUse::ID].map(|kind| wire.of(kind).len()),
            [3, 3]
        );
        assert_eq!(
            &*far.cq.poll_one().unwrap().unwrap().into_buffer(),
            b"early"
        );
        assert_eq!(far.qp.state(), QpState::Rts);
    });
}

/// A whole life: connect, load a path, talk and disconnect.
async fn live(rig: &Rig, [near, far]: &[Endpoint; 2]) {
    let client = async {
        let mut connection = rig.call(near, &Options::new()).await.unwrap();
        connection.load_alternate_path(&rig.path(2)).await.unwrap();
        send(near, b"ping");
        assert_eq!(near.cq.next().await.unwrap().status(), Status::Success);
        connection.disconnect().await;
    };
    let server = async {
        far.qp.initialize(&QpAttributes::new()).unwrap();
        far.qp.post_receive(far.pd.buffer(8).unwrap()).unwrap();
        let connection = rig.answer(far).await.unwrap();
        assert_eq!(&*far.cq.next().await.unwrap().into_buffer(), b"ping");
        assert_eq!(connection.closed().await, Error::Disconnected);
    };
    zip(client, server).await;
}

/// A request that waits until it is repeated, and is then refused as often as it comes.
async fn be_refused(rig: &Rig, [near, _]: &[Endpoint; 2]) {
    let clock = rig.server.hca().framework();
    let server = async {
        clock.sleep(Duration::from_secs(2)).await;
        while let Ok(request) = clock
            .timeout(Duration::from_secs(30), rig.listener.next())
            .await
        {
            request.unwrap().reject(b"no").unwrap();
        }
    };
    let hasty = Options::new().patience(Duration::from_millis(60), 4);
    let (outcome, ()) = zip(rig.call(near, &hasty), server).await;
    assert_eq!(reason(outcome), RejectReason::CONSUMER);
}

/// Waits until a message of this kind has left, and gives the first.
async fn first_of(rig: &Rig, wire: &Wire, kind: AttributeId) -> Seen {
    let mut pause = Duration::from_micros(5);
    while wire.of(kind).is_empty() {
        rig.client.hca().framework().sleep(pause).await;
        pause += pause / 16;
    }
    wire.of(kind).remove(0)
}

#[test]
fn each_message_in_turn_may_be_dropped_repeated_or_delayed() {
    let kinds = [
        ConnectRequest::ID,
        ConnectReply::ID,
        ReadyToUse::ID,
        LoadAlternatePath::ID,
        AlternatePathResponse::ID,
        DisconnectRequest::ID,
        DisconnectReply::ID,
        ReceiptAcknowledgement::ID,
        ConnectReject::ID,
    ];
    let (soon, late) = (
        Some(Duration::from_micros(20)),
        Some(Duration::from_millis(1200)),
    );
    // Whether the first copy arrives, and when a second one does.
    let fates = [(false, None), (true, soon), (false, soon), (false, late)];
    for (seed, (kind, (arrives, again))) in (0..).zip(
        kinds
            .into_iter()
            .flat_map(|kind| fates.map(|fate| (kind, fate))),
    ) {
        println!("seed {seed}: {kind:?} arrives {arrives}, again after {again:?}");
        let chips = [[Chip::Hermon, Chip::Tavor], [Chip::Tavor, Chip::Hermon]];
        let rig = Rig::new(chips[seed as usize / 3 % 2], seed, &Limits::default());
        let mut was_seen = false;
        let wire = rig.tap(move |mad| {
            mad.attribute_id() != kind || std::mem::replace(&mut was_seen, true) || arrives
        });
        let meddle = async {
            let first = first_of(&rig, &wire, kind).await;
            if let Some(time) = again {
                rig.client.hca().framework().sleep(time).await;
                rig.replay(&first);
            }
        };
        let exchange = async {
            match kind {
                ReceiptAcknowledgement::ID | ConnectReject::ID => {
                    be_refused(&rig, &rig.ends(Transport::Rc)).await
                }
                _ => live(&rig, &rig.ends(Transport::Rc)).await,
            }
        };
        rig.testbed.block_on(zip(exchange, meddle));
        rig.assert_all_ends();
    }
}

#[test]
fn a_connection_lives_its_life_on_a_fabric_that_does_all_that_at_random() {
    for seed in 0..10 {
        let rig = Rig::new([Chip::Hermon, Chip::Tavor], seed, &Limits::default());
        let faults = Faults::default().loss(0.15).duplicate(0.2).reorder(0.2);
        rig.testbed
            .fabric()
            .set_faults(faults.delay(0.1, Duration::from_millis(5)));
        rig.testbed.block_on(live(&rig, &rig.ends(Transport::Rc)));
        rig.assert_all_ends();
    }
}

#[test]
fn a_flood_of_requests_stays_within_the_limits_and_a_good_client_is_served() {
    let mut limits = Limits::default();
    limits.connections = 6;
    let rig = Rig::new([Chip::Tavor, Chip::Hermon], 0, &limits);
    let (ends, wire) = (rig.ends(Transport::Rc), rig.tap(|_| true));
    let first = rig.connect(&ends, &Options::new());
    let seen = wire.of(ConnectRequest::ID).remove(0);
    let flood = |service: ServiceId, ids: std::ops::Range<u32>| {
        for id in ids {
            let mut request: ConnectRequest = seen.mad.attribute();
            request
                .set_local_id(id)
                .set_qpn(Qpn::new(id))
                .set_service_id(service.get());
            rig.forge(&seen, seen.mad.clone().set_attribute(&request));
            rig.testbed.run_for(Duration::from_micros(50));
        }
        rig.server.connection_count()
    };
    let [small, large] =
        [(1, 3), (2, 100)].map(|(id, backlog)| rig.server.listen(ServiceId::new(id), backlog));
    assert_eq!(flood(ServiceId::new(1), 0x1000..0x1040), 1 + 3);
    let others = rig.ends(Transport::Rc);
    let second = rig.connect(&others, &Options::new());
    assert_eq!(flood(ServiceId::new(2), 0x2000..0x2040), 6);
    assert_eq!(wire.of(ConnectReject::ID).len(), 2 * 64 - 4);
    rig.exchange(&others);

    // Requests that nobody takes end by themselves.
    rig.testbed.run_for(Duration::from_secs(18));
    assert_eq!(rig.server.connection_count(), 2);
    drop((first, second, small, large));
    rig.assert_all_ends();
}

#[test]
fn no_corruption_of_a_message_panics_or_leaves_anything_behind() {
    let rig = Rig::new([Chip::Hermon, Chip::Tavor], 0, &Limits::default());
    let wire = rig.tap(|_| true);
    rig.testbed.block_on(live(&rig, &rig.ends(Transport::Rc)));
    let ends = rig.ends(Transport::Rc);
    let connections = rig.connect(&ends, &Options::new());
    let mut noise = 1u32;
    for seen in wire.all().iter().cycle().take(1500) {
        let mut bytes = *seen.mad.as_bytes();
        for _ in 0..3 {
            noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            // Behind the class, and ahead of most private data.
            bytes[2 + (noise >> 8) as usize % 160] = (noise >> 24) as u8;
        }
        rig.forge(seen, &Mad::from_bytes(bytes));
        rig.testbed.run_for(Duration::from_micros(20));
    }
    drop((connections, ends));
    rig.assert_all_ends();
}

#[test]
fn no_extreme_field_of_a_request_or_a_reply_harms_the_queue_pair_that_takes_it() {
    // From behind the IDs to the private data, or to the alternate path's GIDs.
    let fields = [(ConnectRequest::ID, 32..100), (ConnectReply::ID, 8..36)];
    across_chips(|rig| {
        let (clock, options) = (rig.client.hca().framework(), Options::new());
        for (kind, places) in fields.clone() {
            for (at, byte) in places.flat_map(|at| [(at, 0), (at, 0xff)]) {
                println!("{kind:?} with {byte:#x} at {at}");
                let [near, far] = rig.ends(Transport::Rc);
                let wire = rig.tap(move |mad| mad.attribute_id() != kind);
                let meddle = async {
                    let seen = first_of(rig, &wire, kind).await;
                    let mut mad = seen.mad.clone();
                    mad.data_mut()[at] = byte;
                    rig.forge(&seen, &mad);
                    mad == seen.mad
                };
                let attempt = zip(rig.call(&near, &options), rig.answer(&far));
                let attempt = clock.timeout(Duration::from_millis(100), attempt);
                let (outcome, is_unchanged) = rig.testbed.block_on(zip(attempt, meddle));
                assert!(!is_unchanged || matches!(outcome, Ok((Ok(_), Ok(_)))));
                drop(outcome);
                rig.testbed.run_until_idle();
            }
        }
        rig.testbed.run_for(Duration::from_secs(150));
    });
}
