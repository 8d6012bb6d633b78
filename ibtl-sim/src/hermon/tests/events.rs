//! Arming, moderation, overrun and resizing.

use hermon_driver::hw::doorbell::cq as arm;
use hermon_driver::hw::pci::REGISTER_BAR;
use hermon_driver::hw::srq::{self, link};
use mlx_common::hw::eqe::EventType;
use mlx_common::hw::qp::{DRAINED_EVENT, state};
use mlx_common::hw::query_adapter;

use super::*;

const COMPLETION: Option<(EventType, u32)> = Some((EventType::Completion, CQ));

impl Bench {
    /// Writes the record, and gives the doorbell.
    fn prepare_arming(&mut self, sequence: u32, command: u32) -> [u8; arm::SIZE] {
        let head = arm::SEQUENCE.place(sequence) | arm::COMMAND.place(command);
        self.write(
            self.records + CQ_RECORD + 4,
            &(head | self.polled).to_be_bytes(),
        );
        self.barrier();
        (u64::from(head | CQ) << 32 | u64::from(self.polled)).to_be_bytes()
    }

    fn arm(&mut self, sequence: u32, command: u32) {
        let doorbell = self.prepare_arming(sequence, command);
        self.doorbell(UAR, arm::OFFSET, &doorbell);
    }

    fn qp_state(&mut self) -> u32 {
        qp::STATE.get(mailbox::CONTEXT.of(&self.query(Opcode::QueryQp, QP)))
    }
}

#[test]
fn an_arming_gives_one_event_and_a_stale_one_gives_none() {
    let mut bench = Bench::connected(1);
    bench.arm(1, arm::ARM);
    bench.complete(2);
    bench.arm(1, arm::ARM);
    assert_eq!([bench.next_event(), bench.next_event()], [COMPLETION, None]);
    // The entries are still unread.
    bench.arm(2, arm::ARM);
    assert_eq!(bench.next_event(), COMPLETION);
    bench.arm(0, arm::ARM);
    assert_eq!((bench.broken(), bench.next_event()), (vec!["arming"], None));
}

#[test]
fn a_solicited_arming_waits_for_a_failure() {
    let mut bench = Bench::connected(1);
    bench.complete(1);
    bench.arm(1, arm::ARM_SOLICITED);
    bench.complete(1);
    assert_eq!(bench.next_event(), None);
    bench.order(Opcode::ToErrQp, QP).unwrap();
    bench.complete(1);
    assert_eq!(bench.next_event(), COMPLETION);
}

#[test]
fn the_record_comes_before_the_arming_doorbell() {
    let mut bench = Bench::connected(1);
    let doorbell = bench.prepare_arming(1, arm::ARM);
    bench.doorbell(UAR, arm::OFFSET, &doorbell);
    bench.doorbell(UAR, arm::OFFSET, &doorbell);
    assert_eq!(bench.broken(), ["barrier"]);
    bench.prepare_arming(0, 0);
    bench.doorbell(UAR, arm::OFFSET, &doorbell);
    assert_eq!(bench.broken(), ["arming"]);
}

#[test]
fn a_doorbell_may_come_in_halves_with_nothing_between() {
    let mut bench = Bench::connected(1);
    let doorbell = bench.prepare_arming(1, arm::ARM);
    bench.doorbell(UAR, arm::OFFSET, &doorbell[..4]);
    bench.complete(1);
    bench.doorbell(UAR, arm::OFFSET + 4, &doorbell[4..]);
    assert_eq!(
        (bench.broken(), bench.next_event()),
        (vec!["doorbell"], None)
    );
    bench.doorbell(UAR, arm::OFFSET, &doorbell[..4]);
    bench.doorbell(UAR, arm::OFFSET + 4, &doorbell[4..]);
    assert_eq!(bench.next_event(), COMPLETION);
}

#[test]
fn intx_comes_once_for_an_arming_and_stays_until_its_bit_is_cleared() {
    let mut bench = Bench::connected(1);
    let pin = query_adapter::INTA_PIN.get(&bench.query(Opcode::QueryAdapter, 0));
    let clear = query_fw::CLEAR_INTERRUPT.get(&bench.query(Opcode::QueryFw, 0)) as usize;
    let armed = eq::doorbell::ARM.mask() | bench.events_read;
    bench.doorbell(0, eq::doorbell_offset(EQ), &armed.to_be_bytes());
    bench.arm(1, arm::ARM);
    assert!(!bench.host().intx);
    bench.complete(1);
    bench.store(REGISTER_BAR, clear, &(!(1u64 << pin)).to_be_bytes());
    assert!(bench.host().intx);
    bench.store(REGISTER_BAR, clear, &(1u64 << pin).to_be_bytes());
    bench.arm(2, arm::ARM);
    assert!(!bench.host().intx);
}

