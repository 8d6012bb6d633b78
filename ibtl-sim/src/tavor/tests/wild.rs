//! Nothing that a driver does may panic the model or keep it busy for ever.

use super::rig::*;
use crate::random::Random;
use crate::tavor::Part;

#[test]
fn sends_that_are_linked_in_a_loop_end_in_an_error() {
    let mut rig = Rig::open(Part::Tavor, 4);
    rig.bring_up(QP, 1, &[(0x24, 99)]);
    rig.put(SENDS, &[SENDS as u32 | SEND, 1]);
    rig.ring_send(0, SEND, 1);
    assert_eq!(
        Vec::from_iter(rig.poll().iter().map(error)),
        [(0xff, 0, 2, 0)]
    );
    assert_eq!(rig.broken(), ["WQE chain"; 2]);
}

/// A word that is noise, an extreme, or something that the rig has set up.
fn word(rig: &Rig, random: &mut Random) -> u32 {
    let (noise, high) = (random.next_u64() as u32, (rig.ddr >> 32) as u32);
    let places = [
        SENDS as u32 | noise & 0xff,
        RECEIVES as u32 | 1,
        DATA as u32,
        rig.low(MTTS + 0x400),
    ];
    let numbers = [
        KEY,
        PD,
        PAGE,
        EQ,
        CQ,
        QP,
        QP << 8 | noise & 7,
        noise & 7 << 24 | CQ,
        noise & 7 << 24 | EQ,
    ];
    let choices = [
        &[0, 0, 0, !0, noise, noise & 0xff, high][..],
        &places,
        &numbers,
    ]
    .concat();
    choices[random.below(choices.len() as u64) as usize]
}

#[test]
fn wild_commands_doorbells_and_wqes_give_errors() {
    let mut rules = std::collections::BTreeSet::new();
    for seed in 0..150 {
        let random = &mut Random::new(seed);
        let mut rig = Rig::open(Part::Arbel, 4);
        rig.bring_up(QP, [RC, 1, UD][seed as usize % 3], &[]);
        rig.post_receives(0..4);
        for _ in 0..40 {
            let words: [u32; 16] = std::array::from_fn(|_| word(&rig, random));
            let change = [(random.below(0x4e) * 4, words[0])];
            match random.below(8) {
                0 => {
                    _ = rig.transition(
                        0x19 + random.below(9) as u32,
                        QP + random.below(2) as u32,
                        RC,
                        &change,
                    )
                }
                1 => {
                    rig.put(INPUT, &words);
                    rig.run(
                        random.below(2) as u32 * 0x1000 + 9 + random.below(0x38) as u32,
                        words[15],
                        rig.inbox,
                    );
                }
                2 => rig.put([SENDS, RECEIVES][random.below(2) as usize], &words),
                3 => rig.ring_send(0, random.below(0x20) as u32, random.below(6) as u32),
                4 => rig.store(
                    random.below(6) as u8,
                    words[0] as usize,
                    &words[1].to_be_bytes(),
                ),
                _ => rig.ring(0x10 + 8 * random.below(4) as usize, words[0], words[1]),
            }
            rules.extend(rig.broken());
        }
        rig.command(0x08, 0, &[]);
        let change = (random.below(0x4e) * 4, word(&rig, random));
        rig.init_hca(&[change]);
        rules.extend(rig.broken());
    }
    for rule in [
        "WQE chain",
        "WQE format",
        "doorbell",
        "keys",
        "register access",
    ] {
        assert!(
            rules.contains(rule),
            "no input reached \"{rule}\": {rules:?}"
        );
    }
}
