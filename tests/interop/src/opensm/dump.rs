//! What infiniband-diags print: lines of a name, dots and a value.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;

/// One record or attribute.
#[derive(Debug, Default)]
pub struct Dump(BTreeMap<String, String>);

/// Runs a tool in the guest. Each line that ends in `dump:` begins another record.
pub fn all(lab: &Lab, command: &str) -> Result<Vec<Dump>> {
    let output = lab.run(&format!("timeout $limit {command}"))?;
    let dumps = output.split("dump:\n").map(|text| {
        let fields = text.lines().filter_map(|line| {
            let (name, value) = line.split_once("..")?;
            let name = name.trim().trim_end_matches(':');
            Some((name.to_owned(), value.trim_start_matches('.').to_owned()))
        });
        Dump(fields.collect())
    });
    Ok(dumps.filter(|dump| !dump.0.is_empty()).collect())
}

pub fn one(lab: &Lab, command: &str) -> Result<Dump> {
    let mut dumps = all(lab, command)?;
    ensure!(dumps.len() == 1, "`{command}` gave {dumps:?}");
    Ok(dumps.remove(0))
}

impl Dump {
    pub fn text(&self, name: &str) -> Result<&str> {
        let value = self.0.get(name).map(String::as_str);
        value.with_context(|| format!("no {name} in {self:?}"))
    }

    pub fn number(&self, name: &str) -> Result<u64> {
        let text = self.text(name)?;
        let hex = text.strip_prefix("0x");
        let number = hex.map_or(text.parse(), |digits| u64::from_str_radix(digits, 16));
        number.with_context(|| format!("{name} is {text}"))
    }

    pub fn expect_text(&self, name: &str, ours: &str) -> Result<()> {
        let theirs = self.text(name)?;
        ensure!(theirs == ours, "{name}: Linux has {theirs}, we have {ours}");
        Ok(())
    }

    pub fn expect(&self, fields: &[(&str, u64)]) -> Result<()> {
        for &(name, ours) in fields {
            let theirs = self.number(name)?;
            ensure!(theirs == ours, "{name}: Linux has {theirs}, we have {ours}");
        }
        Ok(())
    }
}
