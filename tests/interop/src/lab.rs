//! One boot's fabric: a switch, the guests' adapters, and any nodes that run our stack.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, anyhow, ensure};
use ibtl_cli::serve::{Adapter, Event, Server};
use ibtl_core::Hca;
use ibtl_sim::{
    CardId, Chip, Fabric, Node, PortId, Profile, SharedFabric, Signalling, SimHost, SubnetManager,
    WallClock,
};
use ibtl_wire::Lid;

use crate::guest::{Guest, Images};
use crate::managed::Managed;

const SWITCH_PORTS: u8 = 8;
/// On a preset subnet, the switch copies this group to every port.
pub const GROUP_LID: Lid = Lid::new(0xc001);
/// A real Tavor sits behind a bridge of its own, which QEMU has no model of.
const ALLOWED_WARNING: &str = "No bridge found";

/// What a boot's fabric holds.
pub struct Plan {
    /// The adapters of each guest.
    pub guests: Vec<Vec<Chip>>,
    /// How many ports of each are cabled.
    pub ports: u8,
    /// The adapters that our stack drives.
    pub nodes: Vec<Chip>,
    /// Adapters that wait for a guest that a check starts.
    pub vacant: Vec<Chip>,
    /// Whether OpenSM brings the subnet up, and our nodes answer it. Otherwise it is preset.
    pub is_managed: bool,
    /// Whether the first of our nodes manages it in OpenSM's place.
    pub has_our_manager: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interrupts {
    Msix,
    Intx,
}

/// How Linux names a chip's driver and devices.
#[derive(PartialEq)]
struct Driver {
    module: &'static str,
    /// In the order of their removal.
    modules: &'static str,
    device_prefix: &'static str,
}

fn driver(chip: Chip) -> Driver {
    let (module, modules, device_prefix) = match chip {
        Chip::Hermon => ("mlx4_core", "mlx4_ib mlx4_core", "mlx4_"),
        Chip::Tavor | Chip::Arbel => ("ib_mthca", "ib_mthca", "mthca"),
        _ => unreachable!("no suite has a {chip}"),
    };
    Driver {
        module,
        modules,
        device_prefix,
    }
}

/// Linux's names for a guest's adapters.
pub fn device_names(chips: &[Chip]) -> Vec<String> {
    let name = |(index, &chip)| {
        let earlier = chips[..index]
            .iter()
            .filter(|&&other| driver(other) == driver(chip));
        format!("{}{}", driver(chip).device_prefix, earlier.count())
    };
    chips.iter().enumerate().map(name).collect()
}

struct Machine {
    guest: Guest,
    chips: Vec<Chip>,
    adapters: Vec<Adapter>,
}

impl Machine {
    fn drivers(&self) -> impl Iterator<Item = Driver> {
        let all = Chip::ONE_PER_DRIVER.iter().map(|&chip| driver(chip));
        all.filter(|one| self.chips.iter().any(|&chip| driver(chip) == *one))
    }

    fn load_command(&self, interrupts: Interrupts) -> String {
        let msi_x = u8::from(interrupts == Interrupts::Msix);
        let load = |driver: Driver| {
            let mut names = device_names(&self.chips);
            names.retain(|name| name.starts_with(driver.device_prefix));
            format!("load {} {msi_x} {};", driver.module, names.join(" "))
        };
        self.drivers().map(load).collect()
    }

    fn unload_command(&self) -> String {
        let modules = Vec::from_iter(self.drivers().map(|driver| driver.modules));
        format!("unload {}", modules.join(" "))
    }

