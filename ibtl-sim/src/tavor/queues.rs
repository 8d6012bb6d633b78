//! A QP's two queues, and what their WQEs ask for.

use ibtl_wire::{QKey, Qpn};
use mlx_common::hw::av;
use mlx_common::hw::command::{Opcode, Status};
use mlx_common::hw::qp::mailbox::{CONTEXT, OPTIONAL};
use mlx_common::hw::qp::optional;
use mlx_common::hw::wqe::{bind, opcode};
use tavor_driver::hw::qp;
use tavor_driver::hw::wqe::{control, datagram};

use super::chain::{Chain, Descriptor, Fetched, Role, Ticket};
use super::part::GIDS;
use super::{Tavor, completion};
use crate::mlx::command::{Command, demand};
use crate::mlx::memory::{Accessor, Buffer, Memory};
use crate::mlx::qp::Qp;
use crate::mlx::ring::Entry;
use crate::mlx::rule::Rule;
use crate::mlx::segment::{self, Malformed, Segments};
use crate::mlx::silicon::{Mailbox, WorkQueues};
use crate::mlx::transition::QpContext;
use crate::transport::{
    Access, Denied, Destination, Failure, Piece, Queue, ReceiveCompletion, ReceiveRequest,
    RemoteRights, RequestId, Segment, SendCompletion, SendRequest, Transport, Work,
};

/// The largest message of an address vector whose size field is zero.
const SMALLEST_DATAGRAM_LIMIT: u64 = 256;

pub(crate) struct Queues {
    pub(super) sends: Chain,
    pub(super) receives: Chain,
    signals_all: bool,
    /// Which operations on a peer's memory the send queue may hold.
    enabled: RemoteRights,
    /// The segment of the latest bind.
    bind: [u8; bind::SIZE],
}

