//! The etcd driver of distributelock.
