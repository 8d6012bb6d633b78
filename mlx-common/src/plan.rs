//! The tables that a profile needs on a particular card.

use core::ops::Range;

use ibtl_ci::{AdapterInfo, Error, Features};

use crate::Profile;
use crate::chip::Family;
use crate::hw::pci::PAGE_SHIFT;
use crate::hw::{Field, dev_cap, multicast};

/// The numbers set aside for QP0 and QP1 of both ports, and their alignment.
const SPECIAL_QPS: u32 = 8;
/// The most ports that either chip has.
pub(crate) const MAX_PORTS: u8 = 2;
/// The size of an entry of the multicast table.
pub const GROUP_ENTRY_SIZE: usize = 256;

/// The size of a table, and the entries in it that objects get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Those below are the firmware's, or set aside by the driver.
    pub usable: Range<u32>,
    /// The whole table has two to this power entries.
    pub log_size: u32,
}

impl Extent {
    /// For `count` objects above `reserved` entries, in a table of at most 2^`log_max`.
    fn new(what: &'static str, reserved: u32, count: u32, log_max: u32) -> Result<Self, Error> {
        let room = (1u32 << log_max.min(31)).saturating_sub(reserved);
        Error::check_limit(what, count, room)?;
        Ok(Self {
            usable: reserved..reserved + count,
            // Firmware refuses a table with nothing but its own entries.
            log_size: (reserved + count.max(1)).next_power_of_two().ilog2(),
        })
    }

    /// The entries of the whole table.
    pub fn size(&self) -> u32 {
        1 << self.log_size
    }
}

/// A profile, fitted to a card's capabilities.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each table is named for its objects")]
pub struct Plan {
    /// The driver's own comes just below the usable ones.
    pub pds: Extent,
    pub qps: Extent,
    pub cqs: Extent,
    pub srqs: Extent,
    pub keys: Extent,
    pub mtts: Extent,
    /// The lower half is the hash's buckets. The usable entries hold what collides.
    pub groups: Extent,
    /// QP0 of port 1. QP0 of port 2 follows, and then QP1 of each.
    pub first_special_qp: u32,
    pub log_responder_depth: u32,
    /// The UAR pages of the BAR, as a power of two.
    pub log_uars: u32,
    /// What the transport layer is told, as far as both chips say it in the same way.
    pub info: AdapterInfo,
}

/// The count that `field` gives as a logarithm, held within 32 bits.
pub fn count(field: Field, capabilities: &[u8]) -> u32 {
    1 << field.get(capabilities).min(31)
}

impl Plan {
    /// Fits `profile` to the output of QUERY_DEV_CAP.
    pub fn new(profile: &Profile, caps: &[u8], family: &Family) -> Result<Self, Error> {
        let mut info = describe(caps)?;
        let table = |what, reserved, objects, log_max: Field| {
            Extent::new(what, reserved, objects, log_max.get(caps).min(24))
        };
        let count = |field| count(field, caps);

        let reserved_pds = dev_cap::RESERVED_PDS.get(caps) + 1;
        let pds = table(
            "the profile's PD count",
            reserved_pds,
            profile.pds,
            dev_cap::LOG_MAX_PDS,
        )?;
        let first_special_qp = count(dev_cap::LOG_RESERVED_QPS).next_multiple_of(SPECIAL_QPS);
        let reserved_qps = first_special_qp + SPECIAL_QPS;
        let qps = table(
            "the profile's QP count",
            reserved_qps,
            profile.qps,
            dev_cap::LOG_MAX_QPS,
        )?;
        let reserved_cqs = count(dev_cap::LOG_RESERVED_CQS);
        let cqs = table(
            "the profile's CQ count",
            reserved_cqs,
            profile.cqs,
            dev_cap::LOG_MAX_CQS,
        )?;
        let (reserved_srqs, srqs) = match info.features.contains(Features::SRQ) {
            true => (count(dev_cap::LOG_RESERVED_SRQS), profile.srqs),
            false => (0, 0),
        };
        let srqs = table(
            "the profile's SRQ count",
            reserved_srqs,
            srqs,
            dev_cap::LOG_MAX_SRQS,
        )?;

        // A CQ keeps a ring of each size that it has had, and two are allowed for. The event queue has one.
        let queue_keys = profile.pds
            + profile.qps
            + SPECIAL_QPS
            + 2 * profile.cqs
            + srqs.usable.len() as u32
            + 1;
        let queue_keys = if family.queues_take_keys {
            queue_keys
        } else {
            0
        };
        let reserved_keys = count(dev_cap::LOG_RESERVED_MPTS);
        let mut keys = table(
            "the profile's key count",
            reserved_keys + queue_keys,
            profile.keys,
            dev_cap::LOG_MAX_MPTS,
        )?;
        keys.usable.start = reserved_keys;

        let log_max_mtts = dev_cap::LOG_MAX_MTTS.get(caps) + family.log_mtt_unit;
        let mut mtts = Extent::new("the profile's page count", 0, profile.pages, log_max_mtts)?;
        let reserved_mtts = count(dev_cap::LOG_RESERVED_MTTS) << family.log_mtt_unit;
        mtts.log_size = mtts.log_size.max(reserved_mtts.ilog2() + 1);
        mtts.usable = reserved_mtts..mtts.size();

        let log_max_buckets = dev_cap::LOG_MAX_GROUPS.get(caps).clamp(1, 17) - 1;
        let buckets = Extent::new(
            "the profile's group count",
            0,
            profile.multicast_groups,
            log_max_buckets,
        )?;
        let groups = Extent {
            usable: buckets.size()..2 * buckets.size(),
            log_size: buckets.log_size + 1,
        };

        let log_max_depth = dev_cap::LOG_MAX_RESPONDER_READS.get(caps).min(7);
        let depth = Extent::new(
            "the profile's responder depth",
            0,
            profile.responder_depth.into(),
            log_max_depth,
        )?;

        info.max_pds = pds.usable.len();
        info.max_qps = qps.usable.len();
        info.max_cqs = cqs.usable.len();
        info.max_srqs = srqs.usable.len();
        info.max_keys = profile.keys as usize;
        info.max_multicast_groups = profile.multicast_groups as usize;
        info.max_responder_depth = depth.size() as u8;
        Ok(Self {
            pds,
            qps,
            cqs,
            srqs,
            keys,
            mtts,
            groups,
            first_special_qp,
            log_responder_depth: depth.log_size,
            log_uars: dev_cap::LOG_UAR_MEBIBYTES.get(caps).min(10) + 20 - PAGE_SHIFT,
            info,
        })
    }

