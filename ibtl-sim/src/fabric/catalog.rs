//! The models that a fabric can hold.

use ibtl_wire::Guid;

use crate::device::{Card, CardSetup, Chip, Device};

pub(super) fn card(chip: Chip, setup: CardSetup) -> Box<dyn Card> {
    match chip {
        Chip::Hermon => Box::new(crate::hermon::HermonCard::new(setup)),
        Chip::Tavor => unimplemented!("Box::new(crate::tavor::TavorCard::new(setup))"),
    }
}

pub(super) fn switch(guid: Guid, ports: u8) -> Box<dyn Device> {
    Box::new(crate::switch::Switch::new(guid, ports))
}
