//! The driver interface, in terms of a lease and its keys.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{
    Capacity, Claim, DistributedLock, Expiry, Health, Lines, LocalBatchers, Order, Owner, Placed,
    REQUEST_TIMEOUT, Record, Terms, async_trait,
};
use distributelock_core::{ErrorKind, Key, Result};
use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::EtcdSettings;
use crate::layout::Layout;
use crate::lease::Lease;
use crate::ledger::Ledger;
use crate::members::Members;
use crate::remote::{Connection, PER_TXN, Remote};
use crate::tenure::Tenure;
use crate::writes::{Write, Writer, Written};

/// A lease's keys are listed in one message, of which the client takes 4 MiB at most.
const SESSION_BYTES: usize = 1_000_000;

/// Reading every lock is one request, however many there are.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Session {
    remote: Arc<Remote>,
    tenure: Arc<Tenure>,
    lines: Arc<Lines>,
    writers: LocalBatchers<(), Writer>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Session {
    pub(crate) async fn open(settings: &EtcdSettings, lease: Duration) -> Result<Self> {
        let remote = Arc::new(Remote::new(Members::new(settings)?));
        let tenure = Arc::new(Tenure::begin(&remote.connection().await?, lease).await?);
        Ok(Self {
            lines: Arc::new(Lines::new(remote.clone(), tenure.lease().granted)),
            remote,
            tenure,
            writers: LocalBatchers::default(),
            ledger: Arc::default(),
        })
    }

    fn layout(&self) -> &Layout {
        &self.remote.members.layout
    }

    async fn write(&self, write: Write) -> Result<Written> {
        let start = |_: &()| Writer {
            remote: self.remote.clone(),
            lines: self.lines.clone(),
            tenure: self.tenure.clone(),
            local: Mutex::default(),
        };
        self.writers.submit((), write, start).await
    }

    /// Moves a key to a lease of its own that nobody renews.
    async fn linger(&self, owner: Owner, path: &str, time: Duration) -> Result<()> {
        let (end, connection) = (Instant::now() + time, self.remote.connection().await?);
        let lease = Lease::grant(&connection, time).await?;
        connection
            .provided(Compare::version(path, CompareOp::Greater, 0), lease.adopt(path))
            .await?;
        // The server rounds the time up, so while this process lives it ends the lease itself.
        let (remote, ledger) = (Arc::downgrade(&self.remote), self.ledger.clone());
        self.remote.keeper.spawn(async move {
            sleep_until(end).await;
            if let Some(remote) = remote.upgrade() {
                let revoked = lease.revoke(&remote).await;
                ledger.lock().forget(owner, revoked.is_ok());
            }
        });
        Ok(())
    }

    /// The claims whose keys are not among those `attached`, by index and path. One that has been
    /// released since needs no answer.
    fn missing(&self, live: &[Claim], attached: &[Vec<u8>]) -> (Vec<usize>, Vec<String>) {
        let attached: HashSet<_> = attached.iter().map(Vec::as_slice).collect();
        let paths = live.iter().enumerate().filter_map(|(at, claim)| {
            let (id, _) = self.ledger.lock().find(claim)?;
            Some((at, self.layout().path(&claim.key, id)))
        });
        paths.filter(|(_, path)| !attached.contains(path.as_bytes())).unzip()
    }

    /// A put that timed out through one member can commit after its release through another.
    async fn sweep(&self, connection: &Connection, attached: &[Vec<u8>]) -> Result<()> {
        let strays = self.ledger.lock().strays(self.layout(), attached);
        let delete = |&path: &&[u8]| {
            // Otherwise it has been moved since, to stay for its `min_hold`.
            let unmoved = Compare::lease(path, CompareOp::Equal, self.tenure.lease().id);
            TxnOp::txn(Txn::new().when([unmoved]).and_then([TxnOp::delete(path, None)]))
        };
        let deletes = strays.chunks(PER_TXN).map(|paths| {
            connection.transact(connection.client.kv_client(), paths.iter().map(delete).collect())
        });
        try_join_all(deletes).await.map(drop)
    }
}

#[async_trait]
impl DistributedLock for Session {
    fn terms(&self) -> Terms {
        Terms {
            lingers: true,
            capacity: Some(Capacity {
                bytes: SESSION_BYTES,
                overhead: self.layout().root.len() + 36,
            }),
            ..Terms::new(self.tenure.lease().granted, Expiry::PerSession)
        }
    }

    async fn enqueue(&self, claim: &Claim) -> Result<Placed> {
        let id = self.ledger.lock().enter(claim);
        let path = self.layout().path(&claim.key, id);
        let written = self.write(Write::Enqueue { claim: claim.clone(), path }).await;
        let mut ledger = self.ledger.lock();
        match &written {
            Ok(Written::Holding(order) | Written::Behind(order)) => {
                ledger.stored(claim, id, *order)
            }
            Err(error) if error.kind() != ErrorKind::Denied => {}
            Ok(Written::Nothing) | Err(_) => ledger.forget(claim.owner, true),
        }
        Ok(match written? {
            Written::Holding(order) => Placed::Granted(order),
            Written::Behind(_) => Placed::Queued,
            Written::Nothing => Placed::Busy,
        })
    }

    async fn wait(&self, claim: &Claim) -> Result<Option<Order>> {
        let turn = self.ledger.lock().find(claim).map(|(id, order)| {
            (self.lines.admitted_from(&claim.key, id.to_string().into(), order), order)
        });
        let Some((admitted, order)) = turn else { return Ok(None) };
        admitted.await.map(|()| Some(order))
    }

    async fn release(&self, claim: &Claim, linger: Duration) -> Result<()> {
        let Some(id) = self.ledger.lock().withdraw(claim) else { return Ok(()) };
        let path = self.layout().path(&claim.key, id);
        if !linger.is_zero() {
            return Box::pin(self.linger(claim.owner, &path, linger)).await;
        }
        self.write(Write::Delete(path)).await?;
        self.ledger.lock().forget(claim.owner, true);
        Ok(())
    }

    async fn renew(&self, live: &[Claim]) -> Result<Vec<Health>> {
        let connection = self.remote.connection().await?;
        let attached = self.tenure.renew(&self.remote.members, &connection).await?;
        let (indexes, paths) = self.missing(live, &attached);
        let mut healths = vec![Health::Alive; live.len()];
        for (at, health) in indexes.into_iter().zip(self.tenure.gather(&connection, &paths).await?)
        {
            healths[at] = health;
        }
        // The lease has been renewed whether or not this works, and the next round tries again.
        let _ = timeout(self.tenure.lease().granted / 16, self.sweep(&connection, &attached)).await;
        Ok(healths)
    }

    async fn inspect(&self, key: Option<&Key>) -> Result<Vec<Record>> {
        let (prefix, limit) = match key {
            Some(key) => (self.layout().queue(key), REQUEST_TIMEOUT),
            None => (self.layout().root.clone(), LIST_TIMEOUT),
        };
        let listing = self.remote.connection().await?.read_prefix(&prefix, limit).await?;
        Ok(self.layout().records(listing.kvs()))
    }

    async fn evict(&self, record: &Record) -> Result<()> {
        // A successor can have the same key, though not the same revision.
        let path = record.id.as_slice();
        let same =
            Compare::create_revision(path, CompareOp::Equal, record.order.unwrap_or_default());
        self.remote.connection().await?.provided(same, TxnOp::delete(path, None)).await
    }

    async fn close(&self) {
        self.lines.close();
        self.writers.clear();
        let _ = self.tenure.lease().revoke(&self.remote).await;
    }
}
