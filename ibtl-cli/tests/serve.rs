//! `ibtl serve`, with rust-vmm's vfio-user client in the place of QEMU.

#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use vfio_user::Client;

const LIMIT: Duration = Duration::from_secs(30);
const CONFIG: u32 = 7;
const MEMORY: u64 = 0x1_0000_0000;
const UNMAPPED: u64 = 0xdead_0000;
/// Hermon's command register, as Linux's mlx4 driver knows it.
const COMMAND_REGISTER: u64 = 0x80680;
const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;
const QUERY_FIRMWARE: u32 = 4;

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < LIMIT, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A running `ibtl serve`, with a temporary folder of its own.
struct Serve {
    process: Child,
    folder: TempDir,
    /// The QEMU arguments of each guest.
    guests: Vec<Vec<String>>,
}

impl Serve {
    /// `arguments` are split at spaces. It waits for the lines of that many guests.
    fn start(arguments: &str, guests: usize) -> Self {
        let folder = TempDir::with_prefix("a 'b,").unwrap();
        let mut process = Command::new(env!("CARGO_BIN_EXE_ibtl"))
            .arg("serve")
            .args(arguments.split_whitespace())
            .env("TMPDIR", folder.path())
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let words = |line: io::Result<String>| shlex::split(&line.unwrap()).unwrap();
        let guests = lines.take(guests).map(words).collect();
        Self {
            process,
            folder,
            guests,
        }
    }

    fn sockets(&self, guest: usize) -> Vec<PathBuf> {
        let path = |word: &String| {
            let device: serde_json::Value = serde_json::from_str(word).ok()?;
            Some(device["socket"]["path"].as_str()?.into())
        };
        self.guests[guest].iter().filter_map(path).collect()
    }

    /// Waits for its end, and returns its status and what it reported.
    fn finish(&mut self) -> (Option<i32>, String) {
        eventually("the server's end", || {
            self.process.try_wait().unwrap().is_some()
        });
        let report = io::read_to_string(self.process.stderr.take().unwrap()).unwrap();
        (self.process.wait().unwrap().code(), report)
    }

    fn stop(&mut self) -> (Option<i32>, String) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.finish()
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A guest with one page of memory and a Hermon.
struct Guest {
    client: Client,
    page: File,
}

impl Guest {
    fn connect(socket: &Path) -> Self {
        let mut client = Client::new(socket).unwrap();
        let page = tempfile::tempfile().unwrap();
        page.set_len(4096).unwrap();
        client.dma_map(0, MEMORY, 4096, page.as_raw_fd()).unwrap();
        Self { client, page }
    }

    fn read(&mut self, region: u32, offset: u64) -> [u8; 4] {
        let mut bytes = [0; 4];
        self.client.region_read(region, offset, &mut bytes).unwrap();
        bytes
    }

    /// Turns on the card's memory space and its DMA.
    fn enable(&mut self) {
        self.client.region_write(CONFIG, 4, &[0b110, 0]).unwrap();
    }

    /// Gives the first command since a reset.
    fn query_firmware(&mut self, output: u64) {
        self.enable();
        let (high, low) = ((output >> 32) as u32, output as u32);
        let words = [0, 0, 0, high, low, 0, GO | TOGGLE | QUERY_FIRMWARE];
        for (offset, word) in (COMMAND_REGISTER..).step_by(4).zip(words) {
            let bytes = word.to_be_bytes();
            self.client.region_write(0, offset, &bytes).unwrap();
        }
    }

