//! The gate that limits the QP control verbs in the drivers.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::rig::*;

/// Keeps verbs inside the driver until the test lets them go.
#[derive(Default)]
struct Hold {
    state: Mutex<Held>,
    changed: Condvar,
}

#[derive(Default)]
struct Held {
    entered: Vec<Qpn>,
    released: usize,
}

impl Hold {
    fn on(spy: &Spy) -> Arc<Self> {
        let hold = Arc::new(Self::default());
        let inner = hold.clone();
        spy.hook(move |_, qp| {
            let mut state = inner.state.lock().unwrap();
            state.entered.push(qp.qpn());
            let place = state.entered.len();
            drop(
                inner
                    .changed
                    .wait_timeout_while(state, LIMIT, |state| state.released < place),
            );
            Ok(())
        });
        hold
    }

    fn entered(&self) -> Vec<Qpn> {
        self.state.lock().unwrap().entered.clone()
    }

    fn release(&self, count: usize) {
        self.state.lock().unwrap().released += count;
        self.changed.notify_all();
    }
}

/// Only a hang takes this long.
const LIMIT: Duration = Duration::from_secs(60);

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT, "the threads never got there");
        thread::sleep(Duration::from_millis(1));
    }
}

fn queue_pairs(spy: &Spy, count: usize) -> Vec<Qp> {
    let (pd, cq) = (spy.hca.create_pd().unwrap(), spy.hca.create_cq(4).unwrap());
    (0..count)
        .map(|_| {
            pd.create_qp(Transport::Rc, QpSizes::new(1, 1), &cq, &cq)
                .unwrap()
        })
        .collect()
}

#[apply(on_all_pairings)]
fn of_256_threads_128_are_admitted_and_posting_is_not_gated(rig: &Rig) {
    let spy = Spy::new(rig);
    let (framework, qps) = (spy.hca.framework(), queue_pairs(&spy, 256));
    let (poster, cq) = spy.qp(Transport::Rc);
    poster.flush().unwrap();
    let buffer = poster.pd().buffer(8).unwrap();
    let hold = Hold::on(&spy);
    rig.threaded(|| {
        thread::scope(|scope| {
            for qp in &qps {
                scope.spawn(|| qp.initialize(&QpAttributes::new()).unwrap());
            }
            eventually(|| hold.entered().len() + framework.flow_backlog() as usize == 256);
            assert_eq!((hold.entered().len(), framework.flow_backlog()), (128, 128));
            poster.post_send(SendRequest::send(buffer)).unwrap();
            assert_eq!(rig.block_on(cq.next()).unwrap().status(), Status::Flushed);

            hold.release(10);
            eventually(|| hold.entered().len() >= 138);
            assert_eq!((hold.entered().len(), framework.flow_backlog()), (138, 118));
            hold.release(246);
        });
    });
    assert!(qps.iter().all(|qp| qp.state() == QpState::Init));
    spy.unhook();
}

#[apply(on_all_pairings)]
fn waiters_enter_in_order_and_the_limit_can_be_set(rig: &Rig) {
    let spy = Spy::new(rig);
    let (framework, qps) = (spy.hca.framework(), queue_pairs(&spy, 8));
    assert!(matches!(
        framework.set_flow_limit(0),
        Err(Error::InvalidArgument(_))
    ));
    framework.set_flow_limit(1).unwrap();
    let hold = Hold::on(&spy);
    rig.threaded(|| {
        thread::scope(|scope| {
            for (earlier, qp) in qps.iter().enumerate() {
                scope.spawn(|| qp.initialize(&QpAttributes::new()).unwrap());
                eventually(|| {
                    hold.entered().len() == 1 && framework.flow_backlog() as usize == earlier
                });
            }
            for entered in 2..=5 {
                hold.release(1);
                eventually(|| hold.entered().len() == entered);
            }
            assert_eq!(
                hold.entered(),
                Vec::from_iter(qps[..5].iter().map(|qp| qp.qpn()))
            );
            framework.set_flow_limit(4).unwrap();
            eventually(|| hold.entered().len() == 8);
            hold.release(4);
        });
    });
    spy.unhook();
}
