//! Notice, the content of traps and reports.

use super::layout::{attribute, codes, fields};
use super::{AttributeId, Method, PortCapabilities};
use crate::{Gid, Guid, Lid};

codes! {
    /// How grave a notice is.
    NoticeType(u8) {
        /// The issuer cannot go on.
        FATAL = 0;
        /// It needs attention now.
        URGENT = 1;
        /// A key was wrong.
        SECURITY = 2;
        /// It concerns the subnet's management.
        SUBNET_MANAGEMENT = 3;
        /// It only informs.
        INFORMATIONAL = 4;
    }
}

codes! {
    /// What a generic notice reports.
    TrapNumber(u16) {
        /// A port has joined the subnet.
        GID_IN_SERVICE = 64;
        /// A port has left it.
        GID_OUT_OF_SERVICE = 65;
        /// A multicast group was created.
        GROUP_CREATED = 66;
        /// A multicast group was deleted.
        GROUP_DELETED = 67;
        /// A link of a switch came or went.
        LINK_STATE_CHANGED = 128;
        /// A port's capabilities changed.
        CAPABILITIES_CHANGED = 144;
        /// A node's system image GUID changed.
        SYSTEM_IMAGE_CHANGED = 145;
        /// A subnet management packet had a wrong M_Key.
        BAD_M_KEY = 256;
        /// In a subscription: every trap.
        ANY = 0xffff;
    }
}

attribute! {
    /// An event. Which details apply depends on [`Self::trap_number`].
    Notice: SUBNET, 0x02, 80
}

fields!(Notice {
    /// Whether the specification defines it, rather than a vendor.
    is_generic, set_generic: bool = 0, 1;
    /// How grave it is.
    notice_type, set_notice_type: NoticeType = 1, 7;
    /// The issuer's node type, or 4 for a class manager.
    producer, set_producer: u32 = 8, 24;
    /// What happened.
    trap_number, set_trap_number: TrapNumber = 32, 16;
    /// Who says so.
    issuer, set_issuer: Lid = 48, 16;
    /// Trap 128: the switch.
    switch_lid, set_switch_lid: Lid = 80, 16;
    /// Traps 144 and 145: the port. Trap 256: the offender.
    subject_lid, set_subject_lid: Lid = 96, 16;
    /// Traps 64 to 67: the port or the group.
    subject_gid, set_subject_gid: Gid = 128, 128;
    /// Trap 145: the new GUID.
    system_image_guid, set_system_image_guid: Guid = 128, 64;
    /// Trap 144: the new capabilities.
    capabilities, set_capabilities: PortCapabilities = 128, 32;
    /// Trap 256: the refused method.
    refused_method, set_refused_method: Method = 128, 8;
    /// Trap 256: the refused attribute.
    refused_attribute, set_refused_attribute: AttributeId = 144, 16;
    /// Trap 256: the refused modifier.
    refused_modifier, set_refused_modifier: u32 = 160, 32;
    /// Trap 256: the wrong key.
    refused_m_key, set_refused_m_key: u64 = 192, 64;
    /// Who says so, in a report of the administrator. A trap has no room for it.
    issuer_gid, set_issuer_gid: Gid = 512, 128;
});
