//! From a card that has just been reset to one whose firmware has its tables.

use alloc::boxed::Box;
use alloc::sync::Arc;

use ibtl_ci::{AdapterInfo, Error, Features, Host};
use mlx_common::Profile;
use mlx_common::chip::Started;
use mlx_common::device::{BlueFlamePage, Limits};
use mlx_common::firmware::{Command, Firmware, FirmwareInfo, is_refusal};
use mlx_common::hw::command::{Opcode, Status};
use mlx_common::hw::wqe::BLOCK;
use mlx_common::hw::{Field, mtt};
use mlx_common::interrupt::IntxClear;
use mlx_common::plan::{GROUP_ENTRY_SIZE, Plan, count};

use crate::chip::{FAMILY, HermonChip};
use crate::hw::pci::{FIRST_QUEUE_UAR, PAGE_SHIFT, PAGE_SIZE, UAR_BAR};
use crate::hw::{dev_cap, eq, init_hca, qp, query_fw, stat_cfg};
use crate::icm::{Icm, Layout, lend_area};
use crate::port::Ports;

/// The most EQs that a chip has, as a power of two. Firmware may use any that it has not offered.
const LOG_PHYSICAL_EQS: u32 = 10;
/// The most pages in a fast registration's list.
const MAX_FAST_PAGES: usize = PAGE_SIZE / mtt::SIZE - 1;
/// The send slots of the smallest stride, 64 bytes, that the card's prefetch needs kept free.
const SEND_HEADROOM: usize = 2048 / 64 + 1;
/// The size of a data segment, and of the header of an SRQ's WQE.
const SEGMENT_SIZE: usize = 16;
/// The longest stride that a context can give a receive queue.
const MAX_RECEIVE_WQE_SIZE: usize = SEGMENT_SIZE << qp::LOG_RQ_STRIDE.max();
/// The cache line that the card is to assume of the host, in its units of 16 bytes: 64 bytes.
const LOG_CACHE_LINE: u32 = 2;
/// What comes before the data segments in the longest send WQE: QP1's, with its inline headers.
const SEND_OVERHEAD: usize = 128;

pub fn bring_up<H: Host>(
    firmware: &Arc<Firmware<H>>,
    profile: &Profile,
) -> Result<Started<H>, Error> {
    let about = firmware.query::<{ query_fw::SIZE }>(Opcode::QueryFw, 0)?;
    if query_fw::INTERFACE_REVISION.get(&about) != query_fw::REVISION {
        return Err(Error::UnusableDevice {
            cause: "its firmware's command interface is not revision 3",
        });
    }
    let bar = |field: Field| 2 * field.get(&about) as u8;
    let pages = query_fw::FIRMWARE_PAGES.get(&about) as usize;
    let firmware_area = lend_area(firmware, Opcode::MapFa, pages)?;
    firmware.run(Command::new(Opcode::RunFw))?;
    let error_buffer = query_fw::ERROR_BUFFER.get(&about);
    firmware.watch_error_buffer(&about, bar(query_fw::ERROR_BUFFER_BAR), error_buffer)?;
    ask_for_small_pages(firmware)?;

    let caps = firmware.query::<{ dev_cap::SIZE }>(Opcode::QueryDevCap, 0)?;
    let mut plan = Plan::new(profile, &caps, &FAMILY)?;
    let ports = Ports::query(firmware, &mut plan.info)?;
    let log_eqs = dev_cap::LOG_MAX_EQS.get(&caps).min(LOG_PHYSICAL_EQS);
    let limits = limits(
        &caps,
        &plan,
        log_eqs,
        firmware.card().host().bar_len(UAR_BAR),
    )?;
    describe(&mut plan.info, &caps, &limits);
    let layout = Layout::new(&plan, &caps, log_eqs)?;
    let icm = Icm::new(firmware, &layout, firmware_area)?;
    plan.info.firmware_memory = icm.firmware_memory();
    init_hca(firmware, &plan, &layout, log_eqs)?;

    let clear = query_fw::CLEAR_INTERRUPT.get(&about);
    let intx = IntxClear::new(firmware, bar(query_fw::CLEAR_INTERRUPT_BAR), clear)?;
    // Firmware that gives no limit for an EQ's size leaves the field 0.
    let event_entries = match count(dev_cap::LOG_MAX_EQES, &caps) {
        1 => plan.event_entries(),
        most => plan.event_entries().min(most),
    };
    Ok(Started {
        chip: Box::new(HermonChip {
            firmware: firmware.clone(),
            eqn: limits.eqn,
            icm,
            ports,
            intx,
        }),
        firmware: FirmwareInfo::read(&about),
        event_entries,
        plan,
        limits,
    })
}

