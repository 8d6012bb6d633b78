//! Seeded random work on several connections at once, against a plain copy of the peer's memory.

use std::collections::VecDeque;
use std::time::Duration;

use ibtl_sim::Faults;

use crate::rig::*;

const REGION_LEN: usize = 8192;
const MAX_LEN: usize = 2600;
const STEP: Duration = Duration::from_micros(20);

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// A connection, and what must come of the work that is posted on it.
struct Walker {
    a: End,
    b: End,
    region: RemoteRegion,
    /// What the region holds once all posted work has run.
    copy: Vec<u8>,
    spare: Vec<Buffer>,
    /// The bytes with which each outstanding request's buffer comes back.
    outstanding: VecDeque<Vec<u8>>,
    messages: VecDeque<Vec<u8>>,
    /// A read may see a later write, unless that is fenced.
    needs_fence: bool,
}

impl Walker {
    fn new(rig: &Rig) -> Self {
        let attributes = QpAttributes::new()
            .send_psn(Psn::new(0).before(100))
            .ack_timeout(AckTimeout::from_code(6))
            .rnr_timer(RnrTimer::from_code(6))
            .rnr_retry(RnrRetry::Forever);
        let (a, b) = rig.rc_with(&attributes);
        b.offer_many(3, MAX_LEN);
        Self {
            region: b.expose(&pattern(REGION_LEN), Access::REMOTE),
            copy: pattern(REGION_LEN),
            spare: a.buffers(a.qp.sizes().sends, MAX_LEN),
            outstanding: VecDeque::new(),
            messages: VecDeque::new(),
            needs_fence: false,
            a,
            b,
        }
    }

    fn request(&mut self, mut buffer: Buffer, dice: &mut Dice) -> SendRequest {
        let longest = [0, sizes().inline, MAX_LEN][dice.below(3)];
        let (len, offset) = (
            dice.below(longest + 1),
            dice.below((REGION_LEN - MAX_LEN) / 8) * 8,
        );
        let (remote, place) = (
            self.region.remote().offset(offset as u64),
            &mut self.copy[offset..],
        );
        buffer.assign(&pattern(len)).unwrap();
        let mut returned = buffer.to_vec();
        let request = match dice.below(4) {
            0 => {
                self.outstanding.push_back(place[..len].to_vec());
                self.needs_fence = true;
                return SendRequest::read(buffer, remote);
            }
            1 => {
                buffer.set_len(8).unwrap();
                let word = place.first_chunk_mut().unwrap();
                returned = word.to_vec();
                *word = u64::from_ne_bytes(*word)
                    .wrapping_add(len as u64)
                    .to_ne_bytes();
                SendRequest::fetch_add(buffer, remote, len as u64)
            }
            kind => {
                let request = if kind == 2 {
                    place[..len].copy_from_slice(&buffer);
                    SendRequest::write(buffer, remote)
                } else {
                    self.messages.push_back(buffer.to_vec());
                    SendRequest::send(buffer)
                };
                if longest == sizes().inline {
                    request.inline()
                } else {
                    request
                }
            }
        };
        self.outstanding.push_back(returned);
        if std::mem::take(&mut self.needs_fence) {
            request.fenced()
        } else {
            request
        }
    }

    fn post_batch(&mut self, dice: &mut Dice) {
        let mut batch = Vec::new();
        while let Some(buffer) = self.spare.pop_if(|_| dice.below(5) != 0) {
            let request = self.request(buffer, dice);
            batch.push(if dice.below(2) == 0 {
                request.unsignalled()
            } else {
                request
            });
        }
        self.a.qp.post_sends(&mut batch).unwrap();
    }

    fn collect(&mut self) {
        while let Some(done) = self.a.cq.poll_one().unwrap() {
            let buffer = done.into_result().unwrap();
            assert!(self.outstanding.pop_front().unwrap() == *buffer);
            self.spare.push(buffer);
        }
        while let Some(done) = self.b.cq.poll_one().unwrap() {
            let buffer = done.into_result().unwrap();
            assert!(self.messages.pop_front().unwrap() == *buffer);
            self.b.qp.post_receive(buffer).unwrap();
        }
    }

    /// Ends with a signalled request, which brings the unsignalled ones back.
    fn finish(mut self, rig: &Rig) {
        let mut is_closed = false;
        for _ in 0..10_000 {
            if !is_closed
                && self
                    .a
                    .qp
                    .post_send(self.a.write(&[], self.region.remote()))
                    .is_ok()
            {
                self.outstanding.push_back(Vec::new());
                is_closed = true;
            }
            rig.run_for(STEP);
            self.collect();
            if is_closed && self.outstanding.is_empty() {
                return assert!(self.messages.is_empty() && contents(&self.region) == self.copy);
            }
        }
        panic!("{} requests never came back", self.outstanding.len());
    }
}

fn walk(rig: &Rig, seed: u64, faults: Faults) {
    let (mut walkers, mut dice) = ([(); 3].map(|()| Walker::new(rig)), Dice(seed));
    rig.fabric().set_faults(faults);
    for _ in 0..150 {
        walkers[dice.below(3)].post_batch(&mut dice);
        rig.run_for(STEP * dice.below(8) as u32 / 4);
        walkers[dice.below(3)].collect();
    }
    walkers.into_iter().for_each(|walker| walker.finish(rig));
}

#[apply(on_all_pairings)]
fn random_work_has_the_effects_of_running_in_order(rig: &Rig) {
    walk(rig, 1, Faults::default());
}

#[apply(on_all_pairings)]
fn random_work_has_the_same_effects_on_a_faulty_fabric(rig: &Rig) {
    walk(
        rig,
        2,
        Faults::default().loss(0.03).duplicate(0.02).reorder(0.02),
    );
    assert!(rig.retransmissions() > 0);
}
