//! A workload's outcome, as rows of a Markdown table.

use std::fmt;

use crate::workload::Sample;

/// The head of the table that outcomes are displayed as rows of.
pub(crate) const HEAD: &str = "\
| Backend | Workload | Contender | Per second | Against best peer | Wait p50 | Wait p99 | Clients' shares, % |
| --- | --- | --- | ---: | ---: | ---: | ---: | --- |";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ours,
    Peer,
    Floor,
}

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) sample: Sample,
}

/// Each contender's median run of one workload on one backend.
pub(crate) struct Outcome {
    pub(crate) backend: String,
    pub(crate) title: &'static str,
    pub(crate) rows: Vec<Row>,
}

impl Outcome {
    pub(crate) fn against_best_peer(&self, row: &Row) -> Option<f64> {
        let peers = self.rows.iter().filter(|row| row.role == Role::Peer);
        peers.map(|peer| peer.sample.rate).reduce(f64::max).map(|best| row.sample.rate / best)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row @ Row { name, sample: Sample { rate, waits, counts }, .. } in &self.rows {
            let ratio =
                self.against_best_peer(row).map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
            let [p50, p99] =
                waits.map(|waits| waits.map(|wait| format!("{wait:.1?}"))).unwrap_or_default();
            let total: usize = counts.iter().sum();
            let shares = counts
                .iter()
                .filter(|_| counts.len() > 1)
                .map(|count| (100 * count / total).to_string());
            let shares = shares.collect::<Vec<_>>().join(" ");
            let Self { backend, title, .. } = self;
            writeln!(
                f,
                "| {backend} | {title} | {name} | {rate:.0} | {ratio} | {p50} | {p99} | {shares} |"
            )?;
        }
        Ok(())
    }
}
