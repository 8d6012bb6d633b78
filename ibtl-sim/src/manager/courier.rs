//! Subnet management packets by directed route, several at a time.

use std::collections::VecDeque;
use std::time::Duration;

use ibmf::mad::{Attribute, Mad};
use ibmf::{Address, Client, Request, Retry};

/// VL15 has no flow control, so this stays well under what a switch or a port buffers.
const IN_FLIGHT: usize = 16;
const RETRIES: u8 = 7;
const RESPONSE_TIME: Duration = Duration::from_millis(100);

/// The ports to leave by, from the manager's own.
pub(super) type Route = Vec<u8>;

/// A request, and the route to its node.
pub(super) type Smp = (Mad, Route);

pub(super) struct Courier {
    client: Client,
    /// Whether a request has gone unanswered or been refused since this was last cleared.
    pub has_missed: bool,
}

impl Courier {
    pub fn new(client: Client) -> Self {
        let has_missed = false;
        Self { client, has_missed }
    }

    /// The answer to each request, in order.
    pub async fn exchange<A: Attribute>(&mut self, smps: Vec<Smp>) -> Vec<Option<A>> {
        let mut answers = Vec::with_capacity(smps.len());
        let (mut smps, mut in_flight) = (smps.into_iter(), VecDeque::new());
        loop {
            let room = IN_FLIGHT - in_flight.len();
            in_flight.extend(smps.by_ref().take(room).map(|smp| self.send(smp)));
            let answer = match in_flight.pop_front() {
                Some(Some(request)) => request.await.and_then(|it| it.attribute()).ok(),
                Some(None) => None,
                None => return answers,
            };
            self.has_missed |= answer.is_none();
            answers.push(answer);
        }
    }

    /// `None` if the route is too long.
    fn send(&self, (mad, route): Smp) -> Option<Request> {
        let (to, retry) = (Address::directed(), Retry::new(RETRIES, RESPONSE_TIME));
        Some(self.client.request_with(&to, mad.directed(&route)?, retry))
    }
}
