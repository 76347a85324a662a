//! Everything that can run a workload.

pub(crate) mod command;
pub(crate) mod curator;
pub(crate) mod floors;
pub(crate) mod ours;
pub(crate) mod peers;
pub(crate) mod queue_floors;

use std::time::Duration;

use anyhow::Result;

use crate::measure::{Library, measure};
use crate::workload::{Sample, Workload};

pub(crate) trait Contender {
    fn run(&self, workload: Workload, time: Duration) -> Result<Sample>;
}

impl<L: Library> Contender for L {
    fn run(&self, workload: Workload, time: Duration) -> Result<Sample> {
        measure(self, workload, time)
    }
}
