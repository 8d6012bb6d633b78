//! Handlers and clients are safe code, and so may panic. Others must not suffer for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use crate::rig::*;

#[track_caller]
fn assert_panics<T>(action: impl FnOnce() -> T) {
    assert!(catch_unwind(AssertUnwindSafe(action)).is_err());
}

struct Calling<F>(F);

impl<F: Fn(())> Wake for Calling<F> {
    fn wake(self: Arc<Self>) {
        self.0(());
    }
}

/// It panics in one of the two calls.
struct Touchy {
    at_detach: bool,
}

impl Client for Touchy {
    fn attached(&self, _: &Hca) {
        assert!(self.at_detach);
    }

    fn detaching(&self, _: &Hca) {
        assert!(!self.at_detach);
    }
}

#[apply(on_all_pairings)]
fn a_waiter_is_woken_though_the_handler_panics(rig: &Rig) {
    let ((a, b), wakes) = (rig.rc(), Events::new());
    b.offer(8);
    b.cq.set_completion_handler(|| panic!("in a handler"));
    let waker = Waker::from(Arc::new(Calling(wakes.handler())));
    let mut next = pin!(b.cq.next());
    let mut poll = || next.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    a.post(a.send(b"wake"));
    assert_panics(|| rig.run_until_idle());
    assert_eq!(wakes.take(), [()]);
    assert!(poll().is_ready());
}

#[apply(on_all_pairings)]
fn a_client_that_panics_as_it_is_added_is_not_kept(rig: &Rig) {
    let client = Arc::new(Touchy { at_detach: false });
    assert_panics(|| rig.a.hca.framework().add_client(client.clone()));
    assert_eq!(Arc::strong_count(&client), 1);
}

#[apply(on_all_pairings)]
fn an_adapter_is_freed_by_the_detach_after_one_that_panicked(rig: &Rig) {
    rig.node(0).detach().unwrap();
    let holders = || Arc::strong_count(rig.node(0).host());
    let (framework, before) = (rig.a.hca.framework(), holders());
    let hca = framework.attach(rig.a.bring_up()).unwrap();
    let _registration = framework.add_client(Arc::new(Touchy { at_detach: true }));
    assert_panics(|| hca.detach());
    hca.detach().unwrap();
    drop(hca);
    assert_eq!(holders(), before);
}
