//! Our client with our server: every form that a call can take.

use std::sync::{Mutex, mpsc};

use ibtl_sim::{Chip, Faults};
use rpcib::xdr::BulkHere;
use rpcib::*;

use crate::rig::*;

const MIB: usize = 1 << 20;

#[test]
fn bulk_data_of_every_remainder_moves_both_ways_on_all_pairings() {
    for chips in CHIPS.map(|near| CHIPS.map(|far| [near, far])).concat() {
        let rig = Rig::new(chips);
        let client = rig.client();
        for len in (0..=5).chain(4093..=4099).chain([70_001, MIB]) {
            rig.run(rig.reverse(&client, len, len as u32)).unwrap();
        }
        assert_eq!(rig.served(), 1);
    }
}

#[test]
fn messages_on_each_side_of_the_inline_size_arrive() {
    for (chips, far_size) in ACROSS.into_iter().zip([1024, 4096]) {
        let rig = Rig::with(
            chips,
            &Limits::default(),
            &limits(|it| it.inline_size = far_size),
        );
        let client = rig.client();
        for len in (far_size - 520..far_size).step_by(4).chain([0, 1, 100_001]) {
            rig.run(echo(&client, &pattern(len))).unwrap();
        }
    }
}

#[test]
fn one_call_can_have_all_four_chunks() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let programs = Programs::new().with(PROGRAM, 1, |request, results| {
            let (long, data, last): (&[u8], &[u8], u32) = request.arguments().get()?;
            results.put(long);
            results
                .bulk_with(data.len(), |it| it.copy_from_slice(data))?
                .put(last);
            Ok(())
        });
        let _server = rig.far.listen(1, programs).unwrap();
        let (mut source, mut sink) = (rig.bulk(b"hello"), rig.bulk(b"........"));
        let (client, value) = (
            rig.near.client(rig.peer().port(1)),
            (pattern(9001), BulkHere, 7u32),
        );
        let call = client
            .prepare(ECHO)
            .sending(&mut source)
            .receiving(&mut sink);
        assert!(rig.run(call.max_results(10_000).call(&value)) == Ok(value));
        assert_eq!(&sink[..], b"hello");
    }
}

#[test]
fn a_handler_keeps_and_gives_buffers_with_no_copy() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let (kept, (home, returned)) = (Mutex::new(None), mpsc::channel());
        let programs = Programs::new().with(PROGRAM, 1, move |request, results| {
            let mut kept = kept.lock().unwrap();
            let address = if request.procedure() == READ {
                let (home, buffer): (_, ibtl_core::Buffer) = (home.clone(), kept.take().unwrap());
                let address = buffer.as_ptr().addr();
                results.bulk(Bulk::returning(buffer.with_id(77), move |it| {
                    home.send(it).unwrap()
                }));
                address
            } else {
                let address = request.arguments().bulk()?.as_ptr().addr();
                *kept = request.take_bulk().and_then(Bulk::into_buffer);
                address
            };
            results.put(address as u64);
            Ok(())
        });
        let _server = rig.far.listen(1, programs).unwrap();
        let client = rig.near.client(rig.peer().port(1));

        // The kernel's own memory, which starts anywhere in a page and has no room for padding.
        let memory = rig.node(0).hca().adopt(pattern(9001)).unwrap();
        let mut data = Bulk::from(
            rig.near
                .pd(rig.node(0).hca())
                .unwrap()
                .register(memory)
                .unwrap()
                .take(9001)
                .unwrap(),
        );
        let ours = data.as_ptr();
        let fetched: u64 = rig
            .run(client.prepare(ECHO).sending(&mut data).call(&BulkHere))
            .unwrap();
        data.fill(0);
        let given = rig.run(client.prepare(READ).receiving(&mut data).call(&()));
        assert_eq!((given, data.as_ptr()), (Ok((BulkHere, fetched)), ours));
        assert!(data[..] == pattern(9001));
        rig.testbed.run_until_idle();
        assert_eq!(returned.try_recv().unwrap().id(), 77);
    }
}

#[test]
fn a_buffer_too_long_for_a_fast_key_gets_a_region() {
    let large = limits(|it| (it.max_message, it.server_memory) = (3 * MIB, 12 * MIB));
    let rig = Rig::with([Chip::Hermon; 2], &large, &large);
    rig.run(rig.reverse(&rig.client(), 2 * MIB + 1, 1)).unwrap();
}

