//! The kinds of option values that several commands take.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ibtl_sim::Chip;

pub fn chip() -> impl TypedValueParser<Value = Chip> {
    PossibleValuesParser::new(Chip::ALL.iter().map(|chip| chip.name()))
        .try_map(|name| chip_named(&name))
}

pub fn chip_named(name: &str) -> Result<Chip, String> {
    let found = Chip::ALL.iter().find(|chip| chip.name() == name);
    found.copied().ok_or_else(|| {
        let names = Vec::from_iter(Chip::ALL.iter().map(|chip| chip.name()));
        format!("expected one of {}", names.join(", "))
    })
}

pub fn probability(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|it| (0.0..=1.0).contains(it));
    number.ok_or("expected a number from 0 to 1")
}
