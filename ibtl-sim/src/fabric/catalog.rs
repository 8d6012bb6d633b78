//! The models that a fabric can hold.

use ibtl_wire::Guid;

use crate::device::{Card, CardSetup, Chip, Device};
use crate::hermon::{Hermon, HermonCard};
use crate::tavor::{self, Part};

pub(super) fn card(chip: Chip, setup: CardSetup) -> Box<dyn Card> {
    match chip {
        Chip::Hermon => Box::new(HermonCard::new(setup, Hermon::new)),
        Chip::Tavor => Box::new(tavor::card(Part::Tavor, setup)),
        Chip::Arbel => Box::new(tavor::card(Part::Arbel, setup)),
    }
}

pub(super) fn switch(guid: Guid, ports: u8) -> Box<dyn Device> {
    Box::new(crate::switch::Switch::new(guid, ports))
}
