//! The transport engine that both card models share: RC, UC, UD and the special queue pairs.
//!
//! It is a set of state machines with no I/O of their own. A chip decodes its queues and checks its
//! keys behind [`Adapter`], and drives an [`Engine`] with firmware commands, doorbells, packets and
//! the time. A packet is built only when a link can take it, so a message takes no memory.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | The table of queue pairs, who sends next, timers, loopback |
//! | `qp` | One queue pair's states and failures |
//! | `requester` | The send queue: segmentation, acknowledgements, retries |
//! | `responder` | The receive side of a connection: sequence, execution, replies |
//! | `datagram` | UD and MLX packets, in both directions |
//! | `route` | Route headers, admission to a port or a connection, path migration |
//! | `memory` | Gather and scatter lists |

mod adapter;
mod attributes;
mod datagram;
mod engine;
mod memory;
mod qp;
mod request;
mod requester;
mod responder;
mod route;
#[cfg(test)]
mod tests;

pub(crate) use adapter::{Access, Adapter, Denied, PortStatus, QpEvent, Queue, Violation};
pub(crate) use attributes::{
    Address, GlobalRoute, Migration, Path, QpAttributes, QpState, RemoteRights, Transition,
    Transport,
};
pub(crate) use engine::{Engine, WrongState};
pub(crate) use request::{
    Destination, Failure, Piece, RawRoute, ReceiveCompletion, ReceiveRequest, Remote, RequestId,
    Segment, SendCompletion, SendRequest, Work,
};
