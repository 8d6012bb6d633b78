//! Two exchanges on a wire of virtual time, which can harm each datagram.

mod faults;
mod requests;
mod transfers;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use ibtl_wire::Lid;
use ibtl_wire::mad::{AttributeId, Class};

use super::*;

const CLIENT: usize = 0;
const SERVER: usize = 1;
const LATENCY: Duration = Duration::from_millis(1);

fn address(end: usize) -> Address {
    Address::general(Lid::new(end as u16 + 1))
}

fn header(method: Method) -> Mad {
    Mad::new(Class::SUBNET_ADMINISTRATION, method, AttributeId::new(1), 0)
}

fn segmented(headers: Mad, len: usize) -> Message {
    Message::segmented(headers, (0..len).map(|at| (at % 251) as u8).collect())
}

/// One datagram, or so many bytes in segments.
fn shaped(headers: Mad, len: Option<usize>) -> Message {
    match len {
        Some(len) => segmented(headers, len),
        None => headers.into(),
    }
}

/// A server that answers every request with success.
fn answering(len: Option<usize>) -> impl FnMut(&Received) -> Option<Message> {
    move |request| Some(shaped(request.mad().response(Status::SUCCESS), len))
}

/// The delays after which the copies of a datagram arrive, given its index.
type Fate = Box<dyn FnMut(usize, &Mad) -> Vec<Duration>>;
type Server = Box<dyn FnMut(&Received) -> Option<Message>>;

struct Wire {
    now: Duration,
    ends: [Exchange; 2],
    tallies: [Arc<Tally>; 2],
    fate: Fate,
    server: Server,
    /// By the time of arrival, and then in order.
    flights: BTreeMap<(Duration, usize), (usize, Mad)>,
    /// All that either end has sent.
    log: Vec<(Duration, Address, Mad)>,
    heard: Vec<Received>,
    outcomes: [Vec<(Duration, Outcome)>; 2],
}

impl Wire {
    fn new(server: impl FnMut(&Received) -> Option<Message> + 'static) -> Self {
        let tallies: [Arc<Tally>; 2] = Default::default();
        let end = |tally| Exchange::new(Duration::ZERO, Limits::default(), true, tally);
        Self {
            now: Duration::ZERO,
            ends: tallies.clone().map(end),
            tallies,
            fate: Box::new(|_, _| [LATENCY].into()),
            server: Box::new(server),
            flights: BTreeMap::new(),
            log: Vec::new(),
            heard: Vec::new(),
            outcomes: Default::default(),
        }
    }

    fn lose(&mut self, mut is_lost: impl FnMut(usize, &Mad) -> bool + 'static) {
        self.fate =
            Box::new(move |index, mad| Vec::from_iter((!is_lost(index, mad)).then_some(LATENCY)));
    }

    fn begin(&mut self, purpose: Purpose, message: Message, retry: Retry) -> Result<Id, Error> {
        let (to, tally) = (address(SERVER), &self.tallies[CLIENT]);
        self.ends[CLIENT].begin(self.now, purpose, &to, message, retry, tally)
    }

    /// Runs one request to its end, and all that follows it.
    fn ask(&mut self, message: Message, retry: Retry) -> Result<Received, Error> {
        self.begin(Purpose::Ask, message, retry)?;
        self.run();
        let outcome = self.outcomes[CLIENT].last().unwrap().1.clone();
        outcome.map(Option::unwrap)
    }

    fn deliver(&mut self, end: usize, from: &Address, mad: &Mad) {
        let (exchange, tally) = (&mut self.ends[end], &self.tallies[end]);
        let listener = (end == SERVER).then_some(tally);
        let Some(request) = exchange.on_datagram(self.now, from, mad, listener) else {
            return;
        };
        if let Some(response) = (self.server)(&request) {
            let retry = Retry::default();
            let begun = exchange.begin(self.now, Purpose::Tell, from, response, retry, tally);
            if let Err(error) = begun {
                self.outcomes[end].push((self.now, Err(error)));
            }
        }
        self.heard.push(request);
    }

    fn flush(&mut self) {
        for end in [CLIENT, SERVER] {
            while let Some(Transmit { to, datagram, id }) = self.ends[end].next_transmit(self.now) {
                let (index, mad) = (self.log.len(), datagram.mad());
                let delays = (self.fate)(index, mad).into_iter();
                for (copy, delay) in delays.enumerate().filter(|_| to == address(1 - end)) {
                    let place = (self.now + delay, 2 * index + copy);
                    self.flights.insert(place, (1 - end, mad.clone()));
                }
                self.log.push((self.now, to, mad.clone()));
                if let Some(id) = id {
                    self.ends[end].on_sent(self.now, id, Ok(()));
                }
            }
            while let Some((_, outcome)) = self.ends[end].next_outcome() {
                self.outcomes[end].push((self.now, outcome));
            }
        }
    }

    fn run_until(&mut self, end: Duration) {
        loop {
            self.flush();
            let arrival = self.flights.first_key_value().map(|(place, _)| place.0);
            let deadlines = self.ends.iter().filter_map(Exchange::deadline);
            let Some(next) = deadlines.chain(arrival).min().filter(|&next| next <= end) else {
                return;
            };
            self.now = next;
            if arrival == Some(next) {
                let (_, (end, mad)) = self.flights.pop_first().unwrap();
                self.deliver(end, &address(1 - end), &mad);
            } else {
                self.ends.iter_mut().for_each(|it| it.on_timeout(next));
            }
        }
    }

    /// Runs until nothing is left, which must come within two minutes and leave no trace.
    fn run(&mut self) {
        self.run_until(self.now + Duration::from_secs(120));
        assert!(self.flights.is_empty());
        assert!(self.ends.iter().all(|end| end.table.is_empty()));
    }
}
