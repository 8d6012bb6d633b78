//! Many clients at once.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ibtl_sim::Chip;
use ibtl_wire::packet::Packet;
use rpcib::*;

use crate::rig::*;

const CLIENTS: usize = 256;
const IN_FLIGHT: usize = 32;
const CUTS: usize = 16;
const SEND_ONLY: u8 = 4;
const AMPLE: PoolSize = PoolSize::new(CLIENTS, CLIENTS * IN_FLIGHT);

fn ample() -> Limits {
    limits(|it| (it.client, it.server, it.inline_size) = (AMPLE, AMPLE, 1024))
}

/// Every sixteenth call has chunks.
async fn call(rig: &Rig, client: &Client, tag: usize) -> Result<(), Error> {
    match tag % 16 {
        0 => rig.reverse(client, 1 + tag % 999, tag as u32).await,
        _ => echo(client, &tag.to_be_bytes()).await,
    }
}

fn crowd(chips: [Chip; 2]) {
    let rig = Rig::with(chips, &ample(), &ample());
    let clients = Vec::from_iter((0..CLIENTS).map(|it| rig.client_from(it as u16)));
    rig.run(all(clients.iter().map(|it| echo(it, b"x"))))
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(rig.served(), CLIENTS);

    let lost = Cell::new(0);
    let persist = async |tag: usize| {
        while let Err(error) = call(&rig, &clients[tag / IN_FLIGHT], tag).await {
            // A full server refuses until it has heard that the old connection is gone.
            assert!(
                error.is_connection_lost() || matches!(error, Error::Connect(_)),
                "{error}"
            );
            lost.set(lost.get() + 1);
        }
    };
    // Now and then a queue pair goes deaf, at either end, in the middle of its traffic.
    let (mut seen, mut deaf) = (0, Vec::new());
    let sent = Arc::new(Mutex::new(BTreeSet::new()));
    let (record, server) = (sent.clone(), rig.node(1).lid(1));
    rig.testbed.fabric().set_filter(move |bytes| {
        let packet = Packet::parse(bytes).unwrap();
        let headers = packet.headers();
        let target = (headers.lrh.destination, headers.bth.destination);
        if target.0 == server && headers.bth.opcode.get() == SEND_ONLY {
            record
                .lock()
                .unwrap()
                .insert((target.1.get(), headers.bth.psn.get()));
        }
        seen += 1;
        if seen % 1000 == 0 && deaf.len() < CUTS && target.1.get() > 1 {
            deaf.push(target);
        }
        !deaf.contains(&target)
    });
    let mut calls = std::pin::pin!(all((0..CLIENTS * IN_FLIGHT).map(persist)));
    assert!(poke(calls.as_mut()).is_pending());
    // No reply has been taken, so what goes out now is in flight together.
    rig.testbed.run_for(Duration::from_millis(100));
    assert!(sent.lock().unwrap().len() >= (CLIENTS - CUTS) * IN_FLIGHT);
    rig.run(calls);
    assert!(lost.get() >= CUTS, "{} calls were lost", lost.get());
}

#[test]
fn a_crowd_on_hermon_gets_the_right_replies_while_connections_are_cut() {
    crowd(ACROSS[0]);
}

#[test]
fn a_crowd_on_tavor_gets_the_right_replies_while_connections_are_cut() {
    crowd(ACROSS[1]);
}

#[test]
fn with_the_default_pools_the_excess_waits_or_is_refused() {
    let rig = Rig::with(ACROSS[0], &ample(), &Limits::default());
    let clients = Vec::from_iter((0..CLIENTS).map(|it| rig.client_from(it as u16)));
    let outcomes = rig.run(all(
        (0..CLIENTS * IN_FLIGHT).map(|tag| call(&rig, &clients[tag / IN_FLIGHT], tag))
    ));
    let (served, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert_eq!((served.len(), rig.served()), (32 * IN_FLIGHT, 32));
    assert!(
        refused
            .iter()
            .all(|it| matches!(it, Err(Error::Connect(ibcm::Error::Rejected { .. }))))
    );
}

#[test]
fn long_calls_wait_for_the_servers_memory() {
    const LEN: usize = 60_000;
    let small = limits(|it| {
        (it.max_message, it.server_memory, it.cached_memory) = (1 << 16, 1 << 18, 1 << 18)
    });
    let rig = Rig::with(ACROSS[1], &Limits::default(), &small);
    let clients = Vec::from_iter((0..8).map(|it| rig.client_from(it)));
    rig.run(all(clients.iter().map(|it| echo(it, b"x"))));
    let before = rig.node(1).host().allocations();
    let outcomes = rig.run(all(
        (0..64).map(|tag| rig.reverse(&clients[tag % 8], LEN, tag as u32))
    ));
    outcomes.into_iter().for_each(Result::unwrap);
    let buffers = rig.node(1).host().allocations() - before;
    assert!((2..=4).contains(&buffers), "{buffers} long buffers");
}

#[test]
fn small_calls_of_a_port_do_not_starve_its_large_one() {
    const SMALL: usize = 16 << 10;
    let small = limits(|it| (it.max_message, it.server_memory) = (64 << 10, 256 << 10));
    let rig = Rig::with(ACROSS[0], &limits(|it| it.client.credits = 80), &small);
    let clients = [1, 2, 3, 4, 5].map(|port| rig.client_from(port));
    clients
        .iter()
        .for_each(|it| rig.run(echo(it, b"x")).unwrap());
    let (order, rig) = (std::cell::RefCell::new(Vec::new()), &rig);
    // Four connections keep the port's share full. The fifth's call comes in the middle.
    let calls = (0..201).map(async |index| {
        let (client, len) = match index {
            200 => (&clients[4], 3 * SMALL),
            _ => (&clients[index % 4], SMALL - 8),
        };
        while index == 200 && order.borrow().len() < 20 {
            let pause = std::time::Duration::from_micros(10);
            rig.node(0).framework().sleep(pause).await;
        }
        rig.reverse(client, len, 0).await.unwrap();
        order.borrow_mut().push(index);
    });
    rig.run(all(calls));
    let place = order.borrow().iter().position(|&it| it == 200).unwrap();
    assert!(place < 100, "{place}");
}
