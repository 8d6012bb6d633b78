//! Adapters that come and go, under clients and servers that stay.

use std::time::Duration;

use futures_lite::future::{or, zip};
use hermon_driver::Hermon;
use ibtl_core::Hca;
use ibtl_sim::{CardFault, Chip, Testbed};
use rpcib::xdr::BulkHere;
use rpcib::*;
use tavor_driver::Tavor;

use crate::rig::*;

/// An adapter detaches only once its ended connections have waited so long.
const TIMEWAIT: Duration = Duration::from_secs(30);

/// Node 0 is an ordinary peer. The cards of nodes 1 and 2 belong to one kernel, which has attached
/// neither yet.
struct Machine {
    _servers: [Server; 2],
    rpc: Transport,
    peer: Transport,
    testbed: Testbed,
}

impl Machine {
    fn new() -> Self {
        let testbed = Testbed::new([Chip::Hermon, Chip::Hermon, Chip::Tavor]).unwrap();
        (1..3).for_each(|node| testbed.node(node).detach().unwrap());
        let limits = Limits::default();
        let peer = Transport::new(testbed.node(0).cm(), &limits).unwrap();
        let rpc = Transport::on_every_adapter(testbed.node(1).framework(), &limits).unwrap();
        let _servers = [&peer, &rpc].map(|it| it.listen(PORT, programs()).unwrap());
        Self {
            _servers,
            rpc,
            peer,
            testbed,
        }
    }

    fn attach(&self, card: usize) -> Hca {
        let (host, profile) = (self.testbed.node(card).host().clone(), Default::default());
        let adapter = match host.chip() {
            Chip::Hermon => Hermon::attach(host, &profile),
            _ => Tavor::attach(host, &profile),
        };
        let hca = self
            .testbed
            .node(1)
            .framework()
            .attach(adapter.unwrap())
            .unwrap();
        let (host, target) = (self.testbed.node(card).host(), hca.clone());
        host.set_interrupt_handler(move || _ = target.interrupt());
        hca.enable_interrupts().unwrap();
        self.testbed.sweep().unwrap();
        hca
    }

    fn client(&self) -> Client {
        self.rpc.client(Peer::new(self.testbed.node(0).gid(1)))
    }

    /// A client of the peer that calls the kernel at `hca`, on a connection of its own.
    fn visitor(&self, hca: &Hca, source: u16) -> Client {
        let peer = Peer::new(hca.gids(1).unwrap()[0]);
        self.peer
            .client(peer.addresses(([0; 4], source).into(), [0; 4].into()))
    }

    /// Fails the completion queue of `client` on the card of node 1, and its first renewal.
    fn spend(&self, client: &Client, hca: &Hca) {
        let qpn = queue_pair_at(&self.testbed, client, hca.query_port(1).unwrap().lid);
        let card = self.testbed.node(1);
        card.host().fail_allocation_after(0);
        card.inject(CardFault::FailedCompletionQueue { port: 1, qpn });
        self.testbed.run_until_idle();
    }

    /// Has the server turn `data` round, into `sink`.
    fn reverse(&self, client: &Client, data: &mut Bulk, sink: &mut Bulk) -> Result<(), Error> {
        let call = client.prepare(REVERSE).sending(data).receiving(sink);
        let _: (u32, BulkHere, u32) = self.testbed.block_on(call.call(&(1u32, BulkHere, 2u32)))?;
        assert!(sink.iter().eq(data.iter().rev()));
        Ok(())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for hca in self.testbed.node(1).framework().adapters() {
            hca.detach().unwrap();
        }
    }
}

#[test]
fn a_server_a_client_and_their_bulk_data_outlive_a_detach_and_a_failure() {
    for card in [1, 2] {
        let machine = Machine::new();
        let (client, testbed) = (machine.client(), &machine.testbed);
        let mut kept = None;
        for round in 0..3 {
            assert_eq!(testbed.block_on(echo(&client, b"x")), Err(Error::NoAdapter));
            let hca = machine.attach(card);
            let [data, sink] = kept.get_or_insert_with(|| {
                let mut buffers = [0; 2].map(|_| machine.rpc.bulk(5001).unwrap());
                buffers[0].copy_from_slice(&pattern(5001));
                buffers
            });
            sink.fill(0);
            machine.reverse(&client, data, sink).unwrap();
            assert!(data[..] == pattern(5001));
            let visitor = machine.visitor(&hca, round);
            testbed.block_on(echo(&visitor, &pattern(9000))).unwrap();
            if round == 1 {
                testbed.node(card).inject(CardFault::Catastrophe);
                testbed.run_for(Duration::from_secs(2));
                assert!(machine.rpc.managers().is_empty());
            }
            hca.detach().unwrap();
        }
    }
}

