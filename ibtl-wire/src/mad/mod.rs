//! Management datagrams (MADs), and the attributes of their classes.
//!
//! Each type is a view of its bytes on the wire, so reserved and unknown fields survive a copy.
//!
//! ```
//! use ibtl_wire::Lid;
//! use ibtl_wire::mad::{Mad, PortInfo, Status};
//!
//! let request = Mad::get::<PortInfo>(1);
//! // An agent answers:
//! let mut info = PortInfo::default();
//! info.set_lid(Lid::new(7));
//! let mut reply = request.response(Status::SUCCESS);
//! reply.set_attribute(&info);
//!
//! assert_eq!(reply.attribute::<PortInfo>().lid(), Lid::new(7));
//! ```

mod administration;
#[doc(hidden)]
pub mod communication;
mod header;
mod layout;
mod node;
mod notice;
mod performance;
mod port;
mod records;
mod rmpp;
mod tables;
mod verdicts;

pub use administration::{Components, InformInfo, Selector, SmInfo};
pub use header::{Attribute, AttributeId, Class, Mad, Method, Status};
pub use node::{NodeDescription, NodeInfo, NodeType, SwitchInfo};
pub use notice::{Notice, NoticeType, TrapNumber};
pub use performance::{ClassPortInfo, PortCounters, PortCountersExtended};
pub use port::{PhysicalState, PortCapabilities, PortInfo};
pub use records::{
    JoinState, MulticastMember, NodeRecord, PathRecord, PortInfoRecord, ServiceRecord,
};
pub use rmpp::RmppStatus;
#[doc(hidden)]
pub use rmpp::RmppType;
pub use tables::{
    GuidInfo, LinearForwardingTable, MulticastForwardingTable, PKeyTable, SlToVlTable,
    VlArbitrationTable,
};
pub use verdicts::{AlternateStatus, RejectReason, ServiceStatus};
