//! The lock policy and driver interface behind distributelock.
