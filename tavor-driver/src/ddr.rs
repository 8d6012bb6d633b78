//! The card's own memory, in which the driver lays out the context tables.

use ibtl_ci::{Error, Host};
use mlx_common::allocator::place_tables;
use mlx_common::firmware::{Command, Firmware};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::{Field, mtt};
use mlx_common::plan::{GROUP_ENTRY_SIZE, Plan};

use crate::hw::pci::PAGE_SIZE;
use crate::hw::{dev_cap, init_hca, mpt};

/// The most entries that one WRITE_MTT carries, so that its input fits on a kernel's stack. The
/// firmware works in pairs, so it is even.
const MTT_BATCH: usize = 126;

/// The addresses that the driver needs after INIT_HCA.
#[derive(Debug)]
pub struct Layout {
    pub mtt_base: u64,
    pub responder_base: u64,
}

impl Layout {
    /// Places the tables in `room`, and writes their addresses into the input of INIT_HCA.
    pub fn new(
        plan: &Plan,
        caps: &[u8],
        log_eqs: u32,
        room: core::ops::Range<u64>,
        input: &mut [u8],
    ) -> Result<Self, Error> {
        let size_of = |field: Field| u64::from(field.get(caps)).next_power_of_two();
        let responder = init_hca::RESPONDER_SLOT_SIZE << plan.log_responder_depth;
        let tables = [
            (
                init_hca::QP_BASE,
                size_of(dev_cap::QP_ENTRY_SIZE),
                plan.qps.log_size,
            ),
            (
                init_hca::EXTENDED_BASE,
                size_of(dev_cap::EXTENDED_ENTRY_SIZE),
                plan.qps.log_size,
            ),
            (init_hca::RESPONDER_BASE, responder, plan.qps.log_size),
            (
                init_hca::SRQ_BASE,
                size_of(dev_cap::SRQ_ENTRY_SIZE),
                plan.srqs.log_size,
            ),
            (
                init_hca::CQ_BASE,
                size_of(dev_cap::CQ_ENTRY_SIZE),
                plan.cqs.log_size,
            ),
            (init_hca::EQ_BASE, size_of(dev_cap::EQ_ENTRY_SIZE), log_eqs),
            (
                init_hca::MULTICAST_BASE,
                GROUP_ENTRY_SIZE as u64,
                plan.groups.log_size,
            ),
            (init_hca::MPT_BASE, mpt::SIZE as u64, plan.keys.log_size),
            (init_hca::MTT_BASE, mtt::SIZE as u64, plan.mtts.log_size),
            (
                init_hca::UAR_SCRATCH_BASE,
                size_of(dev_cap::UAR_SCRATCH_ENTRY_SIZE),
                plan.log_uars,
            ),
        ];
        let sizes = tables.map(|(_, entry, log_size)| (entry << log_size).max(PAGE_SIZE as u64));
        let (bases, end) = place_tables(room.start, sizes).ok_or(Error::UnusableDevice {
            cause: "its memory lies at an address that cannot be",
        })?;
        let limit = room.end.saturating_sub(room.start);
        Error::check_limit("the profile's memory on the card", end - room.start, limit)?;
        (tables.iter().zip(bases)).for_each(|((field, ..), base)| field.set(input, base));
        Ok(Self {
            mtt_base: init_hca::MTT_BASE.get(input),
            responder_base: init_hca::RESPONDER_BASE.get(input),
        })
    }

    /// Where an MTT entry lies.
    pub fn mtt_address(&self, index: u32) -> u64 {
        self.mtt_base + mtt::offset_of(index)
    }

    /// Control: fills MTT entries from `first` on. A command does it, because the memory may be
    /// hidden from the host.
    pub fn write_mtts<H: Host>(
        &self,
        firmware: &Firmware<H>,
        mut first: u32,
        pages: &mut dyn Iterator<Item = u64>,
    ) -> Result<(), Error> {
        loop {
            let mut input = [0; mtt::write::SIZE + MTT_BATCH * mtt::SIZE];
            mtt::write::ADDRESS.set(&mut input, self.mtt_address(first));
            let mut count: u32 = 0;
            for (entry, page) in input[mtt::write::SIZE..]
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(&mut *pages)
            {
                *entry = mtt::entry(page);
                count += 1;
            }
            if count == 0 {
                return Ok(());
            }
            // An odd count ends with an entry that is not present. The run's segment has room for it.
            let command = Command::new(Opcode::WriteMtt).modifier(count.next_multiple_of(2));
            firmware.run(command.input(&input))?;
            first += count;
        }
    }
}
