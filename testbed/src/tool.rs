//! Asking a server something, through its own client program or a bare socket.

use std::env;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Fails at once, and says what to do, when a program is not installed.
pub(crate) fn require(command: &Command) {
    let program = command.get_program();
    let path = env::var_os("PATH").unwrap_or_default();
    assert!(
        env::split_paths(&path).any(|folder| folder.join(program).is_file()),
        "{program:?} is not on PATH; `scripts/install-test-tools` installs it"
    );
}

/// What a program printed, or what it complained of when it failed.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<String, String> {
    require(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("an installed program starts");
    // A program that ends without reading its input is judged by its exit status.
    let _ = child.stdin.as_mut().expect("piped").write_all(input.as_bytes());
    let output = child.wait_with_output().expect("a child can be awaited");
    let printed = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    if output.status.success() {
        Ok(printed)
    } else {
        Err(format!("{command:?}: {printed}{}", String::from_utf8_lossy(&output.stderr)))
    }
}

/// Sends `request` and reads until the server hangs up. `None` when it does not answer.
pub(crate) fn exchange(address: SocketAddr, request: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some(reply)
}

/// The value in a report whose lines read `name value` or `name:value`.
pub(crate) fn field<'a>(report: &'a str, name: &str) -> Option<&'a str> {
    report.lines().find_map(|line| {
        let (key, value) = line.split_once([':', ' ', '\t'])?;
        (key == name).then(|| value.trim())
    })
}

/// Like [`field`], for a count.
pub(crate) fn count(report: &str, name: &str) -> Option<usize> {
    field(report, name)?.parse().ok()
}
