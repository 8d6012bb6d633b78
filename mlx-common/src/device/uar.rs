//! The page of doorbells that an adapter's queues share.

use ibtl_ci::{Caching, Error, Host};

use super::Limits;
use crate::card::{Card, Registers};
use crate::hw::pci::{PAGE_SIZE, UAR_BAR};

/// A user access region.
pub struct Uar<H> {
    /// The number by which contexts name it.
    pub index: u32,
    /// Its doorbells.
    pub page: Registers<H>,
    /// Its write-combining page, on a card that has one.
    pub blueflame: Option<BlueFlame<H>>,
}

/// Registers that take a whole WQE in place of a doorbell.
pub struct BlueFlame<H> {
    /// A page of them.
    pub page: Registers<H>,
    /// The bytes of each, both halves together.
    pub size: usize,
}

impl<H: Host> Uar<H> {
    pub(super) fn new(card: &Card<H>, limits: &Limits) -> Result<Self, Error> {
        let blueflame = limits.blueflame.map(|(offset, size)| {
            let page = card.map_as(Caching::WriteCombining, UAR_BAR, offset, PAGE_SIZE)?;
            Ok::<_, Error>(BlueFlame { page, size })
        });
        Ok(Self {
            index: limits.uar,
            page: card.map(UAR_BAR, u64::from(limits.uar) * PAGE_SIZE as u64, PAGE_SIZE)?,
            blueflame: blueflame.transpose()?,
        })
    }
}
