//! Selective signalling, full queues, and rings and counters that wrap.

use ibtl_sim::Chip;

use crate::rig::*;

fn writes(end: &End, count: usize, to: &RemoteRegion) -> impl Iterator<Item = SendRequest> + use<> {
    let remote = to.remote();
    end.buffers(count, 8)
        .into_iter()
        .map(move |buffer| SendRequest::write(buffer, remote))
}

#[apply(on_all_pairings)]
fn unsignalled_requests_come_back_with_the_next_signalled_one(rig: &Rig) {
    let (a, b) = rig.rc();
    let target = b.expose(&[1; 8], Access::REMOTE_WRITE);
    let mut requests = writes(&a, 4, &target);
    requests
        .by_ref()
        .take(3)
        .for_each(|request| a.post(request.unsignalled()));
    a.assert_idle();
    assert_eq!(contents(&target), [0; 8]);
    a.post(requests.next().unwrap());
    let done = a.wait_for(4);
    assert_eq!(outcomes(&done), all(0..4, Status::Success));
    assert!(
        done.iter()
            .map(Completion::was_unsignalled)
            .eq([true, true, true, false])
    );
}

#[apply(on_all_pairings)]
fn unsignalled_requests_alone_cannot_wedge_the_queue(rig: &Rig) {
    let (a, b) = rig.rc();
    let (depth, target) = (a.qp.sizes().sends, b.expose(&[0; 8], Access::REMOTE_WRITE));
    for _lap in 0..5 {
        let mut batch = writes(&a, depth + 2, &target)
            .map(SendRequest::unsignalled)
            .collect();
        assert_eq!(a.qp.post_sends(&mut batch), Err(Error::QueueFull));
        assert!(
            batch
                .into_iter()
                .map(|left| left.into_buffer().id() as usize)
                .eq(depth..depth + 2)
        );
        assert_eq!(
            outcomes(&a.wait_for(depth)),
            all(0..depth as u64, Status::Success)
        );
    }
}

#[apply(on_all_pairings)]
fn a_slot_is_free_once_its_completion_is_polled_and_not_before(rig: &Rig) {
    let (a, b) = rig.rc();
    let (depth, target) = (a.qp.sizes().sends, b.expose(&[0; 8], Access::REMOTE_WRITE));
    writes(&a, depth, &target).for_each(|request| a.post(request));
    a.settle();
    let refused =
        a.qp.post_send(a.write(b"kept", target.remote()))
            .unwrap_err();
    assert_eq!(refused.error, Error::QueueFull);
    a.take();
    a.post(refused.value);
    assert_eq!(*a.wait_for(depth).pop().unwrap().into_buffer(), *b"kept");
}

#[apply(on_all_pairings)]
fn a_full_receive_queue_refuses_the_rest_of_a_batch(rig: &Rig) {
    let (a, _b) = rig.rc();
    let depth = a.qp.sizes().receives;
    let mut buffers = a.buffers(depth + 3, 8);
    assert_eq!(a.qp.post_receives(&mut buffers), Err(Error::QueueFull));
    assert!(
        buffers
            .iter()
            .map(|buffer| buffer.id() as usize)
            .eq(depth..depth + 3)
    );
    assert_eq!(a.qp.counters().receives, depth as u64);
}

#[apply(on_all_pairings)]
fn queues_of_one_slot_go_round(rig: &Rig) {
    let (a, b) = rig.connect(Transport::Rc, QpSizes::new(1, 1), &QpAttributes::new());
    let (mut source, mut sink) = (a.buffer(1), b.buffer(1));
    for round in 0..200 {
        source[0] = round;
        b.qp.post_receive(sink).unwrap();
        source = a.succeed(SendRequest::send(source));
        sink = b.take();
        assert_eq!(*sink, [round]);
    }
}

#[apply(on_all_pairings)]
fn a_queue_pair_may_have_only_one_of_its_queues(rig: &Rig) {
    let (a, b) = (
        rig.a.end(Transport::Rc, QpSizes::new(4, 0)),
        rig.b.end(Transport::Rc, QpSizes::new(0, 4)),
    );
    rig.join(&a.qp, &b.qp, &QpAttributes::new());
    b.offer(3);
    a.succeed(a.send(b"one"));
    assert_eq!(*b.take(), *b"one");
}

/// Tavor's doorbells count to 256, and its receive doorbell writes that as 0.
#[apply(on_all_pairings)]
fn raw_batches_around_256_all_complete(rig: &Rig) {
    use ibtl_core::raw::{Operation, ReceiveRequest, SendRequest};
    let [(a, a_cq), (b, b_cq)] = [&rig.a, &rig.b].map(|node| {
        let cq = node.hca.create_raw_cq(1024).unwrap();
        (
            node.pd
                .create_raw_qp(Transport::Rc, QpSizes::new(1000, 1000), &cq, &cq, None)
                .unwrap(),
            cq,
        )
    });
    rig.join(&a, &b, &QpAttributes::new());
    for count in [255, 256, 257, 1000] {
        let receives: Vec<_> = (0..count)
            .map(|id| ReceiveRequest { id, segments: &[] })
            .collect();
        let send = |id| SendRequest::new(id, Operation::SendWithImmediate(id as u32), &[]);
        let sends: Vec<_> = (0..count).map(send).collect();
        // SAFETY: the requests name no memory.
        unsafe { b.post_receives(&receives).and(a.post_sends(&sends)) }.unwrap();
        for id in 0..count {
            let [sent, received] = [&a_cq, &b_cq].map(|cq| rig.a.block_on(cq.next()).unwrap());
            assert_eq!((sent.id(), sent.status()), (id, Status::Success));
            assert_eq!((received.id(), received.immediate()), (id, Some(id as u32)));
        }
    }
}

