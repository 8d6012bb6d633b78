//! Context memory (ICM). The card has none of its own: its tables lie in a sparse address space,
//! and the driver backs the parts in use with host pages, a chunk at a time.

mod layout;
mod pages;
mod usage;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use ibtl_ci::sync::{SpinLock, WaitLock};
use ibtl_ci::{Error, Host};
use mlx_common::card::Dma;
use mlx_common::device::Table;
use mlx_common::firmware::{Command, Firmware};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::mtt;

pub use layout::Layout;
pub use pages::lend_area;

use crate::hw::pci::PAGE_SIZE;
use layout::{Area, Shape};
use usage::Usage;

/// The most that one command maps. A first QP takes one of these from each of five tables.
const CHUNK_SIZE: u64 = 4 * PAGE_SIZE as u64;
/// More auxiliary pages than any card could need: 4 GiB.
const MAX_AUXILIARY_PAGES: u64 = 1 << 20;

/// The tables in which an object of each kind has an entry.
const fn areas_of(table: Table) -> &'static [Area] {
    use Area::*;
    match table {
        Table::Qp => &[Qp, Auxiliary, Alternate, Responder, QpCmpt],
        Table::Cq => &[Cq, CqCmpt],
        Table::Srq => &[Srq, SrqCmpt],
        Table::Mpt => &[Mpt],
        Table::Mtt => &[Mtt],
    }
}

/// A table with its chunks numbered from `first`, among those of all tables.
#[derive(Clone, Copy, Debug)]
struct Chunked {
    shape: Shape,
    first: usize,
}

impl Chunked {
    fn chunk_size(&self) -> u64 {
        self.shape.size.min(CHUNK_SIZE)
    }

    fn chunks_of(&self, entries: &Range<u32>) -> Range<usize> {
        let byte = |entry| u64::from(entry) * self.shape.entry_size;
        let start = byte(entries.start) / self.chunk_size();
        let end = byte(entries.end).div_ceil(self.chunk_size());
        self.first + start as usize..self.first + end as usize
    }
}

/// The pages that the card has been lent.
struct Lent<H: Host> {
    chunks: Vec<Option<Dma<H>>>,
    /// The firmware's own area, and the auxiliary one in which it keeps ICM's page tables.
    areas: Vec<Dma<H>>,
}

/// One card's context memory.
pub struct Icm<H: Host> {
    firmware: Arc<Firmware<H>>,
    tables: [Chunked; Area::COUNT],
    usage: SpinLock<Usage>,
    /// Held while mapping and unmapping. A chunk gains users only under it.
    lent: WaitLock<Lent<H>>,
}

impl<H: Host> Icm<H> {
    /// Control: tells the firmware the size, and maps what must be there before INIT_HCA. It keeps
    /// the firmware's own pages too.
    pub fn new(
        firmware: &Arc<Firmware<H>>,
        layout: &Layout,
        mut areas: Vec<Dma<H>>,
    ) -> Result<Self, Error> {
        let pages = firmware.run(Command::new(Opcode::SetIcmSize).value(layout.size))?;
        Error::check_limit(
            "the firmware's auxiliary page count",
            pages,
            MAX_AUXILIARY_PAGES,
        )?;
        areas.extend(lend_area(firmware, Opcode::MapIcmAux, pages as usize)?);

        let mut count: usize = 0;
        let tables = layout.shapes.map(|shape| {
            let table = Chunked {
                shape,
                first: count,
            };
            let chunks = usize::try_from(shape.size / table.chunk_size());
            count = count.saturating_add(chunks.unwrap_or(usize::MAX));
            table
        });
        let mut chunks = Vec::new();
        chunks.try_reserve_exact(count)?;
        chunks.resize_with(count, || None);

        let icm = Self {
            firmware: firmware.clone(),
            tables,
            usage: SpinLock::new(Usage::new(count)?),
            lent: WaitLock::new(Lent { chunks, areas }),
        };
        icm.hold((tables.iter()).flat_map(|table| table.chunks_of(&(0..table.shape.pinned))))?;
        icm.usage.lock(icm.host()).pin();
        Ok(icm)
    }

    /// The bytes of the firmware's own area and of its auxiliary one.
    pub fn firmware_memory(&self) -> usize {
        let lent = self.lent.lock(self.host());
        lent.areas.iter().map(Dma::size).sum()
    }

    fn host(&self) -> &H {
        self.firmware.card().host()
    }

