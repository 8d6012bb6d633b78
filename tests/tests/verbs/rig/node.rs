//! One node, with a protection domain.

use std::rc::Rc;
use std::time::Duration;

use ibtl_ci::driver::Adapter;
use ibtl_core::*;
use ibtl_sim::{Chip, PortId, Profile, Testbed};
use ibtl_wire::mad::{self, Mad, PKeyTable};

#[derive(Clone)]
pub struct Node {
    pub hca: Hca,
    pub pd: Pd,
    index: usize,
    /// Last, because a testbed must outlive its handles.
    testbed: Rc<Testbed>,
}

impl Node {
    pub(super) fn new(testbed: &Rc<Testbed>, index: usize) -> Self {
        let hca = testbed.node(index).hca().clone();
        Self {
            pd: hca.create_pd().unwrap(),
            hca,
            index,
            testbed: Rc::clone(testbed),
        }
    }

    /// The same node, with another domain.
    pub fn in_new_domain(&self) -> Self {
        Self::new(&self.testbed, self.index)
    }

    /// Its host, its links and its card's faults.
    pub fn machine(&self) -> &ibtl_sim::Node {
        self.testbed.node(self.index)
    }

    /// Has a driver take its card again, after a detach.
    pub fn bring_up(&self) -> Box<dyn Adapter> {
        let (host, profile) = (self.machine().host().clone(), Profile::default());
        match host.chip() {
            Chip::Hermon => hermon_driver::Hermon::attach(host, &profile).unwrap(),
            _ => tavor_driver::Tavor::attach(host, &profile).unwrap(),
        }
    }

    pub fn has(&self, features: Features) -> bool {
        self.hca.info().features.contains(features)
    }

    pub fn port(&self, number: u8) -> PortId {
        self.machine().host().card().port(number)
    }

    pub fn lid(&self, port: u8) -> Lid {
        self.machine().lid(port)
    }

    /// The first GID of its first port.
    pub fn gid(&self) -> Gid {
        self.hca.gids(1).unwrap()[0]
    }

    /// The way to its first port.
    pub fn path(&self) -> AddressVector {
        AddressVector::new(self.lid(1))
    }

    /// A handle for datagrams that leave its first port.
    #[track_caller]
    pub fn address(&self, path: AddressVector) -> AddressHandle {
        self.pd.create_address(1, &path).unwrap()
    }

    /// A zeroed buffer, in a region of just its size.
    #[track_caller]
    pub fn buffer(&self, len: usize) -> Buffer {
        self.pd.buffer(len).unwrap()
    }

    /// Zeroed buffers with ids from 0.
    #[track_caller]
    pub fn buffers(&self, count: usize, len: usize) -> Vec<Buffer> {
        self.pd.buffers(count, len).unwrap()
    }

    /// A buffer with these bytes.
    #[track_caller]
    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.buffer(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// A region with these bytes, open to peers.
    #[track_caller]
    pub fn expose(&self, bytes: &[u8], rights: Access) -> RemoteRegion {
        let memory = self.hca.allocate(bytes.len()).unwrap();
        let mut region = self.pd.expose(memory, rights).unwrap();
        region.write(0, bytes).unwrap();
        region
    }

    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.testbed.block_on(future)
    }

    /// Lets packets and events arrive, in far less time than a default ACK timeout.
    #[track_caller]
    pub fn settle(&self) {
        self.testbed.run_for(Duration::from_millis(2));
    }

    /// Sets the partitions of its first port, as a subnet manager would.
    pub fn set_pkeys(&self, pkeys: &[u16]) {
        let table: PKeyTable = pkeys.iter().copied().map(PKey::new).collect();
        self.manage(Mad::set(0, &table));
    }

    /// Sets the addresses of its first port. The switch is not told.
    pub fn set_lid(&self, lid: Lid, lmc: u8) {
        let mut info: mad::PortInfo = self.manage(Mad::get::<mad::PortInfo>(1)).attribute();
        info.set_lid(lid)
            .set_lmc(lmc)
            .set_state(None)
            .set_physical_state(mad::PhysicalState::NO_CHANGE);
        self.manage(Mad::set(1, &info));
    }

    /// Gives a request to the agent of its first port.
    pub fn manage(&self, request: Mad) -> Mad {
        let mut answer = request;
        assert_eq!(self.hca.process_mad(1, None, &mut answer), Ok(true));
        assert_eq!(answer.status(), mad::Status::SUCCESS);
        answer
    }
}
