//! What real cards do, or may do, that the models do not.

use std::sync::Arc;

use ibtl_ci::driver::Adapter;
use ibtl_ci::{Error, Host, QpAttributes, QpSizes, QpState, Transport};
use ibtl_core::{Framework, Hca};
use ibtl_sim::{CardFault, Chip, Profile, Signalling};
use ibtl_wire::QKey;
use ibtl_wire::mad::{Attribute, GuidInfo, Mad, PKeyTable, SlToVlTable, Status};
use mlx_common::hw::command::Opcode;
use mlx_common::hw::query_fw;

use crate::altered::{Altered, Mailbox};
use crate::rig::{Rig, attach, on_each_card};

const INTX_DISABLE: u32 = 1 << 10;

fn small() -> Profile {
    Profile::default().qps(8).cqs(8).srqs(8).keys(8).pds(8)
}

fn open(rig: &Rig, host: &Arc<Altered>) -> Result<Hca, Error> {
    let adapter = attach(rig.host.chip(), host.clone(), &small())?;
    Framework::new(host.clone()).attach(adapter)
}

#[test]
fn a_hermons_pin_is_lowered_throughout_the_teardown_because_its_mask_does_not_work() {
    for has_handler in [true, false] {
        let rig = Rig::new(Chip::Hermon, Signalling::Intx, 0);
        let host = Altered::new(&rig, |host| host.dead_command_bits = INTX_DISABLE);
        let adapter: Arc<dyn Adapter> = attach(Chip::Hermon, host, &small()).unwrap().into();
        let install = || {
            let target = adapter.clone();
            (rig.host).set_interrupt_handler(move || _ = target.interrupt());
        };
        install();
        adapter.enable_interrupts().unwrap();
        rig.events(&*adapter);
        if !has_handler {
            rig.host.clear_interrupt_handler();
        }

        // Closing the active port raises an event. A pin that stays up breaks a rule of the host.
        let before = rig.host.interrupts_taken();
        rig.shut_down(&*adapter);
        install();
        rig.events(&*adapter);
        assert_eq!(rig.host.interrupts_taken() - before, has_handler.into());
        assert!(!adapter.interrupt());
    }
}

#[test]
fn a_port_whose_tables_end_before_the_capabilities_say_is_opened() {
    on_each_card(|rig| {
        let host = Altered::answering(rig, |opcode, output| {
            let mut reply = Mad::from_bytes(*output);
            let is_later = reply.attribute_modifier() > 0;
            let id = reply.attribute_id();
            let is_refused =
                id == SlToVlTable::ID || is_later && [GuidInfo::ID, PKeyTable::ID].contains(&id);
            if opcode == Opcode::MadIfc && is_refused {
                reply
                    .set_status(Status::INVALID_VALUE)
                    .data_mut()
                    .fill(0xee);
                *output = *reply.as_bytes();
            }
        });
        let hca = open(rig, &host).unwrap();
        let (pkeys, gids) = (hca.pkeys(1).unwrap(), hca.gids(1).unwrap());
        assert_eq!(pkeys[0].get(), 0xffff);
        assert!(pkeys[32..].iter().all(|pkey| pkey.get() == 0));
        let guid = |index: usize| gids[index].to_bytes()[8..] != [0; 8];
        assert_eq!([guid(0), guid(8)], [true, false]);
        hca.detach().unwrap();
    });
}

#[test]
fn a_card_with_no_error_buffer_is_not_judged_by_the_word_at_its_address() {
    on_each_card(|rig| {
        let host = Altered::answering(rig, |opcode, output| {
            if opcode == Opcode::QueryFw {
                query_fw::ERROR_BUFFER_WORDS.set(output, 0);
                query_fw::ERROR_BUFFER.set(output, 0xf_fff3);
            }
        });
        open(rig, &host).unwrap().detach().unwrap();
    });
}

#[test]
fn fields_that_linux_and_illumos_both_set_are_set() {
    on_each_card(|rig| {
        let host = Altered::new(rig, |_| {});
        let hca = open(rig, &host).unwrap();
        let (pd, cq) = (hca.create_pd().unwrap(), hca.create_cq(4).unwrap());
        let qp = pd.create_qp(Transport::Ud, QpSizes::new(1, 1), &cq, &cq);
        let attributes = QpAttributes::new().port(1).pkey_index(0);
        (qp.unwrap()
            .modify(QpState::Init, &attributes.qkey(QKey::new(1))))
        .unwrap();

        let context = &host.input_of(Opcode::Rst2InitQp)[8..];
        if rig.is_hermon() {
            // A cache line of 64 bytes, and its valid bit; MTU 4096, and messages of up to 2^13 bytes.
            assert_eq!(host.input_of(Opcode::InitHca)[0x0e], 2 << 5 | 1 << 4);
            assert_eq!(context[8], 5 << 5 | 13);
        } else {
            // Descriptor events; MTU 2048, and messages of up to 2^11 bytes.
            assert_eq!((context[2] & 1, context[8]), (1, 4 << 5 | 11));
        }
        drop((pd, cq));
        hca.detach().unwrap();
    });
}

#[test]
fn a_queue_is_taken_back_with_its_context_as_every_driver_of_a_tavor_does() {
    on_each_card(|rig| {
        let host = Altered::new(rig, |_| {});
        let hca = open(rig, &host).unwrap();
        let pd = hca.create_pd().unwrap();
        pd.create_srq(1, 1).unwrap().destroy().unwrap();
        hca.create_cq(1).unwrap().destroy().unwrap();
        let modifiers = [Opcode::Hw2SwSrq, Opcode::Hw2SwCq].map(|op| host.opcode_modifier_of(op));
        assert_eq!(modifiers, [0, 0]);
        drop(pd);
        hca.detach().unwrap();
    });
}