    fn await_active_command(&self, ports: u8) -> String {
        let names = device_names(&self.chips).into_iter();
        let wait = |name| (1..=ports).map(move |port| format!("await_state {name} {port} ACTIVE;"));
        names.flat_map(wait).collect()
    }
}

/// Checks ask for the state that they need, so each can run alone. Fields drop in their order.
pub struct Lab {
    machines: Vec<Machine>,
    manager: Option<SubnetManager>,
    managed: Vec<Managed>,
    nodes: Vec<Node>,
    vacant: Vec<Adapter>,
    _server: Server,
    _clock: WallClock,
    pub fabric: SharedFabric,
    events: Receiver<Event>,
    images: Images,
    folder: PathBuf,
    ports: u8,
    is_managed: bool,
    has_our_manager: bool,
    loaded: Option<Interrupts>,
    is_active: bool,
    /// Set while the state changes. If that fails, later checks would only wait for their limits.
    is_broken: bool,
}

impl Lab {
    pub fn start(plan: &Plan, images: &Images, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let mut fabric = Fabric::new(0);
        fabric.capture(BufWriter::new(File::create(folder.join("fabric.pcap"))?))?;
        let fabric = SharedFabric::new(fabric);
        let clock = fabric.follow_wall_clock();
        let (sender, events) = mpsc::channel();
        let observer = move |event| drop(sender.send(event));
        let mut server = Server::new(&fabric, &std::env::temp_dir(), observer)?;

        let mut machines = Vec::new();
        for (index, chips) in plan.guests.iter().enumerate() {
            let adapters = chips.iter().map(|&chip| server.add_adapter(chip));
            let adapters = adapters.collect::<Result<Vec<_>, _>>()?;
            machines.push(Machine {
                guest: Guest::start(images, &adapters, &folder.join(format!("guest{index}")))?,
                chips: chips.clone(),
                adapters,
            });
        }
        let adapters = machines.iter().flat_map(|machine| &machine.adapters);
        let vacant = plan.vacant.iter().map(|&chip| server.add_adapter(chip));
        let vacant = vacant.collect::<Result<Vec<_>, _>>()?;
        let host = |&chip| Arc::new(SimHost::new(&fabric, chip, Signalling::Msix));
        let hosts = Vec::from_iter(plan.nodes.iter().map(host));
        let cards = adapters
            .chain(&vacant)
            .map(Adapter::card)
            .chain(hosts.iter().map(|host| host.card()));
        cable(&mut fabric.lock(), cards, plan);
        let nodes = hosts
            .into_iter()
            .map(|host| Node::attach(host, &Profile::default()));
        let nodes: Vec<_> = nodes.collect::<Result<_, _>>().context("our driver")?;
        let managed = nodes.iter().filter(|_| plan.is_managed).map(Managed::start);
        let managed = managed.collect::<Result<_>>()?;
        for machine in &machines {
            machine.guest.await_boot()?;
        }
        Ok(Self {
            machines,
            manager: None,
            managed,
            nodes,
            vacant,
            _server: server,
            _clock: clock,
            fabric,
            events,
            images: images.clone(),
            folder: folder.to_owned(),
            ports: plan.ports,
            is_managed: plan.is_managed,
            has_our_manager: plan.has_our_manager,
            loaded: None,
            is_active: false,
            is_broken: false,
        })
    }

    /// Runs a check. It also fails if a kernel warned, or a card saw a rule broken.
    pub fn judge(&mut self, check: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        ensure!(
            !self.is_broken,
            "not run: an earlier failure spoiled the boot"
        );
        let mut faults = Vec::from_iter(check(self).err().map(|error| format!("{error:#}")));
        for node in &self.nodes {
            // Frees what the check has dropped.
            node.framework().run_deferred();
        }
        for machine in &self.machines {
            let warnings = machine.guest.run("kernel_warnings");
            let warnings = warnings.unwrap_or_else(|error| format!("{error:#}"));
            let warnings = warnings.lines().filter(|it| !it.contains(ALLOWED_WARNING));
            faults.extend(warnings.map(|line| format!("kernel: {line}")));
        }
        let mut fabric = self.fabric.lock();
        let violations = fabric.take_violations().into_iter();
        faults.extend(violations.map(|(card, violation)| format!("{card:?}: {violation}")));
        faults.extend(fabric.flush_capture().err().map(|error| error.to_string()));
        drop(fabric);
        let events = self.events.try_iter().filter(Event::is_fault);
        faults.extend(events.map(|event| event.to_string()));
        if faults.is_empty() {
            return Ok(());
        }
        // It lands in the log of commands. There is none if OpenSM has not run.
        let _ = self.run("tail -n 40 /tmp/opensm.log");
        faults.dedup();
        Err(anyhow!(faults.join("\n")))
    }

    pub fn guest(&self, index: usize) -> &Guest {
        &self.machines[index].guest
    }

    /// The adapter of a node that runs our stack.
    pub fn node(&self, index: usize) -> &Hca {
        self.nodes[index].hca()
    }

