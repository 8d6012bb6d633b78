//! Where each table lies in ICM.

use ibtl_ci::Error;
use mlx_common::allocator::place_tables;
use mlx_common::plan::{Extent, GROUP_ENTRY_SIZE, Plan};

use crate::hw::icm::CmptTable;
use crate::hw::pci::PAGE_SIZE;
use crate::hw::{dev_cap, init_hca};
use mlx_common::hw::{Field, mtt};

/// A table in ICM.
#[derive(Clone, Copy, Debug)]
pub enum Area {
    Qp,
    Auxiliary,
    Alternate,
    Responder,
    Srq,
    Cq,
    Eq,
    Mpt,
    Mtt,
    Multicast,
    QpCmpt,
    SrqCmpt,
    CqCmpt,
    EqCmpt,
}

impl Area {
    pub const COUNT: usize = Self::EqCmpt as usize + 1;
}

/// The place and the shape of one table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub base: u64,
    pub entry_size: u64,
    /// A power of two, and at least a page.
    pub size: u64,
    /// The entries at its start that are mapped before INIT_HCA, and stay mapped.
    pub pinned: u32,
}

/// All the tables.
#[derive(Debug)]
pub struct Layout {
    pub shapes: [Shape; Area::COUNT],
    /// The bytes of ICM that they span.
    pub size: u64,
}

impl Layout {
    pub fn new(plan: &Plan, caps: &[u8], log_eqs: u32) -> Result<Self, Error> {
        let unusable = Error::UnusableDevice {
            cause: "it gives a context a size that cannot be",
        };
        let size_of = |field: Field| {
            let size = u64::from(field.get(caps));
            size.is_power_of_two().then_some(size).ok_or(unusable)
        };
        if size_of(dev_cap::MTT_ENTRY_SIZE)? != mtt::SIZE as u64 {
            return Err(unusable);
        }
        let whole = |log_size: u32| Extent {
            usable: 1 << log_size..1 << log_size,
            log_size,
        };
        let (eqs, groups) = (whole(log_eqs), whole(plan.groups.log_size));
        let cmpt = size_of(dev_cap::CMPT_ENTRY_SIZE)?;
        let responder = size_of(dev_cap::RESPONDER_ENTRY_SIZE)? << plan.log_responder_depth;

        let mut shapes = [Shape::default(); Area::COUNT];
        for (area, extent, entry_size) in [
            (Area::Qp, &plan.qps, size_of(dev_cap::QP_ENTRY_SIZE)?),
            (
                Area::Auxiliary,
                &plan.qps,
                size_of(dev_cap::AUXILIARY_ENTRY_SIZE)?,
            ),
            (
                Area::Alternate,
                &plan.qps,
                size_of(dev_cap::ALTERNATE_ENTRY_SIZE)?,
            ),
            (Area::Responder, &plan.qps, responder),
            (Area::Srq, &plan.srqs, size_of(dev_cap::SRQ_ENTRY_SIZE)?),
            (Area::Cq, &plan.cqs, size_of(dev_cap::CQ_ENTRY_SIZE)?),
            (Area::Eq, &eqs, size_of(dev_cap::EQ_ENTRY_SIZE)?),
            (Area::Mpt, &plan.keys, size_of(dev_cap::DMPT_ENTRY_SIZE)?),
            (Area::Mtt, &plan.mtts, mtt::SIZE as u64),
            (Area::Multicast, &groups, GROUP_ENTRY_SIZE as u64),
            (Area::QpCmpt, &plan.qps, cmpt),
            (Area::SrqCmpt, &plan.srqs, cmpt),
            (Area::CqCmpt, &plan.cqs, cmpt),
            (Area::EqCmpt, &eqs, cmpt),
        ] {
            shapes[area as usize] = Shape {
                base: 0,
                entry_size,
                size: (entry_size << extent.log_size).max(PAGE_SIZE as u64),
                pinned: extent.usable.start,
            };
        }

        // The cMPTs come first, because they span the most.
        for (area, table) in [
            (Area::QpCmpt, CmptTable::Qp),
            (Area::SrqCmpt, CmptTable::Srq),
            (Area::CqCmpt, CmptTable::Cq),
            (Area::EqCmpt, CmptTable::Eq),
        ] {
            shapes[area as usize].base = table.offset(cmpt);
        }
        let cmpts_end = CmptTable::Eq.offset(cmpt) + CmptTable::ENTRIES * cmpt;
        let sizes: [u64; Area::QpCmpt as usize] = core::array::from_fn(|area| shapes[area].size);
        let (bases, size) = place_tables(cmpts_end, sizes).ok_or(unusable)?;
        (shapes.iter_mut().zip(bases)).for_each(|(shape, base)| shape.base = base);
        let limit = dev_cap::MAX_ICM_SIZE.get(caps);
        Error::check_limit("the profile's context memory", size, limit)?;
        Ok(Self { shapes, size })
    }

    /// Writes the tables' addresses into the input of INIT_HCA.
    pub fn describe(&self, input: &mut [u8]) {
        for (field, area) in [
            (init_hca::QP_BASE, Area::Qp),
            (init_hca::AUXILIARY_BASE, Area::Auxiliary),
            (init_hca::ALTERNATE_BASE, Area::Alternate),
            (init_hca::RESPONDER_BASE, Area::Responder),
            (init_hca::SRQ_BASE, Area::Srq),
            (init_hca::CQ_BASE, Area::Cq),
            (init_hca::EQ_BASE, Area::Eq),
            (init_hca::DMPT_BASE, Area::Mpt),
            (init_hca::MTT_BASE, Area::Mtt),
            (init_hca::MULTICAST_BASE, Area::Multicast),
            (init_hca::CMPT_BASE, Area::QpCmpt),
        ] {
            field.set(input, self.shapes[area as usize].base);
        }
    }
}
