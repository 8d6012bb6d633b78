//! The segments that follow the first one of a WQE, which both chips share.

use ibtl_wire::{Gid, Lid, RKey, ServiceLevel};
use mlx_common::hw::av;
use mlx_common::hw::wqe::{BLOCK, UNIT, atomic, data, inline, mlx, opcode, remote};

use super::board::Board;
use super::rule::Rule;
use crate::transport::{Address, Failure, GlobalRoute, Piece, RawRoute, Remote, Segment, Work};

/// What a byte count of zero means.
const LONGEST_SEGMENT: u32 = 1 << 31;

/// Why the card cannot run a WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

impl Malformed {
    /// Reports the broken rule, and gives the error that the WQE completes with.
    pub fn report(self, board: &mut Board, number: u32) -> Failure {
        let Self(fault) = self;
        board.report(
            Rule::WqeFormat,
            format_args!("a WQE of queue {number:#x} {fault}"),
        );
        Failure::LocalQpOperation
    }
}

/// A WQE that is being read from front to back.
pub(crate) struct Segments<'a> {
    wqe: &'a [u8],
    position: usize,
}

impl<'a> Segments<'a> {
    /// `wqe` is the whole entry, as long as its size says. Reading starts at the byte `position`.
    pub fn new(wqe: &'a [u8], position: usize) -> Self {
        Self { wqe, position }
    }

    fn rest(&self) -> &'a [u8] {
        self.wqe.get(self.position..).unwrap_or_default()
    }

    /// The next segment, which has `N` bytes.
    pub fn take<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let segment = self.rest().first_chunk();
        self.position += N;
        segment.ok_or(Malformed("ends before the segments that its opcode needs"))
    }

    fn remote(&mut self) -> Result<Remote, Malformed> {
        let segment = self.take::<{ remote::SIZE }>()?;
        Ok(Remote {
            address: remote::ADDRESS.get(segment),
            rkey: RKey::new(remote::RKEY.get(segment)),
        })
    }

    /// Reads what a connected QP's send, write, read or atomic operation has before its data.
    /// `immediate` is the last word of the first segment. A chip deals with its other opcodes first.
    pub fn connected_work(&mut self, code: u32, immediate: u32) -> Result<Work, Malformed> {
        let immediate = immediate_of(code, immediate);
        Ok(match code {
            opcode::SEND | opcode::SEND_IMMEDIATE => Work::Send { immediate },
            opcode::RDMA_WRITE | opcode::RDMA_WRITE_IMMEDIATE => Work::Write {
                remote: self.remote()?,
                immediate,
            },
            opcode::RDMA_READ => Work::Read(self.remote()?),
            opcode::COMPARE_SWAP | opcode::FETCH_ADD => {
                let remote = self.remote()?;
                let operands = self.take::<{ atomic::SIZE }>()?;
                let (swap, compare) = (
                    atomic::SWAP_OR_ADD.get(operands),
                    atomic::COMPARE.get(operands),
                );
                match code {
                    opcode::FETCH_ADD => Work::FetchAdd { remote, add: swap },
                    _ => Work::CompareSwap {
                        remote,
                        compare,
                        swap,
                    },
                }
            }
            _ => return Err(Malformed("has an unknown opcode")),
        })
    }

    /// The rest, as a send's data. With `inline_within_blocks`, no inline segment may cross a
    /// 64-byte boundary.
    pub fn gather(mut self, inline_within_blocks: bool) -> Result<Vec<Piece>, Malformed> {
        let mut pieces = Vec::new();
        while let Some(first) = self.rest().first_chunk::<UNIT>() {
            if !data::INLINE.get(first) {
                pieces.push(Piece::Memory(memory(first)));
                self.position += data::SIZE;
                continue;
            }
            let size = inline::SIZE + inline::LENGTH.get(first) as usize;
            let bytes = self.rest().get(inline::SIZE..size);
            let bytes = bytes.ok_or(Malformed("has inline data that runs past its end"))?;
            if inline_within_blocks && self.position % BLOCK + size > BLOCK {
                return Err(Malformed(
                    "has an inline segment that crosses a 64-byte boundary",
                ));
            }
            if !bytes.is_empty() {
                pieces.push(Piece::Inline(bytes.to_vec()));
            }
            self.position += size.next_multiple_of(UNIT);
        }
        Ok(pieces)
    }

    /// The rest, as a receive's scatter list, up to the key that ends one.
    pub fn scatter(self) -> Result<Vec<Segment>, Malformed> {
        let entries = self.rest().as_chunks::<{ data::SIZE }>().0.iter();
        entries
            .take_while(|entry| data::LKEY.get(*entry) != data::END_LKEY)
            .map(|entry| match data::INLINE.get(entry) {
                true => Err(Malformed("is a receive with inline data")),
                false => Ok(memory(entry)),
            })
            .collect()
    }
}