    fn chunks_of(&self, table: Table, entries: Range<u32>) -> impl Iterator<Item = usize> + Clone {
        let areas = areas_of(table).iter();
        areas.flat_map(move |&area| self.tables[area as usize].chunks_of(&entries))
    }

    fn table_of(&self, chunk: usize) -> usize {
        self.tables.partition_point(|table| table.first <= chunk) - 1
    }

    /// A chunk's address in ICM, and its length.
    fn place_of(&self, chunk: usize) -> (u64, usize) {
        let table = &self.tables[self.table_of(chunk)];
        let offset = (chunk - table.first) as u64 * table.chunk_size();
        (table.shape.base + offset, table.chunk_size() as usize)
    }

    /// Control: maps what these entries need, and keeps it mapped until `unback`.
    pub fn back(&self, table: Table, entries: Range<u32>) -> Result<(), Error> {
        self.hold(self.chunks_of(table, entries))
    }

    pub fn unback(&self, table: Table, entries: Range<u32>) {
        self.let_go(self.chunks_of(table, entries));
    }

    fn hold(&self, chunks: impl Iterator<Item = usize> + Clone) -> Result<(), Error> {
        let mut lent = self.lent.lock(self.host());
        for (held, chunk) in chunks.clone().enumerate() {
            let memory = lent.chunks.get_mut(chunk).ok_or(Error::AdapterGone)?;
            if memory.is_none() {
                let (address, len) = self.place_of(chunk);
                let mapped = pages::lend(&self.firmware, Opcode::MapIcm, Some(address), len);
                *memory = Some(mapped.inspect_err(|_| self.let_go(chunks.clone().take(held)))?);
            }
            let mut usage = self.usage.lock(self.host());
            usage.add_user(self.table_of(chunk), chunk);
        }
        Ok(())
    }

    fn let_go(&self, chunks: impl Iterator<Item = usize>) {
        for chunk in chunks {
            let mut usage = self.usage.lock(self.host());
            usage.remove_user(self.table_of(chunk), chunk);
        }
    }

    fn unmapping(&self, chunk: usize) -> Command<'static> {
        let (address, len) = self.place_of(chunk);
        let command = Command::new(Opcode::UnmapIcm).value(address);
        command.modifier((len / PAGE_SIZE) as u32)
    }

    /// Control: unmaps the chunks that nothing needs. One that the firmware keeps stays mapped.
    pub fn trim(&self) {
        let next_idle = || self.usage.lock(self.host()).next_idle();
        for chunk in core::iter::from_fn(next_idle) {
            let mut lent = self.lent.lock(self.host());
            let unused = self.usage.lock(self.host()).is_unused(chunk);
            if let Some(memory @ Some(_)) = lent.chunks.get_mut(chunk)
                && unused
            {
                match self.firmware.run(self.unmapping(chunk)) {
                    Ok(_) => *memory = None,
                    Err(error) => log::debug!("unused context memory stays mapped: {error}"),
                }
            }
        }
    }

    /// Control: stores MTT entries straight into their table. The next command's barrier publishes
    /// them.
    pub fn write_mtts(
        &self,
        first: u32,
        pages: &mut dyn Iterator<Item = u64>,
    ) -> Result<(), Error> {
        let table = &self.tables[Area::Mtt as usize];
        let lent = self.lent.lock(self.host());
        for (page, index) in pages.zip(first..) {
            let byte = mtt::offset_of(index);
            let chunk = lent
                .chunks
                .get(table.first + (byte / table.chunk_size()) as usize);
            let memory = chunk.and_then(Option::as_ref).ok_or(Error::AdapterGone)?;
            memory.write((byte % table.chunk_size()) as usize, &mtt::entry(page));
        }
        Ok(())
    }

    /// Control: takes every page back from the firmware, after CLOSE_HCA.
    pub fn unmap_all(&self) -> Result<(), Error> {
        let lent = self.lent.lock(self.host());
        let mapped = (0..lent.chunks.len()).filter(|&chunk| lent.chunks[chunk].is_some());
        (mapped.map(|chunk| self.unmapping(chunk)))
            .chain([Opcode::UnmapIcmAux, Opcode::UnmapFa].map(Command::new))
            .try_for_each(|command| self.firmware.run(command.closing()).map(drop))
    }

    /// Control: lets go of every page.
    pub fn forget(&self) {
        let mut lent = self.lent.lock(self.host());
        lent.chunks = Vec::new();
        lent.areas = Vec::new();
    }
}
