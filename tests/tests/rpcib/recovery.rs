//! A card that fails a part of the transport, and a peer that is reset.

use std::pin::pin;
use std::time::Duration;

use ibtl_sim::{CardFault, Chip, Testbed};
use rpcib::*;

use crate::raw::{RAW_PORT, Raw};
use crate::rig::*;

const SECOND: Duration = Duration::from_secs(1);
const BAD_PARAMETER: u8 = 3;

#[test]
fn a_failed_completion_queue_is_replaced_in_the_same_domain() {
    for (chips, node) in ACROSS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let rig = Rig::new(chips);
        let (client, pd) = (rig.client(), rig.near.pd(rig.node(0).hca()).unwrap());
        for _ in 0..2 {
            let qpn = queue_pair_at(&rig.testbed, &client, rig.node(node).lid(1));
            rig.node(node)
                .inject(CardFault::FailedCompletionQueue { port: 1, qpn });
            let lost = rig.run(echo(&client, b"x")).unwrap_err();
            assert!(lost.is_connection_lost(), "{lost:?}");
            rig.run(rig.reverse(&client, 5000, 1)).unwrap();
        }
        let now = rig.near.pd(rig.node(0).hca()).unwrap();
        assert!(now.contains(&pd.buffer(1).unwrap()));
    }
}

#[test]
fn a_server_that_has_given_up_its_completion_queue_refuses_connections_until_it_has_another() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let (server, status) = (rig.node(1), BAD_PARAMETER);
        let leaving = Transport::new(rig.node(0).cm(), &Limits::default()).unwrap();
        rig.run(echo(&leaving.client(rig.peer()), b"x")).unwrap();
        // The flush succeeds, and each try at the reset fails.
        for after in [1, 0, 0] {
            server.inject(CardFault::FailedCommand { after, status });
        }
        server.host().fail_allocation_after(0);
        drop(leaving);
        rig.testbed.run_for(SECOND / 10);
        let refusal = rig.run(echo(&rig.client_from(1), b"x")).unwrap_err();
        assert!(
            matches!(refusal, Error::Connect(ibcm::Error::Rejected { .. })),
            "{refusal:?}"
        );
        rig.testbed.run_for(2 * SECOND);
        rig.run(echo(&rig.client_from(2), b"x")).unwrap();
    }
}

#[test]
fn a_connection_whose_reset_the_card_refuses_harms_no_later_one() {
    for (chips, refusals) in ACROSS
        .into_iter()
        .flat_map(|it| [(it, 1), (it, 3), (it, 4)])
    {
        // With one credit, a leak of anything stops the next call.
        let one = limits(|it| it.client = PoolSize::new(1, 1));
        let rig = Rig::with(chips, &one, &Limits::default());
        let silent = rig.near.client(rig.peer().port(RAW_PORT));
        let _server = {
            let call = pin!(silent.prepare(NULL).timeout(SECOND).call::<()>(&()));
            Raw::server(&rig, call)
        };
        let failed = || rig.node(0).hca().counters().failed_commands;
        let (after, status) = (0, BAD_PARAMETER);
        (0..refusals).for_each(|_| {
            rig.node(0)
                .inject(CardFault::FailedCommand { after, status })
        });
        rig.testbed.run_for(2 * SECOND);
        assert_eq!(failed(), refusals);
        rig.run(rig.reverse(&rig.client(), 5000, 1)).unwrap();
    }
}

#[test]
fn the_first_call_after_either_sides_reset_succeeds_though_many_numbers_are_stale() {
    for (chips, node) in ACROSS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let mut rig = Rig::new(chips);
        for port in 1..=6 {
            rig.run(echo(&rig.client_from(port), b"x")).unwrap();
        }
        // It fails with no word to its peer.
        rig.node(node).inject(CardFault::Catastrophe);
        rig.testbed.run_for(3 * SECOND);
        rig.testbed.reattach(node).unwrap();
        [&rig.near, &rig.far][node]
            .add(rig.node(node).cm())
            .unwrap();
        rig.run(echo(&rig.client_from(7), b"x")).unwrap();
        assert_eq!((rig.near.connection_count(), rig.served()), (1, 1));
    }
}

#[test]
fn a_server_goes_on_when_the_card_will_not_reset_a_connection_that_makes_way() {
    for [far, other] in ACROSS {
        let two = limits(|it| it.server = PoolSize::new(2, 2));
        let testbed = Testbed::new([Chip::Hermon, far, other]).unwrap();
        let rig = Rig::on(testbed, &Limits::default(), &two);
        (1..=2).for_each(|port| rig.run(echo(&rig.client_from(port), b"x")).unwrap());
        let rpc = Transport::new(rig.node(2).cm(), &two).unwrap();
        let newcomer = rpc.client(rig.peer());
        // The server then has an address handle for it, and needs no command before the reset.
        let stranger = rpc.client(rig.peer().port(RAW_PORT));
        rig.run(echo(&stranger, b"x")).unwrap_err();
        let (after, status) = (0, BAD_PARAMETER);
        (0..3).for_each(|_| {
            rig.node(1)
                .inject(CardFault::FailedCommand { after, status })
        });
        rig.run(echo(&newcomer, b"x")).unwrap_err();
        rig.run(echo(&newcomer, b"x")).unwrap();
        assert_eq!(rig.served(), 1);
    }
}
