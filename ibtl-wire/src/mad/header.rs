//! The datagram itself: the common header, and the routing fields of subnet management packets.

use core::ops::Range;

use super::layout::{self, codes, fields};
use crate::Lid;

codes! {
    /// A family of management datagrams.
    Class(u8) {
        /// Subnet management, routed by LID.
        SUBNET = 0x01;
        /// Subnet administration.
        SUBNET_ADMINISTRATION = 0x03;
        /// Performance management.
        PERFORMANCE = 0x04;
        /// Connection management.
        COMMUNICATION = 0x07;
        /// Subnet management, routed by a list of ports.
        SUBNET_DIRECTED = 0x81;
    }
}

impl Class {
    /// Whether it travels on QP0 and VL15.
    pub const fn is_subnet(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }

    /// The version that its datagrams carry.
    pub const fn version(self) -> u8 {
        match self {
            Self::SUBNET_ADMINISTRATION | Self::COMMUNICATION => 2,
            _ => Mad::VERSION,
        }
    }

    /// Whether its datagrams have an RMPP header, so that a message can span several.
    pub const fn has_rmpp(self) -> bool {
        // Administration, device management and administration, boot information, and vendors.
        matches!(self.0, 0x03 | 0x06 | 0x10 | 0x12 | 0x30..=0x4f)
    }

    /// Where the data of its datagrams begins, behind the common header and the class's own.
    pub const fn data_offset(self) -> usize {
        match self.0 {
            0x03 => 56,
            0x01 | 0x04 | 0x06 | 0x10 | 0x12 | 0x81 => 64,
            0x30..=0x4f => 40,
            _ => 24,
        }
    }
}

codes! {
    /// What a datagram asks for, or answers.
    Method(u8) {
        /// Reads an attribute.
        GET = 0x01;
        /// Writes an attribute.
        SET = 0x02;
        /// A message with no answer.
        SEND = 0x03;
        /// An agent's unsolicited notice.
        TRAP = 0x05;
        /// A notice forwarded to a subscriber.
        REPORT = 0x06;
        /// Stops the repeats of a trap.
        TRAP_REPRESS = 0x07;
        /// Reads all matching records of the subnet administrator.
        GET_TABLE = 0x12;
        /// Traces a path. A table answers it.
        GET_TRACE_TABLE = 0x13;
        /// Reads paths between several ports, with a request that may be segmented.
        GET_MULTI = 0x14;
        /// Removes a record of the subnet administrator.
        DELETE = 0x15;
        /// The answer to a get or a set.
        GET_RESPONSE = 0x81;
        /// The answer to a report.
        REPORT_RESPONSE = 0x86;
        /// A table of records.
        GET_TABLE_RESPONSE = 0x92;
    }
}

impl Method {
    const RESPONSE_BIT: u8 = 0x80;

    /// Whether it answers another datagram.
    pub const fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0 || matches!(self, Self::TRAP_REPRESS)
    }

    /// The method that answers it, if any does.
    pub const fn response(self) -> Option<Self> {
        match self {
            _ if self.is_response() => None,
            Self::SEND => None,
            Self::SET => Some(Self::GET_RESPONSE),
            Self::TRAP => Some(Self::TRAP_REPRESS),
            Self::GET_TRACE_TABLE => Some(Self::GET_TABLE_RESPONSE),
            _ => Some(self.reversed()),
        }
    }

    /// The same in the other direction, which an RMPP receiver's own datagrams carry.
    #[must_use]
    #[doc(hidden)]
    pub const fn reversed(self) -> Self {
        Self(self.0 ^ Self::RESPONSE_BIT)
    }
}

codes! {
    /// The outcome that a response reports.
    Status(u16) {
        /// It was done.
        SUCCESS = 0;
        /// Try again later.
        BUSY = 0x01;
        /// Ask at another address.
        REDIRECT = 0x02;
        /// The base version, class version or class is not served.
        BAD_VERSION = 0x04;
        /// The method is not served.
        UNSUPPORTED_METHOD = 0x08;
        /// The method is not served for this attribute.
        UNSUPPORTED_ATTRIBUTE = 0x0c;
        /// The attribute or its modifier holds a bad value.
        INVALID_VALUE = 0x1c;
        /// The subnet administrator lacks the resources.
        NO_RESOURCES = 0x100;
        /// The subnet administrator finds the request invalid.
        INVALID_REQUEST = 0x200;
        /// No record matches.
        NO_RECORDS = 0x300;
        /// More than one record matches a get.
        TOO_MANY_RECORDS = 0x400;
        /// A GID in the request is invalid.
        INVALID_GID = 0x500;
        /// The request's component mask lacks some that are needed.
        TOO_FEW_COMPONENTS = 0x600;
        /// The subnet administrator denies the request.
        DENIED = 0x700;
    }
}

