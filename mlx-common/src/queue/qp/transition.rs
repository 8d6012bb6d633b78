//! The transitions of a queue pair, and their commands.

use ibtl_ci::driver::PdNumber;
use ibtl_ci::{Error, Modify, QpState, Transport};
use ibtl_wire::Qpn;

use super::Plan;
use crate::hw::command::Opcode;

/// What is fixed when a queue pair is made.
#[derive(Debug)]
#[non_exhaustive]
pub struct Identity {
    /// The card's number for it.
    pub number: Qpn,
    /// Its service.
    pub transport: Transport,
    /// Its rings.
    pub plan: Plan,
    pub(super) pd: PdNumber,
    pub(super) send_cq: u32,
    pub(super) receive_cq: u32,
    pub(super) srq: Option<u32>,
}

/// One step of a queue pair to a state other than RESET.
#[derive(Debug)]
#[non_exhaustive]
pub struct Transition<'a> {
    /// The queue pair.
    pub qp: &'a Identity,
    /// Where it is.
    pub from: QpState,
    /// Where it goes.
    pub to: QpState,
    /// The attributes that this step sets.
    pub changed: Modify,
}

impl Transition<'_> {
    pub(super) fn opcode(&self) -> Result<Opcode, Error> {
        use QpState::*;
        Ok(match (self.from, self.to) {
            (Reset, Init) => Opcode::Rst2InitQp,
            (Init, Init) => Opcode::Init2InitQp,
            (Init, Rtr) => Opcode::Init2RtrQp,
            (Rtr, Rts) => Opcode::Rtr2RtsQp,
            (Rts, Rts) => Opcode::Rts2RtsQp,
            (Rts, SendQueueDrained) => Opcode::Rts2SqdQp,
            (SendQueueDrained, SendQueueDrained) => Opcode::Sqd2SqdQp,
            (SendQueueDrained, Rts) => Opcode::Sqd2RtsQp,
            (SendQueueError, Rts) => Opcode::SqErr2RtsQp,
            (from, Error) if from != Reset => Opcode::ToErrQp,
            (from, to) => return Err(ibtl_ci::Error::InvalidTransition { from, to }),
        })
    }

    /// `bits` if this step sets any of `attributes`, and otherwise 0.
    pub fn bits_for(&self, attributes: Modify, bits: u32) -> u32 {
        if self.changed.intersects(attributes) {
            bits
        } else {
            0
        }
    }
}
