//! One connection to one primary, which runs batches of commands.

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::{Commit, unavailable, within};
use redis::aio::MultiplexedConnection;
use redis::{Client, RedisError, Value};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::endpoint::{Address, connect};
use crate::error::translate;
use crate::script::{self, Command, Verb};
use crate::servers::{Node, Servers};

/// How often a connection that lasts looks again for replicas and eviction.
const VET_EVERY: Duration = Duration::from_secs(5);

pub(crate) enum Reply {
    Done(Value),
    /// The slot now lives elsewhere.
    Moved(Address),
    /// The slot is on its way elsewhere, and these keys are not here.
    Ask(Address),
    /// The slot is on its way elsewhere, and only some of these keys are here.
    Split,
}

pub(crate) struct Link {
    servers: Arc<Servers>,
    node: Node,
    timeout: Duration,
    /// Dropped after any failure, since the server may have been replaced or demoted.
    open: Mutex<Option<Open>>,
}

#[derive(Clone)]
pub(crate) struct Open {
    server: Arc<Client>,
    pub(crate) connection: MultiplexedConnection,
    /// The end of the restart grace.
    pub(crate) grants_from: Instant,
    vetted: Instant,
}

impl Open {
    pub(crate) async fn new(servers: &Servers, node: &Node, timeout: Duration) -> Result<Self> {
        let server = within(timeout, servers.locate(node)).await?;
        let mut connection = connect(&server, timeout).await?;
        let mut loader = connection.clone();
        let load = async {
            let mut command = redis::cmd("SCRIPT");
            command
                .arg("LOAD")
                .arg(&*script::SOURCE)
                .exec_async(&mut loader)
                .await
                .map_err(translate)
        };
        let prepare = async { tokio::join!(servers.vetting.check(&server, &mut connection), load) };
        let (grants_from, loaded) = within(timeout, async { Ok(prepare.await) }).await?;
        let grants_from = grants_from?;
        loaded?;
        Ok(Self { server: server.into(), connection, grants_from, vetted: Instant::now() })
    }
}

impl Link {
    pub(crate) fn new(servers: Arc<Servers>, node: Node, timeout: Duration) -> Self {
        Self { servers, node, timeout, open: Mutex::default() }
    }

    async fn exchange(&self, batch: &[Command]) -> Result<Vec<Result<Reply>>> {
        let mut open = {
            let mut slot = self.open.lock().await;
            let open = match slot.take() {
                Some(open)
                    if open.vetted.elapsed() < VET_EVERY
                        && self.servers.calm_since(open.vetted) =>
                {
                    open
                }
                doubtful => Box::pin(self.reopen(doubtful)).await?,
            };
            slot.insert(open).clone()
        };
        let replies = if Instant::now() >= open.grants_from {
            within(self.timeout, self.run(&mut open.connection, batch, true)).await
        } else {
            within(self.timeout, Box::pin(self.run_in_grace(&mut open.connection, batch))).await
        };
        if replies.is_err() {
            self.open.lock().await.take_if(|current| current.vetted == open.vetted);
        }
        replies
    }

    /// Keeps a connection that still passes its checks promptly, so that one which has gone silent
    /// costs a moment and not a request.
    async fn reopen(&self, doubtful: Option<Open>) -> Result<Open> {
        if let Some(mut open) = doubtful {
            let check = self.servers.vetting.check(&open.server, &mut open.connection);
            if within(self.timeout / 4, check).await.is_ok() {
                return Ok(Open { vetted: Instant::now(), ..open });
            }
        }
        Open::new(&self.servers, &self.node, self.timeout).await
    }

