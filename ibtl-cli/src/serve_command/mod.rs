//! `ibtl serve`: one switch, and adapters for QEMU guests.

mod echo;
mod peer;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use ibtl_cli::serve::{Adapter, Event, MAX_ADAPTERS_PER_GUEST, Server, qemu_arguments};
use ibtl_sim::{CardId, Chip, Fabric, Faults, SharedFabric};

use crate::output::{Identity, cannot_write};
use crate::{console, options};
use peer::Peer;

/// With both ports cabled, they fill 128 ports of the switch. The peer takes one more.
const MAX_ADAPTERS: usize = 64;
/// Small switches get spare ports up to this number, as real ones have.
const FEWEST_SWITCH_PORTS: usize = 8;
/// How often broken rules are printed and the capture is written out.
const REPORT_PERIOD: Duration = Duration::from_millis(50);
/// Events beyond these, within one period, are not printed.
const EVENT_BACKLOG: usize = 256;

/// Serve simulated adapters to QEMU guests, until interrupted
///
/// Prints one line of QEMU arguments for each guest. The status is 1 if a guest broke a rule of
/// the hardware or gave a card a wild address.
#[derive(clap::Args)]
pub struct Arguments {
    /// Each guest's adapters, as in `hermon` or `hermon,tavor`
    #[arg(value_name = "CHIPS", default_value = "hermon", value_parser = guest)]
    guests: Vec<Chips>,
    /// How many of each adapter's ports are cabled to the switch
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=2))]
    ports: u8,
    /// Give the ports LIDs and make them Active, so that no subnet manager is needed
    #[arg(long)]
    preset: bool,
    /// Run a subnet manager and administrator on a node beside the guests
    #[arg(long, conflicts_with = "preset")]
    manager: bool,
    /// Answer RPC calls on a node beside the guests, as the service `ibtl-echo`
    #[arg(long, conflicts_with = "preset")]
    echo: bool,
    /// Each guest's memory in the printed arguments
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    memory: u32,
    /// The chance that a packet is lost, from 0 to 1. Subnet management is spared
    #[arg(
        long,
        value_name = "P",
        default_value_t = 0.0,
        allow_negative_numbers = true
    )]
    #[arg(value_parser = options::probability)]
    loss: f64,
    /// Decides the cards' random choices and the losses
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(allow_negative_numbers = true)]
    seed: u64,
    /// Record each packet as it leaves an adapter, for `ibtl decode` or Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

#[derive(Clone)]
struct Chips(Vec<Chip>);

fn guest(text: &str) -> Result<Chips, String> {
    let chips: Result<Vec<_>, _> = text.split(',').map(options::chip_named).collect();
    match chips? {
        chips if chips.len() <= MAX_ADAPTERS_PER_GUEST => Ok(Chips(chips)),
        _ => Err(format!(
            "a guest takes at most {MAX_ADAPTERS_PER_GUEST} adapters"
        )),
    }
}

