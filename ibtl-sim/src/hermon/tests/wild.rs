//! A driver that hands the card nonsense gets errors, and the model neither panics nor hangs.

use hermon_driver::hw::pci::REGISTER_BAR;
use mlx_common::hw::hcr;

use super::*;
use crate::device::Card;
use crate::hermon::limits::{ERROR_BUFFER, UAR_SPACE};
use crate::random::Random;

impl Bench {
    fn error_word(&mut self) -> u32 {
        self.load(REGISTER_BAR, ERROR_BUFFER.start as usize)
    }
}

#[test]
fn a_mailbox_outside_memory_is_a_bus_error() {
    let mut bench = Bench::open(1);
    assert_eq!(bench.error_word(), 0);
    assert_eq!(
        bench.run(Opcode::MgidHash, 0, PAGE, 0),
        Err(Status::InternalError)
    );
    assert_eq!(bench.error_word() >> 24, 3);
    assert_eq!(bench.order(Opcode::Nop, 0), Err(Status::InternalError));
}

#[test]
fn a_page_outside_memory_stops_the_card_until_it_is_reset() {
    let mut bench = Bench::connected(1);
    let mut entry = bench.region(KEY + 0x100);
    mpt::MTT_OFFSET.set(&mut entry, bench.translate(&[!0xfff, !0xfff]));
    bench
        .give(Opcode::Sw2HwMpt, (KEY >> 8) + 1, &entry)
        .unwrap();
    bench.enqueue(opcode::RDMA_WRITE, &write_to(KEY + 0x100, START));
    bench.ring();
    assert_eq!((bench.error_word() >> 24, bench.poll()), (3, None));
    assert_eq!(bench.card.next_deadline(), None);
    let now = bench.now;
    bench.card.reset(now);
    bench.enable();
    assert_eq!(bench.error_word(), 0);
}

/// Overwrites a few bytes, often with the values at which arithmetic overflows.
fn damage(random: &mut Random, bytes: &mut [u8]) {
    for _ in 0..=random.below(3) {
        let start = random.below(bytes.len() as u64) as usize;
        let run = 1 << random.below(4);
        let value = [0, 0xff, 0x80, random.next_u64() as u8][random.below(4) as usize];
        bytes[start..]
            .iter_mut()
            .take(run)
            .for_each(|byte| *byte = value);
    }
}

fn pick<T: Clone>(random: &mut Random, from: &[T]) -> T {
    from[random.below(from.len() as u64) as usize].clone()
}

#[test]
fn damaged_commands_entries_and_doorbells_never_panic_the_model() {
    use Opcode::*;
    let opcodes: Vec<_> = (0..=0xfff).filter_map(Opcode::from_code).collect();
    let (mut accepted, mut refused, mut stopped) = (0, 0, 0);
    for seed in 0..150 {
        let (mut bench, random) = (Bench::connected(seed), &mut Random::new(seed));
        let page = bench.allocate(1);
        let (cq, qp) = (
            bench.cq_context(page, 8).to_vec(),
            bench.qp_context().to_vec(),
        );
        let sound = [
            (Sw2HwEq, EQ + 1, bench.eq_context().to_vec()),
            (Sw2HwCq, CQ + 1, cq.clone()),
            (ModifyCq, CQ, cq.clone()),
            (Sw2HwSrq, CQ, cq),
            (Sw2HwMpt, KEY >> 8, bench.region(KEY).to_vec()),
            (Rst2InitQp, QP, qp.clone()),
            (Rts2RtsQp, QP, qp),
            (InitHca, 0, init_hca().to_vec()),
        ];
        for _ in 0..40 {
            let (opcode, number, mut input) = pick(random, &sound);
            damage(random, &mut input);
            let outcome = match random.below(5) {
                0 | 1 => {
                    let undo = [
                        (Sw2HwMpt, Hw2SwMpt),
                        (Rst2InitQp, ToRstQp),
                        (Sw2HwCq, Hw2SwCq),
                    ];
                    for (_, undo) in undo.into_iter().filter(|&(made_by, _)| made_by == opcode) {
                        let _ = bench.order(undo, number);
                    }
                    let given = bench.give(opcode, number, &input);
                    if opcode == Rst2InitQp && given.is_ok() {
                        let _ = [Init2RtrQp, Rtr2RtsQp].map(|step| bench.give(step, QP, &input));
                    }
                    given
                }
                2 => {
                    let inbox = bench.inbox;
                    bench.write(inbox, &input);
                    let mut words =
                        bench.words(pick(random, &opcodes), random.below(4) as u8, inbox, number);
                    damage(random, &mut words[..hcr::TOKEN.offset()]);
                    bench.post(&words);
                    bench.finish().map(drop)
                }
                3 => {
                    let mut segments = write_to(KEY, START).repeat(2);
                    damage(random, &mut segments);
                    let length = UNIT * random.below(5) as usize;
                    bench.enqueue(random.below(0x20) as u32, &segments[..length]);
                    bench.ring();
                    continue;
                }
                _ => {
                    let page = pick(random, &[EQ / 4, UAR, UAR + (UAR_SPACE / PAGE) as u32]);
                    let offset = pick(random, &[0, 0x14, 0x20, 0x24, 0xfc, 0x800]);
                    let mut bytes = [CQ, QP << 8].map(u32::to_be_bytes).concat().repeat(8);
                    damage(random, &mut bytes);
                    bench.doorbell(page, offset, &bytes[..pick(random, &[4, 8, 64])]);
                    continue;
                }
            };
            accepted += u32::from(outcome.is_ok());
            refused += u32::from(outcome.is_err());
        }
        stopped += u32::from(bench.error_word() != 0);
        bench.broken();
    }
    // The damage is neither harmless nor always fatal.
    assert!(accepted > 300 && refused > 300 && (1..150).contains(&stopped));
}

#[test]
fn damaged_table_layouts_never_panic_the_model() {
    let (mut bench, random) = (Bench::mapped(1), &mut Random::new(1));
    let accepted = (0..400).filter(|_| {
        let mut input = init_hca();
        damage(random, &mut input[..0x130]);
        bench.give(Opcode::InitHca, 0, &input).is_ok() && bench.order(Opcode::CloseHca, 0).is_ok()
    });
    assert!((40..360).contains(&accepted.count()));
    bench.broken();
}