    /// Holders from before the restart may still be at work, so no claim is accepted.
    async fn run_in_grace(
        &self,
        connection: &mut MultiplexedConnection,
        batch: &[Command],
    ) -> Result<Vec<Result<Reply>>> {
        let allowed: Vec<_> =
            batch.iter().filter(|command| !command.verb.enqueues()).cloned().collect();
        let mut replies = match allowed.as_slice() {
            [] => Vec::new().into_iter(),
            allowed => self.run(connection, allowed, false).await?.into_iter(),
        };
        let refusal = "the server has restarted, and grants nothing until earlier leases have run \
                       out (`redis.restart-grace`)";
        let replies = batch.iter().map(|command| {
            let reply = if command.verb.enqueues() { None } else { replies.next() };
            reply.unwrap_or_else(|| Err(unavailable(refusal)))
        });
        Ok(replies.collect())
    }

    async fn run(
        &self,
        connection: &mut MultiplexedConnection,
        batch: &[Command],
        may_grant: bool,
    ) -> Result<Vec<Result<Reply>>> {
        let per_call = if self.servers.slots().is_some() { 1 } else { batch.len() };
        let mut pipeline = redis::pipe();
        for commands in batch.chunks(per_call) {
            if commands[0].asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(script::invocation(&self.servers, commands, may_grant));
        }
        let confirm = batch.iter().any(|command| command.verb.needs_replicas());
        let replicas = if confirm { self.servers.vetting.replicas() } else { 0 };
        if replicas > 0 {
            pipeline.cmd("WAIT").arg(replicas).arg(script::millis(self.timeout / 2));
        }
        let values = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await;
        let mut values = values.map_err(translate)?;
        if replicas > 0 {
            check_replicas(values.pop(), replicas)?;
        }
        let mut replies = Vec::with_capacity(batch.len());
        let mut values = values.into_iter();
        for commands in batch.chunks(per_call) {
            match values.nth(commands[0].asking.into()) {
                Some(Value::Array(each)) => {
                    replies.extend(each.into_iter().map(Reply::Done).map(Ok))
                }
                Some(Value::ServerError(error)) => {
                    replies.push(Ok(self.redirection(error.into())?))
                }
                _ => return Err(unavailable("the server's reply is not the script's")),
            }
        }
        Ok(replies)
    }

    fn redirection(&self, error: RedisError) -> Result<Reply> {
        let target = error.redirect_node().zip(self.node.as_ref()).and_then(|((to, _), asked)| {
            let (host, port) = to.rsplit_once(':')?;
            let host = if host.is_empty() { &asked.0 } else { host };
            Some((host.to_owned(), port.parse().ok()?))
        });
        match (error.code(), target) {
            (Some("MOVED"), Some(to)) => Ok(Reply::Moved(to)),
            (Some("ASK"), Some(to)) => Ok(Reply::Ask(to)),
            (Some("TRYAGAIN"), _) => Ok(Reply::Split),
            _ => Err(translate(error)),
        }
    }
}

fn check_replicas(reply: Option<Value>, needed: u32) -> Result<()> {
    match reply {
        Some(Value::Int(reached)) if reached >= needed.into() => Ok(()),
        Some(Value::ServerError(error)) => Err(translate(error.into())),
        _ => Err(unavailable(format!(
            "fewer than {needed} replicas have the lock, so a failover could lose it \
             (`redis.min-replicas`)"
        ))),
    }
}

impl Commit for Link {
    type Request = Command;
    type Reply = Reply;

    /// A script blocks the server: this many take a few milliseconds.
    const LIMIT: usize = 512;
    const IN_FLIGHT: usize = 2;

    /// Valkey 9 can leave a batch that is sent behind a `WAIT` unanswered.
    fn stalls(&self) -> bool {
        self.servers.vetting.replicas() > 0
    }

    fn undo(&self, command: &Command) -> Option<Command> {
        command.verb.enqueues().then(|| Command { verb: Verb::Release, ..command.clone() })
    }

    async fn commit(&self, batch: &[Command]) -> Result<Vec<Result<Reply>>> {
        self.exchange(batch).await.inspect_err(|_| self.servers.doubt())
    }
}
