//! The driver of distributelock for processes on one machine.