    /// Our nodes, if OpenSM manages them.
    pub fn managed(&self) -> &[Managed] {
        &self.managed
    }

    /// The adapters that wait for a guest.
    pub fn vacant(&self) -> &[Adapter] {
        &self.vacant
    }

    pub fn images(&self) -> &Images {
        &self.images
    }

    /// Where the logs go.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Runs a command in the first guest.
    pub fn run(&self, command: &str) -> Result<String> {
        self.guest(0).run(command)
    }

    /// A port of one of the first guest's adapters.
    pub fn port(&self, adapter: usize, number: u8) -> PortId {
        self.machines[0].adapters[adapter].card().port(number)
    }

    /// Runs a command that changes the lab's state, in all guests at once.
    fn change(&mut self, command: impl Fn(&Machine) -> String) -> Result<()> {
        self.is_broken = true;
        let commands = Vec::from_iter(self.machines.iter().map(command));
        for (machine, command) in self.machines.iter().zip(&commands) {
            machine.guest.begin(command)?;
        }
        let answers = Vec::from_iter(self.machines.iter().map(|it| it.guest.answer()));
        for (answer, command) in answers.into_iter().zip(commands) {
            answer.with_context(|| format!("`{command}`"))?;
        }
        self.is_broken = false;
        Ok(())
    }

    /// Has the drivers loaded with these interrupts.
    pub fn load(&mut self, interrupts: Interrupts) -> Result<&mut Self> {
        if self.loaded != Some(interrupts) {
            self.unload()?;
            self.change(|machine| machine.load_command(interrupts))?;
            self.loaded = Some(interrupts);
        }
        Ok(self)
    }

    pub fn unload(&mut self) -> Result<&mut Self> {
        if self.loaded.take().is_some() {
            self.is_active = false;
            self.change(Machine::unload_command)?;
        }
        Ok(self)
    }

    /// Has the drivers loaded and all cabled ports Active.
    pub fn activate(&mut self) -> Result<&mut Self> {
        self.load(self.loaded.unwrap_or(Interrupts::Msix))?;
        if !std::mem::replace(&mut self.is_active, true) {
            if self.has_our_manager {
                self.manager = None;
                self.manager = Some(SubnetManager::start(&self.managed[0].port)?);
            } else if self.is_managed {
                self.is_broken = true;
                self.run("start_opensm")?;
            }
            let ports = self.ports;
            self.change(|machine| machine.await_active_command(ports))?;
            for node in &self.managed {
                node.finish(node.port.active()).context("our port")?;
            }
        }
        Ok(self)
    }

    /// Kills a guest with no warning, and starts another on its sockets.
    pub fn replace_guest(&mut self, index: usize) -> Result<()> {
        self.is_broken = true;
        let machine = &mut self.machines[index];
        let logs = self.folder.join(format!("guest{index}-again"));
        machine.guest = Guest::start(&self.images, &machine.adapters, &logs)?;
        machine.guest.await_boot()?;
        // Linux opens a port before its agent exists, and logs an error for an SMP in between. Real
        // links take long enough to train; ours do not, so the cables go in last.
        let plug = |up| {
            for card in machine.adapters.iter().map(Adapter::card) {
                (1..=self.ports).for_each(|port| self.fabric.lock().set_link(card.port(port), up));
            }
        };
        plug(false);
        machine.guest.run(&machine.load_command(Interrupts::Msix))?;
        plug(true);
        machine
            .guest
            .run(&machine.await_active_command(self.ports))?;
        self.is_broken = false;
        Ok(())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for node in &self.nodes {
            // The verdicts are in. This only returns the node's memory.
            let _ = node.detach();
        }
    }
}

/// Joins the cards' ports to one switch, in order.
fn cable(fabric: &mut Fabric, cards: impl Iterator<Item = CardId>, plan: &Plan) {
    let ports = cards.flat_map(|card| (1..=plan.ports).map(move |number| card.port(number)));
    let ports = Vec::from_iter(ports);
    let switch = fabric.add_switch(SWITCH_PORTS);
    for (number, &port) in (1..).zip(&ports) {
        fabric.connect(port, switch.port(number));
    }
    if !plan.is_managed {
        fabric.preset_subnet();
        fabric.preset_multicast(GROUP_LID, &ports);
    }
}
