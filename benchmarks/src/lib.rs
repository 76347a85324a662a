//! distributelock beside its peers and the bare protocols. The binaries are `compare` and `load`.

pub mod chart;
mod contenders;
mod measure;
pub mod plan;
pub mod report;
mod workload;
