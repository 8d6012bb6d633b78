//! What two endpoints do with each other. Each exchange names its requester first.

use anyhow::{Context, Result, bail, ensure};
use ibtl_sim::Faults;

use crate::endpoint::{Atomic, Batch, Endpoint, Operation, StackEndpoint, Transport, VerbsCheck};
use crate::lab::{GROUP_LID, Lab};

/// Around every edge: the pad, inline data, the path MTU of 1024, and a page.
const MESSAGES: Batch = Batch {
    count: 17,
    lengths: &[
        0, 1, 2, 3, 4, 47, 48, 49, 1023, 1024, 1025, 2048, 4095, 4096, 4097, 65_537, 200_000,
    ],
};
/// Up to the MTU that every port has.
const DATAGRAMS: Batch = Batch {
    count: 12,
    lengths: &[0, 1, 2, 3, 4, 47, 48, 49, 1024, 1025, 2047, 2048],
};
const SMALL_LENGTHS: &[usize] = &[1, 40, 100, 7];

/// Who holds an endpoint.
#[derive(Clone)]
pub enum Side {
    /// This device of the first guest.
    Linux(String),
    /// This one of the nodes that run our stack.
    Stack(usize),
}

pub type Exchange = fn(&mut dyn Endpoint, &mut dyn Endpoint, Transport) -> Result<()>;

/// Runs `exchange` on a fresh connection, once with each side as the requester.
pub fn both_ways(lab: &Lab, sides: &[Side; 2], kind: Transport, exchange: Exchange) -> Result<()> {
    VerbsCheck::with(lab.guest(0), |linux| {
        for (first, second) in [(0, 1), (1, 0)] {
            let open = |index: usize| -> Result<Box<dyn Endpoint>> {
                Ok(match &sides[index] {
                    Side::Linux(device) => Box::new(linux.open(index, device, kind)?),
                    Side::Stack(node) => Box::new(StackEndpoint::open(lab.node(*node), kind)?),
                })
            };
            let (mut requester, mut responder) = (open(first)?, open(second)?);
            connect(&mut *requester, &mut *responder)?;
            exchange(&mut *requester, &mut *responder, kind)
                .with_context(|| format!("with side {first} as the requester"))?;
        }
        Ok(())
    })
}

fn connect(one: &mut dyn Endpoint, other: &mut dyn Endpoint) -> Result<()> {
    one.connect(other.address())?;
    other.connect(one.address())
}

/// Moves a batch, and checks the memory of both ends.
fn carry(
    requester: &mut dyn Endpoint,
    responder: &mut dyn Endpoint,
    operation: Operation,
    batch: Batch,
) -> Result<()> {
    let seeds = [1, 2].map(|end| 2 * operation as u32 + end);
    requester.prepare(batch, seeds[0])?;
    responder.prepare(batch, seeds[1])?;
    if operation.needs_receives() {
        responder.post_receives()?;
    }
    requester.transfer(operation)?;
    if operation.needs_receives() {
        responder.await_receives(operation)?;
    }
    let source = seeds[usize::from(operation == Operation::Read)];
    requester.check(source)?;
    responder.check(source)
}

fn carry_each(
    requester: &mut dyn Endpoint,
    responder: &mut dyn Endpoint,
    kind: Transport,
    operations: &[Operation],
) -> Result<()> {
    let batch = match kind {
        Transport::Ud => DATAGRAMS,
        _ => MESSAGES,
    };
    operations.iter().try_for_each(|&operation| {
        carry(requester, responder, operation, batch).context(operation.name())
    })
}

/// Each operation that the transport has.
pub fn data(one: &mut dyn Endpoint, other: &mut dyn Endpoint, kind: Transport) -> Result<()> {
    use Operation::{Read, Send, Write, WriteImmediate};
    let operations: &[_] = match kind {
        Transport::Rc | Transport::Srq => &[Send, Write, Read],
        // With no acknowledgement, only a receive tells that a write has landed.
        Transport::Uc => &[Send, WriteImmediate],
        Transport::Ud => &[Send],
    };
    carry_each(one, other, kind, operations)
}

