//! Where INIT_HCA puts the context tables in ICM, and which entries each object needs.

use std::ops::Range;

use hermon_driver::hw::icm::CmptTable;
use hermon_driver::hw::init_hca as init;
use mlx_common::hw::command::Status;

use super::limits::{self, Traits, entry_size};
use crate::mlx::board::{Board, PAGE};
use crate::mlx::command::demand;
use crate::mlx::hca::HcaSetup;
use crate::mlx::multicast::{Format, Geometry, Groups};
use crate::mlx::rule::Rule;
use crate::mlx::silicon::Mailbox;
use crate::mlx::table::{Kind, TableSize};

/// One table, all of whose entries belong to objects of one kind.
#[derive(Clone, Debug)]
struct Extent {
    name: &'static str,
    kind: Kind,
    base: u64,
    entry_size: u64,
    size: TableSize,
}

impl Extent {
    fn entries(&self, indices: Range<u32>) -> Range<u64> {
        let address = |index| self.base.saturating_add(u64::from(index) * self.entry_size);
        address(indices.start)..address(indices.end)
    }

    fn whole(&self) -> Range<u64> {
        self.entries(0..1 << self.size.log_entries)
    }
}

/// The default is a card that has no tables.
#[derive(Default)]
pub(super) struct Tables {
    extents: Vec<Extent>,
    /// INIT_HCA gives no size, so it ends where the next table or ICM does.
    pub mtts: Range<u64>,
    /// What INIT_HCA was given.
    pub parameters: Vec<u8>,
}

impl Tables {
    pub fn lay_out(
        board: &mut Board,
        traits: &Traits,
        icm_size: u64,
        input: &Mailbox,
    ) -> Result<(Self, HcaSetup), Status> {
        let is_known = init::VERSION.get(input) == init::LAYOUT_VERSION
            && !init::LARGE_CQES.get(input)
            && !init::LARGE_EQES.get(input);
        demand(board, is_known, "INIT_HCA's version or entry size")?;
        let uars_fit =
            init::UAR_PAGE_SIZE.get(input) == 0 && init::LOG_UARS.get(input) <= limits::LOG_UARS;
        demand(board, uars_fit, "the size or the count of UAR pages")?;

        let mut size = |kind: Kind, log_entries: u32, log_max, reserved| {
            if log_entries <= log_max && reserved < 1 << log_entries {
                return Ok(TableSize {
                    log_entries,
                    reserved,
                });
            }
            let detail = format_args!("the {kind} table cannot have 2^{log_entries} entries");
            Err(board.refuse(Rule::Geometry, Status::OverLimit, detail))
        };
        let qps = size(
            Kind::Qp,
            init::LOG_QPS.get(input),
            limits::LOG_MAX_QPS,
            traits.reserved_qps,
        )?;
        let cqs = size(
            Kind::Cq,
            init::LOG_CQS.get(input),
            limits::LOG_MAX_CQS,
            traits.reserved_cqs,
        )?;
        let srqs = size(
            Kind::Srq,
            init::LOG_SRQS.get(input),
            limits::LOG_MAX_SRQS,
            traits.reserved_srqs,
        )?;
        let eqs = size(
            Kind::Eq,
            init::LOG_EQS.get(input),
            limits::LOG_MAX_EQS,
            traits.unusable_eqs(),
        )?;
        let regions = size(
            Kind::Region,
            init::LOG_MPTS.get(input),
            limits::LOG_MAX_MPTS,
            traits.reserved_mpts,
        )?;
        let groups = size(
            Kind::Group,
            init::LOG_GROUPS.get(input),
            limits::LOG_MAX_GROUPS,
            0,
        )?;

        let group_size = 1 << init::LOG_GROUP_ENTRY_SIZE.get(input);
        let slots = entry_size::RESPONDER << init::LOG_RESPONDER_READS.get(input);
        let own = [
            ("QP", Kind::Qp, init::QP_BASE, entry_size::QP, qps),
            (
                "auxiliary",
                Kind::Qp,
                init::AUXILIARY_BASE,
                entry_size::AUXILIARY,
                qps,
            ),
            (
                "alternate path",
                Kind::Qp,
                init::ALTERNATE_BASE,
                entry_size::ALTERNATE,
                qps,
            ),
            ("responder", Kind::Qp, init::RESPONDER_BASE, slots, qps),
            ("CQ", Kind::Cq, init::CQ_BASE, entry_size::QUEUE, cqs),
            ("SRQ", Kind::Srq, init::SRQ_BASE, entry_size::QUEUE, srqs),
            ("EQ", Kind::Eq, init::EQ_BASE, entry_size::QUEUE, eqs),
            (
                "dMPT",
                Kind::Region,
                init::DMPT_BASE,
                entry_size::MPT,
                regions,
            ),
            (
                "multicast",
                Kind::Group,
                init::MULTICAST_BASE,
                group_size,
                groups,
            ),
        ];
        let own = own.map(|(name, kind, base, entry_size, size)| Extent {
            name,
            kind,
            base: base.get(input),
            entry_size,
            size,
        });
        let control = [
            (CmptTable::Qp, Kind::Qp, qps),
            (CmptTable::Srq, Kind::Srq, srqs),
            (CmptTable::Cq, Kind::Cq, cqs),
            (CmptTable::Eq, Kind::Eq, eqs),
        ];
        let control = control.map(|(table, kind, size)| Extent {
            name: "cMPT",
            kind,
            base: init::CMPT_BASE
                .get(input)
                .saturating_add(table.offset(entry_size::MPT)),
            entry_size: entry_size::MPT,
            size,
        });

        let cmpt_base = control[0].base;
        let cmpt_span = control.len() as u64 * CmptTable::ENTRIES * entry_size::MPT;
        let mtt_base = init::MTT_BASE.get(input);
        let mut spans: Vec<_> = own
            .iter()
            .map(|table| (table.name, table.whole()))
            .collect();
        spans.push(("cMPT", cmpt_base..cmpt_base.saturating_add(cmpt_span)));
        spans.push(("MTT", mtt_base..mtt_base.saturating_add(PAGE)));
        check_spans(board, &mut spans, icm_size)?;
        let starts = spans.iter().map(|(_, span)| span.start);
        let mtt_end = starts.filter(|&start| start > mtt_base).min();

        let geometry = Geometry {
            entries: 1 << groups.log_entries,
            buckets: 1 << init::LOG_GROUP_BUCKETS.get(input),
            entry_size: group_size as usize,
            format: Format::Count,
        };
        let setup = HcaSetup {
            regions,
            eqs,
            cqs,
            srqs,
            qps,
            groups: Groups::new(board, geometry)?,
            host_is_big_endian: init::BIG_ENDIAN_HOST.get(input),
        };
        let tables = Self {
            extents: own.into_iter().chain(control).collect(),
            mtts: mtt_base..mtt_end.unwrap_or(icm_size),
            parameters: input.to_vec(),
        };
        Ok((tables, setup))
    }

