//! The driver interface, in terms of the script's commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{
    Claim, Commit, DistributedLock, Expiry, Health, LocalBatchers, Order, Placed, REQUEST_TIMEOUT,
    Record, Terms, async_trait, unavailable,
};
use distributelock_core::{ErrorKind, Key, Mode, Result};
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use redis::Value;
use redis::cluster_routing::Slot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::link::{Link, Open, Reply};
use crate::script::{Command, Standing, Verb};
use crate::servers::{Node, Servers};
use crate::wakes::Wakes;
use crate::{RedisSettings, inspect};

pub(crate) struct Session {
    servers: Arc<Servers>,
    links: LocalBatchers<(Node, Traffic), Link>,
    wakes: Arc<Wakes>,
    tasks: Mutex<JoinSet<()>>,
    grace_left: Duration,
}

/// Each kind has a connection of its own, because `WAIT` stalls all that is behind it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Traffic {
    General,
    /// Releases and reads, where other requests wait for replicas.
    Unreplicated,
    Renewal,
}

impl Session {
    pub(crate) async fn open(settings: &RedisSettings, lease: Duration) -> Result<Self> {
        let servers = Arc::new(Servers::discover(settings, lease).await?);
        let grants_from = vet_all(&servers).await?;
        let mut tasks = JoinSet::new();
        let tracked = servers.clone();
        tasks.spawn(async move { tracked.track_cluster().await });
        Ok(Self {
            servers,
            links: LocalBatchers::default(),
            wakes: Arc::default(),
            tasks: Mutex::new(tasks),
            grace_left: grants_from.saturating_duration_since(Instant::now()),
        })
    }

    fn command(&self, verb: Verb, key: &Key, record: Vec<u8>) -> Command {
        Command { verb, lock: self.servers.layout.lock(key), record, asking: false }
    }

    async fn ask(&self, verb: Verb, claim: &Claim, traffic: Traffic) -> Result<Standing> {
        match self.send(self.command(verb, &claim.key, claim.record()), traffic).await? {
            Value::Int(standing) => Ok(standing.into()),
            _ => Err(unavailable("the server's reply is not the script's")),
        }
    }

    async fn send(&self, command: Command, traffic: Traffic) -> Result<Value> {
        let reply = match self.servers.slots() {
            Some(_) => Box::pin(self.send_to_cluster(command, traffic)).await?,
            None => self.submit(None, command, traffic).await?,
        };
        match reply {
            Reply::Done(value) => Ok(value),
            _ => Err(unavailable("the lock's slot is being moved")),
        }
    }

    async fn send_to_cluster(&self, mut command: Command, traffic: Traffic) -> Result<Reply> {
        let mut node = self.servers.node_of(&command.lock);
        for _ in 0..5 {
            match self.submit(node.clone(), command.clone(), traffic).await? {
                Reply::Moved(to) => {
                    let to = node.insert(Arc::new(to));
                    if let Some(slots) = self.servers.slots() {
                        slots.moved(Slot::for_key(&command.lock), to.clone());
                    }
                    command.asking = false;
                }
                Reply::Ask(to) => (node, command.asking) = (Some(Arc::new(to)), true),
                Reply::Split if command.verb == Verb::Renew => command.verb = Verb::Extend,
                // `Extend` sees only an exclusive holder, so finding none proves nothing.
                Reply::Done(Value::Int(0)) if command.verb == Verb::Extend => break,
                reply => return Ok(reply),
            }
        }
        Ok(Reply::Split)
    }

    fn submit(
        &self,
        node: Node,
        command: Command,
        traffic: Traffic,
    ) -> impl Future<Output = Result<Reply>> {
        let spared = self.servers.vetting.replicas() > 0 && !command.verb.needs_replicas();
        let traffic = if spared { Traffic::Unreplicated } else { traffic };
        self.links.submit((node, traffic), command, |(node, traffic)| {
            // A silent connection must be replaced in time to renew over the next.
            let patience = match traffic {
                Traffic::Renewal => REQUEST_TIMEOUT.min(self.servers.lease / 5),
                _ => REQUEST_TIMEOUT,
            };
            Link::new(self.servers.clone(), node.clone(), patience)
        })
    }

    /// Renews the claims of one node, given with their indexes, until a whole batch fails or the
    /// `time` is up.
    async fn renew_node(
        &self,
        claims: &[(usize, &Claim)],
        time: Duration,
    ) -> Vec<(usize, Result<Standing>)> {
        let (began, mut outcomes) = (Instant::now(), Vec::with_capacity(claims.len()));
        for batch in claims.chunks(Link::LIMIT) {
            let renewals =
                batch.iter().map(|(_, claim)| self.ask(Verb::Renew, claim, Traffic::Renewal));
            let standings = timeout(time.saturating_sub(began.elapsed()), join_all(renewals)).await;
            let Ok(standings) = standings else { break };
            let failed = standings.iter().all(Result::is_err);
            outcomes.extend(batch.iter().map(|(index, _)| *index).zip(standings));
            if failed {
                break;
            }
        }
        outcomes
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.wakes.stop_listening();
    }
}

