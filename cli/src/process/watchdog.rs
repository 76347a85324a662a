//! A second process that acts for this one when it has been killed or frozen.
//!
//! It reads the command's process group from a socket, and then a heartbeat. When the heartbeat
//! stays out it pauses the group; when the socket closes, as it does on `kill -9`, it kills it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

/// The name under which this program is the watchdog. `killall distributelock` must not match it.
pub(crate) const NAME: &str = "lock-watchdog";

/// Our end of the watchdog. Dropping it kills what is left of the group.
pub(crate) struct Watchdog {
    process: Child,
    socket: UnixStream,
}

impl Watchdog {
    /// It keeps `lifeline` open until it exits, which is after it has killed the group.
    pub(crate) fn start(lease: Duration, lifeline: Option<File>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // A lock that was being renewed lasts over half a lease more.
        theirs.set_read_timeout(Some(lease / 2))?;
        let process = Command::new(std::env::current_exe()?)
            .arg0(NAME)
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(lifeline.map_or_else(Stdio::null, Stdio::from))
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot start {NAME}: {error}")))?;
        Ok(Self { process, socket })
    }

    /// A call that puts a group in the watchdog's care, and is safe between `fork` and `exec`.
    pub(super) fn enlister(&self) -> io::Result<impl Fn(Pid) -> io::Result<()> + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move |group: Pid| (&socket).write_all(&group.as_raw().to_ne_bytes()))
    }

    /// Says that the lock is still held.
    pub(super) fn heartbeat(&self) {
        let _ = (&self.socket).write(&[0]);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

/// The watchdog's own `main`.
pub(crate) fn watch() -> io::Result<()> {
    // A service manager sends TERM to every process of a unit, and the command may outlast it.
    SigSet::all().thread_block()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;

    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut id = [0; size_of::<i32>()];
    while let Err(error) = socket.read_exact(&mut id) {
        if error.kind() != ErrorKind::WouldBlock {
            return Err(error);
        }
    }
    let group = Pid::from_raw(i32::from_ne_bytes(id));

    let mut paused = false;
    loop {
        let silent = match socket.read_exact(&mut [0]) {
            Ok(()) => false,
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            Err(_) => return Ok(killpg(group, Signal::SIGKILL)?),
        };
        if silent {
            let _ = killpg(group, Signal::SIGSTOP);
        } else if paused {
            let _ = killpg(group, Signal::SIGCONT);
        }
        paused = silent;
    }
}