    /// The entries that the firmware keeps in each table but the MTTs'.
    pub fn reserved(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        let extents = self.extents.iter();
        extents.map(|table| (table.name, table.entries(0..table.size.reserved)))
    }

    /// The entries of one object.
    pub fn entries(
        &self,
        kind: Kind,
        index: u32,
    ) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        let extents = self.extents.iter().filter(move |table| table.kind == kind);
        extents.map(move |table| (table.name, table.entries(index..index.saturating_add(1))))
    }

    /// The ICM addresses of a range of offsets in the MTT table, if the table is that long.
    pub fn mtt_range(&self, offsets: Range<u64>) -> Option<Range<u64>> {
        let base = self.mtts.start;
        (offsets.end <= self.mtts.end - base).then(|| base + offsets.start..base + offsets.end)
    }
}

/// Each table is aligned to its own length, lies inside ICM, and overlaps no other.
fn check_spans(
    board: &mut Board,
    spans: &mut [(&str, Range<u64>)],
    icm_size: u64,
) -> Result<(), Status> {
    spans.sort_by_key(|(_, span)| span.start);
    let mut free_from = 0;
    for (name, Range { start, end }) in spans.iter().cloned() {
        let fault = if end > icm_size {
            "ends past the size given to SET_ICM_SIZE"
        } else if start < free_from {
            "overlaps another"
        } else if !start.is_multiple_of(end - start) {
            "is not aligned to its length"
        } else {
            free_from = end;
            continue;
        };
        let detail = format_args!("the {name} table at {start:#x} {fault}");
        return Err(board.refuse(Rule::Geometry, Status::BadParameter, detail));
    }
    Ok(())
}
