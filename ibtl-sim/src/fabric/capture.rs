//! Captures: pcap files whose records hold an ERF header, then a packet from LRH to VCRC.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::time::Duration;

use pcap_file::pcap::{
    PcapHeader, PcapPacket, PcapReadError, PcapReader, PcapValidationError, PcapWriteError,
    PcapWriter,
};
use pcap_file::{DataLink, Endianness};
use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian, little_endian};

const INFINIBAND: u8 = 21;
/// In the type, and in the first byte of each extension header: another of those follows.
const EXTENDED: u8 = 0x80;
const EXTENSION_BYTES: usize = 8;
const VARYING_LENGTH: u8 = 0x04;
const PCAPNG_MAGIC: u32 = 0x0a0d_0d0a;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ErfHeader {
    /// In units of 2^-32 seconds.
    fraction: little_endian::U32,
    seconds: little_endian::U32,
    kind: u8,
    flags: u8,
    record_length: big_endian::U16,
    lost: big_endian::U16,
    wire_length: big_endian::U16,
}

pub(super) struct CaptureWriter {
    pcap: PcapWriter<BufWriter<Box<dyn Write + Send>>>,
    failure: Option<io::Error>,
}

impl CaptureWriter {
    pub fn new(writer: Box<dyn Write + Send>) -> io::Result<Self> {
        let header = PcapHeader {
            datalink: DataLink::ERF,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let writer = BufWriter::with_capacity(1 << 16, writer);
        Ok(Self {
            pcap: PcapWriter::with_header(writer, header).map_err(cause)?,
            failure: None,
        })
    }

    pub fn record(&mut self, time: Duration, packet: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.write(time, packet).map_err(cause).err();
        }
    }

    fn write(&mut self, time: Duration, packet: &[u8]) -> Result<usize, PcapWriteError> {
        let length = size_of::<ErfHeader>() + packet.len();
        let fraction = (u64::from(time.subsec_nanos()) << 32).div_ceil(NANOSECONDS_PER_SECOND);
        let header = ErfHeader {
            fraction: (fraction as u32).into(),
            seconds: (time.as_secs() as u32).into(),
            kind: INFINIBAND,
            flags: VARYING_LENGTH,
            record_length: (length as u16).into(),
            lost: 0.into(),
            wire_length: (packet.len() as u16).into(),
        };
        let record = PcapPacket::new(time, length as u32, [header.as_bytes(), packet].concat())?;
        self.pcap.write_packet(&record)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match self.failure.take() {
            Some(failure) => Err(failure),
            None => self.pcap.flush().map_err(cause),
        }
    }
}

fn cause(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        PcapWriteError::Validation(cause) => io::Error::other(cause),
    }
}

/// Why a capture could not be read. Records count from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureError {
    /// Reading failed.
    #[error(transparent)]
    Io(io::Error),
    /// It does not begin as a pcap file does.
    #[error("not a pcap file")]
    NotPcap,
    /// It has the newer format.
    #[error("a pcapng file: convert it with `editcap -F pcap`")]
    Pcapng,
    /// It was taken on another kind of network.
    #[error("not an InfiniBand capture: its link type is {0}, not ERF (197)")]
    LinkType(u32),
    /// It ends inside this record.
    #[error("cut short in record {0}")]
    Truncated(u64),
    /// This record has no InfiniBand ERF header, or its lengths or time are impossible.
    #[error("record {0} does not hold an InfiniBand packet")]
    Record(u64),
}

/// One packet of a capture.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Captured {
    /// When it was seen.
    pub time: Duration,
    /// From LRH to VCRC, or as much of that as was recorded.
    pub packet: Vec<u8>,
}

/// The packets of a capture, such as [`Fabric::capture`](crate::Fabric::capture) writes. It ends
/// after its first error.
pub struct CaptureReader<R: Read> {
    pcap: Option<PcapReader<R>>,
    records: u64,
}

impl<R: Read> CaptureReader<R> {
    /// Reads the file's header.
    pub fn new(reader: R) -> Result<Self, CaptureError> {
        let pcap = PcapReader::new(reader).map_err(|error| match error {
            PcapReadError::Validation(PcapValidationError::InvalidMagicNumber(PCAPNG_MAGIC)) => {
                CaptureError::Pcapng
            }
            PcapReadError::Io(cause) if cause.kind() != ErrorKind::UnexpectedEof => {
                CaptureError::Io(cause)
            }
            _ => CaptureError::NotPcap,
        })?;
        match pcap.header().datalink {
            DataLink::ERF => Ok(Self {
                pcap: Some(pcap),
                records: 0,
            }),
            other => Err(CaptureError::LinkType(other.into())),
        }
    }
}

impl<R: Read> Iterator for CaptureReader<R> {
    type Item = Result<Captured, CaptureError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.records += 1;
        let number = self.records;
        let result = match self.pcap.as_mut()?.next_packet()? {
            Ok(record) => unwrap_erf(record.data()).ok_or(CaptureError::Record(number)),
            Err(PcapReadError::Validation(_)) => Err(CaptureError::Record(number)),
            Err(PcapReadError::Io(cause)) if cause.kind() == ErrorKind::UnexpectedEof => {
                Err(CaptureError::Truncated(number))
            }
            Err(PcapReadError::Io(cause)) => Err(CaptureError::Io(cause)),
        };
        Some(result.inspect_err(|_| self.pcap = None))
    }
}

fn unwrap_erf(record: &[u8]) -> Option<Captured> {
    let (header, mut rest) = ErfHeader::read_from_prefix(record).ok()?;
    if header.kind & !EXTENDED != INFINIBAND {
        return None;
    }
    let mut link = header.kind;
    while link & EXTENDED != 0 {
        link = *rest.first()?;
        rest = rest.get(EXTENSION_BYTES..)?;
    }
    let nanoseconds = (u64::from(header.fraction.get()) * NANOSECONDS_PER_SECOND) >> 32;
    // Capture cards pad their records.
    let length = rest.len().min(header.wire_length.get().into());
    Some(Captured {
        time: Duration::new(header.seconds.get().into(), nanoseconds as u32),
        packet: rest[..length].to_vec(),
    })
}
