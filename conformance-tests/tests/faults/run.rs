//! The fault run: workers contend, faults strike one after another, and the checker has the last
//! word. `FAULTS` sets how many (by default one deck) and `SEED` their schedule.

use crate::{
    checker::{self, RECOVERY_LIMIT},
    history::{Grant, History, Moment, What, now},
    process::{Log, Process},
    schedule::{Blow, Deck, Victim},
    support::{
        Outcome, block_on,
        flawed::Flaw,
        site::{Relayed, Site},
        target::Target,
    },
    worker::{Job, LEAD, NAMES, Role},
};
use distributelock::Options;
use distributelock_conformance::{Backend, Failure, Fault, Link};
use fastrand::Rng;
use std::{collections::BTreeMap, env, thread::sleep, time::Duration};
use tempfile::TempDir;
use testbed::{Node, Topology, wait_until};

pub(crate) const LEASE: Duration = Duration::from_secs(1);
const WORKERS: usize = 4;
const SPACE: &str = "faults";

pub(crate) fn finds_nothing(target: Target, deck: Deck) -> Outcome {
    let seed = env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut random = Rng::with_seed(seed);
    let mut blows = deck(target, WORKERS, &mut random);
    let count = env::var("FAULTS").map_or(Ok(blows.len()), |count| count.parse())?;
    while blows.len() < count {
        blows.extend(deck(target, WORKERS, &mut random));
    }
    blows.truncate(count);

    let start = now();
    let history = record(target, None, &blows, random)?;
    println!("{}, seed {seed}, {:.0?}: {}", target.label, now() - start, summary(&blows, &history));
    let violations = checker::check(&history);
    // One bug tends to break a rule over and over, so only the first of each rule is shown.
    let firsts: BTreeMap<_, _> = violations.iter().rev().map(|found| (found.rule, found)).collect();
    let shown: Vec<_> = firsts.values().map(|found| found.describe(&history)).collect();
    match violations.len() {
        0 => Ok(()),
        count => Err(Failure::new(format!("{count} violations:\n{}", shown.join("\n")))),
    }
}

/// Deals `blows` to workers on `target`, and stops early if they do not recover from one.
pub(crate) fn record(
    target: Target,
    flaw: Option<Flaw>,
    blows: &[Blow],
    random: Rng,
) -> Outcome<History> {
    let site = Site::start(target);
    let mut run = Run::start(&site, flaw, random)?;
    let (mut faults, mut outages) = (Vec::new(), Vec::new());
    let mut recovered = run.everyone_is_granted(now());
    for (number, blow) in blows.iter().enumerate() {
        if !recovered {
            break;
        }
        let (began, victim, over) = (now(), run.strike(*blow)?, now());
        outages.extend(victim.is_none().then_some(began..over));
        faults.push((format!("fault {number}, {blow:?} on worker {victim:?}"), over));
        recovered = match victim {
            Some(victim) => run.is_granted(over, |grant| grant.worker == victim),
            None => run.everyone_is_granted(over),
        };
    }
    let Some((_, last)) = faults.last() else {
        return Err(Failure::new("the workers got no locks even without a fault"));
    };
    // The checker wants to see every worker and every name granted after the last fault too.
    if recovered && run.everyone_is_granted(*last) {
        for name in NAMES {
            run.is_granted(*last, |grant| grant.name == name);
        }
    }
    let leftovers = run.finish()?;
    let events = run.log.lock().clone();
    Ok(History { workers: WORKERS, events, faults, outages, leftovers })
}

fn summary(blows: &[Blow], history: &History) -> String {
    let mut kinds = BTreeMap::<_, usize>::new();
    for blow in &blows[..history.faults.len()] {
        *kinds.entry(blow.kind()).or_default() += 1;
    }
    format!(
        "{} faults {kinds:?}; {} grants, {} lost; {} writes accepted, {} rejected; \
         slowest recovery {:.1?}",
        history.faults.len(),
        checker::stays(history).len(),
        history.count(What::Lost),
        history.count(What::WriteAccepted),
        history.count(What::WriteRejected),
        checker::recoveries(history)
            .into_iter()
            .flatten()
            .map(|(_, took)| took)
            .max()
            .unwrap_or_default(),
    )
}

struct Run<'a> {
    site: &'a Site,
    workers: Vec<Worker>,
    log: Log,
    random: Rng,
    _store: TempDir,
}

struct Worker {
    job: Job,
    process: Process,
    link: Option<Relayed>,
}

