//! Every row under criterion. An iteration is one round, of which only the row's step is timed.

use std::cell::LazyCell;

use criterion::{Criterion, Throughput};
use ibtl_benches::{ROUND_OPS, Rig, Row, Stopwatch};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut watch = Stopwatch::calibrate();
    let mut group = criterion.benchmark_group("queues");
    group.throughput(Throughput::Elements(ROUND_OPS as u64));
    for row in Row::all() {
        let mut rig = LazyCell::new(|| Rig::new(row).expect("the card does not come up"));
        group.bench_function(row.to_string(), |bencher| {
            let rig = &mut *rig;
            bencher.iter_custom(|rounds| {
                let round = |_| {
                    rig.round(&mut watch);
                    watch.elapsed
                };
                (0..rounds).map(round).sum()
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
