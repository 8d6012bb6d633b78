//! Entries of the card's tables, with the memory behind them.

use alloc::sync::Arc;
use core::ops::Range;

use ibtl_ci::sync::atomic::{AtomicBool, Ordering};
use ibtl_ci::{Error, Host, Resource, Transport};

use super::Device;
use crate::allocator::{NumberPool, RangePool};
use crate::plan::{MAX_PORTS, Plan};

/// A table whose entries come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// Queue pairs.
    Qp,
    /// Completion queues.
    Cq,
    /// Shared receive queues.
    Srq,
    /// Regions and windows.
    Mpt,
    /// Page translations.
    Mtt,
}

/// The free entries of each table.
pub(crate) struct Pools {
    pub pds: NumberPool,
    qps: NumberPool,
    cqs: NumberPool,
    srqs: NumberPool,
    keys: NumberPool,
    mtts: RangePool,
    /// Which special QPs exist.
    special: [bool; 2 * MAX_PORTS as usize],
    /// How many queues and keys exist.
    pub live: usize,
}

impl Pools {
    pub fn new(plan: &Plan) -> Result<Self, Error> {
        Ok(Self {
            pds: NumberPool::new(plan.pds.usable.clone())?,
            qps: NumberPool::new(plan.qps.usable.clone())?,
            cqs: NumberPool::new(plan.cqs.usable.clone())?,
            srqs: NumberPool::new(plan.srqs.usable.clone())?,
            keys: NumberPool::of_keys(plan.keys.usable.clone(), plan.keys.size())?,
            mtts: RangePool::new(plan.mtts.usable.clone()),
            special: Default::default(),
            live: 0,
        })
    }

    fn numbers(&mut self, table: Table) -> (&mut NumberPool, Resource) {
        match table {
            Table::Qp => (&mut self.qps, Resource::QueuePairs),
            Table::Cq => (&mut self.cqs, Resource::CompletionQueues),
            Table::Srq => (&mut self.srqs, Resource::SharedReceiveQueues),
            Table::Mpt => (&mut self.keys, Resource::MemoryKeys),
            Table::Mtt => unreachable!("MTT entries are taken in runs"),
        }
    }
}

/// The number of a QP, a CQ or an SRQ, whose context the card can reach.
pub struct Number<H: Host> {
    device: Arc<Device<H>>,
    table: Table,
    number: u32,
    /// Its place among the special QPs, if it is one.
    special: Option<usize>,
    held: AtomicBool,
}

impl<H: Host> Device<H> {
    /// Control: takes the number of a QP, a CQ or an SRQ.
    pub fn reserve(self: &Arc<Self>, table: Table) -> Result<Number<H>, Error> {
        Ok(Number::new(self, table, self.take_number(table)?, None))
    }

    /// Control: takes the number of a port's QP0 or QP1, which the card knows by another than 0 or 1.
    pub fn reserve_special(self: &Arc<Self>, transport: Transport) -> Result<Number<H>, Error> {
        self.check_alive()?;
        let (port, pair, name) = match transport {
            Transport::Smi { port } => (port, 0, "the port's QP0"),
            Transport::Gsi { port } => (port, 1, "the port's QP1"),
            _ => return Err(Error::UnsupportedTransport(transport)),
        };
        if !(1..=self.info().ports).contains(&port) {
            return Err(Error::NoSuchPort(port));
        }
        let place = pair * MAX_PORTS + port - 1;
        let mut pools = self.pools.lock(self.host());
        if core::mem::replace(&mut pools.special[usize::from(place)], true) {
            return Err(Error::InUse(name));
        }
        pools.live += 1;
        let number = self.first_special_qp + u32::from(place);
        Ok(Number::new(self, Table::Qp, number, Some(place.into())))
    }

    /// The table entry that a number stands for. A key has more bits above it.
    pub(crate) fn index_of(&self, table: Table, number: u32) -> u32 {
        match table {
            Table::Mpt => number & (self.key_table_size - 1),
            _ => number,
        }
    }

    pub(crate) fn take_number(&self, table: Table) -> Result<u32, Error> {
        self.check_alive()?;
        let mut pools = self.pools.lock(self.host());
        let (pool, resource) = pools.numbers(table);
        let number = match table {
            Table::Mpt => pool.take_key(self.card().family().key_rotation),
            _ => pool.take(),
        };
        let number = number.ok_or(Error::Exhausted(resource))?;
        pools.live += 1;
        drop(pools);

        let index = self.index_of(table, number);
        let backed = self.chip.back(table, index..index + 1);
        backed.inspect_err(|_| self.return_to_pool(table, number))?;
        Ok(number)
    }

    pub(crate) fn free_number(&self, table: Table, number: u32) {
        let index = self.index_of(table, number);
        self.chip.unback(table, index..index + 1);
        self.return_to_pool(table, number);
    }

    fn return_to_pool(&self, table: Table, number: u32) {
        let mut pools = self.pools.lock(self.host());
        pools.numbers(table).0.give_back(number);
        pools.live -= 1;
    }

    /// Control: takes a run of `count` MTT entries, and fills its start with `pages`.
    pub(crate) fn take_mtts(
        &self,
        count: usize,
        mut pages: impl Iterator<Item = u64>,
    ) -> Result<Range<u32>, Error> {
        self.check_alive()?;
        let run = (u32::try_from(count).ok().filter(|&count| count != 0))
            .and_then(|count| self.pools.lock(self.host()).mtts.take(count))
            .ok_or(Error::Exhausted(Resource::PageTranslations))?;
        let backed = self.chip.back(Table::Mtt, run.clone());
        backed.inspect_err(|_| self.pools.lock(self.host()).mtts.give_back(run.clone()))?;
        let written = self.chip.write_mtts(run.start, &mut pages);
        written.inspect_err(|_| self.free_mtts(run.clone()))?;
        Ok(run)
    }

    pub(crate) fn free_mtts(&self, run: Range<u32>) {
        self.chip.unback(Table::Mtt, run.clone());
        self.pools.lock(self.host()).mtts.give_back(run);
    }
}

impl<H: Host> Number<H> {
    fn new(device: &Arc<Device<H>>, table: Table, number: u32, special: Option<usize>) -> Self {
        Self {
            device: device.clone(),
            table,
            number,
            special,
            held: AtomicBool::new(true),
        }
    }

    /// The number.
    #[inline]
    pub fn get(&self) -> u32 {
        self.number
    }

    /// Whether it is yet to be released. That tells a destroy that a logger has unwound from whether
    /// the card has let go, so nothing may log between the card's answer and the release.
    pub(crate) fn is_held(&self) -> bool {
        self.held.load(Ordering::Acquire)
    }

    /// Control: frees the number ahead of the drop, and the context memory that only it needed. The
    /// card must not hold the object. A second call does nothing.
    pub fn release(&self) {
        self.give_back();
        self.device.tidy();
    }

    fn give_back(&self) {
        if !self.held.swap(false, Ordering::AcqRel) {
            return;
        }
        self.device.firmware.forget_events(self.table, self.number);
        if let Some(place) = self.special {
            let mut pools = self.device.pools.lock(self.device.host());
            pools.special[place] = false;
            pools.live -= 1;
        } else {
            self.device.free_number(self.table, self.number);
        }
    }
}

impl<H: Host> Drop for Number<H> {
    fn drop(&mut self) {
        self.give_back();
    }
}