#[test]
fn a_second_adapter_serves_at_once_and_carries_the_calls_that_the_first_cannot() {
    let machine = Machine::new();
    let (client, testbed) = (machine.client(), &machine.testbed);
    let adapters = [1, 2].map(|card| machine.attach(card));
    for hca in &adapters {
        testbed
            .block_on(echo(&machine.visitor(hca, 1), b"x"))
            .unwrap();
    }
    let own = |hca| Bulk::from(machine.rpc.pd(hca).unwrap().buffer(64).unwrap());
    let [mut first, mut second] = adapters.each_ref().map(own);
    let mut sink = machine.rpc.bulk(64).unwrap();
    machine.reverse(&client, &mut first, &mut sink).unwrap();

    testbed.node(1).set_link(1, false);
    assert!(
        testbed
            .block_on(echo(&client, b"x"))
            .unwrap_err()
            .is_connection_lost()
    );
    testbed.run_until_idle();
    machine.reverse(&client, &mut second, &mut sink).unwrap();
    // The doomed connection from the first draws no other call.
    let tied = client.prepare(READ).receiving(&mut first);
    let (refusal, other) = testbed.block_on(zip(tied.call::<()>(&()), echo(&client, b"x")));
    assert!(matches!(refusal, Err(Error::Connect(_))), "{refusal:?}");
    assert_eq!((other, first.len()), (Ok(()), 64));
}

#[test]
fn a_kernels_own_buffer_chooses_its_adapter_whichever_has_a_connection() {
    let machine = Machine::new();
    let client = machine.client();
    let own = |hca| Bulk::from(machine.rpc.pd(&hca).unwrap().buffer(64).unwrap());
    let [mut first, mut second] = [1, 2].map(|card| own(machine.attach(card)));
    let mut cached = machine.rpc.bulk(64).unwrap();
    machine.reverse(&client, &mut second, &mut cached).unwrap();
    machine.reverse(&client, &mut cached, &mut first).unwrap();
    machine.reverse(&client, &mut cached, &mut second).unwrap();
    let refusal = machine.reverse(&client, &mut first, &mut second);
    assert_eq!(
        (refusal, first.len(), second.len()),
        (Err(ibtl_core::Error::WrongAdapter.into()), 64, 64)
    );
}

#[test]
fn a_second_adapter_carries_calls_while_the_first_waits_for_a_new_completion_queue() {
    let machine = Machine::new();
    let (client, testbed) = (machine.client(), &machine.testbed);
    let [first, _] = [1, 2].map(|card| machine.attach(card));
    let mut own = Bulk::from(machine.rpc.pd(&first).unwrap().buffer(64).unwrap());
    let mut sink = machine.rpc.bulk(64).unwrap();
    machine.spend(&client, &first);
    let hasty = client.prepare(NULL).timeout(Duration::from_millis(500));
    let outcome = testbed.block_on(hasty.call::<()>(&()));
    let waiting_outcome = machine.reverse(&client, &mut own, &mut sink);
    testbed.run_for(TIMEWAIT);
    assert_eq!([outcome, waiting_outcome], [Ok(()), Ok(())]);
}

#[test]
fn a_call_that_waits_for_one_adapter_takes_another_that_gains_a_path() {
    let machine = Machine::new();
    let (client, testbed) = (machine.client(), &machine.testbed);
    let [first, _] = [1, 2].map(|card| machine.attach(card));
    testbed.node(2).set_link(1, false);
    machine.spend(&client, &first);
    let renewals_fail = async {
        loop {
            testbed.node(1).host().fail_allocation_after(0);
            first.framework().sleep(Duration::from_millis(300)).await;
            testbed.node(2).set_link(1, true);
        }
    };
    let call = client.prepare(NULL).timeout(Duration::from_secs(5));
    let outcome = testbed.block_on(or(call.call::<()>(&()), renewals_fail));
    testbed.run_for(TIMEWAIT);
    assert_eq!(outcome, Ok(()));
}

#[test]
fn an_adapter_is_taken_once_and_only_in_its_own_framework() {
    let rig = Rig::new(ACROSS[0]);
    for node in [0, 1] {
        let refusal = rig.near.add(rig.node(node).cm());
        assert!(
            matches!(refusal, Err(Error::InvalidArgument(_))),
            "{refusal:?}"
        );
    }
    // The testbed has opened these ports.
    assert!(Transport::on_every_adapter(rig.node(0).framework(), &Limits::default()).is_err());
}

#[test]
fn a_result_in_another_domain_is_copied() {
    let rig = Rig::new(ACROSS[0]);
    let stranger = rig.node(1).hca().create_pd().unwrap();
    let programs = Programs::new().with(PROGRAM, 1, move |_, results| {
        let mut buffer = stranger.buffer(5).unwrap();
        buffer.copy_from_slice(b"hello");
        results.bulk(buffer.into());
        Ok(())
    });
    let _server = rig.far.listen(1, programs).unwrap();
    let (client, mut sink) = (rig.near.client(rig.peer().port(1)), rig.bulk(&[0; 9]));
    let BulkHere = rig
        .run(client.prepare(READ).receiving(&mut sink).call(&()))
        .unwrap();
    assert_eq!(&sink[..], b"hello");
}
