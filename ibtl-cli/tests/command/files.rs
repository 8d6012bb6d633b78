//! What `copy` does to the files that it is given.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::{Command, Stdio};

use crate::{Scratch, assert_one_line_failure, pattern};

fn mode(scratch: &Scratch, name: &str) -> u32 {
    fs::metadata(scratch.path(name))
        .unwrap()
        .permissions()
        .mode()
        & 0o777
}

fn set_mode(scratch: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_path_that_will_not_do_is_one_line_and_changes_nothing() {
    let scratch = Scratch::with_source(10);
    scratch.write("old", "kept");
    fs::create_dir(scratch.path("dir")).unwrap();
    fs::hard_link(scratch.path("src"), scratch.path("hard")).unwrap();
    symlink("src", scratch.path("soft")).unwrap();
    symlink("nowhere", scratch.path("dangling")).unwrap();
    let before = scratch.names();
    for (arguments, cause) in [
        ("missing old", "cannot read missing: No such file"),
        ("two\nlines old", "cannot read two\\nlines"),
        ("dir old", "cannot read dir: it is a directory"),
        ("src dir", "cannot write dir: it is a directory"),
        ("src missing/dst", "cannot write missing/dst: No such file"),
        ("src missing/", "cannot write missing/: No such file"),
        ("src old/dst", "cannot write old/dst: Not a directory"),
        ("src dangling", "link to nothing"),
        ("src /dev/full", "No space left"),
        ("src src", "SRC and DST are the same file"),
        ("src hard", "SRC and DST are the same file"),
        ("soft dir/../src", "SRC and DST are the same file"),
        ("src old --pcap soft", "SRC and --pcap are the same file"),
        ("src old --pcap ./old", "DST and --pcap are the same file"),
        (
            "src new --pcap dir/../new",
            "DST and --pcap are the same file",
        ),
        ("src old --pcap dir", "cannot write dir"),
        (
            "src old --pcap /dev/full",
            "cannot write /dev/full: No space left",
        ),
        ("src old --loss 1", "retry"),
        ("src new --loss 1 --pcap old", "retry"),
    ] {
        scratch.fails(&format!("copy {arguments}"), cause);
        assert_eq!(scratch.names(), before, "{arguments}");
        assert_eq!(scratch.read("src"), pattern(10), "{arguments}");
        assert_eq!(scratch.read("old"), b"kept", "{arguments}");
    }
}

#[test]
fn a_name_too_long_to_stage_is_refused_before_anything_is_replaced() {
    let scratch = Scratch::with_source(10);
    scratch.write("old", "kept");
    let copy = |length| format!("copy src {} --pcap old", "n".repeat(length));
    scratch.fails(&copy(248), "longer than 247 bytes");
    assert_eq!(scratch.read("old"), b"kept");
    scratch.succeeds(&copy(247));
}

#[test]
fn a_write_protected_file_is_replaced_only_by_someone_who_may_write_it() {
    let scratch = Scratch::with_source(10);
    scratch.write("dst", "kept");
    set_mode(&scratch, "dst", 0o444);
    let may_write = File::options()
        .write(true)
        .open(scratch.path("dst"))
        .is_ok();
    let output = scratch.command("copy src dst").output().unwrap();
    assert_eq!(output.status.success(), may_write);
    assert_eq!(scratch.read("dst") == b"kept", !may_write);
}

#[test]
fn a_disk_that_fills_up_leaves_the_old_file() {
    let scratch = Scratch::with_source(100_000);
    scratch.write("dst", "kept");
    let output = Command::new("sh")
        .args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$0\" copy src dst"])
        .arg(env!("CARGO_BIN_EXE_ibtl"))
        .current_dir(scratch.path(""))
        .output();
    assert_one_line_failure(&output.unwrap(), "cannot write dst");
    assert_eq!(scratch.names(), ["dst", "src"]);
    assert_eq!(scratch.read("dst"), b"kept");
}

#[test]
fn a_copy_that_is_killed_leaves_the_old_file() {
    let scratch = Scratch::new();
    scratch.write("dst", "kept");
    let mut command = scratch.command("copy /dev/stdin dst");
    let mut copy = command.stdin(Stdio::piped()).spawn().unwrap();
    copy.stdin
        .as_ref()
        .unwrap()
        .write_all(&pattern(2 << 20))
        .unwrap();
    copy.kill().unwrap();
    copy.wait().unwrap();
    assert_eq!(scratch.read("dst"), b"kept");
}

#[test]
fn a_link_is_followed_and_the_replaced_file_keeps_its_mode() {
    let scratch = Scratch::with_source(10);
    scratch.write("old", "longer than the source");
    set_mode(&scratch, "old", 0o640);
    symlink("old", scratch.path("link")).unwrap();
    scratch.succeeds("copy src link");
    assert!(scratch.path("link").is_symlink());
    assert_eq!(
        (scratch.read("old"), mode(&scratch, "old")),
        (pattern(10), 0o640)
    );
}

#[test]
fn a_private_source_gives_a_private_copy_and_capture() {
    let scratch = Scratch::with_source(10);
    set_mode(&scratch, "src", 0o700);
    scratch.copies("--pcap pcap");
    assert_eq!(
        (mode(&scratch, "dst"), mode(&scratch, "pcap")),
        (0o700, 0o600)
    );
}

#[test]
fn a_device_is_written_to_and_not_replaced() {
    Scratch::with_source(10).succeeds("copy src /dev/null --pcap /dev/null");
    assert!(
        fs::metadata("/dev/null")
            .unwrap()
            .file_type()
            .is_char_device()
    );
}

#[test]
fn a_copy_from_pipe_to_pipe_keeps_the_summary_out_of_the_data() {
    let scratch = Scratch::new();
    let mut command = scratch.command("copy /dev/stdin /dev/stdout");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut copy = command.stdin(Stdio::piped()).spawn().unwrap();
    copy.stdin
        .take()
        .unwrap()
        .write_all(&pattern(5000))
        .unwrap();
    let output = copy.wait_with_output().unwrap();
    assert_eq!(output.stdout, pattern(5000));
    assert!(output.status.success() && output.stderr.starts_with(b"5000 bytes, "));
}

#[test]
fn a_file_behind_the_standard_output_keeps_what_others_write_to_it() {
    let scratch = Scratch::new();
    scratch.write("src", "copied ");
    let mut log = File::create(scratch.path("log")).unwrap();
    log.write_all(b"before ").unwrap();
    let mut command = scratch.command("copy src /dev/stdout");
    let output = command.stdout(log.try_clone().unwrap()).output().unwrap();
    log.write_all(b"after").unwrap();
    assert_eq!(scratch.read("log"), b"before copied after");
    assert!(output.status.success() && output.stderr.starts_with(b"7 bytes, "));
}

#[test]
fn a_closed_standard_output_is_no_failure() {
    let scratch = Scratch::with_source(10);
    for arguments in ["copy src dst --pcap pcap", "decode pcap"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = scratch.command(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
    }
    assert_eq!(scratch.read("dst"), pattern(10));
}