    /// The card runs a command, and its answer lands in the guest's page.
    #[track_caller]
    fn assert_card_works(&mut self) {
        self.query_firmware(MEMORY);
        eventually("the command's success", || {
            u32::from_be_bytes(self.read(0, COMMAND_REGISTER + 24)) & !(TOGGLE - 1) == TOGGLE
        });
        let mut interface_revision = [0; 2];
        self.page
            .read_exact_at(&mut interface_revision, 0xa)
            .unwrap();
        assert_eq!(interface_revision, [0, 3]);
    }
}

#[test]
fn each_guest_gets_its_own_chips() {
    let serve = Serve::start("hermon,tavor tavor --memory 300", 2);
    let identity = |socket: &PathBuf| {
        let mut guest = Guest::connect(socket);
        let registers = guest.client.region(0).unwrap().size;
        (u32::from_le_bytes(guest.read(CONFIG, 0)), registers)
    };
    let found = [0, 1].map(|guest| Vec::from_iter(serve.sockets(guest).iter().map(identity)));
    let (hermon, tavor) = ((0x1003_15b3, 1 << 20), (0x5a44_15b3, 1 << 20));
    assert_eq!(found, [vec![hermon, tavor], vec![tavor]]);
    assert!(serve.guests[1].windows(2).any(|it| it == ["-m", "300"]));
}

#[test]
fn sockets_are_private_and_go_with_the_server() {
    let mut serve = Serve::start("", 1);
    let socket = &serve.sockets(0)[0];
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(socket), mode(socket.parent().unwrap())),
        (0o600, 0o700)
    );
    let _still_connected = Guest::connect(socket);
    assert_eq!(serve.stop(), (Some(0), String::new()));
    assert_eq!(serve.files(), 0);
}

#[test]
fn preset_lids_are_reported_and_the_capture_is_readable_at_once() {
    let mut serve = Serve::start("hermon tavor --ports 2 --preset --pcap out.pcap", 2);
    let capture = fs::read(serve.folder.path().join("out.pcap")).unwrap();
    assert_eq!(capture[..4], [0xd4, 0xc3, 0xb2, 0xa1]);
    let expected = "hermon0: port 1 has LID 1\nhermon0: port 2 has LID 2\n\
        tavor1: port 1 has LID 3\ntavor1: port 2 has LID 4\n";
    assert_eq!(serve.stop(), (Some(0), expected.into()));
}

#[test]
fn a_capture_replaces_an_older_one() {
    const HEADER_BYTES: u64 = 24;
    let mut old = tempfile::NamedTempFile::new().unwrap();
    old.write_all(&[0; 100]).unwrap();
    let _serve = Serve::start(&format!("--pcap {}", old.path().display()), 1);
    assert_eq!(old.as_file().metadata().unwrap().len(), HEADER_BYTES);
}

#[test]
fn a_signal_ends_the_wait_for_a_captures_reader() {
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let mut serve = Serve::start(&format!("--pcap {}", pipe.display()), 0);
    let status = format!("/proc/{}/status", serve.process.id());
    eventually("the server to sleep", || {
        fs::read_to_string(&status).unwrap().contains("(sleeping)")
    });
    assert_eq!(serve.stop(), (None, String::new()));
    assert_eq!(serve.files(), 0);
}

#[test]
fn the_next_guest_finds_the_card_as_new() {
    let mut serve = Serve::start("", 1);
    for _ in 0..3 {
        let mut guest = Guest::connect(&serve.sockets(0)[0]);
        assert_eq!(guest.read(CONFIG, 4)[0], 0);
        guest.assert_card_works();
    }
    assert_eq!(serve.stop().0, Some(0));
}

#[test]
fn a_wild_address_stops_only_that_card_until_it_is_reset() {
    let mut serve = Serve::start("hermon hermon", 2);
    let [mut wild, mut other] = [0, 1].map(|guest| Guest::connect(&serve.sockets(guest)[0]));
    wild.query_firmware(UNMAPPED);
    other.assert_card_works();
    wild.client.reset().unwrap();
    wild.assert_card_works();

    let (status, report) = serve.stop();
    assert_eq!(status, Some(1));
    let expected = "hermon0: wild address: no memory is mapped at bus address 0xdead0000";
    assert!(
        report.contains(expected) && !report.contains("hermon1"),
        "{report}"
    );
}

#[test]
fn unmapped_memory_is_out_of_the_cards_reach() {
    let mut serve = Serve::start("", 1);
    let mut guest = Guest::connect(&serve.sockets(0)[0]);
    guest.client.dma_unmap(MEMORY, 4096).unwrap();
    guest.query_firmware(MEMORY);
    assert!(serve.stop().1.contains("wild address"));
    let mut page = Vec::new();
    guest.page.read_to_end(&mut page).unwrap();
    assert_eq!(page, [0; 4096]);
}

