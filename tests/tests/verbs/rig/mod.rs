//! Two nodes on one switch, and short ways to say what most tests do. Tests import all of it.

mod end;
mod node;
mod pairings;
mod raw;
mod spy;
mod wire;

use std::ops::Deref;
use std::rc::Rc;

pub use ibtl_core::*;
use ibtl_sim::{Chip, Testbed, TestbedBuilder};
pub use ibtl_tests::{contents, pattern};
pub use macro_rules_attribute::apply;

pub use end::{End, Events, all, outcomes};
pub use node::Node;
pub(crate) use pairings::*;
pub use spy::{Spy, Verb};

/// The key of every UD queue pair that [`Node::ud`] makes.
pub const QKEY: QKey = QKey::new(0x1122_3344);

/// Two nodes with both ports cabled. The testbed's methods are its own too.
pub struct Rig {
    /// The node of the first chip in a test's name.
    pub a: Node,
    /// The node of the second.
    pub b: Node,
    testbed: Rc<Testbed>,
    tap: wire::Tap,
}

impl Deref for Rig {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.testbed
    }
}

impl Rig {
    pub fn new(a: Chip, b: Chip) -> Self {
        Self::built(Testbed::builder(), [a, b])
    }

    pub fn built(builder: TestbedBuilder, chips: [Chip; 2]) -> Self {
        let testbed = Rc::new(builder.unmanaged().both_ports().build(chips).unwrap());
        let [a, b] = [0, 1].map(|index| Node::new(&testbed, index));
        let tap = wire::Tap::new(&testbed);
        Self { a, b, testbed, tap }
    }

    pub fn chips(&self) -> [Chip; 2] {
        [0, 1].map(|index| self.node(index).host().chip())
    }

    /// An RC connection from the first node to the second, as [`join`](Self::join) makes it.
    #[track_caller]
    pub fn rc(&self) -> (End, End) {
        self.rc_with(&QpAttributes::new())
    }

    #[track_caller]
    pub fn rc_with(&self, attributes: &QpAttributes) -> (End, End) {
        self.connect(Transport::Rc, sizes(), attributes)
    }

    #[track_caller]
    pub fn connect(
        &self,
        transport: Transport,
        sizes: QpSizes,
        attributes: &QpAttributes,
    ) -> (End, End) {
        let (a, b) = (self.a.end(transport, sizes), self.b.end(transport, sizes));
        self.join(&a.qp, &b.qp, attributes);
        (a, b)
    }

    /// Connects two queue pairs. Unless `attributes` says otherwise they have all remote rights, an
    /// MTU of 1024 and PSNs from 0, so that a test can name a packet.
    #[track_caller]
    pub fn join(&self, one: &QpControl, other: &QpControl, attributes: &QpAttributes) {
        let defaults = QpAttributes::new()
            .mtu(Mtu::Bytes1024)
            .send_psn(Psn::new(0));
        self.testbed
            .connect_with(one, other, &attributes.or(&defaults))
            .unwrap();
    }

    /// How many request packets both nodes have sent again.
    pub fn retransmissions(&self) -> u64 {
        self.fabric().counters().retransmissions
    }
}

/// Sixteen requests a queue, of four segments or of inline data that spans several 64-byte blocks.
pub fn sizes() -> QpSizes {
    let mut sizes = QpSizes::new(16, 16);
    (sizes.send_segments, sizes.receive_segments, sizes.inline) = (4, 4, 140);
    sizes
}

/// What brings a queue pair of `transport` to RTS, towards a peer that does not exist.
pub fn towards_nobody(transport: Transport) -> QpAttributes {
    let nobody = AddressVector::new(Lid::new(0x999));
    match transport {
        Transport::Rc | Transport::Uc => QpAttributes::new().path(nobody).remote_qpn(Qpn::new(77)),
        _ => QpAttributes::new().qkey(QKEY),
    }
}
