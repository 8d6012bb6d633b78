//! A node of ours on a subnet that OpenSM manages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use ibcm::Cm;
use ibmf::{Limits, Port};
use ibtl_sim::{Node, PortId};

/// For anything that a node waits for.
pub const LIMIT: Duration = Duration::from_secs(90);
/// How long the worker may take to notice that it is to end.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// Its first port's agents answer, from a thread of deferred work, until it is dropped.
pub struct Managed {
    pub port: Port,
    pub cm: Cm,
    pub cable: PortId,
    is_done: Arc<AtomicBool>,
    worker: Option<JoinHandle<()>>,
}

impl Managed {
    pub fn start(node: &Node) -> Result<Self> {
        let port = Port::open(node.hca(), 1, &Limits::default())?;
        let cm = Cm::new(std::slice::from_ref(&port), &ibcm::Limits::default())?;
        let is_done = Arc::new(AtomicBool::new(false));
        let (framework, done) = (node.framework().clone(), is_done.clone());
        let worker = thread::spawn(move || {
            while !done.load(Ordering::Acquire) {
                let latest = framework.now() + LONGEST_SLEEP;
                let deadline = framework.run_deferred().unwrap_or(latest);
                framework.wait_for_work(Some(deadline.min(latest)));
            }
        });
        Ok(Self {
            port,
            cm,
            cable: node.host().card().port(1),
            is_done,
            worker: Some(worker),
        })
    }

    /// Runs one of its futures to the end.
    pub fn finish<T, E>(&self, future: impl Future<Output = Result<T, E>>) -> Result<T>
    where
        anyhow::Error: From<E> + From<ibtl_core::Error>,
    {
        let framework = self.port.hca().framework();
        Ok(framework.block_on(framework.timeout(LIMIT, future))???)
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Release);
        // A panic there has been printed, and has failed the checks that needed it.
        let _ = self.worker.take().map(JoinHandle::join);
    }
}
