//! Shared receive queues.

use crate::rig::*;

/// A shared receive queue of the second node, and the one completion queue of its queue pairs.
struct Server<'a> {
    rig: &'a Rig,
    srq: Srq,
    cq: Cq,
}

impl<'a> Server<'a> {
    fn new(rig: &'a Rig, requests: usize) -> Self {
        let (srq, cq) = (
            rig.b.pd.create_srq(requests, 3).unwrap(),
            rig.b.hca.create_cq(2 * requests + 64).unwrap(),
        );
        Self { rig, srq, cq }
    }

    fn end(&self, transport: Transport) -> End {
        let qp =
            self.rig
                .b
                .pd
                .create_qp_with_srq(transport, sizes(), &self.cq, &self.cq, &self.srq);
        self.rig.b.end_of(qp.unwrap(), &self.cq)
    }

    /// A client on the first node, and its queue pair here.
    fn accept(&self) -> (End, End) {
        let (client, end) = (
            self.rig.a.end(Transport::Rc, sizes()),
            self.end(Transport::Rc),
        );
        self.rig.join(
            &client.qp,
            &end.qp,
            &QpAttributes::new().rnr_retry(RnrRetry::Forever),
        );
        (client, end)
    }

    fn offer(&self, count: usize, len: usize) {
        self.srq
            .post_receives(&mut self.rig.b.buffers(count, len))
            .unwrap();
    }
}

#[apply(on_all_pairings)]
fn queue_pairs_draw_on_it_in_the_order_of_their_messages(rig: &Rig) {
    let server = Server::new(rig, 8);
    let connections = [(); 3].map(|()| server.accept());
    server.offer(6, 3000);
    for (id, index) in (0..).zip([2, 0, 0, 1, 2, 1]) {
        let (client, end) = &connections[index];
        client.succeed(client.send(&pattern(2000 + index)));
        let received = end.wait();
        assert_eq!((received.id(), received.qpn()), (id, end.qp.qpn()));
        assert_eq!(*received.into_buffer(), pattern(2000 + index));
    }
}

#[apply(on_all_pairings)]
fn requests_that_complete_out_of_order_free_their_slots_lap_after_lap(rig: &Rig) {
    let server = Server::new(rig, 4);
    let ((slow, end), (quick, _end)) = (server.accept(), server.accept());
    let capacity = server.srq.capacity();
    server.offer(capacity, 3000);
    assert_eq!(
        server.srq.post_receive(end.buffer(8)).unwrap_err().error,
        Error::QueueFull
    );

    let (qpn, cut) = (end.qp.qpn(), Psn::new(1));
    rig.lose(1, move |packet| {
        packet.bth.destination == qpn && packet.bth.psn == cut
    });
    slow.post(slow.send(&pattern(2000)));
    end.assert_idle();
    for round in 0..5 * capacity {
        quick.succeed(quick.send(&[round as u8; 9]));
        let buffer = end.take();
        assert_eq!((buffer.id() != 0, &*buffer), (true, &[round as u8; 9][..]));
        server.srq.post_receive(buffer).unwrap();
    }
    let late = end.take();
    assert_eq!((late.id(), &*late), (0, &pattern(2000)[..]));
}

#[apply(on_all_pairings)]
fn batches_around_256_all_complete(rig: &Rig) {
    let server = Server::new(rig, 300);
    let (client, end) = server.accept();
    for count in [255, 256, 257] {
        server.offer(count, 8);
        (0..count).for_each(|_| drop(client.succeed(client.send(&[]))));
        assert_eq!(
            outcomes(&end.wait_for(count)),
            all(0..count as u64, Status::Success)
        );
    }
}

#[apply(on_all_pairings)]
fn an_empty_queue_makes_the_sender_wait_and_a_chain_takes_its_message(rig: &Rig) {
    let server = Server::new(rig, 4);
    let (client, end) = server.accept();
    client.post(client.send(b"scattered"));
    client.assert_idle();
    server
        .srq
        .post_receive(end.buffer(4).chain(end.buffer(0)).chain(end.buffer(9)))
        .unwrap();
    assert!(
        end.take()
            .links()
            .map(|link| &**link)
            .eq([&b"scat"[..], b"", b"tered"])
    );
    assert_eq!(client.wait().status(), Status::Success);
}

#[apply(on_all_pairings)]
fn the_limit_raises_one_event_when_fewer_are_left_and_can_be_armed_again(rig: &Rig) {
    let (server, events) = (Server::new(rig, 8), Events::new());
    let (client, _end) = server.accept();
    server.srq.set_event_handler(events.handler());
    server.offer(8, 8);
    let consume = |count| {
        (0..count).for_each(|_| drop(client.succeed(client.send(&[]))));
        client.settle();
        events.take()
    };
    server.srq.arm_limit(6).unwrap();
    assert_eq!(
        [2, 1, 1].map(consume),
        [vec![], vec![SrqEvent::LimitReached], vec![]]
    );
    server.srq.arm_limit(4).unwrap();
    assert_eq!(consume(1), [SrqEvent::LimitReached]);
    server
        .srq
        .arm_limit(3)
        .and(server.srq.arm_limit(0))
        .unwrap();
    assert_eq!(consume(3), []);
}

