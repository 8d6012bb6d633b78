//! Seeing packets as they leave the adapters, and losing chosen ones.

use std::sync::{Arc, Mutex};

use ibtl_sim::Testbed;
use ibtl_wire::packet::{Headers, Packet};

use super::{Node, Rig};

type Choice = Box<dyn Fn(&Headers) -> bool + Send>;

#[derive(Default)]
struct State {
    packets: Vec<Headers>,
    /// How many more packets to lose, and which.
    loss: Option<(usize, Choice)>,
}

#[derive(Clone, Default)]
pub(super) struct Tap(Arc<Mutex<State>>);

impl Tap {
    pub(super) fn new(testbed: &Testbed) -> Self {
        let tap = Self::default();
        let state = Arc::clone(&tap.0);
        testbed.fabric().set_filter(move |bytes| {
            let headers = *Packet::parse(bytes)
                .expect("an adapter sent a bad packet")
                .headers();
            let mut state = state.lock().unwrap();
            state.packets.push(headers);
            let loss = state
                .loss
                .as_mut()
                .filter(|(left, chosen)| *left > 0 && chosen(&headers));
            loss.map(|(left, _)| *left -= 1).is_none()
        });
        tap
    }
}

/// The packets since some moment, lost ones included.
pub struct Watch {
    tap: Tap,
    start: usize,
}

impl Rig {
    pub fn watch(&self) -> Watch {
        let start = self.tap.0.lock().unwrap().packets.len();
        Watch {
            tap: self.tap.clone(),
            start,
        }
    }

    /// Loses the next `count` packets that are `chosen`, in place of any earlier choice.
    pub fn lose(&self, count: usize, chosen: impl Fn(&Headers) -> bool + Send + 'static) {
        self.tap.0.lock().unwrap().loss = Some((count, Box::new(chosen)));
    }
}

impl Watch {
    pub fn packets(&self) -> Vec<Headers> {
        self.tap.0.lock().unwrap().packets[self.start..].to_vec()
    }

    /// Those that left the first port of `node`.
    pub fn sent_by(&self, node: &Node) -> Vec<Headers> {
        let (lid, mut packets) = (node.lid(1), self.packets());
        packets.retain(|packet| packet.lrh.source == lid);
        packets
    }
}
