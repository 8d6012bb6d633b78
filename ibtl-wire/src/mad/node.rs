//! The attributes that describe a whole node.

use super::layout::{attribute, codes, fields};
use crate::{Guid, Lid};

attribute! {
    /// A node's name, for people.
    NodeDescription: SUBNET, 0x10, 64
}

impl NodeDescription {
    /// Holds as many whole characters of `text` as fit in 64 bytes.
    pub fn new(text: &str) -> Self {
        let mut description = Self::default();
        let length = text.floor_char_boundary(description.0.len());
        description.0[..length].copy_from_slice(&text.as_bytes()[..length]);
        description
    }

    /// The bytes before the first zero. A peer chose them: escape them before printing.
    pub fn text(&self) -> &[u8] {
        let length = self.0.iter().position(|&byte| byte == 0);
        &self.0[..length.unwrap_or(self.0.len())]
    }
}

codes! {
    /// The kind of a node.
    NodeType(u8) {
        /// A channel adapter.
        ADAPTER = 1;
        /// A switch.
        SWITCH = 2;
        /// A router.
        ROUTER = 3;
    }
}

attribute! {
    /// A node's identity, as seen through one port.
    NodeInfo: SUBNET, 0x11, 64
}

fields!(NodeInfo {
    /// The highest base version that it serves.
    base_version, set_base_version: u8 = 0, 8;
    /// The highest version of the subnet class that it serves.
    class_version, set_class_version: u8 = 8, 8;
    /// Its kind.
    node_type, set_node_type: NodeType = 16, 8;
    /// How many physical ports it has.
    port_count, set_port_count: u8 = 24, 8;
    /// Shared by the nodes of one system.
    system_image_guid, set_system_image_guid: Guid = 32, 64;
    /// The node's GUID.
    node_guid, set_node_guid: Guid = 96, 64;
    /// The GUID of the port that was asked.
    port_guid, set_port_guid: Guid = 160, 64;
    /// The length of a port's P_Key table.
    partition_capacity, set_partition_capacity: u16 = 224, 16;
    /// The maker's number for the product.
    device_id, set_device_id: u16 = 240, 16;
    /// The maker's number for its revision.
    revision, set_revision: u32 = 256, 32;
    /// The port that the request came in by.
    local_port, set_local_port: u8 = 288, 8;
    /// The maker's IEEE number.
    vendor_id, set_vendor_id: u32 = 296, 24;
});

attribute! {
    /// A switch's capacities and settings.
    SwitchInfo: SUBNET, 0x12, 64
}

fields!(SwitchInfo {
    /// The length of the linear forwarding table.
    linear_capacity, set_linear_capacity: u16 = 0, 16;
    /// The length of the random forwarding table.
    random_capacity, set_random_capacity: u16 = 16, 16;
    /// The length of the multicast forwarding table.
    multicast_capacity, set_multicast_capacity: u16 = 32, 16;
    /// The highest LID that the linear table forwards.
    linear_top, set_linear_top: Lid = 48, 16;
    /// Takes unicast packets that the random table lacks.
    default_port, set_default_port: u8 = 64, 8;
    /// Takes multicast packets that the table lacks.
    default_multicast_port, set_default_multicast_port: u8 = 72, 8;
    /// Takes those of them that came in by the default multicast port.
    other_multicast_port, set_other_multicast_port: u8 = 80, 8;
    /// A packet may stay for 4.096 µs times two to this power.
    lifetime, set_lifetime: u8 = 88, 5;
    /// Whether a link has come or gone. Writing `true` clears it.
    port_state_changed, set_port_state_changed: bool = 93, 1;
    /// The length of a physical port's P_Key table, if it enforces partitions.
    enforcement_capacity, set_enforcement_capacity: u16 = 112, 16;
    /// Whether port 0 has the abilities of an adapter's port.
    enhanced_port_zero, set_enhanced_port_zero: bool = 132, 1;
    /// The highest LID that the multicast table forwards, if the switch has this limit.
    multicast_top, set_multicast_top: Lid = 144, 16;
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_description_is_cut_between_characters() {
        let text = "xéééééééééééééééééééééééééééééééé";
        assert_eq!(NodeDescription::new(text).text(), &text.as_bytes()[..63]);
    }
}
