//! The lockable attribute of distributelock.
