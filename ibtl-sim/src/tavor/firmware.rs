//! Bring-up, and the other commands that are Tavor's own.

use ibtl_wire::Mtu;
use mlx_common::hw::command::{MAILBOX_SIZE, Opcode, Status};
use mlx_common::hw::mtt;
use tavor_driver::hw::{cq, init_hca, port};

use super::ddr::{DDR, Tables};
use super::{Tavor, TavorCard, context, part};
use crate::mlx::command::{Command, Outcome, Reply, demand};
use crate::mlx::hca::{Hca, HcaSetup};
use crate::mlx::memory::Buffer;
use crate::mlx::multicast::{Format, Geometry, Groups};
use crate::mlx::port::PortSettings;
use crate::mlx::ring::Ring;
use crate::mlx::silicon::Silicon;
use crate::mlx::table::{Kind, TableSize};

/// Runs a command, or leaves it to the shared firmware.
pub(super) fn execute(card: &mut TavorCard, command: &Command) -> Option<Outcome> {
    let is_open = card.hca.is_open;
    let Tavor {
        part,
        reserved,
        session,
    } = &card.hca.memory.silicon;
    Some(match (command.opcode, session.is_enabled, is_open) {
        (Opcode::SysEn, false, _) => {
            card.board().claim(DDR);
            card.silicon().session.is_enabled = true;
            Ok(Reply::Value(0))
        }
        (_, false, _) => Err(command.out_of_order(card.board(), "before SYS_EN")),
        (Opcode::SysEn, true, _) => Err(command.out_of_order(card.board(), "comes twice")),
        (Opcode::QueryFw, ..) => Ok(Reply::Mailbox(part.describe_firmware())),
        (Opcode::QueryDdr, ..) => Ok(Reply::Mailbox(part.describe_memory())),
        (Opcode::QueryAdapter, ..) => Ok(Reply::Mailbox(part.describe_adapter())),
        (Opcode::QueryDevCap, ..) => Ok(Reply::Mailbox(reserved.describe_limits())),
        (Opcode::InitHca | Opcode::SysDis, _, true) => {
            Err(command.out_of_order(card.board(), "while the HCA is open"))
        }
        (Opcode::InitHca, _, false) => open(card, command),
        (Opcode::SysDis, _, false) => {
            card.board().reset();
            card.silicon().session.is_enabled = false;
            Ok(Reply::Nothing)
        }
        (_, _, false) => return None,
        (Opcode::CloseHca, ..) => {
            card.close_hca();
            card.silicon().session.tables = Tables::default();
            Ok(Reply::Nothing)
        }
        (Opcode::QueryHca, ..) => Ok(Reply::Mailbox(session.init_hca.clone())),
        (Opcode::InitPort, ..) => open_port(&mut card.hca, command),
        (Opcode::SetPort, ..) => set_port(&mut card.hca, command),
        (Opcode::ConfSpecialQp, ..) => choose_special_qps(&mut card.hca, command),
        (Opcode::WriteMtt, ..) => write_mtts(&mut card.hca, command),
        (Opcode::ModifyCq, ..) => resize_cq(&mut card.hca, command),
        _ => return None,
    })
}

/// INIT_HCA.
fn open(card: &mut TavorCard, command: &Command) -> Outcome {
    use init_hca::*;
    let memory = &mut card.hca.memory;
    let (
        board,
        Tavor {
            reserved, session, ..
        },
    ) = (&mut memory.board, &mut memory.silicon);
    let mailbox = command.mailbox(board)?;
    demand(
        board,
        UAR_PAGE_SIZE.get(&mailbox) == 0,
        "the size of a UAR page",
    )?;
    let tables = Tables::new(board, reserved, &mailbox)?;
    let groups = Geometry {
        entries: 1 << LOG_GROUPS.get(&mailbox),
        buckets: GROUP_BUCKETS.get(&mailbox),
        entry_size: 1 << LOG_GROUP_ENTRY_SIZE.get(&mailbox),
        format: Format::ValidBits,
    };
    let size = |log_entries: mlx_common::hw::Field, reserved| TableSize {
        log_entries: log_entries.get(&mailbox),
        reserved,
    };
    let setup = HcaSetup {
        regions: size(LOG_MPTS, reserved.mpts),
        eqs: size(LOG_EQS, 0),
        cqs: size(LOG_CQS, reserved.cqs),
        srqs: size(LOG_SRQS, reserved.srqs),
        qps: size(LOG_QPS, reserved.qps),
        groups: Groups::new(board, groups)?,
        host_is_big_endian: BIG_ENDIAN_HOST.get(&mailbox),
    };
    session.tables = tables;
    session.checks_address_port = CHECK_ADDRESS_PORT.get(&mailbox);
    session.init_hca = mailbox.to_vec();
    card.open_hca(setup);
    Ok(Reply::Nothing)
}