#[apply(on_all_pairings)]
fn a_failed_pair_takes_only_its_own_request_and_reaches_its_last_wqe(rig: &Rig) {
    let server = Server::new(rig, 4);
    let ((rude, failed), (polite, end)) = (server.accept(), server.accept());
    server.offer(3, 4);
    assert_eq!(
        rude.run(rude.send(b"too long")).status(),
        Status::RemoteInvalidRequest
    );
    assert_eq!(outcomes(&failed.wait_for(1)), [(0, Status::LocalLength)]);
    assert_eq!(failed.events(), [QpEvent::LastWqeReached]);
    polite.succeed(polite.send(b"fits"));
    assert_eq!(outcomes(&end.wait_for(1)), [(1, Status::Success)]);
}

#[apply(on_all_pairings)]
fn a_flush_returns_every_send_once_and_leaves_the_shared_requests(rig: &Rig) {
    let server = Server::new(rig, 4);
    let (_client, end) = server.accept();
    server.offer(3, 8);
    let mut sends = end.buffers(7, 8).into_iter().map(SendRequest::send);
    for count in [3, 1, 3] {
        end.qp
            .post_sends(&mut sends.by_ref().take(count).collect())
            .unwrap();
    }
    end.qp.flush().unwrap();
    assert_eq!(outcomes(&end.wait_for(7)), all(0..7, Status::Flushed));
    assert_eq!(end.qp.destroy().unwrap().len(), 0);
    let mut left = outcomes(&server.srq.destroy().unwrap());
    left.sort_by_key(|(id, _)| *id);
    assert_eq!(left, all(0..3, Status::Flushed));
}

#[apply(on_all_pairings)]
fn a_destroyed_pair_returns_the_requests_that_it_took_and_frees_their_slots(rig: &Rig) {
    let server = Server::new(rig, 4);
    let (client, end) = server.accept();
    server.offer(server.srq.capacity(), 3000);
    client.succeed(client.send(b"whole, and not polled"));
    rig.lose(usize::MAX, |packet| packet.bth.psn.get() > 1);
    client.post(client.send(&[1; 3000]));
    client.settle();
    assert_eq!(
        outcomes(&end.qp.destroy().unwrap()),
        all(0..2, Status::Flushed)
    );
    assert!(server.cq.poll_one().unwrap().is_none());
    server.offer(2, 8);
}

#[apply(on_all_pairings)]
fn it_outlives_its_pairs_which_take_no_receives_of_their_own(rig: &Rig) {
    let server = Server::new(rig, 4);
    let (_client, end) = server.accept();
    assert!(matches!(
        end.qp.post_receive(end.buffer(8)).unwrap_err().error,
        Error::InvalidArgument(_)
    ));
    let foreign = end.in_new_domain().buffer(8);
    assert_eq!(
        server.srq.post_receive(foreign).unwrap_err().error,
        Error::WrongDomain
    );
    assert!(matches!(
        server.srq.destroy().unwrap_err().error,
        Error::InUse(_)
    ));
    let too_many = end.hca.info().max_srq_requests + 1;
    assert!(matches!(
        end.pd.create_srq(too_many, 1),
        Err(Error::OverLimit { .. })
    ));
}

#[apply(on_all_pairings)]
fn its_requests_are_checked_against_its_own_domain(rig: &Rig) {
    let (server, other) = (Server::new(rig, 4), rig.b.in_new_domain());
    let qp =
        other
            .pd
            .create_qp_with_srq(Transport::Rc, sizes(), &server.cq, &server.cq, &server.srq);
    let (client, end) = (
        rig.a.end(Transport::Rc, sizes()),
        other.end_of(qp.unwrap(), &server.cq),
    );
    rig.join(&client.qp, &end.qp, &QpAttributes::new());
    server.offer(1, 8);
    client.succeed(client.send(b"shared"));
    assert_eq!(*end.take(), *b"shared");
}

#[apply(between_hermons)]
fn datagrams_can_share_it_with_connections(rig: &Rig) {
    let server = Server::new(rig, 4);
    let ((client, _end), sender, receiver) =
        (server.accept(), rig.a.ud(), server.end(Transport::Ud));
    receiver
        .qp
        .initialize(&QpAttributes::new().qkey(QKEY))
        .unwrap();
    server.offer(2, 48);
    sender.succeed(sender.datagram(b"datagram", &receiver));
    assert_eq!(receiver.take()[40..], *b"datagram");
    client.succeed(client.send(b"message"));
    assert_eq!(*receiver.take(), *b"message");
}
