//! The conformance suite for distributelock drivers.
