//! Queue pairs that the card stops.

use std::time::Duration;

use ibmf::mad::{Class, Mad, Method, NodeInfo};
use ibmf::{Address, Error, Framing, Limits, Retry, Role};
use ibtl_sim::{CardFault, Testbed};
use ibtl_wire::{PKey, QKey, Qpn};

use crate::rig::*;

const BAD_PARAMETER: u8 = 3;

/// With one buffer each way, the loss of any shows.
fn with_few_buffers(test: impl Fn(&Rig)) {
    let mut limits = Limits::default();
    (limits.sends, limits.receives) = (1, 1);
    across_chips_with(&Testbed::builder(), &limits, test);
}

fn stop_far(rig: &Rig, qpn: Qpn, sends_only: bool) {
    let fault = CardFault::FailedQueuePair {
        port: 1,
        qpn,
        sends_only,
    };
    rig.testbed.node(1).inject(fault);
}

fn patient() -> Retry {
    Retry::new(3, Duration::from_millis(1))
}

#[test]
fn a_queue_pair_in_error_or_sqe_is_started_again_with_all_its_buffers() {
    with_few_buffers(|rig| {
        let [client, _server] = rig.echo_pair();
        let manager = rig.near.register(Class::SUBNET, Role::Manager).unwrap();
        let extra = rig
            .far
            .create_alternate_qp(Framing::Mad, PKey::DEFAULT, QKey::GSI)
            .unwrap();
        extra.set_handler(echo);
        let (get, lid) = (mad(Method::GET, 0), rig.far.info().lid);
        for (client, to, get) in [
            (&manager, Address::subnet(lid), Mad::get::<NodeInfo>(0)),
            (&client, rig.to_far(), get.clone()),
            (
                &client,
                rig.to_far().queue_pair(extra.qpn(), QKey::GSI),
                get,
            ),
        ] {
            for sends_only in [false, true, false, true] {
                let before = rig.far.counters().send_errors;
                stop_far(rig, to.qpn, sends_only);
                rig.testbed.run_until_idle();
                let request = client.request_with(&to, get.clone(), patient());
                rig.testbed.block_on(request).unwrap();
                assert_eq!(rig.far.counters().send_errors - before, sends_only.into());
            }
        }
    });
}

#[test]
fn a_request_that_the_askers_own_queue_pair_flushes_is_sent_again() {
    with_few_buffers(|rig| {
        let [client, _server] = rig.echo_pair();
        rig.testbed.node(0).inject(CardFault::FailedQueuePair {
            port: 1,
            qpn: Qpn::GSI,
            sends_only: true,
        });
        let request = client.request_with(&rig.to_far(), mad(Method::GET, 0), patient());
        rig.testbed.block_on(request).unwrap();
        let counters = client.counters();
        assert_eq!((counters.send_errors, counters.retries), (1, 1));
    });
}

#[test]
fn a_port_sees_its_link_return_whichever_command_is_refused() {
    with_few_buffers(|rig| {
        let node = rig.testbed.node(1);
        let failed = || node.hca().counters().failed_commands;
        for after in 0.. {
            node.set_link(1, false);
            rig.testbed.run_until_idle();
            let (before, status) = (failed(), BAD_PARAMETER);
            node.inject(CardFault::FailedCommand { after, status });
            node.set_link(1, true);
            rig.testbed.run_for(Duration::from_secs(10));
            assert_eq!(
                rig.far.info().state,
                ibtl_wire::PortState::Active,
                "{after}"
            );
            if failed() == before {
                assert!(after > 2);
                // The refusal that has not struck must not meet the teardown.
                while node.hca().query_port(1).is_ok() {}
                break;
            }
        }
    });
}

#[test]
fn a_port_outlives_a_failure_of_any_command_of_the_repair() {
    with_few_buffers(|rig| {
        let [client, _server] = rig.echo_pair();
        let events = Log::default();
        let _watch = rig.far.watch(events.recorder());
        // The query, the reset, and the three steps to RTS.
        for after in 0..5 {
            stop_far(rig, Qpn::GSI, false);
            let status = BAD_PARAMETER;
            rig.testbed
                .node(1)
                .inject(CardFault::FailedCommand { after, status });
            let request = client.request_with(&rig.to_far(), mad(Method::GET, 0), patient());
            rig.testbed.block_on(request).unwrap();
            assert_eq!(events.take(), [], "after {after} commands");
        }
    });
}

#[test]
fn requests_time_out_while_the_queue_pair_cannot_be_made_anew() {
    with_few_buffers(|rig| {
        let [_client, server] = rig.echo_pair();
        let (node, status) = (rig.testbed.node(1), BAD_PARAMETER);
        stop_far(rig, Qpn::GSI, false);
        node.inject(CardFault::FailedCommand { after: 0, status });
        node.host().fail_allocation_after(0);
        let ask = |retry| {
            let to = Address::general(rig.near.info().lid);
            rig.testbed
                .block_on(server.request_with(&to, mad(Method::GET, 0), retry))
        };
        rig.testbed.run_until_idle();
        let mut hasty = patient();
        hasty.transaction = Duration::from_millis(15);
        assert_eq!(ask(hasty).err(), Some(Error::TimedOut));
        ask(patient()).unwrap();
    });
}
