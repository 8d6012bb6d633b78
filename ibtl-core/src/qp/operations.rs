//! The named changes to a working queue pair. Each checks the transport, then the state.

use ibtl_ci::QpState::{Init, Rts, SendQueueDrained as Sqd, SendQueueError};
use ibtl_ci::{
    Access, AlternatePath, Error, Features, Migration, QpAttributes, QpSizes, QpState, Transport,
};

use super::{ConnectionState, QpControl};

impl QpControl {
    /// Moves it to ERROR, so that every outstanding request completes as flushed. It is refused while
    /// its connection is open.
    #[doc(alias = "ibt_flush_qp", alias = "ibt_flush_channel")]
    pub fn flush(&self) -> Result<(), Error> {
        self.0.number.refuse_in("flush", &[ConnectionState::Open])?;
        self.modify(QpState::Error, &QpAttributes::new())
    }

    /// Lets the sends that have begun finish, and starts no more. With `event`, the card then raises
    /// [`SendQueueDrained`](crate::QpEvent::SendQueueDrained).
    #[doc(alias = "ibt_pause_sendq")]
    pub fn pause(&self, event: bool) -> Result<(), Error> {
        self.change(&[Rts], Some(Sqd), &QpAttributes::new().drained_event(event))
    }

    /// Starts a paused send queue again, once it has drained.
    #[doc(alias = "ibt_unpause_sendq")]
    pub fn unpause(&self) -> Result<(), Error> {
        self.change(&[Sqd], Some(Rts), &QpAttributes::new())
    }

    /// Starts the send queue of an unreliable transport again after a send has failed.
    #[doc(alias = "ibt_recover_ud_qp", alias = "ibt_recover_ud_channel")]
    pub fn recover(&self) -> Result<(), Error> {
        self.0
            .require_transport("recovery from SQE", self.transport() != Transport::Rc)?;
        self.change(&[SendQueueError], Some(Rts), &QpAttributes::new())
    }

    /// Would change the depths of its queues. No supported chip can, so it is always refused.
    #[doc(alias = "ibt_resize_queues")]
    pub fn resize(&self, sends: Option<usize>, receives: Option<usize>) -> Result<QpSizes, Error> {
        if sends.or(receives).is_none() {
            return Err(Error::InvalidArgument("no queue is named to resize"));
        }
        Err(Error::Unsupported(Features::QP_RESIZE))
    }

    /// Sets what the peer may do through it, in INIT, RTS or SQD.
    #[doc(alias = "ibt_modify_rdma")]
    pub fn set_access(&self, rights: Access) -> Result<(), Error> {
        self.0
            .require_transport("a change of RDMA rights", self.transport().is_connected())?;
        self.change(&[Rts, Init, Sqd], None, &QpAttributes::new().access(rights))
    }

    /// Sets how many reads and atomics a drained RC queue pair has outstanding and serves, and
    /// unpauses it.
    #[doc(alias = "ibt_set_rdma_resource")]
    pub fn set_read_depths(
        &self,
        initiator: Option<u8>,
        responder: Option<u8>,
    ) -> Result<(), Error> {
        self.require_rc("a change of read depths")?;
        let mut changes = QpAttributes::new();
        (changes.initiator_depth, changes.responder_depth) = (initiator, responder);
        self.change(&[Sqd], None, &changes)?;
        self.unpause()
    }

    /// Moves a drained RC queue pair to another port. It stays paused.
    #[doc(alias = "ibt_change_port")]
    pub fn change_port(&self, port: u8) -> Result<(), Error> {
        self.require_rc("a change of port")?;
        self.change(&[Sqd], None, &QpAttributes::new().port(port))
    }

    /// Loads the path to migrate to, in RTS or SQD. Once both ends have one and traffic has passed,
    /// the cards migrate by themselves if the primary path dies.
    #[doc(alias = "ibt_set_alt_path")]
    pub fn load_alternate_path(&self, path: &AlternatePath) -> Result<(), Error> {
        self.0
            .require_transport("an alternate path", self.transport().is_connected())?;
        let changes = QpAttributes::new()
            .alternate_path(*path)
            .migration(Migration::Rearm);
        self.change(&[Rts, Sqd], None, &changes)
    }

    /// Makes the armed alternate path the primary one now, in RTS or SQD.
    #[doc(alias = "ibt_migrate_path")]
    pub fn migrate(&self) -> Result<(), Error> {
        self.require_rc("path migration")?;
        self.change(
            &[Rts, Sqd],
            None,
            &QpAttributes::new().migration(Migration::Migrated),
        )
    }

    fn require_rc(&self, what: &'static str) -> Result<(), Error> {
        self.0
            .require_transport(what, self.transport() == Transport::Rc)
    }

    /// Goes from one of `allowed` to `to`, or stays where it is. If the cache was stale and the real
    /// state is allowed too, it tries once more.
    fn change(
        &self,
        allowed: &[QpState],
        to: Option<QpState>,
        changes: &QpAttributes,
    ) -> Result<(), Error> {
        let settings = &mut self.0.settings();
        let mut attempt = || {
            let from = self.0.require_state(settings, allowed)?;
            self.0.modify(settings, to.unwrap_or(from), changes)
        };
        match attempt() {
            Err(Error::WrongState { is, .. }) if allowed.contains(&is) => attempt(),
            result => result,
        }
    }
}