/// Overrides a larger page size in the card's flash. If the firmware cannot, its capabilities tell.
fn ask_for_small_pages<H: Host>(firmware: &Firmware<H>) -> Result<(), Error> {
    let mut input = [0; stat_cfg::SIZE];
    stat_cfg::CHANGE_PAGE_SIZE.set(&mut input, true);
    let command = Command::new(Opcode::ModStatCfg).variant(stat_cfg::SET);
    match firmware.run(command.input(&input)) {
        Err(error @ Error::Firmware { .. }) if !is_refusal(&error, Status::InternalError) => Ok(()),
        result => result.map(drop),
    }
}

fn limits(caps: &[u8], plan: &Plan, log_eqs: u32, bar_len: u64) -> Result<Limits, Error> {
    // An EQ whose doorbell lies on a reserved page is reserved with it.
    let eqn = (dev_cap::RESERVED_UARS.get(caps) * eq::doorbell::PER_PAGE)
        .max(dev_cap::RESERVED_EQS.get(caps))
        .max(count(dev_cap::LOG_RESERVED_EQS, caps));
    if eqn >= (1 << log_eqs).min(FIRST_QUEUE_UAR * eq::doorbell::PER_PAGE) {
        return Err(Error::UnusableDevice {
            cause: "its firmware leaves no event queue free",
        });
    }

    // The BlueFlame pages follow the UAR pages, in the same order.
    let page = ((1 << plan.log_uars) + u64::from(FIRST_QUEUE_UAR)) << PAGE_SHIFT;
    let size = count(dev_cap::LOG_BLUEFLAME_SIZE, caps) as usize;
    let usable =
        dev_cap::BLUEFLAME.get(caps) && (2 * BLOCK..=PAGE_SIZE).contains(&size) && page < bar_len;
    let per_page = count(dev_cap::LOG_BLUEFLAMES_PER_PAGE, caps);
    let blueflame = usable.then(|| BlueFlamePage {
        offset: page,
        size,
        // Some firmware reports more than a page holds.
        count: per_page.min((PAGE_SIZE / size) as u32) as usize,
    });
    Ok(Limits {
        max_send_wqe_size: dev_cap::MAX_SEND_WQE_SIZE.get(caps) as usize,
        max_receive_wqe_size: (dev_cap::MAX_RECV_WQE_SIZE.get(caps) as usize)
            .min(MAX_RECEIVE_WQE_SIZE),
        static_rates: dev_cap::STATIC_RATES.get(caps) as u16,
        eqn,
        uar: FIRST_QUEUE_UAR,
        blueflame,
        ..Limits::default()
    })
}

/// Adds what only Hermon says, or says in its own way.
fn describe(info: &mut AdapterInfo, caps: &[u8], limits: &Limits) {
    info.features |= Features::CQ_MODERATION | Features::PORT_CHANGE;
    let invalidates =
        dev_cap::LOCAL_INVALIDATION.get(caps) && dev_cap::REMOTE_INVALIDATION.get(caps);
    info.features.set(Features::INVALIDATION, invalidates);
    if invalidates && dev_cap::FAST_REGISTRATION.get(caps) {
        info.features |= Features::FAST_REGISTRATION;
        info.max_fast_pages = MAX_FAST_PAGES;
    }
    info.max_message = count(dev_cap::LOG_MAX_MESSAGE, caps);
    info.max_qp_requests = (info.max_qp_requests + 1).saturating_sub(SEND_HEADROOM);

    let fitting = |field: Field, bytes: usize, overhead| {
        (field.get(caps) as usize).min(bytes.saturating_sub(overhead) / SEGMENT_SIZE)
    };
    let (send, receive) = (limits.max_send_wqe_size, limits.max_receive_wqe_size);
    info.max_send_segments = fitting(dev_cap::MAX_SEND_SEGMENTS, send, SEND_OVERHEAD);
    info.max_receive_segments = fitting(dev_cap::MAX_RECV_SEGMENTS, receive, 0);
    info.max_srq_segments = fitting(dev_cap::MAX_RECV_SEGMENTS, receive, SEGMENT_SIZE);
}