/// Sends numbered messages in full batches, and checks that each arrives in its own buffer.
fn stream(a: &End, b: &End, batch: usize, rounds: usize) {
    let (mut sources, mut sinks) = (a.buffers(batch, 4), b.buffers(batch, 4));
    for round in 0..rounds {
        let number = |buffer: &Buffer| ((round * batch) as u32 + buffer.id() as u32).to_be_bytes();
        b.qp.post_receives(&mut sinks).unwrap();
        let sends = sources.drain(..).map(|mut buffer| {
            let bytes = number(&buffer);
            buffer.copy_from_slice(&bytes);
            SendRequest::send(buffer)
        });
        a.qp.post_sends(&mut sends.collect()).unwrap();
        a.settle();
        sources.extend((0..batch).map(|_| a.take()));
        sinks.extend((0..batch).map(|_| b.take()));
        assert!(
            sinks.iter().all(|buffer| **buffer == number(buffer)),
            "round {round}"
        );
    }
}

#[apply(on_all_pairings)]
fn receives_posted_at_once_around_256_all_get_their_messages(rig: &Rig) {
    let (a, b) = rig.connect(
        Transport::Rc,
        QpSizes::new(1000, 1000),
        &QpAttributes::new(),
    );
    for count in [255, 256, 257, 1000] {
        stream(&a, &b, count, 1);
    }
}

/// The counters are one adapter's own, so the messages take the quickest way: UC, looped back.
fn stream_past(rig: &Rig, count: usize) {
    const BATCH: usize = 250;
    let [a, b] = [(); 2].map(|()| rig.a.end(Transport::Uc, QpSizes::new(BATCH, BATCH)));
    rig.join(&a.qp, &b.qp, &QpAttributes::new());
    let rounds = count / BATCH + 2;
    stream(&a, &b, BATCH, rounds);
    let totals = [a.qp.counters().sends, b.cq.counters().completions];
    assert_eq!(totals, [(rounds * BATCH) as u64; 2]);
}

#[apply(on_all_pairings)]
fn traffic_goes_on_as_the_16_bit_counters_wrap(rig: &Rig) {
    stream_past(rig, 1 << 16);
}

/// One message at a time takes a shared receive queue, the arming of a CQ and the event queue along.
fn notify_past(chip: Chip, count: u32) {
    let rig = Rig::new(chip, chip);
    let node = &rig.a;
    let (srq, cq) = (node.pd.create_srq(3, 1), node.hca.create_cq(4));
    let (srq, cq, sizes) = (srq.unwrap(), cq.unwrap(), QpSizes::new(1, 1));
    let qp = (node.pd).create_qp_with_srq(Transport::Rc, sizes, &cq, &cq, &srq);
    let (a, b) = (
        node.end(Transport::Rc, sizes),
        node.end_of(qp.unwrap(), &cq),
    );
    rig.join(&a.qp, &b.qp, &QpAttributes::new());
    let calls = Events::new();
    let call = calls.handler();
    cq.set_completion_handler(move || call(()));
    let (mut source, mut sink) = (a.buffer(4), b.buffer(4));
    for number in 0..count + 8 {
        srq.post_receive(sink).unwrap();
        cq.arm(Notify::Any).unwrap();
        source.copy_from_slice(&number.to_be_bytes());
        a.post(SendRequest::send(source));
        a.settle();
        assert_eq!(calls.take().len(), 1, "message {number}");
        (source, sink) = (a.take(), b.take());
        assert_eq!(*sink, number.to_be_bytes());
    }
}

#[test]
fn shared_receives_and_events_go_on_as_the_16_bit_counters_wrap() {
    for &chip in Chip::ONE_PER_DRIVER {
        notify_past(chip, 1 << 16);
    }
}

/// Unoptimised, this would take hours.
#[cfg(not(debug_assertions))]
#[test]
#[ignore = "needs minutes"]
fn traffic_goes_on_as_the_24_bit_counters_wrap() {
    for &chip in Chip::ONE_PER_DRIVER {
        stream_past(&Rig::new(chip, chip), 1 << 24);
        notify_past(chip, 1 << 24);
    }
}

#[apply(on_all_pairings)]
fn many_queue_pairs_share_one_completion_queue_and_each_keeps_its_order(rig: &Rig) {
    let cq = rig.b.hca.create_cq(256).unwrap();
    let connect = |_| {
        let a = rig.a.end(Transport::Rc, sizes());
        let b = rig.b.end_of(
            rig.b
                .pd
                .create_qp(Transport::Rc, sizes(), &cq, &cq)
                .unwrap(),
            &cq,
        );
        rig.join(&a.qp, &b.qp, &QpAttributes::new());
        b.offer_many(5, 3000);
        (a, b)
    };
    let connections: Vec<_> = (0..20).map(connect).collect();
    for (a, _) in &connections {
        a.qp.post_sends(
            &mut a
                .buffers(5, 3000)
                .into_iter()
                .map(SendRequest::send)
                .collect(),
        )
        .unwrap();
    }
    let done = connections[0].1.wait_for(100);
    for (_, b) in &connections {
        let own = done
            .iter()
            .filter(|done| done.qpn() == b.qp.qpn() && done.is_success());
        assert!(own.map(Completion::id).eq(0..5));
    }
}