/// Why a send cannot run.
enum Refusal {
    Malformed(Malformed),
    /// Its address vector breaks a rule.
    Address(&'static str, Failure),
    /// It is well formed, and fails as the verbs say.
    Plain(Failure),
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

fn enabled_operations(context: &[u8]) -> RemoteRights {
    RemoteRights {
        read: qp::SEND_READS.get(context),
        write: qp::SEND_WRITES.get(context),
        atomic: qp::SEND_ATOMICS.get(context),
    }
}

impl WorkQueues<Tavor> for Queues {
    fn new(
        memory: &mut Memory<Tavor>,
        decoded: &QpContext,
        mailbox: &Mailbox,
    ) -> Result<Self, Status> {
        let (board, context) = (&mut memory.board, CONTEXT.of(mailbox));
        memory
            .silicon
            .reserved
            .check_queue_uar(board, decoded.uar)?;
        // Every driver sets these, and no source says what the card does otherwise.
        demand(
            board,
            qp::SIGNAL_ALL_RECEIVES.get(context),
            "a QP's signalling of receives",
        )?;
        let counts_credits = !qp::NO_CREDITS.get(context);
        demand(
            board,
            !(decoded.srq.is_some() && counts_credits),
            "the use of credits with an SRQ",
        )?;
        let owner = Accessor {
            qpn: Qpn::new(qp::LOCAL_QPN.get(context)),
            pd: decoded.pd,
            reserved_key: None,
        };
        let chain = |role| {
            Chain::new(
                role,
                owner,
                qp::WQE_LKEY.get(context),
                qp::WQE_BASE.get(context),
            )
        };
        Ok(Self {
            sends: chain(Role::Send),
            receives: chain(Role::Receive),
            signals_all: qp::SIGNAL_ALL_SENDS.get(context),
            enabled: enabled_operations(context),
            bind: [0; bind::SIZE],
        })
    }

    fn buffer(&self) -> (Buffer, u64) {
        self.sends.buffer()
    }

    fn amend(
        qp: &mut Qp<Tavor>,
        index: u32,
        memory: &mut Memory<Tavor>,
        command: &Command,
        mailbox: &Mailbox,
    ) -> Result<(), Status> {
        let context = CONTEXT.of(mailbox);
        let sets = |always: Opcode, field: u32| {
            let is_drained = matches!(command.opcode, Opcode::Sqd2SqdQp | Opcode::Sqd2RtsQp);
            command.opcode == always || (is_drained && OPTIONAL.get(mailbox) & field != 0)
        };
        if sets(Opcode::Rtr2RtsQp, optional::INITIATOR_DEPTH) {
            qp.queues.enabled = enabled_operations(context);
        }
        if qp.transport == Transport::Rc && sets(Opcode::Init2RtrQp, optional::RESPONDER_DEPTH) {
            let (first, depth) = (
                qp::RESPONDER_SLOTS.get(context),
                1 << qp::LOG_RESPONDER_DEPTH.get(context),
            );
            let tables = &mut memory.silicon.session.tables;
            tables.take_slots(&mut memory.board, index, first, depth)?;
        }
        Ok(())
    }

    fn next_send(qp: &mut Qp<Tavor>, memory: &mut Memory<Tavor>) -> Option<SendRequest> {
        let Fetched {
            ticket,
            descriptor,
            bytes,
        } = qp.queues.sends.fetch(memory)?;
        let flag = |flag: mlx_common::hw::Flag| bytes.as_ref().is_ok_and(|wqe| flag.get(wqe));
        let decoded = bytes.as_ref().map_err(|&failure| Refusal::Plain(failure));
        let decoded = decoded.and_then(|wqe| decode_send(qp, memory, descriptor, wqe));
        let (work, data) = decoded.unwrap_or_else(|refusal| {
            let failure = match refusal {
                Refusal::Malformed(malformed) => {
                    malformed.report(&mut memory.board, qp.number().get())
                }
                Refusal::Address(fault, failure) => {
                    let detail = format_args!("an address vector of QP {} {fault}", qp.number());
                    memory.board.report(Rule::Datagram, detail);
                    failure
                }
                Refusal::Plain(failure) => failure,
            };
            (Work::Invalid(failure), Vec::new())
        });
        Some(SendRequest {
            id: ticket.into(),
            work,
            data,
            signaled: qp.queues.signals_all || flag(control::SIGNALLED),
            solicited: flag(control::SOLICITED),
            fence: descriptor.fence,
        })
    }

    fn next_receive(qp: &mut Qp<Tavor>, memory: &mut Memory<Tavor>) -> Option<ReceiveRequest> {
        next_receive(&mut qp.queues.receives, memory)
    }

    fn receives_posted(qp: &mut Qp<Tavor>, _: &mut Memory<Tavor>) -> u32 {
        qp.queues.receives.posted()
    }

    fn run_local(qp: &mut Qp<Tavor>, memory: &mut Memory<Tavor>) -> Result<(), Failure> {
        let bound = memory.bind(qp.accessor, &qp.queues.bind);
        bound.map_err(|Denied| Failure::WindowBind)
    }

    fn complete_send(qp: &mut Qp<Tavor>, send: &SendCompletion, entry: &mut Entry) -> bool {
        if send.signaled {
            qp.queues.sends.retire(send.id.into());
            completion::sent(qp.number(), send, entry);
        }
        send.signaled
    }

    fn complete_receive(qp: &mut Qp<Tavor>, receive: &ReceiveCompletion, entry: &mut Entry) {
        completion::received(qp.number(), qp.transport, receive, entry);
    }

    fn flush(
        qp: &mut Qp<Tavor>,
        memory: &mut Memory<Tavor>,
        queue: Queue,
        taken: &[RequestId],
        first: Failure,
    ) -> Vec<Entry> {
        let taken = taken.iter().map(|&id| Ticket::from(id));
        let mut failures = taken
            .clone()
            .take(1)
            .map(|_| first)
            .chain(std::iter::repeat(Failure::Flushed));
        let ended: Vec<_> = match queue {
            Queue::Receive if qp.srq.is_some() => taken.map(|ticket| (ticket, 0)).collect(),
            Queue::Receive => Vec::from_iter(qp.queues.receives.abandon(taken.clone().next())),
            Queue::Send => Vec::from_iter(qp.queues.sends.abandon(taken.clone().next())),
        };
        let entries = ended.into_iter().zip(&mut failures);
        let entries = entries.map(|((ticket, doorbells), failure)| {
            completion::failed(
                &mut memory.board,
                qp.number(),
                queue,
                ticket,
                doorbells,
                failure,
            )
        });
        entries.collect()
    }
}

/// The next receive of a QP or an SRQ.
pub(super) fn next_receive(
    chain: &mut Chain,
    memory: &mut Memory<Tavor>,
) -> Option<ReceiveRequest> {
    let Fetched { ticket, bytes, .. } = chain.fetch(memory)?;
    let scatter = bytes.and_then(|wqe| {
        let scatter = Segments::new(&wqe, control::SIZE).scatter();
        scatter.map_err(|malformed| malformed.report(&mut memory.board, chain.owner().qpn.get()))
    });
    Some(ReceiveRequest {
        id: ticket.into(),
        scatter,
    })
}

fn decode_send(
    qp: &mut Qp<Tavor>,
    memory: &mut Memory<Tavor>,
    Descriptor { opcode: code, .. }: Descriptor,
    wqe: &[u8],
) -> Result<(Work, Vec<Piece>), Refusal> {
    let mut segments = Segments::new(wqe, control::SIZE);
    let immediate = control::IMMEDIATE.get(wqe);
    let work = match qp.transport {
        Transport::Smi | Transport::Gsi => segment::raw_work(code, wqe)?,
        Transport::Ud => {
            let immediate = segment::datagram_immediate(code, immediate)?;
            let target = segments.take::<{ datagram::SIZE }>()?;
            let data = segments.gather(false)?;
            let to = destination(qp, memory, target, &data)?;
            return Ok((Work::Datagram { to, immediate }, data));
        }
        Transport::Rc | Transport::Uc if code == opcode::BIND => {
            qp.queues.bind = *segments.take()?;
            Work::Local
        }
        Transport::Rc | Transport::Uc => segments.connected_work(code, immediate)?,
    };
    let enabled = qp.queues.enabled;
    let is_enabled = match work {
        Work::Write { .. } => enabled.write,
        Work::Read(_) => enabled.read,
        Work::CompareSwap { .. } | Work::FetchAdd { .. } => enabled.atomic,
        _ => true,
    };
    if !is_enabled {
        return Err(Refusal::Plain(Failure::LocalQpOperation));
    }
    Ok((work, segments.gather(false)?))
}

/// Reads the address vector that a datagram segment points at.
fn destination(
    qp: &Qp<Tavor>,
    memory: &mut Memory<Tavor>,
    target: &[u8],
    data: &[Piece],
) -> Result<Destination, Refusal> {
    let range = Segment {
        key: datagram::LKEY.get(target),
        address: datagram::ADDRESS.get(target),
        length: av::SIZE as u32,
    };
    let mut vector = [0; av::SIZE];
    let read = memory.read(qp.accessor, range, Access::LocalRead, &mut vector);
    read.map_err(|Denied| Refusal::Address("cannot be read by its key", Failure::LocalProtection))?;

    let refuse = |fault| Err(Refusal::Address(fault, Failure::LocalQpOperation));
    if av::PD.get(&vector) != qp.accessor.pd {
        return refuse("names another PD");
    }
    if memory.silicon.session.checks_address_port && av::PORT.get(&vector) != qp.port.into() {
        return refuse("names another port");
    }
    if !av::GLOBAL.get(&vector) && av::DESTINATION_GID.get(&vector).last() != av::NO_GID.last() {
        return refuse("has no global route, but its GID does not end in 2");
    }
    let lengths = data.iter().map(|piece| match piece {
        Piece::Inline(bytes) => bytes.len() as u64,
        Piece::Memory(segment) => segment.length.into(),
    });
    if lengths.sum::<u64>() > SMALLEST_DATAGRAM_LIMIT << av::MESSAGE_SIZE.get(&vector) {
        return Err(Refusal::Plain(Failure::LocalLength));
    }
    Ok(Destination {
        address: segment::address(&vector, GIDS),
        qpn: Qpn::new(datagram::DESTINATION_QPN.get(target)),
        qkey: QKey::new(datagram::QKEY.get(target)),
    })
}
