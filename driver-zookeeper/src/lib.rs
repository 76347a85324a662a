//! The ZooKeeper driver of distributelock.
