//! The settings under `distributelock.file`.

use std::path::{Path, PathBuf};

use distributelock_core::settings::lenient;
use distributelock_core::{Error, ErrorKind, Result};
use serde::Deserialize;

/// Where the processes of one machine keep their locks.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FileSettings {
    /// A folder on a local disk, created if it is missing. Required.
    ///
    /// Processes exclude each other when they name the same folder.
    #[serde(deserialize_with = "lenient")]
    pub dir: PathBuf,
}

impl FileSettings {
    pub(crate) fn checked_dir(&self) -> Result<&Path> {
        let problem = match self.dir.as_os_str().as_encoded_bytes().first() {
            None => "is not set",
            // Taken as relative, it would give each working folder locks of its own.
            Some(b'~' | b'$') => {
                "starts with `~` or `$`, which is not expanded; write the full path"
            }
            Some(_) => return Ok(&self.dir),
        };
        Err(Error::new(ErrorKind::InvalidConfig, format!("`file.dir` {problem}")))
    }
}
