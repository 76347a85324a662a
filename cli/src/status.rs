//! `status` and `release --force`: the operator's view.

use std::io::{self, Write};

use distributelock::{Entry, Locker};
use tabwriter::TabWriter;

use crate::failure::Failure;
use crate::output::{escaped, escaped_json, owner, whole_seconds};

pub(crate) async fn show(locker: &Locker, key: Option<&str>, json: bool) -> Result<(), Failure> {
    let entries = match key {
        Some(key) => locker.status(key).await?,
        None => locker.list().await?,
    };
    let mut out = io::stdout();
    if json {
        let text = serde_json::to_string_pretty(&entries).map_err(io::Error::from)?;
        writeln!(out, "{}", escaped_json(&text))?;
    } else if entries.is_empty() {
        writeln!(out, "no holders or waiters")?;
    } else {
        write_table(out, &entries)?;
    }
    Ok(())
}

pub(crate) async fn force_release(locker: &Locker, key: &str) -> Result<(), Failure> {
    let removed = locker.force_release(key).await?;
    let mut out = io::stdout();
    if removed.is_empty() {
        writeln!(out, "nobody holds {key:?}")?;
    }
    for entry in &removed {
        let (owner, mode, token) = (owner(entry), entry.mode, or_dash(entry.token));
        writeln!(out, "removed {owner} from {key:?} ({mode}, token {token})")?;
    }
    Ok(())
}

fn write_table(out: impl Write, entries: &[Entry]) -> io::Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(table, "KEY\tSTATE\tMODE\tLABEL\tTOKEN\tAGE")?;
    for entry in entries {
        writeln!(
            table,
            "{}\t{}\t{}\t{}\t{}\t{}",
            escaped(entry.key.as_str()),
            if entry.holding { "holding" } else { "waiting" },
            entry.mode,
            or_dash(entry.label.as_deref().map(escaped)),
            or_dash(entry.token),
            or_dash(entry.age.map(whole_seconds)),
        )?;
    }
    table.flush()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
