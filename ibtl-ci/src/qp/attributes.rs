//! The attributes that a queue pair is given as it changes state.

use core::fmt;

use ibtl_wire::{Mtu, Psn, QKey, Qpn};

use super::{AckTimeout, RnrRetry, RnrTimer};
use crate::{Access, AddressVector, AlternatePath};

/// Where a connection stands in automatic path migration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Migration {
    /// No alternate path is ready. Setting this on an armed connection forces it to migrate.
    Migrated,
    /// An alternate path is loaded here. The card arms it once the peer has one too.
    Rearm,
    /// Both ends can migrate.
    Armed,
}

/// Declares each attribute once: its field, its setter and its flag.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty => $flag:ident = $bit:literal,)*) => {
        /// Attributes of a queue pair: those to change, or those that a query found.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        #[doc(alias = "ibt_qp_info_t", alias = "ibv_qp_attr")]
        pub struct QpAttributes {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        bitflags::bitflags! {
            /// A set of the fields of [`QpAttributes`].
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[doc(alias = "ibt_cep_modify_flags_t", alias = "ibv_qp_attr_mask")]
            pub struct Modify: u32 {
                $(#[doc = concat!("`", stringify!($field), "`.")] const $flag = 1 << $bit;)*
            }
        }

        impl QpAttributes {
            /// None set.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$doc])*
                #[must_use]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field: Some($field), ..self }
                }
            )*

            /// Which are set.
            pub fn given(&self) -> Modify {
                let mut given = Modify::empty();
                $(given.set(Modify::$flag, self.$field.is_some());)*
                given
            }

            /// Only those in `mask`.
            #[must_use]
            pub fn only(&self, mask: Modify) -> Self {
                Self { $($field: self.$field.filter(|_| mask.contains(Modify::$flag)),)* }
            }

            /// These, with those of `fallback` where these have none.
            #[must_use]
            pub fn or(&self, fallback: &Self) -> Self {
                Self { $($field: self.$field.or(fallback.$field),)* }
            }
        }
    };
}

attributes! {
    /// Our port, from 1.
    port: u8 => PORT = 0,
    /// The partition's place in the port's P_Key table.
    pkey_index: u16 => PKEY_INDEX = 1,
    /// The key that incoming datagrams must carry.
    qkey: QKey => QKEY = 2,
    /// What the peer may do through this queue pair.
    access: Access => ACCESS = 3,
    /// The way to the peer.
    path: AddressVector => PATH = 4,
    /// The path's MTU.
    mtu: Mtu => MTU = 5,
    /// The peer's queue pair.
    remote_qpn: Qpn => REMOTE_QPN = 6,
    /// The next sequence number expected from the peer.
    receive_psn: Psn => RECEIVE_PSN = 7,
    /// The next sequence number to send.
    send_psn: Psn => SEND_PSN = 8,
    /// Reads and atomics served at once. Cards round it up to a power of two; 0 serves none.
    responder_depth: u8 => RESPONDER_DEPTH = 9,
    /// Reads and atomics outstanding at once. Cards round it down to a power of two, at least 1.
    initiator_depth: u8 => INITIATOR_DEPTH = 10,
    /// How long the peer is asked to wait when no receive is posted here.
    rnr_timer: RnrTimer => RNR_TIMER = 11,
    /// How long to wait for an acknowledgement.
    ack_timeout: AckTimeout => ACK_TIMEOUT = 12,
    /// How often to send again after a timeout or a sequence error, from 0 to 7.
    retry_count: u8 => RETRY_COUNT = 13,
    /// How often to send again after "receiver not ready".
    rnr_retry: RnrRetry => RNR_RETRY = 14,
    /// The path to migrate to.
    alternate_path: AlternatePath => ALTERNATE_PATH = 15,
    /// The state of path migration.
    migration: Migration => MIGRATION = 16,
    /// Whether pausing the send queue raises an event once it has drained.
    drained_event: bool => DRAINED_EVENT = 17,
}

impl fmt::Display for Modify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::error::write_flags(self, f)
    }
}
