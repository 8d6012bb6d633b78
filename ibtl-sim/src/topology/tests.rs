use super::*;

/// Two switches and three adapters, one of which has both ports cabled.
const DEFAULT_FORM: &str = r#"#
# Topology file: generated on Thu Jan  1 00:00:00 2026
#

vendid=0x2c9
devid=0xb924
sysimgguid=0x100
switchguid=0x100(100)
Switch	4 "S-0000000000000100"		# "left # 1" base port 0 lid 1 lmc 0
[1]	"H-0000000000000010"[1](11) 		# "a" lid 3 4xSDR
[2][ext 6]	"H-0000000000000020"[1](21) 		# "b's" lid 4 4xSDR
[4]	"S-0000000000000200"[3]		# "right" lid 2 4xSDR

Switch	3 "S-0000000000000200"		# "right" enhanced port 0 lid 2 lmc 0
[1]	"H-0000000000000020"[2](22) 		# "b's" lid 5 4xSDR
[2]	"H-0000000000000030"[2](32) 		# "c" lid 6 4xSDR
[3]	"S-0000000000000100"[4]		# "left # 1" lid 1 4xSDR

devid=0x673c
caguid=0x10
Ca	1 "H-0000000000000010"		# "a"
[1](11) 	"S-0000000000000100"[1]		# lid 3 lmc 0 "left # 1" lid 1 4xSDR

Ca	2 "H-0000000000000020"		# "b's"
[1](21) 	"S-0000000000000100"[2][ext 6]		# lid 4 lmc 0 "left # 1" lid 1 4xSDR
[2](22) 	"S-0000000000000200"[1]		# lid 5 lmc 0 "right" lid 2 4xSDR

Ca	2 "H-0000000000000030"		# "c"
[2](32) 	"S-0000000000000200"[2]		# lid 6 lmc 0 "right" lid 2 4xSDR
"#;

