//! Changing and reading a queue pair's state.

use ibtl_ci::{Error, Features, Modify, QpAttributes, QpState};
use ibtl_wire::QKey;

use super::control::{QpObject, Settings};
use super::{QpControl, state, values};

impl QpControl {
    /// Makes one transition, with exactly the attributes that it requires and any that it allows.
    ///
    /// If the card has moved the queue pair meanwhile, the error names its real state. To reach RESET
    /// use `reset`, which returns the outstanding requests.
    #[doc(alias = "ibt_modify_qp", alias = "ibv_modify_qp")]
    pub fn modify(&self, to: QpState, attributes: &QpAttributes) -> Result<(), Error> {
        if to == QpState::Reset {
            return Err(Error::InvalidArgument(
                "only `reset` moves a queue pair to RESET",
            ));
        }
        self.0.modify(&mut self.0.settings(), to, attributes)
    }

    /// Takes the steps from RESET through INIT and RTR to RTS that lead to `to`. Each gets the
    /// attributes that it takes, and nothing is done unless all of them would be accepted.
    ///
    /// A connection needs `path` and `remote_qpn`, and UD a `qkey`. The other defaults are port 1, the
    /// first P_Key, no remote rights, MTU 1024, sequence numbers of 0, 4 reads each way, a 67 ms
    /// timeout with 7 retries, and a 640 µs RNR timer with 6.
    pub fn advance(&self, to: QpState, attributes: &QpAttributes) -> Result<(), Error> {
        self.0.advance(&mut self.0.settings(), to, attributes)
    }

    /// [`advance`](Self::advance)s a queue pair in RESET as far as it goes without a peer: datagram
    /// transports to RTS, connected ones to INIT.
    #[doc(alias = "ibt_initialize_qp")]
    pub fn initialize(&self, attributes: &QpAttributes) -> Result<(), Error> {
        let settings = &mut self.0.settings();
        self.0.require_state(settings, &[QpState::Reset])?;
        self.0.advance(settings, self.0.initial_state(), attributes)
    }

    /// Asks the card for the state and the attributes. Source GIDs come from the ports' tables.
    #[doc(alias = "ibt_query_qp", alias = "ibv_query_qp")]
    pub fn query(&self) -> Result<(QpState, QpAttributes), Error> {
        let (state, mut attributes) = self.0.refresh(&mut self.0.settings())?;
        if let (Some(port), Some(path)) = (attributes.port, &mut attributes.path) {
            self.hca().fill_source_gid(port, path);
        }
        if let Some(alternate) = &mut attributes.alternate_path {
            self.hca()
                .fill_source_gid(alternate.port, &mut alternate.path);
        }
        Ok((state, attributes))
    }
}

impl QpObject {
    pub(super) fn initial_state(&self) -> QpState {
        if self.transport.is_connected() {
            QpState::Init
        } else {
            QpState::Rts
        }
    }

    /// Reads the card's view into the cache.
    pub(super) fn refresh(
        &self,
        settings: &mut Settings,
    ) -> Result<(QpState, QpAttributes), Error> {
        // What a migration changes behind our back.
        const MIGRATING: Modify = Modify::PORT
            .union(Modify::PKEY_INDEX)
            .union(Modify::PATH)
            .union(Modify::ACK_TIMEOUT)
            .union(Modify::MIGRATION);
        let (state, found) = self.control(|| self.driver.query())?;
        self.cache_state(state);
        if settings.attributes.alternate_path.is_some() {
            settings.attributes = found.only(MIGRATING).or(&settings.attributes);
        }
        Ok((state, found))
    }

    /// Runs a check on the state. Before a refusal stands, the card is asked whether the cache is stale.
    fn check_state(
        &self,
        settings: &mut Settings,
        check: impl Fn(QpState) -> Result<(), Error>,
    ) -> Result<QpState, Error> {
        self.pd.hca().check_alive()?;
        let mut state = self.state();
        if check(state).is_err() && state::is_volatile(state) {
            (state, _) = self.refresh(settings)?;
        }
        check(state).map(|()| state)
    }

