//! The simulator's subnet manager, as its clients meet it.

mod groups;
mod records;
mod services;
mod sweeps;

use std::sync::mpsc::{Receiver, channel};

use ibmf::sa::{Sa, SubnetEvent, Subscription};
use ibtl_sim::{Chip, Testbed, TestbedBuilder};

fn trio() -> Testbed {
    Testbed::new([Chip::Hermon, Chip::Tavor, Chip::Hermon]).unwrap()
}

/// One adapter on port 1 of each switch, and cables between the switches from port 17 on. Node `n`
/// has the port GUID `0x11 + 0x10 * n`, and its switch the GUID `0x1000 + n`.
fn switched(builder: TestbedBuilder, switches: usize, cables: &[(usize, usize)]) -> Testbed {
    let switch = |index: usize, port: usize| format!("SW 0 {port} {:#x}", 0x1000 + index);
    let adapter = |index: usize| format!("CA 0 1 {:#x}", 0x11 + 0x10 * index);
    let adapters = (0..switches).map(|index| (adapter(index), switch(index, 1)));
    let trunks = (17..).zip(cables);
    let trunks = trunks.map(|(port, &(one, other))| (switch(one, port), switch(other, port)));
    let line = |(near, far)| format!("{near} 4x SDR - {far} ( 'near' - 'far' )\n");
    let text = String::from_iter(adapters.chain(trunks).map(line));
    builder.build_topology(&text.parse().unwrap()).unwrap()
}

fn sa(testbed: &Testbed, node: usize) -> Sa {
    testbed.node(node).port(1).sa().unwrap()
}

fn listen(testbed: &Testbed, node: usize) -> (Subscription, Receiver<SubnetEvent>) {
    let (sender, events) = channel();
    let handler = move |event| _ = sender.send(event);
    let subscription = testbed.block_on(sa(testbed, node).subscribe(handler));
    (subscription.unwrap(), events)
}

/// The events since the last call, apart from the switches' traps.
fn heard(testbed: &Testbed, events: &Receiver<SubnetEvent>) -> Vec<SubnetEvent> {
    testbed.run_until_idle();
    let events = events.try_iter();
    events
        .filter(|it| !matches!(it, SubnetEvent::Other(_)))
        .collect()
}
