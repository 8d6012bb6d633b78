//! Lending host pages to the card.

use alloc::vec::Vec;

use ibtl_ci::{Error, Host};
use mlx_common::card::Dma;
use mlx_common::firmware::{Command, Firmware};

use crate::hw::icm;
use crate::hw::pci::{PAGE_SHIFT, PAGE_SIZE};
use mlx_common::hw::command::Opcode;

/// The most pages that one command lends, so that its entries fit on a kernel's stack.
pub const MAX_PAGES: usize = 64;

/// How many pages from the start of `pages` make one entry, as a power of two: they are contiguous,
/// and aligned to their length on the bus and at `icm_address`.
fn log_run(pages: &[u64], icm_address: u64) -> u32 {
    let follows = |pair: &&[u64]| pair[0].checked_add(PAGE_SIZE as u64) == Some(pair[1]);
    let contiguous = 1 + pages.windows(2).take_while(follows).count();
    let aligned = ((pages[0] | icm_address) >> PAGE_SHIFT).trailing_zeros();
    contiguous.ilog2().min(aligned)
}

/// Control: lends at most [`MAX_PAGES`] by MAP_FA, MAP_ICM_AUX or, with an address, MAP_ICM.
pub fn lend<H: Host>(
    firmware: &Firmware<H>,
    opcode: Opcode,
    icm_address: Option<u64>,
    len: usize,
) -> Result<Dma<H>, Error> {
    let memory = Dma::zeroed(firmware.card(), len)?;
    let pages: Vec<u64> = memory.pages().collect();
    let mut entries = [[0; icm::SIZE]; MAX_PAGES];
    let (mut count, mut done) = (0, 0);
    while done < pages.len() {
        let address = icm_address.map_or(0, |start| start + (done * PAGE_SIZE) as u64);
        let log_pages = log_run(&pages[done..], address);
        icm::ICM_ADDRESS.set(&mut entries[count], address);
        icm::BUS_ADDRESS.set(&mut entries[count], pages[done]);
        icm::LOG_PAGES.set(&mut entries[count], log_pages);
        count += 1;
        done += 1 << log_pages;
    }
    let command = Command::new(opcode).modifier(count as u32);
    firmware.run(command.input(entries[..count].as_flattened()))?;
    Ok(memory)
}

/// Control: lends the firmware's own area or the auxiliary one, in pieces that any kernel can find.
pub fn lend_area<H: Host>(
    firmware: &Firmware<H>,
    opcode: Opcode,
    pages: usize,
) -> Result<Vec<Dma<H>>, Error> {
    let piece = |done: usize| {
        lend(
            firmware,
            opcode,
            None,
            (pages - done).min(MAX_PAGES) * PAGE_SIZE,
        )
    };
    (0..pages).step_by(MAX_PAGES).map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_contiguous_and_aligned_on_both_sides() {
        let pages = [0x8000, 0x9000, 0xa000, 0xb000, 0xc000, 0x1000];
        assert_eq!(log_run(&pages, 0), 2);
        assert_eq!(log_run(&pages, 0x2000), 1);
        assert_eq!(log_run(&pages[1..], 0), 0);
        assert_eq!(log_run(&pages[2..], 0), 1);
        assert_eq!(log_run(&pages[4..], 0), 0);
    }
}
