//! The driver of `distributelock` for processes on one machine.

mod settings;

pub use settings::FileSettings;
