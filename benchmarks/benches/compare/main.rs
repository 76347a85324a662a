//! Times this library beside its peers, and prints a Markdown table.

mod chart;
mod contenders;
mod measure;
mod page;
mod plan;
mod report;
mod workload;

use clap::Parser;

use crate::plan::Plan;

/// Starts the servers, and times distributelock beside its peers and the bare protocols.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    plan: Plan,
    /// Also put the figures into docs/performance.md and its chart
    #[arg(long, conflicts_with_all = ["backends", "workloads", "contenders"])]
    write_docs: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let mut outcomes = Vec::new();
    print!("{}", report::HEAD);
    arguments.plan.run(&mut |outcome| {
        print!("{}", outcome.lines());
        outcomes.push(outcome);
    })?;
    if arguments.write_docs {
        page::write(&outcomes)?;
    }
    Ok(())
}