/// Each operation with immediate data that the transport has.
pub fn immediate(one: &mut dyn Endpoint, other: &mut dyn Endpoint, kind: Transport) -> Result<()> {
    let operations: &[_] = match kind {
        Transport::Ud => &[Operation::SendImmediate],
        _ => &[Operation::SendImmediate, Operation::WriteImmediate],
    };
    carry_each(one, other, kind, operations)
}

pub fn multicast(one: &mut dyn Endpoint, other: &mut dyn Endpoint, kind: Transport) -> Result<()> {
    other.join(GROUP_LID)?;
    one.aim(GROUP_LID)?;
    data(one, other, kind)
}

/// The values carry across bytes and wrap, so that a wrong byte order shows.
pub fn atomics(one: &mut dyn Endpoint, other: &mut dyn Endpoint, _: Transport) -> Result<()> {
    let swap = |expected, new| Atomic::Swap { expected, new };
    let steps = [
        (Atomic::Add(0x0102), 0x0011_2233_44ff_ffff),
        (swap(1, 2), 0x0011_2233_4500_0101),
        (swap(0x0011_2233_4500_0101, u64::MAX), 0x0011_2233_4500_0101),
        (Atomic::Add(8), u64::MAX),
    ];
    other.exchange_word(steps[0].1)?;
    for (atomic, expected) in steps {
        let found = one.atomic(atomic)?;
        ensure!(found == expected, "got {found:#x} for {expected:#x}");
    }
    let left = other.exchange_word(0)?;
    ensure!(left == 7, "the word ended as {left:#x}");
    Ok(())
}

/// Around the 256 receives that one doorbell of Tavor's can announce.
pub fn many_receives(one: &mut dyn Endpoint, other: &mut dyn Endpoint, _: Transport) -> Result<()> {
    [255, 256, 257, 1000].into_iter().try_for_each(|count| {
        let lengths = SMALL_LENGTHS;
        carry(one, other, Operation::Send, Batch { count, lengths })
            .with_context(|| format!("{count} receives"))
    })
}

/// Shows that an endpoint's check can fail: nothing is moved, so it must.
pub fn nothing_moved(lab: &Lab, side: &Side) -> Result<()> {
    let sides = [side.clone(), side.clone()];
    let outcome = both_ways(lab, &sides, Transport::Rc, |one, _, _| {
        one.prepare(DATAGRAMS, 1)?;
        one.check(2)
    });
    match outcome {
        Err(error) if format!("{error:#}").contains("wrong byte") => Ok(()),
        Err(error) => Err(error),
        Ok(()) => bail!("wrong bytes passed"),
    }
}

/// Every operation of RC, while 2% of the packets are lost.
pub fn lossy(lab: &Lab, sides: &[Side; 2]) -> Result<()> {
    let before = lab.fabric.lock().counters().retransmissions;
    let faults = Faults::default().loss(0.02).sparing_subnet_management();
    lab.fabric.lock().set_faults(faults);
    let outcome = both_ways(lab, sides, Transport::Rc, data);
    lab.fabric.lock().set_faults(Faults::default());
    outcome?;
    let resent = lab.fabric.lock().counters().retransmissions - before;
    ensure!(resent > 0, "nothing was sent again");
    Ok(())
}

/// Sends that were posted over several doorbells, signalled and not, each complete once.
pub fn flush(lab: &Lab, devices: &[String]) -> Result<()> {
    VerbsCheck::with(lab.guest(0), |linux| {
        for kind in [Transport::Rc, Transport::Srq] {
            let mut requester = linux.open(0, &devices[0], kind)?;
            connect(&mut requester, &mut linux.open(1, &devices[1], kind)?)?;
            let (count, lengths) = (25, SMALL_LENGTHS);
            requester.prepare(Batch { count, lengths }, 1)?;
            requester.flush().context(kind.name())?;
        }
        Ok(())
    })
}
