//! What handlers leave for the manager's task.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use ibmf::mad::Notice;
use ibmf::{Error, Received};

use crate::lock;

/// Beyond this many waiting requests and traps, more are dropped. Requesters ask again.
const MAX_WAITING: usize = 4096;

pub(super) enum Work {
    Sweep,
    Trap(Notice),
    Request(Received),
    /// The adapter has gone.
    End,
}

#[derive(Debug, Default)]
pub(super) struct Inbox(Mutex<State>);

#[derive(Default)]
struct State {
    wants_sweep: bool,
    is_sweeping: bool,
    /// How many of `waiting` go before the next sweep, so that a storm of traps starves nobody.
    owed: usize,
    waiting: VecDeque<Work>,
    closed: Option<Error>,
    /// The task, and those who wait for it to settle.
    wakers: Vec<Waker>,
}

impl State {
    fn wait<T>(&mut self, context: &Context<'_>) -> Poll<T> {
        if !self.wakers.iter().any(|it| it.will_wake(context.waker())) {
            self.wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} waiting", self.waiting.len())
    }
}

impl Inbox {
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn add(&self, work: Work) {
        self.change(|state| {
            if state.waiting.len() < MAX_WAITING {
                state.waiting.push_back(work);
            }
        });
    }

    pub fn add_request(&self, request: Received) {
        self.add(Work::Request(request));
    }

    pub fn add_trap(&self, notice: Notice) {
        self.add(Work::Trap(notice));
    }

    pub fn ask_for_sweep(&self) {
        self.change(|state| state.wants_sweep = true);
    }

    pub fn end_sweep(&self) {
        self.change(|state| (state.is_sweeping, state.owed) = (false, state.waiting.len()));
    }

    pub fn close(&self, error: Error) {
        self.change(|state| state.closed = Some(error));
    }

    pub fn poll_work(&self, context: &Context<'_>) -> Poll<Work> {
        let mut state = lock(&self.0);
        if state.closed.is_some() {
            return Poll::Ready(Work::End);
        }
        if state.wants_sweep && state.owed == 0 {
            (state.wants_sweep, state.is_sweeping) = (false, true);
            return Poll::Ready(Work::Sweep);
        }
        state.owed = state.owed.saturating_sub(1);
        match state.waiting.pop_front() {
            Some(work) => Poll::Ready(work),
            None => state.wait(context),
        }
    }

    pub fn poll_settled(&self, context: &Context<'_>) -> Poll<Result<(), Error>> {
        let mut state = lock(&self.0);
        match state.closed {
            Some(error) => Poll::Ready(Err(error)),
            None if state.wants_sweep || state.is_sweeping => state.wait(context),
            None => Poll::Ready(Ok(())),
        }
    }
}
