//! The testbed's subnet manager.

use std::sync::Arc;

use ibtl_wire::PortState;

use super::{Cause, Failure, Testbed};
use crate::lock;
use crate::manager::SubnetManager;

/// The manager that runs, and where.
pub(super) struct Seat {
    pub node: usize,
    pub port: u8,
    manager: Arc<SubnetManager>,
}

impl Testbed {
    /// Starts a new subnet manager on a port of a node, in place of any that runs, and waits for its
    /// first sweep. It knows nothing of the old one's groups, services and subscriptions, so the
    /// ports register them again.
    ///
    /// # Panics
    /// If the testbed is [unmanaged](super::TestbedBuilder::unmanaged).
    pub fn start_manager(&self, node: usize, port: u8) -> Result<(), Failure> {
        self.stop_manager();
        let manager = SubnetManager::start(self.node(node).port(port));
        let manager = manager.map_err(|error| Cause::subnet(node, error));
        let mut manager = self.check(manager)?;
        if let Some(pause) = self.sweep_pause {
            manager.sweep_every(pause);
        }
        let manager = Arc::new(manager);
        *lock(&self.manager) = Some(Seat {
            node,
            port,
            manager,
        });
        self.await_sweep()
    }

    /// Stops the subnet manager. The subnet stays as it is, but nobody answers as its administrator.
    pub fn stop_manager(&self) {
        let seat = lock(&self.manager).take();
        if let Some(manager) = seat.and_then(|it| Arc::into_inner(it.manager)) {
            // An adapter that has failed advertises nothing anyway.
            let _ = manager.stop();
        }
    }

    /// Has the subnet manager sweep, if one runs, and waits for that.
    pub fn sweep(&self) -> Result<(), Failure> {
        lock(&self.manager).iter().for_each(|it| it.manager.sweep());
        self.await_sweep()
    }

    fn await_sweep(&self) -> Result<(), Failure> {
        let seat = (lock(&self.manager).as_ref()).map(|it| (it.node, it.manager.clone()));
        let Some((node, manager)) = seat else {
            return Ok(());
        };
        let settled = self.try_block_on(manager.settled())?;
        self.check(settled.map_err(|error| Cause::subnet(node, error)))
    }

    /// Opens every node's ports, and has a manager on the first of `cabled` make them all Active.
    pub(super) fn bring_up_subnet(&mut self, cabled: &[(usize, u8)]) -> Result<(), Failure> {
        for node in 0..self.nodes.len() {
            self.open_ports(node)?;
        }
        if let Some(&(node, port)) = cabled.first() {
            self.start_manager(node, port)?;
        }
        let is_down =
            |it: &&(usize, u8)| self.node(it.0).port(it.1).info().state != PortState::Active;
        for &(node, port) in cabled.iter().filter(is_down) {
            let active = self.try_block_on(self.node(node).port(port).active())?;
            self.check(active.map_err(|error| Cause::subnet(node, error)))?;
        }
        Ok(())
    }

    pub(super) fn open_ports(&mut self, node: usize) -> Result<(), Failure> {
        let opened = self.nodes[node].open_ports();
        self.check(opened.map_err(|error| Cause::subnet(node, error)))
    }
}
