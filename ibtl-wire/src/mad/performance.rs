//! The attributes of the performance class. Counters stop at their highest value.

use super::layout::{attribute, fields};
use crate::{Gid, Lid, PKey, QKey, Qpn, ServiceLevel};

attribute! {
    /// What a port's agent can do, and where it redirects to. Every general class has this one.
    ClassPortInfo: PERFORMANCE, 0x01, 192
}

fields!(ClassPortInfo {
    /// The highest base version that it serves.
    base_version, set_base_version: u8 = 0, 8;
    /// The highest class version that it serves.
    class_version, set_class_version: u8 = 8, 8;
    /// What it can do, in bits that each class defines.
    capabilities, set_capabilities: u16 = 16, 16;
    /// Whether it has all of [`PortCountersExtended`].
    has_extended_counters, set_extended_counters: bool = 22, 1;
    /// Whether port 255 selects the sum of all ports.
    has_all_port_select, set_all_port_select: bool = 23, 1;
    /// It answers in 4.096 µs times two to this power.
    response_time, set_response_time: u8 = 59, 5;
    /// In a redirect: the GID to ask, or 0 for no GRH.
    redirect_gid, set_redirect_gid: Gid = 64, 128;
    /// In a redirect: the GRH's traffic class.
    redirect_traffic_class, set_redirect_traffic_class: u8 = 192, 8;
    /// In a redirect: the service level.
    redirect_service_level, set_redirect_service_level: ServiceLevel = 200, 4;
    /// In a redirect: the GRH's flow label.
    redirect_flow_label, set_redirect_flow_label: u32 = 204, 20;
    /// In a redirect: the LID to ask.
    redirect_lid, set_redirect_lid: Lid = 224, 16;
    /// In a redirect: the partition.
    redirect_pkey, set_redirect_pkey: PKey = 240, 16;
    /// In a redirect: the queue pair to ask.
    redirect_qpn, set_redirect_qpn: Qpn = 264, 24;
    /// In a redirect: its key.
    redirect_qkey, set_redirect_qkey: QKey = 288, 32;
});

attribute! {
    /// A port's error and traffic counters.
    PortCounters: PERFORMANCE, 0x12, 192
}

fields!(PortCounters {
    /// The port.
    port, set_port: u8 = 8, 8;
    /// In a set: the counters to clear, from bit 0 in their order here.
    selection, set_selection: u16 = 16, 16;
    /// Bad symbols on a lane.
    symbol_errors, set_symbol_errors: u16 = 32, 16;
    /// Times that the link recovered from an error.
    link_recoveries, set_link_recoveries: u8 = 48, 8;
    /// Times that the link was lost.
    link_downs, set_link_downs: u8 = 56, 8;
    /// Damaged or malformed packets received.
    receive_errors, set_receive_errors: u16 = 64, 16;
    /// Packets received that were marked as bad on the way.
    remote_physical_errors, set_remote_physical_errors: u16 = 80, 16;
    /// Packets received that a switch could not forward.
    relay_errors, set_relay_errors: u16 = 96, 16;
    /// Packets not sent because the port was down or congested.
    transmit_discards, set_transmit_discards: u16 = 112, 16;
    /// Packets not sent because of partition enforcement.
    transmit_constraint_errors, set_transmit_constraint_errors: u8 = 128, 8;
    /// Packets dropped on arrival because of partition enforcement.
    receive_constraint_errors, set_receive_constraint_errors: u8 = 136, 8;
    /// Times that physical errors passed their threshold.
    link_integrity_errors, set_link_integrity_errors: u8 = 152, 4;
    /// Times that buffer overruns passed their threshold.
    buffer_overruns, set_buffer_overruns: u8 = 156, 4;
    /// Subnet management packets dropped for lack of room.
    vl15_dropped, set_vl15_dropped: u16 = 176, 16;
    /// Data sent, in words of 4 bytes.
    transmit_words, set_transmit_words: u32 = 192, 32;
    /// Data received, in words of 4 bytes.
    receive_words, set_receive_words: u32 = 224, 32;
    /// Packets sent.
    transmit_packets, set_transmit_packets: u32 = 256, 32;
    /// Packets received.
    receive_packets, set_receive_packets: u32 = 288, 32;
});

attribute! {
    /// A port's traffic counters, 64 bits wide.
    PortCountersExtended: PERFORMANCE, 0x1d, 192
}

fields!(PortCountersExtended {
    /// The port.
    port, set_port: u8 = 8, 8;
    /// In a set: the counters to clear, from bit 0 in their order here.
    selection, set_selection: u16 = 16, 16;
    /// Data sent, in words of 4 bytes.
    transmit_words, set_transmit_words: u64 = 64, 64;
    /// Data received, in words of 4 bytes.
    receive_words, set_receive_words: u64 = 128, 64;
    /// Packets sent.
    transmit_packets, set_transmit_packets: u64 = 192, 64;
    /// Packets received.
    receive_packets, set_receive_packets: u64 = 256, 64;
    /// Unicast packets sent.
    unicast_transmits, set_unicast_transmits: u64 = 320, 64;
    /// Unicast packets received.
    unicast_receives, set_unicast_receives: u64 = 384, 64;
    /// Multicast packets sent.
    multicast_transmits, set_multicast_transmits: u64 = 448, 64;
    /// Multicast packets received.
    multicast_receives, set_multicast_receives: u64 = 512, 64;
});
