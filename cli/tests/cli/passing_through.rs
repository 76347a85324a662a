//! The command behaves as it would without the wrapper.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use crate::sandbox::{Running, Sandbox};

#[test]
fn exit_status_passes_through_in_silence() {
    let sandbox = Sandbox::new();
    for (script, status) in [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137)] {
        let ended = sandbox.run("job", script).end().expect(status);
        assert_eq!((&*ended.stdout, &*ended.stderr), ("", ""));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn death_by_a_real_time_signal_is_reported() {
    Sandbox::new().run("job", "kill -40 $$").end().expect(168);
}

#[test]
fn arguments_meet_no_shell_and_no_parser() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("run job -- printf [%s] --wait --help -- $HOME *");
    command.args(["a b; c", ""]).arg(OsStr::from_bytes(b"\xff"));
    let printed = command.output().unwrap().stdout;
    assert_eq!(printed, b"[--wait][--help][--][$HOME][*][a b; c][][\xff]");
}

#[test]
fn piped_input_and_both_outputs_pass_through() {
    let sandbox = Sandbox::new();
    let (input, mut feed) = io::pipe().unwrap();
    feed.write_all(b"one\ntwo\n").unwrap();
    drop(feed);
    let mut command = sandbox.command("run job -- sh -c");
    command.arg("cat; echo three >&2");
    command.stdin(input);
    let ended = Running::start(&mut command).end().expect(0);
    assert_eq!((&*ended.stdout, &*ended.stderr), ("one\ntwo\n", "three\n"));
}

#[test]
fn the_command_gets_its_key_and_a_rising_token() {
    let sandbox = Sandbox::new();
    let token = || {
        let ended = sandbox.run("a/b", "echo $LOCK_KEY $LOCK_TOKEN").end();
        let token = ended.stdout.trim().strip_prefix("a/b ").unwrap();
        token.parse::<i64>().unwrap()
    };
    assert!(token() < token());
}

#[test]
fn a_command_that_cannot_start_frees_the_lock() {
    let sandbox = Sandbox::new();
    let missing = sandbox.call("run job -- ./missing");
    missing.expect(127).complains("./missing");
    sandbox.call("run job -- ./stay").expect(126);
    assert!(sandbox.is_free("job"));
}

#[test]
fn waiting_in_a_pipe_is_quiet() {
    let sandbox = Sandbox::new();
    let _holder = sandbox.hold("job");
    let refused = sandbox.call("run --wait 1500ms job -- touch ran");
    let stderr = refused.expect(75).complains("job").stderr;
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(!stderr.contains('\r') && !sandbox.has("ran"));
}
