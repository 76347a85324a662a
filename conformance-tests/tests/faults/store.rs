//! The fenced store: one file a lock name, which refuses a token below the highest it has seen.

use crate::history::{Moment, What, now};
use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

/// Returns the store's verdict, and a time that orders it among the writes to `name`.
pub(crate) fn write(folder: &Path, name: &str, token: i64) -> io::Result<(What, Moment)> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(folder.join(name))?;
    file.lock()?;
    let mut highest = [0; size_of::<i64>()];
    file.read_at(&mut highest, 0)?;
    if token < i64::from_be_bytes(highest) {
        return Ok((What::WriteRejected, now()));
    }
    file.write_all_at(&token.to_be_bytes(), 0)?;
    Ok((What::WriteAccepted, now()))
}
