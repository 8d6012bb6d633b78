//! The models that a fabric can hold.

use ibtl_wire::Guid;

use crate::device::{Card, CardSetup, Chip, Device};
use crate::hermon::{Hermon, HermonCard};
use crate::tavor::{Part, Tavor, TavorCard};

pub(super) fn card(chip: Chip, setup: CardSetup) -> Box<dyn Card> {
    match chip {
        Chip::Hermon => Box::new(HermonCard::new(setup, Hermon::new)),
        Chip::Tavor => Box::new(TavorCard::new(setup, |random| {
            Tavor::new(Part::Tavor, random)
        })),
        Chip::Arbel => Box::new(TavorCard::new(setup, |random| {
            Tavor::new(Part::Arbel, random)
        })),
    }
}

pub(super) fn switch(guid: Guid, ports: u8) -> Box<dyn Device> {
    Box::new(crate::switch::Switch::new(guid, ports))
}
