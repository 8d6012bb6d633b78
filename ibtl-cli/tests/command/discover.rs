//! `ibtl discover`.

use std::fs;

use crate::{Scratch, shared};

const TOPOLOGY: &str = "\
Switch 8 \"S-0008f10500108c9e\" # \"top\" base port 0 lid 7 lmc 0
[2] \"H-0002c903004e26b0\"[1](2c903004e26b1)
[8] \"H-78e7d10300215994\"[2](78e7d10300219999)
devid=0x5a44
Ca 2 \"H-0002c903004e26b0\" # \"one\u{1b}[2J\"
Ca 2 \"H-78e7d10300215994\" # \"other\"
";

#[test]
fn with_no_file_two_adapters_and_a_switch_come_up() {
    let listing = Scratch::new().succeeds("discover");
    assert_eq!(listing.lines().count(), 5, "{listing}");
    assert!(listing.ends_with("\n2 adapter ports active, 1 switches\n"));
}

#[test]
fn the_records_have_the_guids_and_descriptions_of_the_file() {
    let scratch = Scratch::new();
    scratch.write("net", TOPOLOGY);
    let listing = scratch.succeeds("discover --topology net --pcap pcap");
    let expected = [
        r"    1  adapter  0x0002c903004e26b0     1  0x0002c903004e26b1  one\u{1b}[2J",
        r"    2  adapter  0x78e7d10300215994     2  0x78e7d10300219999  other",
        r"    3  switch   0x0008f10500108c9e     0  0x0008f10500108c9e  top",
        r"2 adapter ports active, 1 switches",
    ];
    assert_eq!(Vec::from_iter(listing.lines().skip(1)), expected);

    let first = scratch.read("pcap");
    let packets = scratch.succeeds("decode pcap");
    // Three records of 112 bytes cross the fabric in two segments of 200.
    assert_eq!(packets.matches(" 1 > 2 ").count(), 2, "{packets}");
    assert!(packets.ends_with(" packets, 0 bad\n"));
    scratch.succeeds("discover --topology net --pcap pcap");
    assert!(first == scratch.read("pcap"));
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_nothing_is_lost() {
    let scratch = Scratch::new();
    scratch.write("net", TOPOLOGY.replace("[8]", "[9]"));
    scratch.write("pcap", "old");
    for (options, cause) in [
        (
            "net --pcap pcap",
            "cannot read net: line 3: port 9 is on a node that has 8",
        ),
        ("pcap --pcap ./pcap", "the same file"),
        ("missing", "cannot read missing"),
        (".", "directory"),
        ("/dev/null", "no adapter"),
        ("/dev/zero", "line 1: the text goes on past 16 MiB"),
    ] {
        scratch.fails(&format!("discover --topology {options}"), cause);
    }
    assert_eq!(scratch.read("pcap"), b"old");
    assert_eq!(scratch.names(), ["net", "pcap"]);
}

#[test]
#[ignore = "needs the real subnets"]
fn both_real_subnets_come_up_whole() {
    for (name, ports, switches) in [("plafrim2-1.txt", 23, 1), ("plafrim-0.txt", 125, 9)] {
        let scratch = Scratch::new();
        let text = fs::read_to_string(shared(&format!("data/topologies/{name}"))).unwrap();
        scratch.write("net", &text);
        let listing = scratch.succeeds("discover --topology net");
        assert!(listing.ends_with(&format!(
            "\n{ports} adapter ports active, {switches} switches\n"
        )));
        assert_eq!(listing.lines().count(), ports + switches + 2);
        for line in text.lines().filter(|it| it.starts_with("CA")) {
            let guid = line.split_whitespace().nth(3).unwrap();
            assert!(listing.contains(guid), "{guid}");
        }
    }
}
