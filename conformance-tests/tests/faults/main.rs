//! Tests that need real processes and servers that may be killed: the fault run (`docs/faults.md`)
//! and the measurements behind `docs/semantics.md`.

mod checker;
mod history;
mod process;
mod run;
mod schedule;
mod semantics;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod teeth;
mod worker;

use distributelock_conformance::Suite;
use std::{env, process::ExitCode};
use support::target::Target;

const TARGETS: [Target; 6] = [
    Target::FILE,
    Target::SENTINEL,
    Target::CLUSTER,
    Target::PLAIN,
    Target::ENSEMBLE,
    Target::ETCD_CLUSTER,
];

fn main() -> ExitCode {
    if let Ok(job) = env::var(worker::JOB_VARIABLE) {
        worker::main(&job);
    }
    if env::args().any(|argument| argument == "--write-semantics") {
        return semantics::write_page();
    }
    // Each test starts servers of its own.
    let mut suite = Suite::default().side_by_side(6);
    for target in TARGETS {
        let name = format!("{}::fault_run", target.label);
        suite =
            suite.test(&name, target.needs(), move || run::finds_nothing(target, schedule::mixed));
    }
    let suite =
        suite.test("zookeeper_ensemble::stalling_servers", Target::ENSEMBLE.needs(), || {
            run::finds_nothing(Target::ENSEMBLE, schedule::stalls)
        });
    let suite = suite.test("etcd_cluster::stale_leaders", Target::ETCD_CLUSTER.needs(), || {
        run::finds_nothing(Target::ETCD_CLUSTER, schedule::stale_leaders)
    });
    semantics::add_tests(teeth::add_tests(suite)).run()
}
