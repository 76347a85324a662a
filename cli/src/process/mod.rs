//! Process control: whatever happens to this program, the command does not run on without the lock.
//!
//! The command leads a process group of its own, so that one signal reaches all its children.
//! [`Job`] ends that group when the lock is lost; the [`Watchdog`] does when we are killed.

mod job;
mod signals;
mod terminal;
pub(crate) mod watchdog;

pub(crate) use job::Job;
pub(crate) use signals::Signals;
pub(crate) use watchdog::Watchdog;