#[test]
fn refusals_name_their_cause_and_leave_the_connection_open() {
    let rig = Rig::new(ACROSS[0]);
    let client = rig.client();
    let fault = |procedure| rig.run(client.call::<()>(procedure, &())).unwrap_err();
    assert_eq!(
        fault(Procedure::new(1, 1, 0)),
        Fault::ProgramUnavailable.into()
    );
    assert_eq!(
        fault(Procedure::new(PROGRAM, 2, 0)),
        Fault::ProgramMismatch { low: 1, high: 1 }.into()
    );
    assert_eq!(
        fault(Procedure::new(PROGRAM, 1, 99)),
        Fault::ProcedureUnavailable.into()
    );
    assert_eq!(fault(ECHO), Fault::GarbageArguments.into());
    assert_eq!(fault(WHO), Fault::TOO_WEAK.into());

    assert_eq!(
        rig.run(client.call::<()>(LIST, &5000u32)),
        Err(Error::Chunks)
    );
    assert_eq!(
        rig.run(client.prepare(LIST).max_results(5000).call::<()>(&6000u32)),
        Err(Error::Chunks)
    );
    let mut sink = rig.bulk(b"12345678");
    assert_eq!(
        rig.run(client.prepare(READ).receiving(&mut sink).call::<()>(&9u32)),
        Err(Error::Chunks)
    );
    assert_eq!(&sink[..], b"12345678");
    assert_eq!(
        rig.run(rig.reverse(&client, Limits::default().max_message + 1, 0)),
        Err(Error::Chunks)
    );
    let unplaced = rig.run(client.prepare(ECHO).sending(&mut sink).call::<()>(&()));
    assert!(matches!(unplaced, Err(Error::InvalidArgument(_))));
    assert_eq!(
        rig.run(client.call::<u32>(NULL, &())),
        Err(xdr::Error::Truncated.into())
    );
    assert_eq!(rig.node(0).cm().connection_count(), 1);
}

#[test]
fn a_handler_sees_the_credentials_and_the_address() {
    let rig = Rig::new(ACROSS[1]);
    let resolver = ibmf::StaticResolver::from_iter([([10, 0, 0, 2].into(), rig.node(1).gid(1))]);
    let resolve = |host| {
        rig.run(Peer::resolve(
            &resolver,
            ([10, 0, 0, 1], 700).into(),
            [10, 0, 0, host].into(),
        ))
    };
    assert!(resolve(3).is_err());
    let user = AuthSys::new(b"host", 1000, 100, &[4, 27]).unwrap();
    let client = rig.near.client(resolve(2).unwrap()).with_auth(user);
    assert_eq!(
        rig.run(client.call(WHO, &())),
        Ok((1000u32, vec![4u32, 27], 700u32))
    );
}

#[test]
fn a_connection_stays_in_its_resolvers_partition() {
    struct Partitioned(ibmf::StaticResolver, u16);

    impl ibmf::Resolver for Partitioned {
        fn resolve(&self, address: std::net::IpAddr) -> ibmf::Resolution<'_> {
            self.0.resolve(address)
        }

        fn partition(&self) -> Option<ibtl_core::PKey> {
            Some(ibtl_core::PKey::new(self.1))
        }
    }

    let (rig, server) = (Rig::new(ACROSS[0]), [10, 0, 0, 2].into());
    let no_path = Error::Connect(ibmf::Error::NoRecords.into());
    // The testbed has only the default partition, and its connection must not be shared.
    for (pkey, expected) in [(0x7fff, Ok(())), (0x8001, Err(no_path))] {
        let table = FromIterator::from_iter([(server, rig.node(1).gid(1))]);
        let source = ([10, 0, 0, 1], 700).into();
        let peer = rig.run(Peer::resolve(&Partitioned(table, pkey), source, server));
        assert_eq!(
            rig.run(echo(&rig.near.client(peer.unwrap()), b"x")),
            expected
        );
    }
}

#[test]
fn calls_with_chunks_survive_loss() {
    for chips in ACROSS {
        let rig = Rig::new(chips);
        let client = rig.client();
        rig.testbed
            .fabric()
            .set_faults(Faults::default().loss(0.05));
        let outcomes = rig.run(all(
            (0..60).map(|tag| rig.reverse(&client, 9000 + tag as usize, tag))
        ));
        outcomes.into_iter().for_each(Result::unwrap);
        assert!(rig.testbed.fabric().counters().retransmissions > 0);
    }
}

#[test]
fn threads_share_a_connection() {
    let rig = Rig::new([Chip::Hermon; 2]);
    let client = rig.client();
    rig.testbed.threaded(|| {
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (rig, client) = (&rig, &client);
                scope.spawn(move || {
                    (0..20).for_each(|tag| rig.run(rig.reverse(client, 100 + thread, tag)).unwrap())
                });
            }
        });
    });
    assert_eq!(rig.served(), 1);
}

#[test]
fn a_call_can_move_between_threads_and_suits_a_small_stack() {
    fn size(future: impl Future + Send) -> usize {
        size_of_val(&future)
    }
    let rig = Rig::new(ACROSS[0]);
    assert!(size(rig.client().call::<u32>(ECHO, &7u32)) <= 2048);
}

#[test]
fn limits_that_cannot_work_are_refused() {
    let rig = Rig::new(ACROSS[0]);
    let changes: [fn(&mut Limits); 6] = [
        |it| it.inline_size = 1500,
        |it| it.client.credits = 7,
        |it| it.server.connections = 0,
        |it| it.credits_per_connection = 0,
        |it| it.max_message = 4 * MIB,
        |it| it.stall_timeout = std::time::Duration::ZERO,
    ];
    for change in changes {
        let outcome = Transport::new(rig.node(0).cm(), &limits(change));
        assert!(
            matches!(outcome, Err(Error::InvalidArgument(_))),
            "{outcome:?}"
        );
    }
}
