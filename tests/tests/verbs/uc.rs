//! Unreliable connections.

use crate::rig::*;

fn uc(rig: &Rig) -> (End, End) {
    rig.connect(Transport::Uc, sizes(), &QpAttributes::new())
}

#[apply(on_all_pairings)]
fn sends_and_writes_arrive_and_are_never_acknowledged(rig: &Rig) {
    let (a, b) = uc(rig);
    let (target, wire) = (b.expose(&[0; 5000], Access::REMOTE_WRITE), rig.watch());
    for len in [0, 1, 1024, 5000] {
        b.offer_many(3, 5000);
        a.succeed(a.send(&pattern(len)));
        a.succeed(SendRequest::send_with_immediate(
            a.holding(&pattern(len)),
            1,
        ));
        a.succeed(a.write(&vec![9; len], target.remote()));
        a.succeed(SendRequest::write_with_immediate(
            a.holding(&pattern(len)),
            target.remote(),
            2,
        ));
        let received = b.wait_for(3);
        let summary = received
            .iter()
            .map(|done| (done.opcode(), done.immediate()));
        assert!(summary.eq([
            (Opcode::Receive, None),
            (Opcode::ReceiveWithImmediate, Some(1)),
            (Opcode::ReceiveWriteWithImmediate, Some(2))
        ]));
        assert!(
            received
                .into_iter()
                .take(2)
                .all(|done| *done.into_buffer() == pattern(len))
        );
        assert_eq!(contents(&target)[..len], pattern(len));
    }
    assert_eq!(wire.sent_by(&b), []);
}

#[apply(on_all_pairings)]
fn a_message_that_loses_any_packet_is_lost_and_its_receive_takes_the_next(rig: &Rig) {
    for lost in 0..3 {
        let (a, b) = uc(rig);
        b.offer_many(2, 3000);
        rig.lose(1, move |packet| packet.bth.psn.get() == lost);
        a.succeed(a.send(&[1; 3000]));
        a.succeed(a.send(&pattern(1500)));
        let received = b.wait_for(1).remove(0);
        assert_eq!(
            (received.id(), &*received.into_buffer()),
            (0, &pattern(1500)[..])
        );
    }
}

#[apply(on_all_pairings)]
fn what_the_responder_cannot_take_is_dropped_and_harms_neither_end(rig: &Rig) {
    let (a, b) = uc(rig);
    let read_only = b.expose(&[0; 8], Access::REMOTE_READ);
    a.succeed(a.send(b"no receive"));
    a.succeed(a.write(&[1; 8], read_only.remote()));
    b.assert_idle();
    b.offer(4);
    a.succeed(a.send(b"too long"));
    a.succeed(a.send(b"fits"));
    assert_eq!(
        (&*b.take(), contents(&read_only)),
        (&b"fits"[..], vec![0; 8])
    );
    assert_eq!((b.events(), b.state()), (vec![], QpState::Rts));
}

#[apply(on_all_pairings)]
fn reads_and_atomics_are_refused(rig: &Rig) {
    let (a, _b) = uc(rig);
    let remote = RemoteAddress::default();
    for request in [
        a.read(8, remote),
        SendRequest::fetch_add(a.buffer(8), remote, 1),
        SendRequest::compare_swap(a.buffer(8), remote, 0, 1),
    ] {
        assert!(matches!(
            a.refusal(request),
            Error::WrongTransport {
                transport: Transport::Uc,
                ..
            }
        ));
    }
}

#[apply(on_all_pairings)]
fn a_window_can_be_bound_and_written_through(rig: &Rig) {
    let (a, b) = uc(rig);
    let (lease, bind) =
        a.pd.create_window()
            .unwrap()
            .lend(a.buffer(4), Access::REMOTE_WRITE)
            .unwrap();
    a.succeed(bind);
    b.succeed(b.write(b"lent", lease.remote()));
    a.assert_idle();
    assert_eq!(*lease.revoke().unwrap(), *b"lent");
}
