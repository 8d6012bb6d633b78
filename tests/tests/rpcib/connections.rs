//! Connections that are shared, reaped, lost and made again.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use ibtl_sim::{CardFault, Faults};
use rpcib::*;

use crate::raw::{RAW_PORT, Raw};
use crate::rig::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn clients_of_one_peer_share_a_connection_until_either_side_finds_it_idle() {
    let (hasty, patient) = (limits(|it| it.idle_timeout = 5 * SECOND), Limits::default());
    for (near, far) in [(&hasty, &patient), (&patient, &hasty)] {
        let rig = Rig::with(ACROSS[0], near, far);
        let counts = || (rig.near.connection_count(), rig.served());
        for _ in 0..3 {
            rig.run(echo(&rig.client(), b"x")).unwrap();
            rig.testbed.run_for(4 * SECOND);
            assert_eq!(counts(), (1, 1));
        }
        rig.testbed.run_for(2 * SECOND);
        assert_eq!(counts(), (0, 0));
        rig.run(echo(&rig.client(), b"x")).unwrap();
    }
}

#[test]
fn an_idle_connection_makes_way_and_a_busy_one_does_not() {
    let rig = Rig::with(
        ACROSS[1],
        &limits(|it| it.client.connections = 1),
        &Limits::default(),
    );
    let clients = [1, 2].map(|port| rig.client_from(port));
    for client in clients.iter().cycle().take(4) {
        rig.run(echo(client, b"x")).unwrap();
    }
    let outcomes = rig.run(all(clients.iter().map(|it| echo(it, b"x"))));
    assert_eq!(outcomes, [Ok(()), Err(Error::TooManyConnections)]);
}

#[test]
fn a_server_that_comes_and_goes_is_found_again() {
    for chips in ACROSS {
        let mut rig = Rig::new(chips);
        let client = rig.client();
        for _ in 0..2 {
            rig.run(rig.reverse(&client, 100, 1)).unwrap();
            rig.server = None;
            let outcomes = rig.run(all((0..50).map(|tag| rig.reverse(&client, 100, tag))));
            assert!(
                outcomes
                    .iter()
                    .all(|it| it.as_ref().is_err_and(Error::is_connection_lost)),
                "{outcomes:?}"
            );
            let refusal = rig.run(echo(&client, b"x")).unwrap_err();
            assert!(refusal.to_string().contains("nobody listens"), "{refusal}");
            rig.server = Some(rig.far.listen(PORT, programs()).unwrap());
        }
    }
}

#[test]
fn a_listener_is_back_when_its_port_is() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let client = rig.client();
        rig.run(echo(&client, b"x")).unwrap();
        rig.node(1).set_link(1, false);
        assert_eq!(
            rig.run(rig.reverse(&client, 100, 1)),
            Err(Error::Broken(ibtl_core::Status::RetryExceeded))
        );
        rig.node(1).set_link(1, true);
        rig.testbed.sweep().unwrap();
        rig.run(rig.reverse(&client, 100, 1)).unwrap();
    }
}

#[test]
fn the_time_limit_covers_connecting() {
    let rig = Rig::new(ACROSS[0]);
    rig.testbed.fabric().set_faults(Faults::default().loss(1.0));
    let (client, start) = (rig.client(), rig.testbed.now());
    let outcome = rig.run(client.prepare(NULL).timeout(SECOND / 10).call::<()>(&()));
    assert_eq!(
        (outcome, (rig.testbed.now() - start).as_millis()),
        (Err(Error::TimedOut), 100)
    );
    rig.testbed.fabric().set_faults(Faults::default());
    rig.run(echo(&client, b"x")).unwrap();
}

#[test]
fn an_adapter_that_fails_or_leaves_ends_its_calls_and_returns_their_data() {
    for (chips, fails) in ACROSS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut rig = Rig::new(chips);
        {
            let client = rig.near.client(rig.peer().port(RAW_PORT));
            let mut call = pin!(rig.reverse(&client, 5000, 1));
            let _server = Raw::server(&rig, call.as_mut());
            match fails {
                true => rig.node(0).inject(CardFault::Catastrophe),
                false => rig.node(0).detach().unwrap(),
            }
            // A catastrophe raises no interrupt, and is looked for once a second.
            rig.testbed.run_for(2 * SECOND);
            assert!(matches!(poke(call), Poll::Ready(Err(_))));
            assert_eq!(rig.run(echo(&client, b"x")), Err(Error::NoAdapter));
        }
        rig.testbed.reattach(0).unwrap();
        rig.near.add(rig.node(0).cm()).unwrap();
        rig.run(rig.reverse(&rig.client(), 5000, 1)).unwrap();
    }
}