    /// The state, if it is one of `allowed`. An error names the first of those.
    pub(super) fn require_state(
        &self,
        settings: &mut Settings,
        allowed: &[QpState],
    ) -> Result<QpState, Error> {
        self.check_state(settings, |is| match allowed {
            [needs, ..] if !allowed.contains(&is) => Err(Error::WrongState { is, needs: *needs }),
            _ => Ok(()),
        })
    }

    pub(super) fn modify(
        &self,
        settings: &mut Settings,
        to: QpState,
        changes: &QpAttributes,
    ) -> Result<(), Error> {
        let given = changes.given();
        let from = self.check_state(settings, |from| {
            state::check(self.transport, from, to, given)
        })?;
        values::check(self.pd.hca(), changes)?;
        if from == QpState::SendQueueDrained && changes.port.is_some() {
            self.pd.hca().require(Features::PORT_CHANGE)?;
        }
        if !given.is_empty() && settings.attributes.alternate_path.is_some() {
            // The driver builds on the whole set, which must show a migration that has happened.
            self.refresh(settings)?;
        }
        match (from, to) {
            (QpState::Error, _) => Ok(()),
            // Firmware has no command for this, so it goes by way of INIT.
            (QpState::Reset, QpState::Error) => {
                self.advance(settings, QpState::Init, &self.placeholder_key())?;
                self.issue(settings, QpState::Init, to, changes)
            }
            _ => self.issue(settings, from, to, changes),
        }
    }

    fn placeholder_key(&self) -> QpAttributes {
        let mut attributes = QpAttributes::new();
        attributes.qkey = (!self.transport.is_connected()).then(QKey::default);
        attributes
    }

    /// Gives a checked transition to the driver, and caches only what really came of it.
    fn issue(
        &self,
        settings: &mut Settings,
        from: QpState,
        to: QpState,
        changes: &QpAttributes,
    ) -> Result<(), Error> {
        let mut all = changes.or(&settings.attributes);
        all.port = self.transport.special_port().or(all.port);
        match self.control(|| self.driver.modify(from, to, &all, changes.given())) {
            Ok(()) => {
                all.drained_event = None;
                settings.attributes = all;
                let pausing = (from, to) == (QpState::Rts, QpState::SendQueueDrained);
                self.cache_state(if pausing {
                    QpState::SendQueueDraining
                } else {
                    to
                });
                Ok(())
            }
            Err(Error::StaleState) => match self.refresh(settings)? {
                (is, _) if is == from => Err(Error::StaleState),
                (is, _) => Err(Error::WrongState { is, needs: from }),
            },
            Err(error) => Err(error),
        }
    }

    /// Checks that `attributes` would bring it from `from` up to `to`.
    pub(super) fn check_advance(
        &self,
        from: QpState,
        to: QpState,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        let mut unused = attributes.given();
        let mut reached = from;
        for (from, to, changes) in self.steps(from, to, attributes) {
            state::check(self.transport, from, to, changes.given())?;
            unused -= changes.given();
            reached = to;
        }
        if reached != to || from == to {
            return Err(Error::InvalidTransition { from, to });
        }
        if !unused.is_empty() {
            return Err(Error::ExtraAttributes {
                from,
                to,
                extra: unused,
            });
        }
        values::check(self.pd.hca(), attributes)
    }

    pub(super) fn advance(
        &self,
        settings: &mut Settings,
        to: QpState,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        let from = self.check_state(settings, |from| self.check_advance(from, to, attributes))?;
        self.steps(from, to, attributes)
            .try_for_each(|(from, to, changes)| self.issue(settings, from, to, &changes))
    }

    /// Walks the next-state table. An attribute goes to the first step that takes it.
    fn steps(
        &self,
        mut from: QpState,
        target: QpState,
        attributes: &QpAttributes,
    ) -> impl Iterator<Item = (QpState, QpState, QpAttributes)> {
        let defaults = values::defaults(self.pd.hca(), self.transport);
        let mut unused = attributes.given();
        core::iter::from_fn(move || {
            let to = state::next_state(from).filter(|_| from != target)?;
            let rule = state::rule(self.transport, from, to)?;
            let changes = attributes.only(rule.allowed() & unused);
            unused -= rule.allowed();
            Some((
                core::mem::replace(&mut from, to),
                to,
                changes.or(&defaults.only(rule.required())),
            ))
        })
    }
}
