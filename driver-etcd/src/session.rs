//! The driver interface, in terms of a lease and its keys.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{
    Capacity, Claim, DistributedLock, Expiry, Health, Lines, LocalBatchers, Order, Placed,
    REQUEST_TIMEOUT, Record, Terms, async_trait,
};
use distributelock_core::{Key, Result};
use etcd_client::{Compare, CompareOp, Txn, TxnOp};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::EtcdSettings;
use crate::layout::{Layout, serial_of};
use crate::lease::Lease;
use crate::members::Members;
use crate::remote::{Connection, Remote};
use crate::writes::{Write, Writer, Written};

/// A lease's keys are listed in one message, of which the client takes 4 MiB at most.
const SESSION_BYTES: usize = 1_000_000;

/// Reading every lock is one request, however many there are.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Session {
    remote: Arc<Remote>,
    lease: Lease,
    lines: Arc<Lines>,
    writers: LocalBatchers<(), Writer>,
    /// The claims that may have a key, by serial number, each with its order once that is known.
    claims: Mutex<BTreeMap<u64, Option<Order>>>,
}

impl Session {
    pub(crate) async fn open(settings: &EtcdSettings, lease: Duration) -> Result<Self> {
        let remote = Arc::new(Remote::new(Members::new(settings)?));
        let lease = Lease::grant(&remote.connection().await?, lease).await?;
        Ok(Self {
            lines: Arc::new(Lines::new(remote.clone(), lease.granted)),
            remote,
            lease,
            writers: LocalBatchers::default(),
            claims: Mutex::default(),
        })
    }

    fn layout(&self) -> &Layout {
        &self.remote.members.layout
    }

    async fn write(&self, write: Write) -> Result<Written> {
        let start = |_: &()| Writer {
            remote: self.remote.clone(),
            lines: self.lines.clone(),
            lease: self.lease.id,
            local: Mutex::default(),
        };
        self.writers.submit((), write, start).await
    }

    /// A put that timed out through one member can commit after its release through another.
    async fn sweep(&self, connection: &Connection, attached: &[Vec<u8>]) -> Result<()> {
        let strays: Vec<_> = {
            let claims = self.claims.lock();
            let is_stray = |path: &&Vec<u8>| {
                serial_of(path).is_some_and(|serial| !claims.contains_key(&serial))
            };
            attached.iter().filter(is_stray).take(16).collect()
        };
        let deletes = strays.iter().map(|path| {
            self.lease.if_attached(connection, path, TxnOp::delete(path.as_slice(), None))
        });
        try_join_all(deletes).await.map(drop)
    }

    /// The leader lists a lease's keys from what it has applied, so a missing one may only be new.
    async fn confirm(&self, connection: &Connection, claim: &Claim) -> Result<Health> {
        let path = self.layout().path(claim);
        let exists =
            self.lease.if_attached(connection, path.as_bytes(), TxnOp::get(path.as_str(), None));
        Ok(if exists.await? { Health::Alive } else { Health::Gone })
    }
}

#[async_trait]
impl DistributedLock for Session {
    fn terms(&self) -> Terms {
        Terms {
            lingers: true,
            capacity: Some(Capacity {
                bytes: SESSION_BYTES,
                overhead: self.layout().root.len() + 32,
            }),
            ..Terms::new(self.lease.granted, Expiry::PerSession)
        }
    }

    async fn enqueue(&self, claim: &Claim) -> Result<Placed> {
        let serial = claim.owner.serial;
        self.claims.lock().insert(serial, None);
        Ok(match self.write(Write::Enqueue(claim.clone())).await? {
            Written::Holding(order) => Placed::Granted(order),
            Written::Behind(order) => {
                self.claims.lock().insert(serial, Some(order));
                Placed::Queued
            }
            Written::Nothing => {
                self.claims.lock().remove(&serial);
                Placed::Busy
            }
        })
    }

    async fn wait(&self, claim: &Claim) -> Result<Option<Order>> {
        self.lines.admitted(&claim.key, claim.owner.to_string().into()).await?;
        Ok(self.claims.lock().get(&claim.owner.serial).copied().flatten())
    }

    async fn release(&self, claim: &Claim, linger: Duration) -> Result<()> {
        let path = self.layout().path(claim);
        if linger.is_zero() {
            self.write(Write::Delete(path)).await?;
        } else {
            Box::pin(self.lease.linger(&self.remote, &path, linger)).await?;
        }
        self.claims.lock().remove(&claim.owner.serial);
        Ok(())
    }

    async fn renew(&self, live: &[Claim]) -> Result<Vec<Health>> {
        let connection = self.remote.connection().await?;
        let attached = self.lease.renew(&connection).await?;
        let serials: HashSet<_> = attached.iter().filter_map(|path| serial_of(path)).collect();
        // A claim that has been released since needs no answer.
        let missing: Vec<_> = {
            let claims = self.claims.lock();
            let is_missing = |serial| !serials.contains(&serial) && claims.contains_key(&serial);
            (0..live.len()).filter(|&at| is_missing(live[at].owner.serial)).collect()
        };
        let mut healths = vec![Health::Alive; live.len()];
        for missing in missing.chunks(256) {
            let found =
                try_join_all(missing.iter().map(|&at| self.confirm(&connection, &live[at])))
                    .await?;
            missing.iter().zip(found).for_each(|(&at, health)| healths[at] = health);
        }
        // The lease has been renewed whether or not this works, and the next round tries again.
        let _ = timeout(self.lease.granted / 16, self.sweep(&connection, &attached)).await;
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
        // Another library's successor can have the same key, though not the same revision.
        let path = record.id.as_slice();
        let same =
            Compare::create_revision(path, CompareOp::Equal, record.order.unwrap_or_default());
        let txn = Txn::new().when([same]).and_then([TxnOp::delete(path, None)]);
        let connection = self.remote.connection().await?;
        connection.answer(REQUEST_TIMEOUT, connection.client.kv_client().txn(txn)).await.map(drop)
    }

    async fn close(&self) {
        self.lines.close();
        self.writers.clear();
        let _ = self.lease.revoke(&self.remote).await;
    }
}
