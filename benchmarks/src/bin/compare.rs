//! Times this library beside its peers, and prints a Markdown table.

use std::path::PathBuf;

use benchmarks::plan::Plan;
use benchmarks::{chart, report};
use clap::Parser;

/// Starts the servers, and times distributelock beside its peers and the bare protocols.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    /// Also draw workloads A to E to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let mut outcomes = Vec::new();
    println!("{}", report::HEAD);
    arguments.plan.run(&mut |outcome| {
        print!("{outcome}");
        outcomes.push(outcome);
    })?;
    if let Some(path) = arguments.chart {
        std::fs::write(path, chart::svg(&outcomes))?;
    }
    Ok(())
}
