//! Reading a packet, and the ways in which one can be wrong.

use super::checksum::{icrc, vcrc};
use super::route::{GrhBits, LrhBits};
use super::transport::BthFirstWord;
use super::{Aeth, AtomicEth, Bth, Deth, Grh, Headers, Lrh, Reth, VCRC_LEN};
use crate::{QKey, Qpn, RKey};

/// Why some bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PacketError {
    /// The bytes end before the headers, the padding and the CRCs do.
    #[error("wrong length: too short for its headers")]
    Truncated,
    /// A route header states another length than the packet has.
    #[error("wrong length: a header says {stated} bytes, the packet has {actual}")]
    Length {
        /// The whole packet's size, by the header.
        stated: usize,
        /// Its real size.
        actual: usize,
    },
    /// The invariant CRC is wrong, and the variant one is right.
    #[error("wrong ICRC: {stored:#010x} should be {computed:#010x}")]
    Icrc {
        /// The value in the packet.
        stored: u32,
        /// The value that its bytes give.
        computed: u32,
    },
    /// The variant CRC is wrong.
    #[error("wrong VCRC: {stored:#06x} should be {computed:#06x}")]
    Vcrc {
        /// The value in the packet.
        stored: u16,
        /// The value that its bytes give.
        computed: u16,
    },
    /// It is a raw packet, which has no transport header.
    #[error("a raw packet, with no transport header")]
    Raw,
    /// A header has an unknown version.
    #[error("unknown header version")]
    Version,
}

/// A packet whose lengths and CRCs are right.
///
/// Its opcode may be unknown. All that follows the base transport header is then its payload.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    headers: Headers,
    grh_bytes: Option<&'a [u8; Grh::LEN]>,
    payload: &'a [u8],
    bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Checks and reads `bytes`, which run from the local route header through the variant CRC.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, PacketError> {
        let lrh = LrhBits::read(bytes.first_chunk().ok_or(PacketError::Truncated)?);
        check_length(lrh.words() * 4 + VCRC_LEN, bytes)?;

        let (covered, stored) = bytes.split_last_chunk().ok_or(PacketError::Truncated)?;
        let (stored, computed) = (u16::from_le_bytes(*stored), vcrc(covered));
        if stored != computed {
            return Err(PacketError::Vcrc { stored, computed });
        }
        if lrh.next_header() < LrhBits::NEXT_IS_BTH {
            return Err(PacketError::Raw);
        }
        let (body, stored) = covered.split_last_chunk().ok_or(PacketError::Truncated)?;
        let (stored, computed) = (u32::from_le_bytes(*stored), icrc(body));
        if stored != computed {
            return Err(PacketError::Icrc { stored, computed });
        }
        Self::read(Reader(body), bytes)
    }

    fn read(mut reader: Reader<'a>, bytes: &'a [u8]) -> Result<Self, PacketError> {
        let lrh_bits = LrhBits::read(reader.bytes()?);
        let is_global = lrh_bits.next_header() == LrhBits::NEXT_IS_GRH;
        let grh_bytes = reader.when(is_global, Reader::bytes)?;
        if let Some(grh) = grh_bytes {
            check_grh(GrhBits::from_bits(Reader(grh).u64()?), bytes)?;
        }
        let bth = [reader.u32()?, reader.u32()?, reader.u32()?];
        let first_word = BthFirstWord::from_bits(bth[0]);
        if lrh_bits.version() != 0 || first_word.version() != 0 {
            return Err(PacketError::Version);
        }

        let bth = Bth::decode(bth);
        let has = bth.opcode.extensions();
        let headers = Headers {
            lrh: Lrh::peek(bytes).ok_or(PacketError::Truncated)?,
            grh: grh_bytes.map(Grh::from_bytes),
            bth,
            deth: reader.when(has.deth, Reader::deth)?,
            reth: reader.when(has.reth, Reader::reth)?,
            atomic: reader.when(has.atomic, Reader::atomic)?,
            aeth: reader.when(has.aeth, Reader::u32)?.map(Aeth::decode),
            original: reader.when(has.original, Reader::u64)?,
            immediate: reader.when(has.immediate, Reader::u32)?,
            invalidate: reader.when(has.invalidate, Reader::u32)?.map(RKey::new),
        };
        let payload_len = reader.0.len().checked_sub(first_word.pad());
        let payload = &reader.0[..payload_len.ok_or(PacketError::Truncated)?];
        Ok(Self {
            headers,
            grh_bytes,
            payload,
            bytes,
        })
    }

    /// Its headers. An extended one is `Some` exactly when the opcode has it.
    pub const fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Its global route header as it arrived, which a datagram's receiver is given.
    pub const fn grh_bytes(&self) -> Option<&'a [u8; Grh::LEN]> {
        self.grh_bytes
    }

    /// Its payload, without the padding.
    pub const fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// All of it.
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

fn check_length(stated: usize, packet: &[u8]) -> Result<(), PacketError> {
    match packet.len() {
        actual if actual == stated => Ok(()),
        actual => Err(PacketError::Length { stated, actual }),
    }
}

fn check_grh(grh: GrhBits, packet: &[u8]) -> Result<(), PacketError> {
    if grh.version() != GrhBits::VERSION {
        return Err(PacketError::Version);
    }
    if grh.next_header() != GrhBits::NEXT_IS_BTH {
        return Err(PacketError::Raw);
    }
    check_length(Lrh::LEN + Grh::LEN + grh.payload_len() + VCRC_LEN, packet)
}

/// The bytes that are still to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes<const N: usize>(&mut self) -> Result<&'a [u8; N], PacketError> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(PacketError::Truncated)?;
        self.0 = rest;
        Ok(taken)
    }

    fn when<T>(
        &mut self,
        present: bool,
        read: fn(&mut Self) -> Result<T, PacketError>,
    ) -> Result<Option<T>, PacketError> {
        present.then(|| read(self)).transpose()
    }

    fn u32(&mut self) -> Result<u32, PacketError> {
        Ok(u32::from_be_bytes(*self.bytes()?))
    }

    fn u64(&mut self) -> Result<u64, PacketError> {
        Ok(u64::from_be_bytes(*self.bytes()?))
    }

    fn deth(&mut self) -> Result<Deth, PacketError> {
        Ok(Deth {
            qkey: QKey::new(self.u32()?),
            source: Qpn::new(self.u32()?),
        })
    }

    fn reth(&mut self) -> Result<Reth, PacketError> {
        Ok(Reth {
            address: self.u64()?,
            rkey: RKey::new(self.u32()?),
            length: self.u32()?,
        })
    }

    fn atomic(&mut self) -> Result<AtomicEth, PacketError> {
        Ok(AtomicEth {
            address: self.u64()?,
            rkey: RKey::new(self.u32()?),
            swap_or_add: self.u64()?,
            compare: self.u64()?,
        })
    }
}