#[test]
fn a_call_can_be_dropped_at_any_moment() {
    for chips in ACROSS {
        // With one credit, a leak of anything stops the next call.
        let one = PoolSize::new(1, 1);
        let rig = Rig::with(chips, &limits(|it| it.client = one), &Limits::default());
        let client = rig.client();
        let mut patience = Duration::from_nanos(100);
        loop {
            rig.run(echo(&client, b"x")).unwrap();
            let call = rig.reverse(&client, 20_000, 1);
            if let Ok(outcome) = rig.run(rig.node(0).framework().timeout(patience, call)) {
                break outcome.unwrap();
            }
            patience += patience / 4;
            rig.testbed.run_for(SECOND);
        }
        assert!(patience > Duration::from_micros(1));
    }
}

#[test]
fn the_default_pools_take_less_than_a_mebibyte() {
    let limits = Limits::default();
    assert!((limits.client.credits + limits.server.credits) * 2 * limits.inline_size < 1 << 20);
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let before = rig.node(0).host().live_pages();
        let transport = Transport::new(rig.node(0).cm(), &limits).unwrap();
        let _servers = [1, 2, 3].map(|port| transport.listen(port, programs()).unwrap());
        let pages = rig.node(0).host().live_pages() - before;
        assert!(pages < 256, "{pages} pages");
    }
}

#[test]
fn long_buffers_are_cached_up_to_the_limit_and_come_back_zeroed() {
    let rig = Rig::with(
        ACROSS[1],
        &limits(|it| it.cached_memory = 8 * 4096),
        &Limits::default(),
    );
    let (host, before) = (rig.node(0).host(), rig.node(0).host().live_pages());
    drop(Vec::from_iter((0..20).map(|_| rig.bulk(&[1; 4096]))));
    rig.testbed.run_until_idle();
    assert_eq!(host.live_pages() - before, 8);
    let allocations = host.allocations();
    assert_eq!(rig.near.bulk(4000).unwrap()[..], [0; 4000]);
    assert_eq!(host.allocations(), allocations);
}

#[test]
fn the_servers_of_an_adapter_share_a_pool_and_stop_one_by_one() {
    let two = limits(|it| it.server = PoolSize::new(2, 2));
    let mut rig = Rig::with(ACROSS[0], &Limits::default(), &two);
    let other = rig
        .far
        .listen(1, Programs::new().with(PROGRAM, 2, |_, _| Ok(())))
        .unwrap();
    assert!(rig.far.listen(1, programs()).is_err());
    let [first, second, third] = [
        rig.client(),
        rig.near.client(rig.peer().port(1)),
        rig.client_from(5),
    ];
    let wrong_version = Err(Fault::ProgramMismatch { low: 2, high: 2 }.into());
    assert_eq!(rig.run(echo(&first, b"x")), Ok(()));
    assert_eq!(rig.run(echo(&second, b"x")), wrong_version);
    assert!(matches!(
        rig.run(echo(&third, b"x")),
        Err(Error::Connect(_))
    ));
    assert_eq!((rig.served(), other.connection_count()), (1, 1));

    rig.server = None;
    assert!(
        rig.run(echo(&first, b"x"))
            .unwrap_err()
            .is_connection_lost()
    );
    assert_eq!(rig.run(echo(&second, b"x")), wrong_version);
    rig.server = Some(rig.far.listen(PORT, programs()).unwrap());
    assert_eq!(rig.run(echo(&third, b"x")), Ok(()));
}

#[test]
fn a_port_has_one_server() {
    let rig = Rig::new(ACROSS[0]);
    let other = Transport::new(rig.node(1).cm(), &Limits::default()).unwrap();
    for rpc in [&rig.far, &other] {
        assert_eq!(
            rpc.listen(PORT, programs()).unwrap_err(),
            Error::PortInUse(PORT)
        );
    }
}