/// Checks every primary that answers, and gives the time from which all of them grant locks.
async fn vet_all(servers: &Servers) -> Result<Instant> {
    let nodes = servers.nodes();
    let mut ready = Err(unavailable("the cluster has no slots assigned"));
    for outcome in
        join_all(nodes.iter().map(|node| Open::new(servers, node, REQUEST_TIMEOUT))).await
    {
        ready = match (outcome, ready) {
            (Ok(open), ready) => Ok(ready.map_or(open.grants_from, |at| open.grants_from.max(at))),
            (Err(error), _) if error.kind() != ErrorKind::Unavailable => return Err(error),
            (Err(error), ready) => ready.or(Err(error)),
        };
    }
    ready
}

#[async_trait]
impl DistributedLock for Session {
    fn terms(&self) -> Terms {
        let reason = "Redis has just started, and locks from before that may still be held \
                      (set `redis.restart-grace` to `0s` to skip this in development)";
        Terms {
            lingers: true,
            delay: (!self.grace_left.is_zero()).then(|| (self.grace_left, reason.to_owned())),
            ..Terms::new(self.servers.lease, Expiry::PerClaim)
        }
    }

    async fn enqueue(&self, claim: &Claim) -> Result<Placed> {
        let mailbox = claim.waits.then(|| self.wakes.mailbox(claim.owner.serial));
        let verb = Verb::Enqueue { waits: claim.waits, alone: claim.note.mode == Mode::Exclusive };
        Ok(match (self.ask(verb, claim, Traffic::General).await?, mailbox) {
            (Standing::Holding(order), _) => Placed::Granted(order),
            (standing, Some(mailbox)) => {
                mailbox.update(standing);
                Placed::Queued
            }
            (_, None) => Placed::Busy,
        })
    }

    async fn wait(&self, claim: &Claim) -> Result<Option<Order>> {
        let mailbox = self.wakes.mailbox(claim.owner.serial);
        loop {
            if let Standing::Waiting { ahead } = mailbox.standing() {
                let poll = self.wakes.listener(&self.servers, claim.owner.client).poll_after(ahead);
                let _ = timeout(poll, mailbox.news.notified()).await;
            }
            // A hand-over is published whether or not the replicas have it.
            if let Standing::Holding(order) = mailbox.standing()
                && self.servers.vetting.replicas() == 0
            {
                return Ok(Some(order));
            }
            match Box::pin(self.ask(Verb::Renew, claim, Traffic::General)).await {
                Ok(Standing::Holding(order)) => return Ok(Some(order)),
                Ok(Standing::Gone) => return Ok(None),
                Ok(waiting) => drop(mailbox.update(waiting)),
                // The claim keeps its place through a short outage.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    sleep(Duration::from_millis(50)).await;
                    mailbox.news.notify_one();
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn release(&self, claim: &Claim, linger: Duration) -> Result<()> {
        self.wakes.remove(claim.owner.serial);
        let verb = if linger.is_zero() { Verb::Release } else { Verb::Linger(linger) };
        self.ask(verb, claim, Traffic::General).await.map(drop)
    }

    async fn renew(&self, live: &[Claim]) -> Result<Vec<Health>> {
        // Node by node, so that one that is down does not hold up the others.
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (index, claim) in live.iter().enumerate() {
            let node = self.servers.node_of(&self.servers.layout.lock(&claim.key));
            by_node.entry(node).or_default().push((index, claim));
        }
        // Two rounds that wait for a silent node must fit in the time for which a lock is trusted.
        let time = self.servers.lease / if self.servers.slots().is_some() { 4 } else { 1 };
        let outcomes = join_all(by_node.values().map(|claims| self.renew_node(claims, time))).await;
        let (mut healths, mut failure) = (vec![Health::Unknown; live.len()], None);
        for (index, outcome) in outcomes.into_iter().flatten() {
            match outcome {
                Ok(Standing::Gone) => healths[index] = Health::Gone,
                Ok(standing) => {
                    self.wakes.deliver(live[index].owner.serial, standing);
                    healths[index] = Health::Alive;
                }
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            Some(error) if healths.iter().all(|health| *health == Health::Unknown) => Err(error),
            _ => Ok(healths),
        }
    }

    async fn inspect(&self, key: Option<&Key>) -> Result<Vec<Record>> {
        let keys = match key {
            Some(key) => [key.clone()].into(),
            None => inspect::names(&self.servers).await?,
        };
        let queues = keys.iter().map(|key| async move {
            let command = self.command(Verb::Inspect, key, Vec::new());
            inspect::records(key, self.send(command, Traffic::General).await?)
        });
        Ok(try_join_all(queues).await?.concat())
    }

    async fn evict(&self, record: &Record) -> Result<()> {
        let command = self.command(Verb::Evict, &record.key, record.id.clone());
        self.send(command, Traffic::General).await.map(drop)
    }

    async fn close(&self) {
        self.tasks.lock().abort_all();
        self.wakes.stop_listening();
        self.links.clear();
    }
}