fn memory(entry: &[u8]) -> Segment {
    Segment {
        key: data::LKEY.get(entry),
        address: data::ADDRESS.get(entry),
        length: match data::LENGTH.get(entry) {
            0 => LONGEST_SEGMENT,
            length => length,
        },
    }
}

fn immediate_of(code: u32, word: u32) -> Option<u32> {
    matches!(code, opcode::SEND_IMMEDIATE | opcode::RDMA_WRITE_IMMEDIATE).then_some(word)
}

/// The immediate data of a datagram, which can only be a send.
pub(crate) fn datagram_immediate(code: u32, word: u32) -> Result<Option<u32>, Malformed> {
    match code {
        opcode::SEND | opcode::SEND_IMMEDIATE => Ok(immediate_of(code, word)),
        _ => Err(Malformed("is a datagram, but not a send")),
    }
}

/// What the first segment of a send on the MLX transport asks for.
pub(crate) fn raw_work(code: u32, first: &[u8]) -> Result<Work, Malformed> {
    datagram_immediate(code, 0)?;
    Ok(Work::Raw(RawRoute {
        destination: Lid::new(mlx::DESTINATION_LID.get(first) as u16),
        management_lane: mlx::VL15.get(first),
        keep_source: mlx::KEEP_SOURCE_LID.get(first),
    }))
}

/// Reads an address vector, or the like words of a QP's path. A port has `gids` GIDs.
pub(crate) fn address(vector: &[u8], gids: u8) -> Address {
    Address {
        destination: Lid::new(av::DESTINATION_LID.get(vector) as u16),
        service_level: ServiceLevel::new(av::SERVICE_LEVEL.get(vector) as u8),
        path_bits: av::SOURCE_PATH_BITS.get(vector) as u8,
        global: av::GLOBAL.get(vector).then(|| GlobalRoute {
            gid_index: av::GID_INDEX.get(vector) as u8 % gids,
            destination: Gid::from_bytes(av::DESTINATION_GID.get(vector)),
            hop_limit: av::HOP_LIMIT.get(vector) as u8,
            traffic_class: av::TRAFFIC_CLASS.get(vector) as u8,
            flow_label: av::FLOW_LABEL.get(vector),
        }),
    }
}

/// The reverse of [`address`].
pub(super) fn encode_address(address: &Address, vector: &mut [u8]) {
    let global = address.global.unwrap_or_default();
    for (field, value) in [
        (av::DESTINATION_LID, address.destination.get().into()),
        (av::SERVICE_LEVEL, address.service_level.get().into()),
        (av::SOURCE_PATH_BITS, address.path_bits.into()),
        (av::GID_INDEX, global.gid_index.into()),
        (av::HOP_LIMIT, global.hop_limit.into()),
        (av::TRAFFIC_CLASS, global.traffic_class.into()),
        (av::FLOW_LABEL, global.flow_label),
    ] {
        field.set(vector, value);
    }
    av::GLOBAL.set(vector, address.global.is_some());
    av::DESTINATION_GID.set(vector, global.destination.to_bytes());
}

/// The opcode that the completion of `work` repeats, unless only the chip knows it.
pub(crate) fn opcode_of(work: &Work) -> Option<u32> {
    Some(match work {
        Work::Send { immediate: None }
        | Work::Datagram {
            immediate: None, ..
        }
        | Work::Raw(_) => opcode::SEND,
        Work::Send { .. } | Work::Datagram { .. } => opcode::SEND_IMMEDIATE,
        Work::SendInvalidate(_) => opcode::SEND_INVALIDATE,
        Work::Write {
            immediate: None, ..
        } => opcode::RDMA_WRITE,
        Work::Write { .. } => opcode::RDMA_WRITE_IMMEDIATE,
        Work::Read(_) => opcode::RDMA_READ,
        Work::CompareSwap { .. } => opcode::COMPARE_SWAP,
        Work::FetchAdd { .. } => opcode::FETCH_ADD,
        Work::Local | Work::Invalid(_) => return None,
    })
}