codes! {
    /// Names an attribute within its class. See [`Attribute::ID`].
    AttributeId(u16) {}
}

/// What a datagram carries behind its headers. The subnet classes carry only its first 64 bytes.
pub trait Attribute: Default {
    /// The class in which [`Mad::get`] and [`Mad::set`] ask for it.
    const CLASS: Class;
    /// Its number in that class.
    const ID: AttributeId;

    /// The bytes on the wire.
    fn as_bytes(&self) -> &[u8];
    /// The bytes on the wire.
    fn as_mut_bytes(&mut self) -> &mut [u8];

    /// Reads one from the start of `bytes`. What they are too short for stays at its default.
    fn from_prefix(bytes: &[u8]) -> Self {
        let mut attribute = Self::default();
        copy_prefix(attribute.as_mut_bytes(), bytes);
        attribute
    }
}

/// Copies as many bytes as both have.
pub(super) fn copy_prefix(to: &mut [u8], from: &[u8]) {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
}

/// A management datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub(super) [u8; Self::SIZE]);

fields!(Mad {
    /// The version of the common header.
    base_version, set_base_version: u8 = 0, 8;
    /// The class.
    class, set_class: Class = 8, 8;
    /// The version of the class.
    class_version, set_class_version: u8 = 16, 8;
    /// The method.
    method, set_method: Method = 24, 8;
    /// Directed route only: whether it is on its way back.
    is_returning, set_returning: bool = 32, 1;
    /// Directed route only: the current index into the paths.
    hop_pointer, set_hop_pointer: u8 = 48, 8;
    /// Directed route only: the number of links in the paths.
    hop_count, set_hop_count: u8 = 56, 8;
    /// Pairs a response with its request.
    transaction_id, set_transaction_id: u64 = 64, 64;
    /// Which attribute it carries.
    attribute_id, set_attribute_id: AttributeId = 128, 16;
    /// Which port or block of that attribute.
    attribute_modifier, set_attribute_modifier: u32 = 160, 32;
    /// Subnet classes only: the management key.
    m_key, set_m_key: u64 = 192, 64;
    /// Directed route only: the sender, if the route begins by LID. Otherwise permissive.
    directed_source, set_directed_source: Lid = 256, 16;
    /// Directed route only: the target, if the route ends by LID. Otherwise permissive.
    directed_destination, set_directed_destination: Lid = 272, 16;
});

impl Mad {
    /// The size of every management datagram.
    pub const SIZE: usize = 256;
    /// The base version, and the version of the subnet and performance classes.
    pub const VERSION: u8 = 1;
    /// The most links in a directed route.
    pub const MAX_HOPS: u8 = 63;

    const INITIAL_PATH: Range<usize> = 128..192;
    const RETURN_PATH: Range<usize> = 192..256;

