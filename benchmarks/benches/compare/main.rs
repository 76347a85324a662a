//! Times this library beside its peers, and prints a Markdown table.

mod chart;
mod contenders;
mod measure;
mod plan;
mod report;
mod workload;

use std::path::PathBuf;

use clap::Parser;

use crate::plan::Plan;

/// Starts the servers, and times distributelock beside its peers and the bare protocols.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    /// Also draw workloads A to E to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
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