#[test]
fn a_broken_rule_is_named_and_sets_the_status() {
    let mut serve = Serve::start("", 1);
    let mut guest = Guest::connect(&serve.sockets(0)[0]);
    guest.enable();
    guest
        .client
        .region_write(0, COMMAND_REGISTER, &[0])
        .unwrap();
    let (status, report) = serve.stop();
    assert_eq!(status, Some(1));
    let expected = "hermon0: broken rule \"register access\"";
    assert!(report.starts_with(expected), "{report}");
}

/// Sends one message of the protocol. Returns the reply's flags, or `None` if the server hung up.
fn exchange(stream: &mut UnixStream, command: u16, body: &[u8]) -> Option<u32> {
    let header = [u32::from(command) << 16, 16 + body.len() as u32, 0, 0];
    let message = [header.map(u32::to_le_bytes).as_flattened(), body].concat();
    stream.set_read_timeout(Some(LIMIT)).unwrap();
    stream.write_all(&message).unwrap();
    let mut reply = [0; 16];
    match stream.read_exact(&mut reply) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return None,
        done => done.unwrap(),
    }
    Some(u32::from_le_bytes(reply[8..12].try_into().unwrap()))
}

#[test]
fn bad_messages_are_refused_and_the_socket_lives_on() {
    const VERSION: u16 = 1;
    const REGION_READ: u16 = 9;
    const ERROR_REPLY: u32 = 0x21;

    let serve = Serve::start("", 1);
    let socket = &serve.sockets(0)[0];
    let mut stream = UnixStream::connect(socket).unwrap();
    let reads = [
        (1 << 20, 0, 4),
        (u64::MAX, 0, 4),
        (0, 1, 4),
        (0, 99, 4),
        (0, 0, 0),
        (0, 0, 8192),
    ];
    for (offset, region, count) in reads {
        let fields = [u32::to_le_bytes(region), u32::to_le_bytes(count)];
        let body = [&offset.to_le_bytes(), fields.as_flattened()].concat();
        assert_eq!(exchange(&mut stream, REGION_READ, &body), Some(ERROR_REPLY));
    }
    assert_eq!(exchange(&mut stream, 999, &[]), Some(ERROR_REPLY));
    assert_eq!(exchange(&mut stream, VERSION, b"\0\0\0\0no end"), None);
    Guest::connect(socket).assert_card_works();
}

#[test]
fn bad_options_get_one_line_and_leave_nothing() {
    let (crowded, many) = (["tavor"; 16].join(","), "tavor ".repeat(65));
    let cases = [
        ("hermon,sinai", "expected one of hermon, tavor, arbel"),
        ("--seed -1", "invalid value '-1' for '--seed"),
        ("--ports 3", "--ports"),
        ("--preset --manager", "cannot be used with"),
        ("--preset --echo", "cannot be used with"),
        ("--loss 2", "from 0 to 1"),
        ("--pcap missing/out.pcap", "cannot write missing/out.pcap"),
        ("--pcap /dev/stdout", "--pcap is the standard output"),
        (&crowded, "at most 15"),
        (&many, "at most 64"),
    ];
    for (arguments, cause) in cases {
        let mut serve = Serve::start(arguments, 0);
        let (status, report) = serve.finish();
        // A file that cannot be used is a failure, and the rest are misuse.
        let expected = if arguments.starts_with("--pcap") {
            1
        } else {
            2
        };
        assert_eq!(status, Some(expected), "{arguments}");
        assert!(
            report.contains(cause) && report.lines().count() == 1,
            "{report}"
        );
        assert_eq!(serve.files(), 0);
    }
}

#[test]
fn the_manager_programs_the_switch_before_any_guest_comes() {
    const SET_FORWARDING_TABLE: &str = "class=0x81 method=0x02 attribute=0x0019";
    let mut serve = Serve::start("--manager --echo --pcap out.pcap", 1);
    let mut decode = Command::new(env!("CARGO_BIN_EXE_ibtl"));
    decode.args(["decode", "out.pcap"]);
    eventually("the switch's routes", || {
        let packets = decode.current_dir(&serve.folder).output().unwrap().stdout;
        String::from_utf8_lossy(&packets).contains(SET_FORWARDING_TABLE)
    });
    assert_eq!(serve.stop(), (Some(0), String::new()));
}
