//! Real servers and faulty links for the tests and benchmarks.
