//! `ibtl decode`: one line for each packet of a capture.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use anyhow::Context;
use ibtl_sim::{CaptureError, CaptureReader};
use ibtl_wire::Qpn;
use ibtl_wire::mad::Mad;
use ibtl_wire::packet::{Aeth, Nak, Packet, PacketError, Syndrome};

use crate::console;

/// Print each packet of a capture, and count those with a wrong length or CRC.
#[derive(clap::Args)]
pub struct Arguments {
    /// A pcap file of InfiniBand packets, such as --pcap writes
    file: PathBuf,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let context = || format!("cannot decode {}", arguments.file.display());
    let file = File::open(&arguments.file).with_context(context)?;
    let capture = CaptureReader::new(file).with_context(context)?;
    match list(capture, &mut BufWriter::new(io::stdout().lock())) {
        Ok(damage) => damage.map_or(Ok(()), Err).with_context(context),
        Err(error) => console::printed(Err(error)),
    }
}

/// Lists the packets as far as the file can be read, and returns what stopped that.
fn list(
    capture: CaptureReader<impl Read>,
    out: &mut impl Write,
) -> io::Result<Option<CaptureError>> {
    let (mut packets, mut bad) = (0_u64, 0_u64);
    let (mut start, mut damage) = (None, None);
    for record in capture.map_while(|record| record.map_err(|error| damage = Some(error)).ok()) {
        packets += 1;
        let start = *start.get_or_insert(record.time);
        let elapsed = record.time.abs_diff(start).as_secs_f64();
        let elapsed = if record.time < start {
            -elapsed
        } else {
            elapsed
        };
        write!(out, "{packets:>6} {elapsed:>12.9} ")?;
        let length = record.packet.len();
        match Packet::parse(&record.packet) {
            Ok(packet) => describe(&packet, out)?,
            Err(kind @ (PacketError::Raw | PacketError::Version)) => {
                write!(out, "{length} bytes: {kind}")?;
            }
            Err(fault) => {
                bad += 1;
                write!(out, "BAD {length} bytes: {fault}")?;
            }
        }
        writeln!(out)?;
    }
    writeln!(out, "{packets} packets, {bad} bad")?;
    out.flush().map(|()| damage)
}

fn describe(packet: &Packet<'_>, out: &mut impl Write) -> io::Result<()> {
    let headers = packet.headers();
    let (lrh, bth) = (headers.lrh, headers.bth);
    write!(out, "{} > {} {}", lrh.source, lrh.destination, bth.opcode)?;
    write!(out, " qp={} psn={}", bth.destination, bth.psn.get())?;
    if let Some(grh) = headers.grh {
        write!(out, " sgid={} dgid={}", grh.source, grh.destination)?;
    }
    if let Some(deth) = headers.deth {
        write!(out, " sqp={} qkey={:#x}", deth.source, deth.qkey.get())?;
    }
    if let Some(reth) = headers.reth {
        let (address, key) = (reth.address, reth.rkey.get());
        write!(out, " va={address:#x} rkey={key:#x} dmalen={}", reth.length)?;
    }
    if let Some(atomic) = headers.atomic {
        let (operand, compare) = (atomic.swap_or_add, atomic.compare);
        write!(
            out,
            " va={:#x} rkey={:#x}",
            atomic.address,
            atomic.rkey.get()
        )?;
        write!(out, " operand={operand:#x} compare={compare:#x}")?;
    }
    if let Some(Aeth { syndrome, msn }) = headers.aeth {
        write!(out, " {} msn={msn}", verdict(syndrome))?;
    }
    if let Some(original) = headers.original {
        write!(out, " original={original:#x}")?;
    }
    if let Some(immediate) = headers.immediate {
        write!(out, " imm={immediate:#x}")?;
    }
    if let Some(key) = headers.invalidate {
        write!(out, " invalidate={:#x}", key.get())?;
    }
    if let (Qpn::SMI | Qpn::GSI, Ok(bytes)) = (bth.destination, packet.payload().try_into()) {
        let mad = Mad::from_bytes(bytes);
        let (class, method) = (mad.class().get(), mad.method().get());
        write!(out, " class={class:#04x} method={method:#04x}")?;
        write!(out, " attribute={:#06x}", mad.attribute_id().get())?;
    }
    write!(out, " payload={}", packet.payload().len())
}

fn verdict(syndrome: Syndrome) -> &'static str {
    match syndrome {
        Syndrome::Ack(_) => "ack",
        Syndrome::ReceiverNotReady(_) => "nak=not-ready",
        Syndrome::Nak(Nak::Sequence) => "nak=sequence",
        Syndrome::Nak(Nak::InvalidRequest) => "nak=invalid-request",
        Syndrome::Nak(Nak::RemoteAccess) => "nak=access",
        Syndrome::Nak(Nak::RemoteOperation) => "nak=operation",
        _ => "nak=reserved",
    }
}