    /// Wraps the bytes on the wire.
    pub const fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        Self(bytes)
    }

    /// The bytes on the wire.
    pub const fn as_bytes(&self) -> &[u8; Self::SIZE] {
        &self.0
    }

    /// A datagram with a header and no content.
    pub fn new(class: Class, method: Method, attribute: AttributeId, modifier: u32) -> Self {
        let mut mad = Self([0; Self::SIZE]);
        mad.set_base_version(Self::VERSION)
            .set_class(class)
            .set_class_version(class.version())
            .set_method(method)
            .set_attribute_id(attribute)
            .set_attribute_modifier(modifier);
        mad
    }

    /// A request to read the attribute `A`.
    pub fn get<A: Attribute>(modifier: u32) -> Self {
        Self::new(A::CLASS, Method::GET, A::ID, modifier)
    }

    /// A request to write `attribute`.
    pub fn set<A: Attribute>(modifier: u32, attribute: &A) -> Self {
        let mut mad = Self::new(A::CLASS, Method::SET, A::ID, modifier);
        mad.set_attribute(attribute);
        mad
    }

    /// Makes a subnet request leave by each of `ports` in turn. `None` if they are too many.
    pub fn directed(mut self, ports: &[u8]) -> Option<Self> {
        self.0[Self::INITIAL_PATH]
            .get_mut(1..1 + ports.len())?
            .copy_from_slice(ports);
        self.set_class(Class::SUBNET_DIRECTED)
            .set_hop_count(ports.len() as u8)
            .set_directed_source(Lid::PERMISSIVE)
            .set_directed_destination(Lid::PERMISSIVE);
        Some(self)
    }

    /// The answer to this request, which still holds the request's attribute.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        let mut response = self.clone();
        let method = self.method().response().unwrap_or(Method::GET_RESPONSE);
        response.set_method(method).set_status(status);
        response
    }

    /// A directed route takes the status field's top bit for its direction.
    fn status_bits(&self) -> (usize, usize) {
        match self.class() {
            Class::SUBNET_DIRECTED => (33, 15),
            _ => (32, 16),
        }
    }

    /// The outcome, in a response.
    pub fn status(&self) -> Status {
        let (first, width) = self.status_bits();
        layout::read(&self.0, first, width)
    }

    /// Sets [`Self::status`].
    pub fn set_status(&mut self, status: Status) -> &mut Self {
        let (first, width) = self.status_bits();
        layout::write(&mut self.0, first, width, status);
        self
    }

    fn data_range(&self) -> Range<usize> {
        let end = match self.class().is_subnet() {
            true => Self::INITIAL_PATH.start,
            false => Self::SIZE,
        };
        self.class().data_offset()..end
    }

    /// The bytes behind the headers of its class. In the subnet classes they are 64.
    pub fn data(&self) -> &[u8] {
        &self.0[self.data_range()]
    }

    /// [`Self::data`], to fill in.
    pub fn data_mut(&mut self) -> &mut [u8] {
        let range = self.data_range();
        &mut self.0[range]
    }

    /// The content, read as `A` whatever [`Self::attribute_id`] says.
    pub fn attribute<A: Attribute>(&self) -> A {
        A::from_prefix(self.data())
    }

    /// Replaces the content.
    pub fn set_attribute<A: Attribute>(&mut self, attribute: &A) -> &mut Self {
        copy_prefix(self.data_mut(), attribute.as_bytes());
        self
    }

    /// Directed route only: the 64 ports to leave by. The first hop is at index 1.
    pub fn initial_path(&self) -> &[u8] {
        &self.0[Self::INITIAL_PATH]
    }

    /// Directed route only: the 64 ports that it came in by. The first hop is at index 1.
    pub fn return_path(&self) -> &[u8] {
        &self.0[Self::RETURN_PATH]
    }

    /// [`Self::return_path`], for the node that receives the datagram to fill in.
    pub fn return_path_mut(&mut self) -> &mut [u8] {
        &mut self.0[Self::RETURN_PATH]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mad::PortInfo;

    #[test]
    fn a_directed_get_has_the_specified_bytes() {
        let mut mad = Mad::get::<PortInfo>(2).directed(&[1, 7]).unwrap();
        mad.set_transaction_id(0x1234).set_m_key(0xab);
        let header = [
            [1, 0x81, 1, 1, 0, 0, 0, 2],
            [0, 0, 0, 0, 0, 0, 0x12, 0x34],
            [0, 0x15, 0, 0, 0, 0, 0, 2],
            [0, 0, 0, 0, 0, 0, 0, 0xab],
            [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0],
        ];
        assert_eq!(mad.as_bytes()[..40], *header.as_flattened());
        assert_eq!(mad.as_bytes()[128..132], [0, 1, 7, 0]);
    }

    #[test]
    fn the_route_is_no_part_of_the_data() {
        let mut mad = Mad::get::<PortInfo>(1).directed(&[1, 7]).unwrap();
        mad.data_mut().fill(0xee);
        assert_eq!(mad.data(), [0xee; 64]);
        assert_eq!(mad.initial_path()[..4], [0, 1, 7, 0]);
    }

    #[test]
    fn the_direction_is_no_part_of_the_status() {
        let mut mad = Mad::get::<PortInfo>(0).directed(&[]).unwrap();
        mad.set_returning(true);
        let response = mad.response(Status::INVALID_VALUE);
        assert_eq!(response.as_bytes()[3..6], [0x81, 0x80, 0x1c]);
        assert_eq!(response.status(), Status::INVALID_VALUE);
    }

    #[test]
    fn a_route_has_at_most_63_hops() {
        assert!(Mad::get::<PortInfo>(0).directed(&[1; 63]).is_some());
        assert!(Mad::get::<PortInfo>(0).directed(&[1; 64]).is_none());
    }
}
