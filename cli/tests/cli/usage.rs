//! Help, settings and bad input.

use crate::sandbox::{Running, Sandbox};

#[test]
fn help_version_and_completions_need_no_settings() {
    let sandbox = Sandbox::with("type=nonsense");
    sandbox.call("--help").expect(0).prints("Examples:");
    sandbox.call("run --help").expect(0).prints("75 busy");
    let version = sandbox.call("--version").expect(0);
    version.prints(concat!("distributelock ", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.call(&format!("completions {shell}"));
        script.expect(0).prints("min-hold");
    }
}

#[test]
fn bad_usage_exits_2() {
    let sandbox = Sandbox::new();
    let too_long = format!("run {} -- true", "k".repeat(1025));
    let bad_duration = "run --wait soon job -- true";
    for args in ["", "run job true", "run -- true", "release job", bad_duration, &too_long] {
        sandbox.call(args).expect(2);
    }
    let mut empty_key = sandbox.command("run");
    let empty_key = Running::start(empty_key.args(["", "--", "true"]));
    empty_key.end().expect(2).complains("empty");
}

#[test]
fn wait_takes_the_default_that_the_help_shows() {
    let sandbox = Sandbox::new();
    sandbox.call("run --help").prints("[default: forever]");
    sandbox.call("run --wait forever job -- true").expect(0);
}

#[test]
fn with_no_settings_the_error_shows_two_lines_that_work() {
    let sandbox = Sandbox::new();
    std::fs::remove_file(sandbox.path("distributelock.properties")).unwrap();
    let ended = sandbox.call("run job -- true").expect(78);
    ended.complains("DISTRIBUTELOCK_TYPE=file").complains("DISTRIBUTELOCK_FILE_DIR=");
}

#[test]
fn config_names_the_settings_file() {
    let sandbox = Sandbox::with("type=nonsense");
    sandbox.call("status").expect(78).complains("nonsense");
    sandbox.write_settings("app.properties", "type=file file.dir=elsewhere");
    sandbox.call("--config app.properties status").expect(0);
    assert!(sandbox.has("elsewhere"));
    let missing = sandbox.call("--config missing.toml status");
    missing.expect(78).complains("missing.toml");
}

#[test]
fn the_memory_backend_comes_with_a_warning() {
    let ended = Sandbox::with("type=memory").call("run job -- true");
    ended.expect(0).complains("no other process");
}