    /// The protection domain of the driver's own memory.
    pub fn driver_pd(&self) -> u32 {
        self.pds.usable.start - 1
    }

    /// The size of an event queue with room for an event from every queue at once, and to spare.
    pub fn event_entries(&self) -> u32 {
        const SPARE: usize = 256;
        let queues = self.info.max_qps + self.info.max_cqs + self.info.max_srqs;
        (queues + SPARE).next_power_of_two() as u32
    }
}

/// What the capabilities say whatever the profile. It refuses a card that the driver cannot run.
fn describe(caps: &[u8]) -> Result<AdapterInfo, Error> {
    let unusable = |cause| Err(Error::UnusableDevice { cause });
    let mut info = AdapterInfo::default();
    info.ports = dev_cap::PORTS.get(caps) as u8;
    if !(1..=MAX_PORTS).contains(&info.ports) {
        return unusable("it has neither one port nor two");
    }
    if dev_cap::LOG_MIN_PAGE_SIZE.get(caps) > PAGE_SHIFT {
        return unusable("its smallest page is over 4 KiB");
    }

    info.features = Features::CQ_RESIZE;
    for (flag, feature) in [
        (dev_cap::ATOMICS, Features::ATOMICS),
        (dev_cap::SRQ, Features::SRQ),
        (dev_cap::MULTICAST, Features::MULTICAST),
        (dev_cap::WINDOWS, Features::MEMORY_WINDOWS),
        (dev_cap::PATH_MIGRATION, Features::PATH_MIGRATION),
    ] {
        info.features.set(feature, flag.get(caps));
    }
    let count = |field| count(field, caps) as usize;
    // A ring keeps one entry spare, and numbers its entries in 16 bits.
    info.max_qp_requests = count(dev_cap::LOG_MAX_QP_WQES).min(1 << 15) - 1;
    info.max_srq_requests = count(dev_cap::LOG_MAX_SRQ_WQES).min(1 << 15) - 1;
    info.max_cq_entries = count(dev_cap::LOG_MAX_CQES).min(1 << 23) - 1;
    info.max_initiator_depth = count(dev_cap::LOG_MAX_REQUESTER_READS).min(128) as u8;
    let members = (GROUP_ENTRY_SIZE - multicast::SIZE) / multicast::member::SIZE;
    info.max_multicast_members = count(dev_cap::LOG_MAX_GROUP_MEMBERS).min(members);
    info.ack_delay = dev_cap::ACK_DELAY.get(caps) as u8;
    Ok(info)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_holds_the_reserved_entries_too() {
        let extent = Extent::new("QPs", 72, 56, 7).unwrap();
        assert_eq!((extent.size(), extent.usable), (128, 72..128));
        let (what, asked, limit) = ("QPs", 57, 56);
        let refusal = Error::OverLimit { what, asked, limit };
        assert_eq!(Extent::new("QPs", 72, 57, 7), Err(refusal));
    }

    #[test]
    fn no_capabilities_or_profile_make_planning_panic() {
        let family = Family {
            queues_take_keys: true,
            log_mtt_unit: 3,
            ..Family::default()
        };
        for (byte, objects) in (0..=u8::MAX).flat_map(|byte| [0, 1, u32::MAX].map(|n| (byte, n))) {
            let mut caps = [byte; dev_cap::SIZE];
            dev_cap::PORTS.set(&mut caps, 1);
            dev_cap::LOG_MIN_PAGE_SIZE.set(&mut caps, 12);
            let profile = Profile::default().pds(objects).qps(objects).cqs(objects);
            let profile = profile.srqs(objects).keys(objects).pages(objects);
            let plan = Plan::new(&profile.multicast_groups(objects), &caps, &family);
            assert!(objects != u32::MAX || plan.is_err());
        }
    }
}