fn init_hca<H: Host>(
    firmware: &Firmware<H>,
    plan: &Plan,
    layout: &Layout,
    log_eqs: u32,
) -> Result<(), Error> {
    let mut input = [0; init_hca::SIZE];
    layout.describe(&mut input);
    init_hca::CACHE_LINE_VALID.set(&mut input, true);
    for (field, value) in [
        (init_hca::VERSION, init_hca::LAYOUT_VERSION),
        (init_hca::CACHE_LINE, LOG_CACHE_LINE),
        (init_hca::LOG_QPS, plan.qps.log_size),
        (init_hca::LOG_SRQS, plan.srqs.log_size),
        (init_hca::LOG_CQS, plan.cqs.log_size),
        (init_hca::LOG_EQS, log_eqs),
        (init_hca::LOG_RESPONDER_READS, plan.log_responder_depth),
        (init_hca::LOG_GROUP_ENTRY_SIZE, GROUP_ENTRY_SIZE.ilog2()),
        (init_hca::LOG_GROUP_BUCKETS, plan.groups.log_size - 1),
        (init_hca::LOG_GROUPS, plan.groups.log_size),
        (init_hca::LOG_MPTS, plan.keys.log_size),
        (init_hca::LOG_UARS, plan.log_uars),
    ] {
        field.set(&mut input, value);
    }
    init_hca::BIG_ENDIAN_HOST.set(&mut input, cfg!(target_endian = "big"));
    init_hca::CHECK_ADDRESS_PORT.set(&mut input, true);
    let windows = plan.info.features.contains(Features::MEMORY_WINDOWS);
    init_hca::ENABLE_WINDOWS.set(&mut input, windows);
    let command = Command::new(Opcode::InitHca).input(&input);
    firmware.run(command).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What Linux has logged of real cards, where all of them agree.
    const REPORTED: [(Field, u32); 30] = [
        (dev_cap::LOG_MAX_QPS, 24),
        (dev_cap::LOG_RESERVED_QPS, 6),
        (dev_cap::QP_ENTRY_SIZE, 256),
        (dev_cap::LOG_MAX_SRQS, 24),
        (dev_cap::LOG_RESERVED_SRQS, 6),
        (dev_cap::SRQ_ENTRY_SIZE, 128),
        (dev_cap::LOG_MAX_CQS, 24),
        (dev_cap::LOG_RESERVED_CQS, 7),
        (dev_cap::CQ_ENTRY_SIZE, 128),
        (dev_cap::EQ_ENTRY_SIZE, 128),
        (dev_cap::RESERVED_PDS, 4),
        (dev_cap::LOG_MAX_CQES, 22),
        (dev_cap::LOG_MAX_QP_WQES, 14),
        (dev_cap::LOG_MAX_SRQ_WQES, 14),
        (dev_cap::MAX_SEND_WQE_SIZE, 1008),
        (dev_cap::MAX_SEND_SEGMENTS, 62),
        (dev_cap::MAX_RECV_WQE_SIZE, 512),
        (dev_cap::MAX_RECV_SEGMENTS, 32),
        // illumos's notes give these.
        (dev_cap::AUXILIARY_ENTRY_SIZE, 1),
        (dev_cap::ALTERNATE_ENTRY_SIZE, 64),
        (dev_cap::CMPT_ENTRY_SIZE, 64),
        // The logs differ in these or leave them out, so they are modest guesses.
        (dev_cap::LOG_MAX_PDS, 17),
        (dev_cap::LOG_MAX_MPTS, 19),
        (dev_cap::LOG_MAX_MTTS, 20),
        (dev_cap::LOG_MAX_GROUPS, 13),
        (dev_cap::LOG_MAX_RESPONDER_READS, 4),
        (dev_cap::RESPONDER_ENTRY_SIZE, 32),
        (dev_cap::DMPT_ENTRY_SIZE, 64),
        (dev_cap::MTT_ENTRY_SIZE, 8),
        (dev_cap::PORTS, 2),
    ];

    #[test]
    fn the_default_profile_fits_what_real_cards_have_reported() {
        // Firmware 2.6.818, 2.11.500 and a later one: EQs, reserved UARs, and the first free EQ.
        for (log_eqs, reserved_uars, eqn) in [(9, 1, 4), (5, 7, 28), (9, 2, 8)] {
            let mut caps = [0; dev_cap::SIZE];
            for (field, value) in REPORTED {
                field.set(&mut caps, value);
            }
            dev_cap::RESERVED_UARS.set(&mut caps, reserved_uars);
            dev_cap::SRQ.set(&mut caps, true);
            dev_cap::MAX_ICM_SIZE.set(&mut caps, 1 << 52);

            let mut plan = Plan::new(&Profile::default(), &caps, &FAMILY).unwrap();
            let limits = limits(&caps, &plan, log_eqs, 1 << 20).unwrap();
            describe(&mut plan.info, &caps, &limits);
            Layout::new(&plan, &caps, log_eqs).unwrap();
            let info = &plan.info;
            assert_eq!((limits.eqn, info.max_qp_requests), (eqn, 16351));
            assert_eq!((info.max_receive_segments, info.max_srq_segments), (32, 31));
        }
    }
}
