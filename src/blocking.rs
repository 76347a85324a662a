//! Locks for code that has no async runtime.
//!
//! ```
//! use distributelock::{Settings, blocking};
//!
//! let locker = blocking::connect(&Settings::from_pairs([("type", "memory")])?)?;
//! locker.lock("report").run(|held| println!("token {}", held.token()))?;
//! # Ok::<(), distributelock::Error>(())
//! ```
//!
//! A blocking body cannot be stopped when its lock is lost, so a long one should check
//! [`Held::is_held`](crate::Held::is_held) between steps.

pub use distributelock_core::blocking::*;

use crate::{Result, Settings};

/// Connects to the backend that `settings` selects.
///
/// # Errors
///
/// Those of the async [`connect`](crate::connect).
pub fn connect(settings: &Settings) -> Result<Locker> {
    Locker::new(settings.driver()?, settings.options())
}
