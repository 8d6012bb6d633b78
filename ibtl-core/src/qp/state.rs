//! The QP state machine: which transitions exist, and the attributes that each takes.

use ibtl_ci::QpState::{
    Error as Failed, Init, Reset, Rtr, Rts, SendQueueDrained as Sqd, SendQueueDraining as Draining,
    SendQueueError as Sqe,
};
use ibtl_ci::{Error, Modify, QpState, Transport};

/// The attributes that a transition must be given, and those that it may be.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    required: Modify,
    optional: Modify,
}

/// `rule!(A B; C)` requires A and B, and allows C.
macro_rules! rule {
    ($($required:ident)*; $($optional:ident)*) => {
        Rule {
            required: Modify::empty()$(.union(Modify::$required))*,
            optional: Modify::empty()$(.union(Modify::$optional))*,
        }
    };
}

#[derive(Clone, Copy)]
enum Service {
    Rc,
    Uc,
    Ud,
    /// QP0 and QP1: UD on a fixed port.
    Special,
}

/// The transitions of the specification's "QP State Transition Properties".
pub(super) fn rule(transport: Transport, from: QpState, to: QpState) -> Option<Rule> {
    use Service::{Rc, Special, Uc, Ud};
    let service = match transport {
        Transport::Rc => Rc,
        Transport::Uc => Uc,
        Transport::Ud => Ud,
        _ => Special,
    };
    Some(match (from, to, service) {
        (_, Reset | Failed, _) => rule!(;),

        (Reset, Init, Rc | Uc) => rule!(PORT PKEY_INDEX ACCESS;),
        (Reset, Init, Ud) => rule!(PORT PKEY_INDEX QKEY;),
        (Reset, Init, Special) => rule!(PKEY_INDEX QKEY;),

        (Init, Init, Rc | Uc) => rule!(; PORT PKEY_INDEX ACCESS),
        (Init, Init, Ud) => rule!(; PORT PKEY_INDEX QKEY),
        (Init, Init, Special) => rule!(; PKEY_INDEX QKEY),

        (Init, Rtr, Rc) => rule!(
            PATH MTU REMOTE_QPN RECEIVE_PSN RESPONDER_DEPTH RNR_TIMER;
            ALTERNATE_PATH ACCESS PKEY_INDEX
        ),
        (Init, Rtr, Uc) => rule!(PATH MTU REMOTE_QPN RECEIVE_PSN; ALTERNATE_PATH ACCESS PKEY_INDEX),
        (Init, Rtr, Ud | Special) => rule!(; PKEY_INDEX QKEY),

        (Rtr, Rts, Rc) => rule!(
            SEND_PSN ACK_TIMEOUT RETRY_COUNT RNR_RETRY INITIATOR_DEPTH;
            ALTERNATE_PATH ACCESS RNR_TIMER MIGRATION
        ),
        (Rtr, Rts, Uc) => rule!(SEND_PSN; ALTERNATE_PATH ACCESS MIGRATION),
        (Rtr, Rts, Ud | Special) => rule!(SEND_PSN; QKEY),

        (Rts | Sqd, Rts, Rc) => rule!(; ALTERNATE_PATH ACCESS RNR_TIMER MIGRATION),
        (Rts | Sqd, Rts, Uc) => rule!(; ALTERNATE_PATH ACCESS MIGRATION),
        (Rts | Sqd | Sqe, Rts, Ud | Special) => rule!(; QKEY),
        (Sqe, Rts, Uc) => rule!(; ACCESS),

        (Rts, Sqd, _) => rule!(; DRAINED_EVENT),

        (Sqd, Sqd, Rc) => rule!(;
            PORT PATH ACK_TIMEOUT RETRY_COUNT RNR_RETRY INITIATOR_DEPTH RESPONDER_DEPTH
            ALTERNATE_PATH ACCESS PKEY_INDEX RNR_TIMER MIGRATION
        ),
        (Sqd, Sqd, Uc) => rule!(; PATH ALTERNATE_PATH ACCESS PKEY_INDEX MIGRATION),
        (Sqd, Sqd, Ud | Special) => rule!(; PKEY_INDEX QKEY),

        _ => return None,
    })
}

/// The next step that brings a fresh queue pair up.
pub(super) const fn next_state(state: QpState) -> Option<QpState> {
    match state {
        Reset => Some(Init),
        Init => Some(Rtr),
        Rtr => Some(Rts),
        Rts | Draining | Sqd | Sqe | Failed => None,
    }
}

/// Whether the card can leave this state by itself, so that a cached copy may be stale.
pub(super) const fn is_volatile(state: QpState) -> bool {
    !matches!(state, Reset | Failed)
}

impl Rule {
    pub(super) const fn required(self) -> Modify {
        self.required
    }

    pub(super) const fn allowed(self) -> Modify {
        self.required.union(self.optional)
    }
}

/// Checks one transition, with the attributes `given`.
pub(super) fn check(
    transport: Transport,
    from: QpState,
    to: QpState,
    given: Modify,
) -> Result<(), Error> {
    let rule = rule(transport, from, to).ok_or(Error::InvalidTransition { from, to })?;
    let (missing, extra) = (rule.required - given, given - rule.allowed());
    if !missing.is_empty() {
        Err(Error::MissingAttributes { from, to, missing })
    } else if !extra.is_empty() {
        Err(Error::ExtraAttributes { from, to, extra })
    } else {
        Ok(())
    }
}
