//! `ibtl discover`: our subnet manager brings a fabric up, and a node reads it back.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use ibmf::mad::{Components, NodeRecord, NodeType};
use ibtl_sim::{Chip, Testbed, Topology};
use ibtl_wire::PortState;

use crate::console;
use crate::output::{self, Identity, Output, READ_AND_WRITE_BITS, Target};

/// Bring a simulated subnet up, and list its nodes.
#[derive(clap::Args)]
pub struct Arguments {
    /// What `ibnetdiscover` or `ibnetdiscover -p` printed [default: a Hermon and a Tavor on one switch]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Record each packet as it leaves an adapter, for `ibtl decode` or Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

struct Census {
    records: Vec<NodeRecord>,
    /// As the adapters' own drivers report them.
    active_ports: usize,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let capture = arguments.pcap.as_deref().map(Target::find).transpose()?;
    let pcap = capture.as_ref().and_then(Target::identity);
    let topology = arguments.topology.as_ref().map(|path| {
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(cannot_read)?;
        let is_same = pcap.is_some() && pcap == Identity::of(&file.metadata()?);
        ensure!(!is_same, "--topology and --pcap are the same file");
        Topology::read(file).with_context(cannot_read)
    });
    let topology = topology.transpose()?;
    let takes_stdout = pcap.is_some() && pcap == Identity::of_stdout()?;
    let capture = capture.map(|it| it.open(READ_AND_WRITE_BITS)).transpose()?;

    let census = match survey(topology.as_ref(), capture.as_ref()) {
        Ok(census) => census,
        Err(error) => return Err(output::abandon(capture, error)),
    };
    capture.iter().try_for_each(Output::settle)?;
    capture.into_iter().try_for_each(Output::commit)?;
    console::printed(match takes_stdout {
        true => census.print(io::stderr()),
        false => census.print(io::stdout()),
    })
}

fn survey(topology: Option<&Topology>, capture: Option<&Output>) -> anyhow::Result<Census> {
    let builder = output::capturing(Testbed::builder(), capture)?;
    let testbed = match topology {
        Some(topology) => builder.build_topology(topology)?,
        None => builder.build([Chip::Hermon, Chip::Tavor])?,
    };
    let census = Census::take(&testbed);
    let flushed = output::flush_capture(&testbed, capture);
    let finished = testbed.finish();
    let census = census?;
    flushed?;
    finished?;
    Ok(census)
}

impl Census {
    /// The manager runs on the first port, so the last one asks, across the fabric.
    fn take(testbed: &Testbed) -> anyhow::Result<Self> {
        let ports = testbed.nodes().iter().flat_map(|node| node.ports());
        let active = Vec::from_iter(ports.filter(|it| it.info().state == PortState::Active));
        let sa = active.last().context("no port is Active")?.sa()?;
        let records = testbed.try_block_on(sa.table(&NodeRecord::default(), Components::NONE))?;
        let records = records.context("cannot read the node records")?;
        // The last acknowledgement belongs in the capture.
        testbed.run_until_idle();
        Ok(Self {
            records,
            active_ports: active.len(),
        })
    }

    fn print(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        let mut switches = 0;
        writeln!(
            out,
            "  LID  Type     Node GUID           Port  Port GUID           Description"
        )?;
        for record in &self.records {
            let (info, description) = (record.info(), record.description());
            let is_switch = info.node_type() == NodeType::SWITCH;
            switches += usize::from(is_switch);
            writeln!(
                out,
                "{:5}  {:7}  {}  {:4}  {}  {}",
                record.lid().get(),
                if is_switch { "switch" } else { "adapter" },
                info.node_guid(),
                info.local_port(),
                info.port_guid(),
                console::escape(&String::from_utf8_lossy(description.text())),
            )?;
        }
        writeln!(
            out,
            "{} adapter ports active, {switches} switches",
            self.active_ports
        )?;
        out.flush()
    }
}