impl Arguments {
    /// What no single option shows.
    pub fn misuse(&self) -> Option<clap::Error> {
        let count: usize = self.guests.iter().map(|chips| chips.0.len()).sum();
        let message = format!("at most {MAX_ADAPTERS} adapters can be served");
        (count > MAX_ADAPTERS)
            .then(|| clap::Error::raw(clap::error::ErrorKind::TooManyValues, message))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // A pipe waits here for its reader, so a signal must still be able to end the process.
    let capture = arguments.pcap.as_deref().map(Capture::open).transpose()?;
    // Before the sockets, so that no signal can leave them behind.
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    ctrlc::set_handler(move || flag.store(true, Relaxed))?;

    let fabric = SharedFabric::new(Fabric::new(arguments.seed));
    // While time is still virtual, its card's reset takes none.
    let peer = (arguments.manager || arguments.echo).then(|| Peer::attach(&fabric));
    let peer = peer.transpose().context("cannot start the peer")?;
    let _clock = fabric.follow_wall_clock();
    let (sender, events) = mpsc::sync_channel(EVENT_BACKLOG);
    let parent = env::temp_dir();
    let cannot_listen = || format!("cannot make sockets in {}", parent.display());
    let server = Server::new(&fabric, &parent, move |event| drop(sender.try_send(event)));
    let mut server = server.with_context(cannot_listen)?;
    let mut guests = Vec::new();
    for Chips(chips) in &arguments.guests {
        let adapters = chips.iter().map(|&chip| server.add_adapter(chip));
        let adapters: io::Result<Vec<_>> = adapters.collect();
        guests.push(adapters.with_context(cannot_listen)?);
    }
    let adapters = guests.concat();
    if let Some(capture) = capture {
        capture.begin(&mut fabric.lock())?;
    }
    let peer_card = peer.as_ref().map(Peer::card);
    build_subnet(&mut fabric.lock(), &adapters, peer_card, arguments)?;
    let peer = peer.map(|peer| peer.serve(arguments.manager, arguments.echo));
    let _peer = peer.transpose().context("cannot start the peer")?;

    for adapters in &guests {
        let words = qemu_arguments(adapters, arguments.memory);
        let line = shlex::try_join(words.iter().map(String::as_str))?;
        console::printed(writeln!(io::stdout(), "{line}"))?;
    }
    let mut faults = 0;
    loop {
        let is_last = interrupted.load(Relaxed);
        faults += report(&fabric, &adapters, &events)?;
        if is_last {
            break;
        }
        std::thread::sleep(REPORT_PERIOD);
    }
    ensure!(faults == 0, "guests caused faults: {faults}");
    Ok(())
}

/// It is written in place, so that it can be read while the server runs.
struct Capture<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> Capture<'a> {
    /// An older capture stays whole until [`begin`](Self::begin).
    fn open(path: &'a Path) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.with_context(|| cannot_write(path))?;
        let identity = Identity::of(&file.metadata()?);
        ensure!(
            identity.is_none() || identity != Identity::of_stdout()?,
            "--pcap is the standard output, where QEMU's arguments go"
        );
        Ok(Self { path, file })
    }

    fn begin(self, fabric: &mut Fabric) -> Result<()> {
        let Self { path, file } = self;
        let begin = || {
            if file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            fabric.capture(file)?;
            fabric.flush_capture()
        };
        begin().with_context(|| cannot_write(path))
    }
}

fn build_subnet(
    fabric: &mut Fabric,
    adapters: &[Adapter],
    peer: Option<CardId>,
    arguments: &Arguments,
) -> Result<()> {
    let numbers = |adapter| (1..=arguments.ports).map(move |number| (adapter, number));
    let ports: Vec<(&Adapter, u8)> = adapters.iter().flat_map(numbers).collect();
    let of_guests = ports.iter().map(|(it, number)| it.card().port(*number));
    let cabled = Vec::from_iter(of_guests.chain(peer.map(|card| card.port(peer::PORT))));
    let switch = fabric.add_switch(cabled.len().max(FEWEST_SWITCH_PORTS).try_into()?);
    for (exit, port) in (1..).zip(cabled) {
        fabric.connect(port, switch.port(exit));
    }
    let faults = Faults::default().loss(arguments.loss);
    fabric.set_faults(faults.sparing_subnet_management());
    if arguments.preset {
        fabric.preset_subnet();
        for (adapter, number) in ports {
            if let Some(lid) = fabric.preset_lid(adapter.card().port(number)) {
                note(format_args!(
                    "{}: port {number} has LID {lid}",
                    adapter.name()
                ));
            }
        }
    }
    Ok(())
}

/// Prints what has happened since the last call, and returns how many faults were among it.
fn report(fabric: &SharedFabric, adapters: &[Adapter], events: &Receiver<Event>) -> Result<usize> {
    let violations = fabric.lock().take_violations();
    let mut faults = violations.len();
    for (card, violation) in violations {
        let adapter = adapters.iter().find(|adapter| adapter.card() == card);
        note(format_args!(
            "{}: {violation}",
            adapter.map_or("peer", Adapter::name)
        ));
    }
    for event in events.try_iter().take(EVENT_BACKLOG) {
        faults += usize::from(event.is_fault());
        note(event);
    }
    let flushed = fabric.lock().flush_capture();
    flushed.context("cannot write the capture")?;
    Ok(faults)
}

fn note(text: impl fmt::Display) {
    // The guests go on even if nobody reads this.
    let _ = writeln!(io::stderr(), "{text}");
}
