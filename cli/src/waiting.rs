//! The line on a terminal that says who holds the lock and for how long we have waited.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use distributelock::Locker;
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::time::sleep;

use crate::output::{owner, whole_seconds};

/// A wait shorter than this is not worth a word.
const QUIET_START: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(1);

const ERASE_LINE: &str = "\r\x1b[K";
// A line that wrapped could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// Keeps the line up to date until it is dropped, and then erases it.
pub(crate) async fn show(locker: &Locker, keys: &[String]) -> Infallible {
    let began = Instant::now();
    let mut line = Line { drawn: false };
    sleep(QUIET_START).await;
    loop {
        if is_watched() {
            let obstacle = obstacle(locker, keys).await;
            let waited = whole_seconds(began.elapsed());
            line.draw(&format!("waiting {waited} for {obstacle}"));
        }
        sleep(REFRESH).await;
    }
}

/// False in a pipe, and in a background job, which must not draw over the prompt.
fn is_watched() -> bool {
    let stderr = io::stderr();
    stderr.is_terminal() && !tcgetpgrp(stderr).is_ok_and(|foreground| foreground != getpgrp())
}

async fn obstacle(locker: &Locker, keys: &[String]) -> String {
    let mut obstacles = Vec::new();
    for key in keys {
        let Ok(entries) = locker.status(key).await else {
            return format!("{}, which does not answer", locker.backend());
        };
        let holders: Vec<_> = entries.iter().filter(|e| e.holding).map(owner).collect();
        obstacles.push(match holders.as_slice() {
            [] => format!("{key:?}"),
            holders => format!("{key:?}, held by {}", holders.join(", ")),
        });
    }
    obstacles.join("; ")
}

struct Line {
    drawn: bool,
}

impl Line {
    fn draw(&mut self, text: &str) {
        self.drawn = true;
        let _ = write!(io::stderr(), "{ERASE_LINE}{WRAP_OFF}{text}{WRAP_ON}");
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
