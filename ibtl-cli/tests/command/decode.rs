//! `decode`, on good captures and on others.

use crate::Scratch;

const FILE_HEADER: &[u8] = b"\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\xff\xff\0\0\xc5\0\0\0";
/// An RC Acknowledge from a real card.
const ACKNOWLEDGE: &[u8] = b"\0\x02\0\x04\0\x07\0\x01\x11\x40\xff\xff\0\x87\x04\x08\0\xd4\x0a\x55\
    \x1f\0\0\x01\xa8\x03\x55\x50\x30\x81";

fn capture(packets: &[&[u8]]) -> Vec<u8> {
    let record = |packet: &&[u8]| {
        let (wire, whole) = (packet.len() as u8, packet.len() as u8 + 16);
        let pcap = [whole, 0, 0, 0, whole, 0, 0, 0];
        let erf = [0x15, 4, 0, whole, 0, 0, 0, wire];
        [&[0; 8], &pcap[..], &[0; 8], &erf, packet].concat()
    };
    let records = packets.iter().flat_map(record);
    FILE_HEADER.iter().copied().chain(records).collect()
}

fn decode(capture: &[u8]) -> String {
    let scratch = Scratch::new();
    scratch.write("pcap", capture);
    scratch.succeeds("decode pcap")
}

#[test]
fn a_real_acknowledge_is_one_line_with_its_fields() {
    let listing = decode(&capture(&[ACKNOWLEDGE]));
    let lines = Vec::from_iter(listing.lines());
    assert!(lines[0].contains(" 1 > 4 "), "{listing}");
    assert!(
        lines[0].ends_with(" qp=0x870408 psn=13896277 ack msn=1 payload=0"),
        "{listing}"
    );
    assert_eq!(lines[1..], ["1 packets, 0 bad"]);
    assert_eq!(decode(FILE_HEADER), "0 packets, 0 bad\n");
}

#[test]
fn any_flipped_bit_or_missing_byte_makes_a_packet_bad() {
    let flip = |bit: usize| {
        let mut packet = ACKNOWLEDGE.to_vec();
        packet[bit / 8] ^= 1 << (bit % 8);
        packet
    };
    let flipped = Vec::from_iter((0..240).map(flip));
    let shortened = (0..30).map(|length| &ACKNOWLEDGE[..length]);
    let packets = flipped.iter().map(Vec::as_slice).chain(shortened);
    let listing = decode(&capture(&Vec::from_iter(packets.chain([ACKNOWLEDGE]))));
    assert!(listing.ends_with("\n271 packets, 270 bad\n"), "{listing}");
}

#[test]
fn a_capture_that_is_cut_short_is_listed_up_to_the_cut_and_fails() {
    let scratch = Scratch::new();
    let whole = capture(&[ACKNOWLEDGE; 2]);
    scratch.write("pcap", &whole[..whole.len() - 1]);
    let output = scratch.fails("decode pcap", "cut short in record 2");
    assert!(output.stdout.ends_with(b"\n1 packets, 0 bad\n"));
}

#[test]
fn a_file_of_another_kind_is_refused_by_name() {
    let scratch = Scratch::new();
    let changed = |offset: usize, byte| {
        let mut bytes = capture(&[ACKNOWLEDGE]);
        bytes[offset] = byte;
        bytes
    };
    for (bytes, cause) in [
        (Vec::new(), "not a pcap file"),
        (
            b"A line of text that is longer than a header".to_vec(),
            "not a pcap file",
        ),
        ([b"\n\r\r\n", &[0; 24][..]].concat(), "pcapng"),
        (changed(20, 1), "link type is 1"),
        (
            changed(48, 2),
            "record 1 does not hold an InfiniBand packet",
        ),
        (changed(35, 0xff), "cut short in record 1"),
    ] {
        scratch.write("file", bytes);
        scratch.fails("decode file", cause);
    }
    scratch.fails("decode missing", "cannot decode missing: No such file");
    scratch.fails("decode .", "Is a directory");
}

#[test]
#[ignore = "needs the real capture"]
fn the_real_capture_has_43_good_packets_and_one_flipped_bit_makes_one_bad() {
    let mut bytes = std::fs::read(crate::shared("data/infiniband.pcap")).unwrap();
    let listing = decode(&bytes);
    assert_eq!(listing.lines().count(), 44);
    assert!(listing.ends_with("\n43 packets, 0 bad\n"));
    bytes[200] ^= 0x10;
    assert!(decode(&bytes).ends_with("\n43 packets, 1 bad\n"));
}
