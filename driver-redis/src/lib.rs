//! The Redis driver of distributelock.
