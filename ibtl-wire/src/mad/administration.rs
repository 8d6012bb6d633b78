//! The subnet administrator's header, subscriptions to its notices, and the manager's own attribute.

use core::ops::BitOr;

use super::layout::{attribute, codes, fields};
use super::{Attribute, Class, Mad, Method, TrapNumber};
use crate::{Gid, Guid, Lid, Qpn};

codes! {
    /// The fields of a request's record that count. Each record names its own.
    Components(u64) {
        /// None: every record matches.
        NONE = 0;
    }
}

impl Components {
    /// Whether it has all of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Components {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

codes! {
    /// How a request's MTU, rate or packet lifetime is compared.
    Selector(u8) {
        /// More than it.
        GREATER = 0;
        /// Less than it.
        LESS = 1;
        /// Just it. Answers say this.
        EXACTLY = 2;
        /// The best that there is.
        BEST = 3;
    }
}

fields!(Mad {
    /// Administration only: the key of a trusted request, or 0.
    sm_key, set_sm_key: u64 = 288, 64;
    /// Administration only: the distance between the records of a table, in words of 8 bytes.
    attribute_offset, set_attribute_offset: u16 = 352, 16;
    /// Administration only: the fields of the request's record that count.
    components, set_components: Components = 384, 64;
});

impl Mad {
    /// A request to the subnet administrator, about the `components` of `record`.
    pub fn query<R: Attribute>(method: Method, record: &R, components: Components) -> Self {
        let mut mad = Self::new(Class::SUBNET_ADMINISTRATION, method, R::ID, 0);
        mad.set_attribute(record)
            .set_attribute_offset(record.as_bytes().len().div_ceil(8) as u16)
            .set_components(components);
        mad
    }
}

attribute! {
    /// A subscription to notices. All ones in a field stands for any value.
    InformInfo: SUBNET_ADMINISTRATION, 0x03, 40
}

fields!(InformInfo {
    /// The port to hear of, or 0 to go by the LIDs.
    gid, set_gid: Gid = 0, 128;
    /// The first LID to hear of.
    first_lid, set_first_lid: Lid = 128, 16;
    /// The last.
    last_lid, set_last_lid: Lid = 144, 16;
    /// Whether it is for the specification's notices, rather than a vendor's.
    is_generic, set_generic: bool = 176, 8;
    /// Whether it begins the subscription, rather than ends it.
    subscribes, set_subscribes: bool = 184, 8;
    /// The notices' type.
    notice_type, set_notice_type: u16 = 192, 16;
    /// The notices' trap number.
    trap_number, set_trap_number: TrapNumber = 208, 16;
    /// When it ends a subscription: the queue pair that the reports went to.
    qpn, set_qpn: Qpn = 224, 24;
    /// The subscriber answers a report in 4.096 µs times two to this power.
    response_time, set_response_time: u8 = 251, 5;
    /// The issuers' node type.
    producer, set_producer: u32 = 264, 24;
});

attribute! {
    /// A subnet manager's identity and state. The manager answers for it, not the port's firmware.
    SmInfo: SUBNET, 0x20, 64
}

fields!(SmInfo {
    /// Its port.
    guid, set_guid: Guid = 0, 64;
    /// The key that other managers must show.
    sm_key, set_sm_key: u64 = 64, 64;
    /// It rises while the manager works.
    activity, set_activity: u32 = 128, 32;
    /// The highest becomes the master.
    priority, set_priority: u8 = 160, 4;
    /// 0 for inactive, 1 for discovering, 2 for standby and 3 for master.
    state, set_state: u8 = 164, 4;
});
