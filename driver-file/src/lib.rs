//! The driver of `distributelock` for processes on one machine. It needs no server.
//!
//! Each name's queue is a file in a shared folder, changed under a short lock on that folder.
//! Each session keeps the operating system's lock on one more file, so the others can tell that
//! it has died. Nothing expires: a frozen holder keeps its lock.
//!
//! ```
//! use distributelock_core::{Locker, Options};
//! use distributelock_file::FileSettings;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let dir = folder.path().to_owned();
//! let locker = Locker::new(FileSettings { dir }, Options::default()).await?;
//! let _guard = locker.lock("report").await?;
//! assert!(locker.try_lock("report").await?.is_none());
//! # Ok(())
//! # }
//! ```

mod bell;
mod folder;
mod id;
mod ledger;
mod lifeline;
mod presence;
mod session;
mod settings;
mod store;
mod waiters;
mod worker;

pub use lifeline::Lifeline;
pub use settings::FileSettings;
