//! A raw queue pair, for requests that the safe API cannot express.

use ibtl_core::raw::*;
use ibtl_core::{Access, Memory, QpAttributes, Transport};

use super::{End, Node, Rig};

/// A raw RC queue pair. A test declares the memory of its requests after it, and waits for each
/// request, so the card never reaches freed memory.
pub struct RawEnd {
    pub qp: RawQp,
    pub cq: RawCq,
    node: Node,
}

impl Rig {
    /// A raw queue pair on the first node, connected to a safe one on the second.
    pub fn raw_rc(&self) -> (RawEnd, End) {
        let cq = self.a.hca.create_raw_cq(256).unwrap();
        let qp = self
            .a
            .pd
            .create_raw_qp(Transport::Rc, super::sizes(), &cq, &cq, None)
            .unwrap();
        let peer = self.b.end(Transport::Rc, super::sizes());
        self.join(&qp, &peer.qp, &QpAttributes::new());
        (
            RawEnd {
                qp,
                cq,
                node: self.a.clone(),
            },
            peer,
        )
    }
}

impl RawEnd {
    /// Posts a request, and waits for it.
    #[track_caller]
    pub fn run(&self, operation: Operation<'_>, segments: &[Segment]) -> Completion {
        const ID: u64 = 0xfeed_0000_0000_beef;
        // SAFETY: the borrows last until the request has come back.
        unsafe {
            self.qp
                .post_sends(&[SendRequest::new(ID, operation, segments)])
        }
        .unwrap();
        let completion = self.wait();
        assert_eq!(completion.id(), ID);
        completion
    }

    /// Posts a receive, has `peer` send `bytes`, and waits for the receive.
    #[track_caller]
    pub fn receive(&self, segments: &[Segment], peer: &End, bytes: &[u8]) -> Completion {
        // SAFETY: the borrows last until the request has come back.
        unsafe { self.qp.post_receives(&[ReceiveRequest { id: 1, segments }]) }.unwrap();
        peer.post(peer.send(bytes));
        self.wait()
    }

    #[track_caller]
    pub fn wait(&self) -> Completion {
        self.node.block_on(self.cq.next()).unwrap()
    }

    /// Registers one page with exactly these rights, for as long as `test` runs.
    pub fn with_region(&self, access: Access, test: impl FnOnce(Segment)) {
        let memory: Memory = self.node.hca.allocate(4096).unwrap();
        let pages: Vec<_> = memory.bus_pages().collect();
        let address = 0x7000_0000_0000;
        // SAFETY: the memory is untouched until the region is deregistered below.
        let region = unsafe { self.node.pd.register_raw(address, 4096, &pages, access) }.unwrap();
        test(Segment {
            address,
            len: 4096,
            key: region.lkey(),
        });
        region.deregister().unwrap();
    }
}
