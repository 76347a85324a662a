//! Text for people. Names and labels come from other clients, so none may drive the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use distributelock::Entry;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Shows control and invisible characters as Rust escapes, and all else as it is.
pub(crate) fn escaped(text: &str) -> String {
    const PLAIN: [char; 3] = ['"', '\'', '\\'];
    text.split_inclusive(PLAIN)
        .map(|piece| {
            let body = piece.trim_end_matches(PLAIN);
            format!("{}{}", body.escape_debug(), &piece[body.len()..])
        })
        .collect()
}

/// Escapes the control characters that JSON allows in a string, such as the one-byte `ESC [`.
pub(crate) fn escaped_json(json: &str) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    json.chars().map(escape).collect()
}

/// Who made `entry`. Another library's client leaves no label.
pub(crate) fn owner(entry: &Entry) -> String {
    escaped(entry.label.as_deref().unwrap_or("another client"))
}

/// A duration such as `2m 5s`.
pub(crate) fn whole_seconds(duration: Duration) -> impl Display {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}

/// Writes a message to standard error. A closed one must not change the exit status.
pub(crate) fn tell(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(escaped).collect();
    let text = format!("distributelock: {}\n", lines.join("\n"));
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Passes on the library's reasons for a slow `connect`, and no other log.
pub(crate) fn explain_delayed_starts() {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).without_time().with_level(false);
    let startup = Targets::new().with_target("distributelock::startup", Level::WARN);
    tracing_subscriber::registry().with(lines).with(startup).init();
}