impl<'a> Run<'a> {
    fn start(site: &'a Site, flaw: Option<Flaw>, mut random: Rng) -> Outcome<Self> {
        let (store, log) = (tempfile::tempdir()?, Log::default());
        let direct = site.pairs_for_restarts(SPACE);
        let workers = (0..WORKERS).map(|worker| {
            let link = site.servers().ok().map(|servers| Relayed::new(servers, direct.clone()));
            let pairs = link.as_ref().map_or(&direct, |link| &link.pairs).clone();
            let role = Role::Contend { seed: random.u64(..), queue: site.abilities().queue };
            let job = Job { worker, role, pairs, lease: LEASE, store: store.path().into(), flaw };
            Worker { process: Process::start(&job, &log), job, link }
        });
        Ok(Self { site, workers: workers.collect(), log, random, _store: store })
    }

    /// Deals one blow and mends it. Returns the worker that it hit, if it was only one.
    fn strike(&mut self, blow: Blow) -> Outcome<Option<usize>> {
        // Recovery ends on a grant, which must not be the only moment at which faults strike.
        sleep(Duration::from_millis(self.random.u64(..60)));
        let (Blow::Kill(victim)
        | Blow::Freeze(victim, _)
        | Blow::Link(victim, ..)
        | Blow::Compact(victim)) = blow
        else {
            self.strike_servers(blow)?;
            return Ok(None);
        };
        let victim = self.index_of(victim);
        let Worker { job, process, link } = &mut self.workers[victim];
        process.assert_alive();
        match (blow, link) {
            (Blow::Freeze(_, length), _) => {
                process.freeze();
                sleep(length);
                process.thaw();
            }
            (Blow::Link(_, fault, length), Some(link)) => {
                link.inject(fault);
                sleep(length);
                link.inject(Fault::Heal);
            }
            (Blow::Compact(_), Some(link)) => {
                link.inject(Fault::Cut);
                link.inject(Fault::Reset);
                self.site.servers()?.compact();
                link.inject(Fault::Heal);
            }
            _ => {
                job.role =
                    Role::Contend { seed: self.random.u64(..), queue: self.site.abilities().queue };
                *process = Process::start(job, &self.log);
            }
        }
        Ok(Some(victim))
    }

    fn strike_servers(&self, blow: Blow) -> Outcome {
        let servers = self.site.servers()?;
        let node = |index: usize| &servers.nodes()[index % servers.nodes().len()];
        let stall = |node: &Node, length| {
            node.freeze();
            sleep(length);
            node.thaw();
        };
        match blow {
            Blow::RestartServer(index) => node(index).restart(),
            Blow::FreezeServer(index, length) => stall(node(index), length),
            Blow::FreezeLeader(length) => stall(servers.leader(), length),
            Blow::FailOver => servers.fail_over(),
            Blow::MoveSlot(index) => {
                servers.move_slot(&format!("{SPACE}:{}", NAMES[index % NAMES.len()]))
            }
            _ => servers.leader().restart(),
        }
        servers.wait_until_serving();
        match servers.topology() {
            Topology::RedisSentinel => servers.wait_for_replicas(),
            Topology::RedisCluster => wait_until("the cluster to be whole", || {
                let mut reports =
                    servers.nodes().iter().map(|node| servers.tool_on(node, &["cluster", "info"]));
                reports.all(|report| report.contains("cluster_state:ok"))
            }),
            _ => {}
        }
        Ok(())
    }

    fn index_of(&self, victim: Victim) -> usize {
        match victim {
            Victim::Worker(index) => index,
            Victim::Holder => {
                let log = self.log.lock();
                let latest = log.iter().rfind(|e| e.what == What::Held && e.grant.name == LEAD);
                latest.map_or(0, |event| event.grant.worker)
            }
        }
    }

    /// Waits for a grant that began after `since`, for as long as the checker allows.
    fn is_granted(&self, since: Moment, wanted: impl Fn(&Grant) -> bool) -> bool {
        while now() < since + RECOVERY_LIMIT {
            let log = self.log.lock();
            let mut recent = log.iter().rev().take_while(|event| event.at + LEASE * 3 > since);
            if recent.any(|e| e.what == What::Held && e.grant.since > since && wanted(&e.grant)) {
                return true;
            }
            drop(log);
            sleep(Duration::from_millis(20));
        }
        false
    }

    fn everyone_is_granted(&self, since: Moment) -> bool {
        (0..WORKERS).all(|worker| self.is_granted(since, |grant| grant.worker == worker))
    }

    /// Describes what stays on the server when no worker wants a lock any more.
    fn finish(&mut self) -> Outcome<Option<String>> {
        self.workers.iter_mut().for_each(|worker| worker.process.finish());
        let deadline = now() + RECOVERY_LIMIT;
        block_on(async {
            loop {
                tokio::time::sleep(LEASE).await;
                match self.site.stored(SPACE).await? {
                    0 => return Ok(None),
                    _ if now() < deadline => {}
                    count => {
                        let observer = self.site.locker(SPACE, Options::default()).await?;
                        return Ok(Some(format!("{count} records: {:?}", observer.list().await?)));
                    }
                }
            }
        })
    }
}
