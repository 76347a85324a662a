//! The settings under `distributelock.file`.

use std::path::PathBuf;

use distributelock_core::settings::lenient;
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
