//! The host pages that the card has on loan: the firmware's, the auxiliary ones, and ICM.
//!
//! The model keeps its contexts to itself. It fills the pages with noise instead, and checks that
//! the noise is still there when they go back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hermon_driver::hw::icm as entry;
use mlx_common::hw::command::{MAILBOX_SIZE, Status};

use super::limits::MAX_ICM;
use crate::mlx::board::{Board, PAGE};
use crate::mlx::command::{Command, demand};
use crate::mlx::rule::Rule;
use crate::random::Random;

type PageBytes = [u8; PAGE as usize];

/// Pages that are lent as a whole, and have no ICM address.
#[derive(Clone, Copy, Debug)]
pub(super) enum Area {
    Firmware,
    Auxiliary,
}

struct IcmPage {
    bus_address: u64,
    /// Whether it holds noise that the driver must leave alone.
    is_guarded: bool,
    /// How many live objects have an entry in it.
    pins: u32,
}

pub(super) struct Icm {
    noise: Box<PageBytes>,
    /// The bus address of every page on loan.
    lent: BTreeSet<u64>,
    areas: [Vec<u64>; 2],
    /// By ICM address.
    pages: BTreeMap<u64, IcmPage>,
    /// The MTT table, which the driver writes. Until it is known, no ICM page is guarded.
    unguarded: Option<Range<u64>>,
}

impl Icm {
    pub fn new(random: &mut Random) -> Self {
        let mut noise = Box::new([0; _]);
        random.fill(&mut *noise);
        Self {
            noise,
            lent: BTreeSet::new(),
            areas: Default::default(),
            pages: BTreeMap::new(),
            unguarded: None,
        }
    }

    /// Forgets every page without looking at it.
    pub fn reset(&mut self) {
        self.lent.clear();
        self.areas = Default::default();
        self.pages.clear();
        self.unguarded = None;
    }