const PORT_FORM: &str = "\
DR path slid 0; dlid 0; 0,1 -> new Switch {0000000000000100} portnum 0 lid 0-0 \"\"
SW     1  1 0x0000000000000100 4x SDR - CA     3  1 0x0000000000000011 ( 'left # 1' - 'a' )
SW     1  2 0x0000000000000100 4x SDR - CA     4  1 0x0000000000000021 ( 'left # 1' - 'b's' )
SW     1  3 0x0000000000000100 ?? ???                                    'left # 1'
SW     1  4 0x0000000000000100 4x FDR10 - SW     2  3 0x0000000000000200 ( 'left # 1' - 'right' )
CA     5  2 0x0000000000000022 4x SDR - SW     2  1 0x0000000000000200 ( 'b's' - 'right' )
CA     6  2 0x0000000000000032 4x SDR - SW     2  2 0x0000000000000200 ( 'c' - 'right' )
CA     3  1 0x0000000000000011 4x SDR - SW     1  1 0x0000000000000100 ( 'a' - 'left # 1' )
";

fn read(text: &str) -> Topology {
    text.parse().unwrap()
}

fn refusal(text: &str) -> String {
    text.parse::<Topology>().unwrap_err().to_string()
}

#[test]
fn both_forms_give_the_same_nodes_and_cables() {
    let topology = read(DEFAULT_FORM);
    assert_eq!(topology, read(PORT_FORM));
    let names = topology.devices.iter().map(|it| it.1.description.text());
    assert!(names.eq(["left # 1", "a", "b's", "right", "c"].map(str::as_bytes)));
    assert_eq!(topology.devices[0].0, Kind::Switch { ports: 4 });
    assert_eq!(topology.devices[4].1.guid.get(), 0x30);
    assert_eq!(topology.cables.len(), 5);
}

#[test]
fn line_ends_a_byte_order_mark_comments_and_blank_lines_change_nothing() {
    for text in [DEFAULT_FORM, PORT_FORM] {
        for variant in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\n\n \t\n  # a comment\n"),
            text.replace('\n', " # it's \"so\" ( 'x' )\n"),
            text.replace('\t', "    ").trim_end().to_owned(),
        ] {
            assert_eq!(read(&variant), read(text), "{variant}");
        }
    }
    let latin = [b"# caf\xe9\n", PORT_FORM.as_bytes()].concat();
    assert_eq!(Topology::read(&latin[..]).unwrap(), read(PORT_FORM));
}

#[test]
fn the_device_id_chooses_the_chip() {
    for (id, chip) in [
        ("5a44", Chip::Tavor),
        ("6278", Chip::Arbel),
        ("1017", Chip::Hermon),
    ] {
        let topology = read(&DEFAULT_FORM.replace("673c", id));
        assert_eq!(topology.devices[1].0, Kind::Adapter(chip));
        assert_eq!(topology.devices[2].0, Kind::Adapter(Chip::Hermon));
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let ports = |from: &str, to| refusal(&PORT_FORM.replacen(from, to, 1));
    let nodes = |from: &str, to| refusal(&DEFAULT_FORM.replacen(from, to, 1));
    for (message, start) in [
        (
            refusal("\nhello\u{1b}"),
            r#"line 2: expected a line of ibnetdiscover's, found "hello\u{1b}""#,
        ),
        (
            refusal(&DEFAULT_FORM.replace('\n', "\r")),
            "line 1: lines must end with LF",
        ),
        (refusal("# nothing\n"), "it has no adapter"),
        (
            refusal("[1] \"S-1\"[1]"),
            "line 1: a cable comes before any node",
        ),
        (
            refusal(&PORT_FORM[..PORT_FORM.len() - 4]),
            "line 8: expected ( 'description' )",
        ),
        (
            ports("CA     6", "RT     6"),
            "line 7: the simulator has no routers",
        ),
        (
            ports("6  2 0x", "6  3 0x"),
            "line 7: port 3 is on a node that has 2",
        ),
        (
            ports("6  2 0x", "6  0 0x"),
            "line 7: expected a port number",
        ),
        (
            ports("0x0000000000000032", "0x32g"),
            "line 7: expected a GUID",
        ),
        (
            ports("0x0000000000000032", "0x11"),
            "line 7: two ports have the GUID",
        ),
        (
            ports("2  2 0x", "2  1 0x"),
            "line 7: port 1 has another cable on line 6",
        ),
        (
            ports("2  2 0x0000000000000200", "2  2 0x300"),
            "line 7: the first adapter cannot reach",
        ),
        (
            nodes("Switch	4", "Switch	3"),
            "line 12: port 4 is on a node that has 3",
        ),
        (
            nodes("[2](22) 	\"S", "[2](23) 	\"S"),
            "line 26: port 2 had the GUID",
        ),
        (
            nodes("2 \"H-0000000000000030", "2 \"H-0000000000000020"),
            "line 28: this node has been",
        ),
        (
            refusal(DEFAULT_FORM.split("devid=0x673c").next().unwrap()),
            "line 10: the cable's far node",
        ),
    ] {
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn each_limit_is_refused_where_it_is_passed() {
    let link = |it: usize| format!("SW 1 2 {it:#x} 4x SDR - SW 1 1 {:#x} ( '' - '' )\n", it + 1);
    let chain = |switches: usize| {
        let first = "CA 1 1 0xf001 4x SDR - SW 1 1 0x1 ( '' - '' )\n".to_owned();
        first + &String::from_iter((1..switches).map(link))
    };
    assert_eq!(read(&chain(63)).devices.len(), 64);
    assert!(refusal(&chain(64)).starts_with("line 64: the first adapter cannot reach"));
    assert_eq!(refusal(&chain(600)), "line 513: more than 512 switches");
    let adapters = (1..3000).map(|it| format!("Ca 1 \"H-{it:x}0\"\n"));
    assert_eq!(
        refusal(&String::from_iter(adapters)),
        "line 1025: more than 1024 adapters"
    );
    let endless = Topology::read(io::repeat(b'#')).unwrap_err();
    assert_eq!(endless.to_string(), "line 1: the text goes on past 16 MiB");
}

#[test]
fn no_cut_or_lost_character_panics() {
    for text in [DEFAULT_FORM, PORT_FORM] {
        let damaged = (0..text.len()).flat_map(|at| {
            [
                text[..at].to_owned(),
                format!("{}é{}", &text[..at], &text[at + 1..]),
            ]
        });
        let refused = damaged.filter(|it| it.parse::<Topology>().is_err());
        assert!(refused.count() > text.len() / 2);
    }
}
