//! Curator's `InterProcessMutex`, in one JVM that stays warm for the whole benchmark.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Contender;
use crate::measure::unique_prefix;
use crate::workload::{QUEUEING_TIME, Sample, Workload};

const PROGRAM: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/contenders/Curator.java");

/// The JVM ends when its input is closed.
pub(crate) struct Curator(RefCell<(ChildStdin, BufReader<ChildStdout>)>);

impl Curator {
    pub(crate) fn start(server: SocketAddr) -> Result<Self> {
        let mut java = testbed::java();
        java.arg(PROGRAM).arg(server.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let jvm = java.spawn().context("cannot start java")?;
        let (input, output) = jvm.stdin.zip(jvm.stdout).context("no pipes to java")?;
        Ok(Self(RefCell::new((input, BufReader::new(output)))))
    }
}

impl Contender for Curator {
    fn run(&self, workload: Workload, time: Duration) -> Result<Sample> {
        let Workload { clients, tasks_each, names, hold, drain, .. } = workload;
        let (input, output) = &mut *self.0.borrow_mut();
        let time = if drain { QUEUEING_TIME } else { time };
        let (prefix, hold, millis) = (unique_prefix(), hold.as_millis(), time.as_millis());
        writeln!(
            input,
            "/curator/{prefix} {clients} {tasks_each} {names:?} {hold} {drain} {millis}"
        )?;
        let mut numbers = || -> Result<Vec<u64>> {
            let line = output.lines().next().context("java has ended")??;
            Ok(line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
        };
        let summary = numbers()?;
        ensure!(summary[1] <= 1, "{} holders at once", summary[1]);
        let waits =
            (0..clients).map(|_| Ok(numbers()?.into_iter().map(Duration::from_nanos).collect()));
        Ok(workload.sample(waits.collect::<Result<_>>()?, time, Duration::from_nanos(summary[0])))
    }
}
