//! BlueFlame: a send entry that is copied to the card, in place of a doorbell.

use std::collections::BTreeMap;

use hermon_driver::hw::wqe::control;
use ibtl_wire::Qpn;
use mlx_common::hw::wqe::{BLOCK, UNIT};

use super::HermonCard;
use super::limits::BLUEFLAME_SIZE;
use crate::mlx::board::PAGE;
use crate::mlx::rule::Rule;

const HALF: usize = BLUEFLAME_SIZE / 2;
const WORD: usize = size_of::<u32>();

/// The stores that half a register has had. Write combining lets them come in any order.
struct Half {
    bytes: [u8; HALF],
    /// A bit for each word.
    written: u64,
}

impl Half {
    /// The entry, once all its blocks are there.
    fn entry(&self) -> Option<&[u8]> {
        let size = control::UNITS.get(&self.bytes) as usize * UNIT;
        let arrived = self.written.trailing_ones() as usize * WORD;
        let size = size.min(HALF);
        (arrived >= size.max(1).next_multiple_of(BLOCK)).then(|| &self.bytes[..size])
    }
}

#[derive(Default)]
pub(super) struct BlueFlame {
    /// The entries that are on their way, by the offset of their half.
    partial: BTreeMap<u64, Half>,
    /// For each register, the half that was used last, and the QP that used it.
    latest: BTreeMap<u64, (u64, Qpn)>,
}

impl HermonCard {
    /// `offset` counts from the first BlueFlame page.
    pub(super) fn write_blueflame(&mut self, offset: u64, bytes: &[u8]) {
        let memory = &mut self.hca.memory;
        let blueflame = &mut memory.silicon.registers.blueflame;
        let place = offset as usize % HALF;
        let start = offset - place as u64;
        if place + bytes.len() > HALF {
            let detail = "a store runs past the end of a BlueFlame buffer";
            return memory.board.report(Rule::Doorbell, detail);
        }
        let half = blueflame.partial.entry(start).or_insert(Half {
            bytes: [0; HALF],
            written: 0,
        });
        half.bytes[place..][..bytes.len()].copy_from_slice(bytes);
        for word in place / WORD..(place + bytes.len()) / WORD {
            half.written |= 1 << word;
        }
        let Some(entry) = half.entry().map(<[u8]>::to_vec) else {
            return;
        };
        let qpn = Qpn::new(control::BLUEFLAME_QPN.get(&half.bytes));
        blueflame.partial.remove(&start);

        // A page's next user starts over, so only QPs that are alive together are held to this.
        let page = (offset / PAGE) as u32;
        let before = blueflame
            .latest
            .insert(offset / BLUEFLAME_SIZE as u64, (start, qpn));
        let has_sent = |qpn: Qpn| {
            let qp = self.hca.qps.get(qpn.get());
            qp.is_some_and(|qp| {
                qp.number() == qpn && qp.uar == page && qp.queues.send.has_used_blueflame
            })
        };
        if before.is_some_and(|(half, user)| half == start && has_sent(user)) {
            let detail = "one half of a BlueFlame register is used twice in a row";
            memory.board.report(Rule::Doorbell, detail);
        }
        if let Some(qp) = self.hca.qps.get_mut(qpn.get()) {
            qp.queues.send.compare_copy(memory, &entry);
        }
        self.ring_send(page, qpn);
    }
}