#[test]
fn a_moderated_event_waits_for_its_count_or_its_period() {
    let mut bench = Bench::connected(1);
    let input: [u8; cq::SIZE] = filled(&[(cq::MODERATION_COUNT, 3), (cq::MODERATION_PERIOD, 1000)]);
    let inbox = bench.inbox;
    bench.write(inbox, &input);
    bench
        .run(Opcode::ModifyCq, cq::modify::MODERATE, inbox, CQ)
        .unwrap();
    bench.arm(1, arm::ARM);
    bench.complete(2);
    assert_eq!(bench.next_event(), None);
    bench.complete(1);
    assert_eq!(bench.next_event(), COMPLETION);

    while bench.poll().is_some() {}
    bench.arm(2, arm::ARM);
    bench.complete(1);
    bench.wait(900);
    assert_eq!(bench.next_event(), None);
    bench.wait(100);
    assert_eq!(bench.next_event(), COMPLETION);
}

#[test]
fn a_cq_overruns_with_one_slot_spare_and_takes_its_qp_down() {
    let mut bench = Bench::connected(1);
    bench.complete(RING_ENTRIES - 1);
    bench.poll();
    bench.complete(1);
    assert_eq!(bench.next_event(), None);
    bench.complete(1);
    let overrun = bench.entry(bench.events, bench.events_read).unwrap();
    assert_eq!(eqe::CQ_SYNDROME.get(&overrun), 1);
    assert_eq!(bench.next_event(), Some((EventType::CqError, CQ)));
    assert_eq!(bench.next_event(), Some((EventType::QpCatastrophic, QP)));
    assert_eq!(bench.qp_state(), state::ERROR);
}

#[test]
fn an_eq_that_is_not_read_overruns() {
    let mut bench = Bench::connected(1);
    bench.complete(1);
    for sequence in 1..=RING_ENTRIES {
        bench.arm(sequence, arm::ARM);
    }
    assert_eq!(bench.broken(), ["overrun"]);
    let last = std::iter::from_fn(|| bench.next_event()).last();
    assert_eq!(last, Some((EventType::EqOverrun, EQ)));
}

#[test]
fn a_resize_ends_the_old_ring_with_a_marker_that_takes_an_index() {
    let mut bench = Bench::connected(1);
    bench.complete(4);
    let page = bench.allocate(1);
    let small = bench.cq_context(page, 4);
    assert_eq!(
        bench.give(Opcode::ModifyCq, CQ, &small),
        Err(Status::TooSmall)
    );
    let context = bench.cq_context(page, RING_ENTRIES);
    bench.give(Opcode::ModifyCq, CQ, &context).unwrap();
    let marker = bench.entry(bench.completions, 4).unwrap();
    assert_eq!(cq::entry::OPCODE.get(&marker), 0x16);
    assert_eq!(bench.entry(page, 5), None);

    // The new ring fills to its capacity, although the record has not passed the marker.
    bench.complete(RING_ENTRIES - 1 - 4);
    assert_eq!(
        cq::entry::WQE_COUNTER.get(&bench.entry(page, 5).unwrap()),
        4
    );
    assert_eq!(
        (bench.entry(page, RING_ENTRIES), bench.next_event()),
        (None, None)
    );
}

#[test]
fn a_drained_queue_says_so_and_holds_new_sends_until_it_is_resumed() {
    let mut bench = Bench::connected(1);
    bench.order(Opcode::Rts2SqdQp, QP | DRAINED_EVENT).unwrap();
    assert_eq!(bench.next_event(), Some((EventType::SendQueueDrained, QP)));
    bench.complete(1);
    assert_eq!((bench.qp_state(), bench.poll()), (state::SQ_DRAINED, None));
    bench.give(Opcode::Sqd2RtsQp, QP, &[]).unwrap();
    assert!(bench.poll().is_some());
}

#[test]
fn an_srq_follows_its_links_and_warns_once_below_its_limit() {
    const SRQ: u32 = 0x40;
    const STRIDE: u64 = 32;
    let mut bench = Bench::connected(1);
    let page = bench.allocate(1);
    for (slot, next) in [(0, 2), (2, 1), (1, 3)] {
        let header: [u8; link::SIZE] = filled(&[(link::NEXT_SLOT, next)]);
        bench.write(
            page + slot * STRIDE,
            &[header, data_segment(KEY, START, 8)].concat(),
        );
    }
    let record = bench.allocate(1);
    bench.write(record, &3u32.to_be_bytes());
    let mut context: [u8; srq::SIZE] =
        filled(&[(srq::LOG_SIZE, 2), (srq::LOG_STRIDE, 1), (srq::PD, PD)]);
    srq::MTT_OFFSET.set(&mut context, bench.translate(&[page]));
    srq::RECORD.set(&mut context, record);
    bench.give(Opcode::Sw2HwSrq, SRQ, &context).unwrap();
    bench.run(Opcode::ArmSrq, 0, 2, SRQ).unwrap();
    bench.order(Opcode::ToRstQp, QP).unwrap();
    let mut context = bench.qp_context();
    qp::HAS_SRQ.set(mailbox::CONTEXT.of_mut(&mut context), true);
    qp::SRQ.set(mailbox::CONTEXT.of_mut(&mut context), SRQ);
    bench.connect_with(&context);

    let limit = Some((EventType::SrqLimit, SRQ));
    for (slot, event) in [(0, None), (2, limit), (1, None)] {
        bench.enqueue(opcode::SEND, &[]);
        bench.ring();
        let (received, _sent) = (bench.poll().unwrap(), bench.poll());
        assert_eq!(
            (cq::entry::WQE_COUNTER.get(&received), bench.next_event()),
            (slot, event)
        );
    }
}
