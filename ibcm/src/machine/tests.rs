use alloc::vec::Vec;

use ibtl_wire::mad::AttributeId;

use super::*;
use crate::message::disconnect_reply;

const SECOND: Duration = Duration::from_secs(1);
const PACE: Pace = Pace {
    response: SECOND,
    retries: 2,
    timewait: Duration::from_secs(5),
};
const NOW: Duration = Duration::ZERO;

/// Runs an input and the configuration that it asks for. Returns what was sent, and the other actions.
fn run(machine: &mut Machine, now: Duration, input: Input) -> (Vec<Mad>, Vec<Action>) {
    let (mut sent, mut other, mut next) = (Vec::new(), Vec::new(), Some(input));
    while let Some(input) = next.take() {
        for action in machine.handle(now, input) {
            match action {
                Action::Send(mad) => sent.push(*mad),
                Action::Configure(_) => next = Some(Input::Configured(Ok(()))),
                action => other.push(action),
            }
        }
    }
    (sent, other)
}

fn message(mad: &Mad) -> Input {
    Input::Message(Box::new(mad.clone()))
}

fn kinds(sent: &[Mad]) -> Vec<AttributeId> {
    sent.iter().map(Mad::attribute_id).collect()
}

/// Both sides, once the request has arrived, and that request.
fn requested() -> (Machine, Machine, Mad) {
    let mut request = ConnectRequest::default();
    request
        .set_local_id(11)
        .set_qpn(Qpn::new(0x41))
        .set_guid(Guid::new(0xa));
    let mut active = Machine::connect(&request, PACE);
    let request = run(&mut active, NOW, Input::Tick).0.remove(0);
    (
        active,
        Machine::receive(NOW, 22, Guid::new(0xb), &request, PACE),
        request,
    )
}

fn accept(passive: &mut Machine) -> Mad {
    let reply = Box::new(ConnectReply::default().set_qpn(Qpn::new(0x42)).clone());
    run(passive, NOW, Input::Accept(reply)).0.remove(0)
}

fn established() -> (Machine, Machine) {
    let (mut active, mut passive, _) = requested();
    let ready = run(&mut active, NOW, message(&accept(&mut passive)))
        .0
        .remove(0);
    assert_eq!(
        run(&mut passive, NOW, message(&ready)).1,
        [Action::Established]
    );
    (active, passive)
}

#[test]
fn a_repeated_reply_gets_the_rtu_again_and_establishes_once() {
    let (mut active, mut passive, request) = requested();
    let reply = accept(&mut passive);
    assert_eq!(reply.transaction_id(), request.transaction_id());
    let (first, told) = run(&mut active, NOW, message(&reply));
    assert_eq!(
        (kinds(&first), told),
        ([ReadyToUse::ID].into(), [Action::Established].into())
    );
    let repeated = run(&mut passive, SECOND, Input::Tick).0;
    assert_eq!(repeated, [reply]);
    assert_eq!(
        run(&mut active, SECOND, message(&repeated[0])),
        (first, Vec::new())
    );
}

#[test]
fn first_data_establishes_the_passive_side_and_a_late_rtu_does_nothing() {
    let (mut active, mut passive, _) = requested();
    let ready = run(&mut active, NOW, message(&accept(&mut passive)))
        .0
        .remove(0);
    assert_eq!(
        run(&mut passive, NOW, Input::FirstData).1,
        [Action::Established]
    );
    assert_eq!(
        run(&mut passive, NOW, message(&ready)),
        (Vec::new(), Vec::new())
    );
    assert_eq!(passive.deadline(), None);
}

#[test]
fn a_silent_peer_gets_each_retry_and_then_a_rejection_with_our_guid() {
    let (mut active, ..) = requested();
    assert!(run(&mut active, SECOND / 2, Input::Tick).0.is_empty());
    for seconds in [1, 2] {
        assert_eq!(
            kinds(&run(&mut active, seconds * SECOND, Input::Tick).0),
            [ConnectRequest::ID]
        );
    }
    let (sent, told) = run(&mut active, 3 * SECOND, Input::Tick);
    let reject: ConnectReject = read(&sent[0]).unwrap();
    assert_eq!(
        (reject.reason(), reject.info_len(), reject.guid()),
        (RejectReason::TIMEOUT, 8, Guid::new(0xa))
    );
    assert_eq!(told, [Action::Ended(Error::TimedOut), Action::Forget]);
}

#[test]
fn a_repeated_request_is_acknowledged_and_that_buys_time_once() {
    let (mut active, mut passive, request) = requested();
    let receipt = run(&mut passive, SECOND, message(&request)).0.remove(0);
    run(&mut active, SECOND, message(&receipt));
    let extended = Some(2 * SECOND + Duration::from_nanos(4096 << 22));
    assert_eq!(active.deadline(), extended);
    run(&mut active, 9 * SECOND, message(&receipt));
    assert_eq!(active.deadline(), extended);
    let reply = accept(&mut passive);
    assert_eq!(run(&mut passive, NOW, message(&request)).0, [reply]);
}

#[test]
fn both_sides_may_disconnect_at_once() {
    let (mut active, mut passive) = established();
    let close = |side| run(side, NOW, Input::Close(Error::Closed));
    let [from_active, from_passive] = [&mut active, &mut passive].map(close);
    for (side, (sent, told)) in [(&mut passive, from_active), (&mut active, from_passive)] {
        assert_eq!(told, [Action::Stop]);
        assert_eq!(
            run(side, NOW, message(&sent[0])).1,
            [Action::Ended(Error::Closed)]
        );
        assert_eq!(side.deadline(), Some(PACE.timewait));
        assert_eq!(run(side, PACE.timewait, Input::Tick).1, [Action::Forget]);
    }
}

#[test]
fn a_request_to_disconnect_must_name_both_ids_and_the_queue_pair() {
    let (mut active, mut passive) = established();
    let genuine = run(&mut active, NOW, Input::Close(Error::Closed))
        .0
        .remove(0);
    let request: DisconnectRequest = genuine.attribute();
    for forged in [
        request.clone().set_local_id(12),
        request.clone().set_remote_qpn(Qpn::new(0x43)),
    ] {
        assert_eq!(
            run(&mut passive, NOW, Input::Message(wrap(0, forged))).1,
            []
        );
    }
    assert_eq!(
        run(&mut passive, NOW, message(&genuine)).1,
        [Action::Stop, Action::Ended(Error::Disconnected)]
    );
    let reply = disconnect_reply(&genuine);
    assert_eq!(
        run(&mut active, NOW, message(&reply)).1,
        [Action::Ended(Error::Closed)]
    );
}

#[test]
fn a_request_that_is_repeated_in_timewait_is_stale() {
    let (_, mut passive, request) = requested();
    accept(&mut passive);
    run(&mut passive, NOW, Input::Close(Error::Closed));
    let reject: ConnectReject = read(&run(&mut passive, NOW, message(&request)).0[0]).unwrap();
    assert_eq!(reject.reason(), RejectReason::STALE_CONNECTION);
}

#[test]
fn a_port_that_closes_stops_the_queue_pair_and_sends_nothing() {
    let (sent, told) = run(&mut established().0, NOW, Input::Abort(Error::Closed));
    assert_eq!(sent, []);
    assert_eq!(
        told,
        [Action::Stop, Action::Ended(Error::Closed), Action::Forget]
    );
}
