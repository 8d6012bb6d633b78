//! Times rows by the method of the peer harness, and prints them as it does. `compare` runs this.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use ibtl_benches::{Meter, ROUND_OPS, Rig, Row, Stopwatch};

/// Rows take turns, so that a noisy moment touches them all alike.
const TURNS: usize = 80;
const WARM_UP_ROUNDS: usize = 4;
const TIMED_ROUNDS: usize = 20;
/// On a busy machine no turn starts after this long.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Under callgrind: two laps of the CQ.
const COUNTED_ROUNDS: usize = 4;

fn time(rigs: &mut [(String, Rig)]) {
    let mut watch = Stopwatch::calibrate();
    let mut samples = vec![Vec::new(); rigs.len()];
    let start = Instant::now();
    for _ in (0..TURNS).take_while(|_| start.elapsed() < TIME_LIMIT) {
        for ((_, rig), samples) in rigs.iter_mut().zip(&mut samples) {
            for round in 0..WARM_UP_ROUNDS + TIMED_ROUNDS {
                rig.round(&mut watch);
                samples.extend((round >= WARM_UP_ROUNDS).then_some(watch.elapsed));
            }
        }
    }
    for ((label, _), mut samples) in rigs.iter().zip(samples) {
        samples.sort_unstable();
        let [least, median] =
            [0, samples.len() / 2].map(|at| samples[at].as_nanos() as f64 / ROUND_OPS as f64);
        println!("{label}\t{least:.2}\t{median:.2}");
    }
}

/// Callgrind counts what runs inside its `measure`.
struct Callgrind;

impl Meter for Callgrind {
    fn measure(&mut self, step: &mut dyn FnMut() -> bool) -> bool {
        measured_calls(step)
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
fn measured_calls(step: &mut dyn FnMut() -> bool) -> bool {
    std::hint::black_box(step())
}

/// Callgrind writes one profile each time this returns.
#[inline(never)]
#[unsafe(no_mangle)]
fn count_row(label: &str, rig: &mut Rig) {
    (0..COUNTED_ROUNDS).for_each(|_| rig.round(&mut Callgrind));
    println!("{label}\t{}", COUNTED_ROUNDS * ROUND_OPS);
}

/// Runs rounds, with all their checks, until more than `requests` have completed.
fn run_past(requests: u64, rig: &mut Rig) {
    (0..=requests / ROUND_OPS as u64).for_each(|_| rig.round(&mut Callgrind));
}

fn main() -> Result<ExitCode, ibtl_core::Error> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (mode, names) = arguments
        .split_first()
        .map_or(("", &[][..]), |(mode, names)| (mode, names));
    let (requests, names) = match names.split_first() {
        Some((count, names)) if mode == "run" => (count.parse().ok(), names),
        _ => (None, names),
    };
    let rows = Row::all();
    let is_row = |name: &&String| rows.iter().any(|row| row.to_string() == **name);
    if let Some(name) = names.iter().find(|name| !is_row(name)) {
        eprintln!("no row is named {name:?}: see `time-rows list`");
        return Ok(ExitCode::from(2));
    }
    let rigs = (rows.into_iter()).filter(|row| names.contains(&row.to_string()));
    let rigs = rigs.map(|row| Ok((row.to_string().replace('/', "\t"), Rig::new(row)?)));
    let mut rigs = rigs.collect::<Result<Vec<_>, ibtl_core::Error>>()?;
    match mode {
        "list" => Row::all().iter().for_each(|row| println!("{row}")),
        "time" => time(&mut rigs),
        "count" => rigs
            .iter_mut()
            .for_each(|(label, rig)| count_row(label, rig)),
        "run" if let Some(requests) = requests => {
            rigs.iter_mut().for_each(|(_, rig)| run_past(requests, rig));
        }
        _ => {
            eprintln!("usage: time-rows list | time ROW... | count ROW... | run REQUESTS ROW...");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}
