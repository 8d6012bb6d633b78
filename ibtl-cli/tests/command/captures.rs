//! What `--pcap` records.

use std::process::Command;

use ibtl_sim::CaptureReader;
use ibtl_wire::packet::Packet;

use crate::{OPERATIONS, PAIRINGS, Scratch, pattern};

/// More than one piece, with a last packet that needs padding.
const LENGTH: usize = (1 << 20) + 4097;

#[test]
fn the_rdma_payloads_are_the_file_and_nothing_else() {
    let scratch = Scratch::with_source(LENGTH);
    // From the first RDMA write opcode to the last, and the same for read responses.
    for (operation, opcodes) in [("write", 0x06..=0x0b), ("read", 0x0d..=0x10)] {
        scratch.copies(&format!("--op {operation} --pcap pcap"));
        let mut payloads = Vec::new();
        for record in CaptureReader::new(&scratch.read("pcap")[..]).unwrap() {
            let record = record.unwrap();
            let packet = Packet::parse(&record.packet).unwrap();
            if opcodes.contains(&packet.headers().bth.opcode.get()) {
                payloads.extend_from_slice(packet.payload());
            }
        }
        assert!(payloads == pattern(LENGTH), "{operation}");
    }
}

#[test]
fn the_same_seed_gives_the_same_capture_with_each_packet_once() {
    let scratch = Scratch::with_source(200_000);
    for operation in OPERATIONS {
        let capture = |seed| {
            let options = format!("--op {operation} --loss 0.05 --seed {seed} --pcap pcap");
            let [_, packets, _] = scratch.copies(&format!("--to tavor {options}"));
            let listing = scratch.succeeds("decode pcap");
            assert!(listing.ends_with(&format!("\n{packets} packets, 0 bad\n")));
            scratch.read("pcap")
        };
        let first = capture(1);
        assert!(first == capture(1) && first != capture(2), "{operation}");
    }
}

#[test]
fn a_failed_copy_leaves_its_capture_with_the_first_try_and_seven_retries() {
    let scratch = Scratch::with_source(1);
    scratch.fails("copy src dst --loss 1 --pcap pcap", "retry");
    let listing = scratch.succeeds("decode pcap");
    assert_eq!(listing.matches("RC Write Only").count(), 8, "{listing}");
    assert!(listing.ends_with(" packets, 0 bad\n"));
}

#[test]
#[ignore = "needs tshark"]
fn tshark_finds_every_packet_well_formed() {
    let scratch = Scratch::with_source(100_001);
    let count = |filter: &str| {
        let mut tshark = Command::new("tshark");
        tshark
            .args(["-2", "-Y", filter, "-r"])
            .arg(scratch.path("pcap"));
        let output = tshark.output().expect("tshark must be installed");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).lines().count()
    };
    let well_formed = "infiniband.bth && !_ws.malformed \
        && frame.len == {infiniband.lrh.pktlen * 4} + 2";
    for pairing in PAIRINGS {
        for operation in OPERATIONS {
            let options = format!("{pairing} --op {operation} --loss 0.05 --pcap pcap");
            let [_, packets, _] = scratch.copies(&options);
            assert_eq!(count(well_formed), packets, "{options}");
            if operation == "rpc" {
                // The call that connects and the one with the chunk, and their replies.
                let calls = [
                    "rpcordma.reads_count == 0",
                    "rpcordma.rdma_length == 100001",
                ];
                let [inline, chunked] = calls.map(count);
                assert!(inline >= 3 && chunked >= 1, "{options}");
            }
        }
        // Whatever the loss: REQ, REP, RTU, DREQ and DREP, once each.
        assert_eq!(count("infiniband.mad.mgmtclass == 7"), 5, "{pairing}");
    }
}