/// INIT_IB. The model's GUIDs are fixed, so it refuses to change one.
fn open_port(hca: &mut Hca<Tavor>, command: &Command) -> Outcome {
    use port::init::*;
    let board = &mut hca.memory.board;
    let port = hca.ports.check(board, command.input_modifier)?;
    let mailbox = command.mailbox(board)?;
    let mtu = Mtu::from_code(MTU.get(&mailbox) as u8).filter(|&mtu| mtu <= Tavor::MAX_MTU);
    demand(board, mtu.is_some(), "a port's MTU")?;
    for (field, most, what) in [
        (WIDTHS, part::WIDTHS, "a port's width"),
        (VLS, part::VLS, "a port's count of lanes"),
        (GIDS, part::GIDS.into(), "a port's count of GIDs"),
        (PKEYS, part::PKEYS.into(), "a port's count of P_Keys"),
    ] {
        demand(board, (1..=most).contains(&field.get(&mailbox)), what)?;
    }
    let changes = [CHANGE_PORT_GUID, CHANGE_NODE_GUID, CHANGE_SYSTEM_GUID];
    if changes.iter().any(|change| change.get(&mailbox)) {
        return Err(Status::BadParameter);
    }
    hca.ports.set(
        port,
        PortSettings {
            mtu,
            ..PortSettings::default()
        },
    );
    hca.ports.open(port);
    Ok(Reply::Nothing)
}

/// SET_IB.
fn set_port(hca: &mut Hca<Tavor>, command: &Command) -> Outcome {
    let port = hca
        .ports
        .check(&mut hca.memory.board, command.input_modifier)?;
    let mailbox = command.mailbox(&mut hca.memory.board)?;
    if port::set::CHANGE_SYSTEM_GUID.get(&mailbox) {
        return Err(Status::BadParameter);
    }
    let settings = PortSettings {
        capabilities: Some(port::set::CAPABILITY_MASK.get(&mailbox)),
        mtu: None,
        reset_qkey_violations: port::set::RESET_QKEY_VIOLATIONS.get(&mailbox),
    };
    hca.ports.set(port, settings);
    Ok(Reply::Nothing)
}

/// CONF_SPECIAL_QP.
fn choose_special_qps(hca: &mut Hca<Tavor>, command: &Command) -> Outcome {
    let (pair, other) = match command.opcode_modifier {
        port::special::SMI => (&mut hca.first_smi, hca.first_gsi),
        port::special::GSI => (&mut hca.first_gsi, hca.first_smi),
        _ => return Err(Status::BadOpcode),
    };
    let board = &mut hca.memory.board;
    let chosen = Some(command.input_modifier).filter(|&first| first != 0);
    if let Some(first) = chosen {
        let fits = hca.qps.usable(board, first)? == first && first.is_multiple_of(2);
        demand(
            board,
            fits && chosen != other,
            "the first of a pair of special QPs",
        )?;
    }
    for qpn in [*pair, chosen]
        .into_iter()
        .flatten()
        .flat_map(|first| [first, first + 1])
    {
        hca.qps
            .demand_unused(board, qpn, hca.qps.get(qpn).is_some().into())?;
    }
    *pair = chosen;
    Ok(Reply::Nothing)
}

/// WRITE_MTT.
fn write_mtts(hca: &mut Hca<Tavor>, command: &Command) -> Outcome {
    const MOST: usize = (MAILBOX_SIZE - mtt::write::SIZE) / mtt::SIZE;
    let (board, count) = (&mut hca.memory.board, command.input_modifier as usize);
    demand(board, (1..=MOST).contains(&count), "the count of WRITE_MTT")?;
    let mut mailbox = vec![0; mtt::write::SIZE + count * mtt::SIZE];
    command.read_input(board, &mut mailbox)?;
    let (header, entries) = mailbox.split_at(mtt::write::SIZE);
    let tables = &hca.memory.silicon.session.tables;
    tables.write_mtts(board, mtt::write::ADDRESS.get(header), entries)?;
    Ok(Reply::Nothing)
}

/// RESIZE_CQ. The unread entries stay in the old ring, and the new one leaves room for them.
fn resize_cq(hca: &mut Hca<Tavor>, command: &Command) -> Outcome {
    let memory = &mut hca.memory;
    let index = hca.cqs.table.index(command.input_modifier);
    let queue = hca.cqs.table.owned(&mut memory.board, index)?;
    let mailbox = command.mailbox(&mut memory.board)?;
    let old = queue.context.ring;
    let Buffer::Region { pd, .. } = old.buffer else {
        return Err(Status::InternalError);
    };
    let new = context::cq_ring(&mut memory.board, &mailbox, pd)?;
    let unread = old.since::<Tavor>(old.consumed);
    let produced = match command.opcode_modifier {
        cq::modify::RESIZE_FROM_START => unread,
        cq::modify::RESIZE_IN_PLACE => old.produced % old.entries() % new.entries(),
        _ => return Err(Status::BadOpcode),
    };
    if queue.has_overrun {
        return Err(Status::WrongOwnership);
    }
    if unread >= new.entries() {
        return Err(Status::TooSmall);
    }
    memory.hold(Kind::Cq, index, new.extent())?;
    memory.let_go(Kind::Cq, index, old.extent());
    let shift = produced.wrapping_sub(old.produced);
    queue.solicited = queue.solicited.map(|after| after.wrapping_add(shift));
    queue.context.ring = Ring {
        produced,
        consumed: produced.wrapping_sub(unread),
        ..new
    };
    Ok(match command.opcode_modifier {
        cq::modify::RESIZE_FROM_START => Reply::Value(produced.into()),
        _ => Reply::Nothing,
    })
}
