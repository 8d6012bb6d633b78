//! The life cycle that a connection manager drives.

use alloc::sync::Arc;

use ibtl_ci::{Error, QpEvent};

use self::ConnectionState::{Closed, Closing, Idle, Open, Opening};
use super::release::QpNumber;
use super::{QpControl, QpEvents};
use crate::Refused;
use crate::handle::{CardObject, Shared, debug_by_getters};

/// Where a queue pair stands with its connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibtl_cm_is_chan_closing", alias = "ibtl_cm_is_chan_closed")]
pub enum ConnectionState {
    /// No manager has it.
    Idle,
    /// A connection is being set up. It cannot be destroyed.
    Opening,
    /// It is connected. It cannot be flushed or destroyed.
    Open,
    /// Timewait: old packets may still arrive, so its number is not given out again.
    Closing,
    /// Timewait has ended.
    Closed,
}

impl ConnectionState {
    const fn name(self) -> &'static str {
        match self {
            Idle => "idle",
            Opening => "opening",
            Open => "open",
            Closing => "closing",
            Closed => "closed",
        }
    }
}

/// A connection manager's hold on a queue pair's number, from opening to the end of timewait.
///
/// The queue pair itself may be freed meanwhile. Dropping this aborts a connection that is opening,
/// and closes any other at once.
#[must_use = "dropping it ends the connection"]
pub struct Connection(Shared<QpNumber>, Arc<QpEvents>);

impl QpControl {
    /// Where it stands with its connection manager.
    pub fn connection_state(&self) -> ConnectionState {
        self.0.number.connection_state()
    }

    /// For a connection manager: begins to open a connection on an idle RC or UC queue pair.
    #[doc(alias = "ibtl_cm_chan_is_opening")]
    pub fn begin_connection(&self) -> Result<Connection, Error> {
        self.0
            .require_transport("a connection", self.transport().is_connected())?;
        self.hca().check_alive()?;
        self.0.number.step("begin a connection", &[Idle], Opening)?;
        Ok(Connection(
            self.0.number.clone(),
            Arc::clone(&self.0.events),
        ))
    }

    /// Makes a closed queue pair idle, for another connection.
    #[doc(alias = "ibtl_cm_chan_is_reused")]
    pub fn reuse(&self) -> Result<(), Error> {
        self.0
            .number
            .step("reuse the queue pair", &[Closed, Idle], Idle)
    }
}

impl Connection {
    /// Where it stands.
    pub fn state(&self) -> ConnectionState {
        self.0.connection_state()
    }

    /// Sets what deferred work calls with the queue pair's events, ahead of its user's handler.
    pub fn set_event_handler(&self, handler: impl Fn(QpEvent) + Send + Sync + 'static) {
        self.1
            .manager
            .set_handler(self.0.hca().scheduler(), Some(Arc::new(handler)));
    }

    /// Gives up on opening.
    #[doc(alias = "ibtl_cm_chan_open_is_aborted")]
    pub fn abort(self) -> Result<(), Refused<Self>> {
        self.finish("abort", Opening)
    }

    /// The connection is established.
    #[doc(alias = "ibtl_cm_chan_is_open")]
    pub fn establish(&self) -> Result<(), Error> {
        self.0.step("establish", &[Opening], Open)
    }

    /// The connection has ended, and timewait begins.
    #[doc(alias = "ibtl_cm_chan_is_closing")]
    pub fn begin_timewait(&self) -> Result<(), Error> {
        self.0.step("begin timewait", &[Open], Closing)
    }

    /// Timewait has ended. If the queue pair has been freed, deferred work now frees its number.
    #[doc(alias = "ibtl_cm_chan_is_closed")]
    pub fn end_timewait(self) -> Result<(), Refused<Self>> {
        self.finish("end timewait", Closing)
    }

    /// Leaves the last step to the drop.
    fn finish(self, what: &'static str, from: ConnectionState) -> Result<(), Refused<Self>> {
        match self.state() {
            is if is == from => Ok(()),
            is => Err(Refused::new(
                Error::WrongConnectionState {
                    what,
                    is: is.name(),
                },
                self,
            )),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.1.manager.set_handler(self.0.hca().scheduler(), None);
        let mut state = self.0.connection.lock(self.0.hca().scheduler());
        *state = if *state == Opening { Idle } else { Closed };
    }
}

debug_by_getters!(Connection, state);

impl QpNumber {
    fn connection_state(&self) -> ConnectionState {
        *self.connection.lock(self.hca().scheduler())
    }

    fn step(
        &self,
        what: &'static str,
        from: &[ConnectionState],
        to: ConnectionState,
    ) -> Result<(), Error> {
        let mut state = self.connection.lock(self.hca().scheduler());
        if !from.contains(&state) {
            return Err(Error::WrongConnectionState {
                what,
                is: state.name(),
            });
        }
        *state = to;
        Ok(())
    }

    pub(super) fn refuse_in(
        &self,
        what: &'static str,
        bad: &[ConnectionState],
    ) -> Result<(), Error> {
        match self.connection_state() {
            is if bad.contains(&is) => Err(Error::WrongConnectionState {
                what,
                is: is.name(),
            }),
            _ => Ok(()),
        }
    }
}
