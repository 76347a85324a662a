//! The `distributelock` command.

fn main() {}