#[test]
fn no_limit_is_offered_that_a_context_cannot_hold() {
    on_each_card(|rig| {
        let is_hermon = rig.is_hermon();
        let host = Altered::answering(rig, move |opcode, output| match opcode {
            Opcode::QueryPort => output[0x07] = 0xaa,
            Opcode::QueryDevCap if is_hermon => output[0x55..0x58].fill(0xff),
            Opcode::QueryDevCap => {
                output[0x3b] = 10;
                output[0x51..0x54].fill(0xff);
            }
            _ => {}
        });
        let adapter = attach(rig.host.chip(), host, &small()).unwrap();
        let info = adapter.info();
        let expected = if is_hermon {
            (128, 128, 128)
        } else {
            (64, 32, 62)
        };
        assert_eq!((info.pkeys, info.gids, info.max_receive_segments), expected);
    });
}

#[test]
fn a_card_that_does_not_answer_is_not_given_back_the_ones_that_it_reads_as() {
    on_each_card(|rig| {
        let host = Altered::new(rig, |_| {});
        let adapter = attach(rig.host.chip(), host.clone(), &small()).unwrap();
        rig.inject(CardFault::Vanish);
        host.take_config_writes();
        adapter.shut_down().unwrap_err();
        assert_eq!(host.take_config_writes(), []);
    });
}

#[test]
fn an_adapter_that_would_not_stop_is_dropped_without_a_wait() {
    on_each_card(|rig| {
        let host = Altered::new(rig, |_| {});
        let hca = open(rig, &host).unwrap();
        rig.inject(CardFault::Vanish);
        hca.detach().unwrap_err();
        // It answers again, so another reset would take its second.
        rig.host.fabric().lock().card(rig.host.card()).reset();
        assert_eq!(rig.timed(|| drop(hca)).1, std::time::Duration::ZERO);
        assert_eq!(Arc::strong_count(&host), 1);
    });
}

#[test]
fn newer_firmwares_own_count_of_reserved_event_queues_is_heeded() {
    const RESERVED: u32 = 100;
    let rig = Rig::new(Chip::Hermon, Signalling::Polled, 0);
    let host = Altered::answering(&rig, |opcode, output| {
        if opcode == Opcode::QueryDevCap {
            output[0x18] = RESERVED as u8;
        }
    });
    let adapter = attach(Chip::Hermon, host.clone(), &small()).unwrap();
    assert_eq!(host.input_modifier_of(Opcode::Sw2HwEq), RESERVED);
    rig.shut_down(&*adapter);
}

#[test]
fn a_hermon_whose_registers_do_not_answer_is_not_said_to_be_owned() {
    let rig = Rig::new(Chip::Hermon, Signalling::Msix, 0);
    let id = rig.host.read_config(0);
    rig.inject(CardFault::Vanish);
    let host = Altered::new(&rig, |host| host.id = Some(id));
    let error = attach(Chip::Hermon, host, &small()).err().unwrap();
    assert!(error.to_string().contains("all ones"), "{error}");
}

/// Attaches to a card that gives `value` for `bytes` of a query's output, and makes the largest
/// queues that it then offers. It says whether the attach succeeded.
fn survives(chip: Chip, query: Opcode, bytes: std::ops::Range<usize>, value: u8) -> bool {
    let rig = Rig::new(chip, Signalling::Msix, 0);
    let change = move |opcode, output: &mut Mailbox| {
        if opcode == query {
            output[bytes.clone()].fill(value);
        }
    };
    rig.host.fail_allocation_after(100);
    let opened = open(&rig, &Altered::answering(&rig, change));
    if let Ok(hca) = &opened {
        let info = hca.info();
        if let (Ok(pd), Ok(cq)) = (hca.create_pd(), hca.create_cq(1)) {
            let mut sizes = QpSizes::new(info.max_qp_requests.min(1), 0);
            sizes.send_segments = info.max_send_segments;
            sizes.receive_segments = info.max_receive_segments;
            for transport in [Transport::Rc, Transport::Gsi { port: 1 }] {
                _ = pd.create_qp(transport, sizes, &cq, &cq);
            }
            _ = pd.create_srq(1, info.max_srq_segments);
        }
        hca.detach().unwrap();
    }
    // The model objects to a driver that believes what it never said.
    rig.host.fabric().lock().take_violations();
    opened.is_ok()
}

/// Each query, with the bytes of its output that the driver of `chip` reads.
fn queries(chip: Chip) -> [(Opcode, std::ops::Range<usize>); 4] {
    let own = match chip {
        Chip::Hermon => (Opcode::QueryPort, 0..0x08),
        _ => (Opcode::QueryDdr, 0..0x08),
    };
    [
        (Opcode::QueryFw, 0..0x40),
        (Opcode::QueryDevCap, 0x10..0xa8),
        (Opcode::QueryAdapter, 0x10..0x14),
        own,
    ]
}

fn sweep(width: usize, values: &[u8]) {
    for &chip in Chip::ALL {
        let mut outcomes = Vec::new();
        for (query, bytes) in queries(chip) {
            for at in bytes.step_by(width) {
                let survives = |&value| survives(chip, query, at..at + width, value);
                outcomes.extend(values.iter().map(survives));
            }
        }
        assert!(outcomes.contains(&true) && outcomes.contains(&false));
    }
}

#[test]
fn no_word_of_a_query_makes_the_stack_panic_by_being_all_zeros_or_all_ones() {
    sweep(4, &[0, 0xff]);
}