    pub fn area_pages(&self, area: Area) -> u64 {
        self.areas[area as usize].len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// MAP_FA and MAP_ICM_AUX.
    pub fn map_area(
        &mut self,
        board: &mut Board,
        command: &Command,
        area: Area,
    ) -> Result<(), Status> {
        for_each_page(board, command, |board, _, bus_address| {
            self.borrow(board, bus_address)?;
            self.areas[area as usize].push(bus_address);
            Ok(board.write(bus_address, &*self.noise)?)
        })
    }

    /// UNMAP_FA and UNMAP_ICM_AUX.
    pub fn unmap_area(&mut self, board: &mut Board, area: Area) -> Result<(), Status> {
        let pages = std::mem::take(&mut self.areas[area as usize]);
        pages
            .into_iter()
            .try_for_each(|page| self.give_back(board, page, true))
    }

    /// MAP_ICM.
    pub fn map(&mut self, board: &mut Board, command: &Command) -> Result<(), Status> {
        for_each_page(board, command, |board, address, bus_address| {
            if address >= MAX_ICM || self.pages.contains_key(&address) {
                let detail =
                    format_args!("ICM address {address:#x} is too high, or mapped already");
                return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
            }
            self.borrow(board, bus_address)?;
            let is_guarded = self
                .unguarded
                .as_ref()
                .is_some_and(|mtts| !mtts.contains(&address));
            let page = IcmPage {
                bus_address,
                is_guarded,
                pins: 0,
            };
            self.pages.insert(address, page);
            if is_guarded {
                board.write(bus_address, &*self.noise)?;
            }
            Ok(())
        })
    }

    /// UNMAP_ICM. The range may have holes.
    pub fn unmap(&mut self, board: &mut Board, start: u64, pages: u32) -> Result<(), Status> {
        demand(board, start.is_multiple_of(PAGE), "UNMAP_ICM's address")?;
        let range = start..start.saturating_add(u64::from(pages) * PAGE);
        if let Some((address, _)) = self
            .pages
            .range(range.clone())
            .find(|(_, page)| page.pins != 0)
        {
            let detail = format_args!("ICM at {address:#x} is unmapped while in use");
            return Err(board.refuse(Rule::Lifetime, Status::ResourceBusy, detail));
        }
        let gone: Vec<_> = self.pages.extract_if(range, |_, _| true).collect();
        gone.into_iter()
            .try_for_each(|(_, page)| self.give_back(board, page.bus_address, page.is_guarded))
    }

    fn borrow(&mut self, board: &mut Board, bus_address: u64) -> Result<(), Status> {
        // This also bounds what the model keeps by the memory that the host has.
        board.read_array::<1>(bus_address)?;
        if !self.lent.insert(bus_address) {
            let detail = format_args!("the page at {bus_address:#x} is lent twice");
            return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
        }
        Ok(())
    }

    fn give_back(
        &mut self,
        board: &mut Board,
        bus_address: u64,
        is_guarded: bool,
    ) -> Result<(), Status> {
        self.lent.remove(&bus_address);
        let bytes: PageBytes = board.read_array(bus_address)?;
        if is_guarded && bytes != *self.noise {
            let detail = format_args!("the page at {bus_address:#x} was changed while on loan");
            board.report(Rule::Lifetime, detail);
        }
        Ok(())
    }

    /// Takes possession of every ICM page outside `mtts`, now and as it is mapped.
    pub fn open(&mut self, board: &mut Board, mtts: Range<u64>) -> Result<(), Status> {
        for (address, page) in &mut self.pages {
            page.is_guarded = !mtts.contains(address);
            if page.is_guarded {
                board.write(page.bus_address, &*self.noise)?;
            }
        }
        self.unguarded = Some(mtts);
        Ok(())
    }

    /// No object is alive any more.
    pub fn close(&mut self) {
        self.pages.values_mut().for_each(|page| page.pins = 0);
        self.unguarded = None;
    }

    /// The first page of `range` that is not mapped.
    pub fn first_hole(&self, range: Range<u64>) -> Option<u64> {
        pages_of(range).find(|page| !self.pages.contains_key(page))
    }

    /// Counts one user more or fewer on each page of `range`.
    pub fn pin(&mut self, range: Range<u64>, change: i32) {
        for address in pages_of(range) {
            if let Some(page) = self.pages.get_mut(&address) {
                page.pins = page.pins.saturating_add_signed(change);
            }
        }
    }

    pub fn bus_address(&self, address: u64) -> Option<u64> {
        let offset = address % PAGE;
        Some(self.pages.get(&(address - offset))?.bus_address + offset)
    }

    /// The same, for an entry that the driver may change. Its page is guarded no longer.
    pub fn share(&mut self, address: u64) -> Option<u64> {
        self.pages.get_mut(&(address - address % PAGE))?.is_guarded = false;
        self.bus_address(address)
    }
}

fn pages_of(range: Range<u64>) -> impl Iterator<Item = u64> {
    let end = if range.is_empty() { 0 } else { range.end };
    (range.start - range.start % PAGE..end).step_by(PAGE as usize)
}

/// Calls `lend` with the ICM address and the bus address of each page that a mapping command lists.
fn for_each_page(
    board: &mut Board,
    command: &Command,
    mut lend: impl FnMut(&mut Board, u64, u64) -> Result<(), Status>,
) -> Result<(), Status> {
    let count = command.input_modifier as usize;
    let fits = (1..=MAILBOX_SIZE / entry::SIZE).contains(&count);
    demand(board, fits, "the count of chunks to map")?;
    let mut list = vec![0; count * entry::SIZE];
    command.read_input(board, &mut list)?;
    for chunk in list.as_chunks::<{ entry::SIZE }>().0 {
        let (address, bus_address) = (entry::ICM_ADDRESS.get(chunk), entry::BUS_ADDRESS.get(chunk));
        let length = PAGE << entry::LOG_PAGES.get(chunk);
        if length == 0 || !bus_address.is_multiple_of(length) {
            let detail = format_args!("a chunk of {length:#x} bytes lies at {bus_address:#x}");
            return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
        }
        for offset in pages_of(0..length) {
            lend(board, address.saturating_add(offset), bus_address + offset)?;
        }
    }
    Ok(())
}
