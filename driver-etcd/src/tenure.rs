//! The lease that keeps a session's keys, which is replaced under each new leader.
//!
//! A leader that was frozen wakes to find every lease overdue, and may revoke them though they have
//! been renewed through its successor. So a renewal counts only in the Raft term in which the lease
//! was granted: no deposed leader has heard of that lease.

use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::Health;
use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::lease::Lease;
use crate::members::Members;
use crate::remote::{Connection, PER_TXN};

/// A key that has missed this many leaders is given up.
const FORMER_LEASES: usize = 8;

/// A full session's keys fill some 170 transactions, which one after another would outlast its locks.
const IN_FLIGHT: usize = 16;

pub(crate) struct Tenure(Mutex<State>);

#[derive(Clone)]
struct State {
    lease: Lease,
    /// Read before the lease was granted, so never later than the term of the grant.
    term: u64,
    /// The latest first. They are left to expire, since a put may still be on its way to one.
    former: Vec<Lease>,
}

impl Tenure {
    pub(crate) async fn begin(connection: &Connection, at_least: Duration) -> Result<Self> {
        let lease = Lease::grant(connection, at_least).await?;
        Ok(Self(Mutex::new(State { lease, term: connection.first_term, former: Vec::new() })))
    }

    /// The lease for new keys.
    pub(crate) fn lease(&self) -> Lease {
        self.0.lock().lease
    }

    /// Restarts or replaces the lease, and gives the keys that are attached to it.
    pub(crate) async fn renew(
        &self,
        members: &Members,
        connection: &Connection,
    ) -> Result<Vec<Vec<u8>>> {
        let State { lease, term, mut former } = self.0.lock().clone();
        lease.keep_alive(connection).await?;
        // Only after the keep-alive does the term say which leader took it.
        let read = connection.answer(lease.patience(), members.term(&connection.client));
        let (term_now, keys) = tokio::try_join!(read, lease.keys(connection))?;
        if term_now == term {
            return Ok(keys);
        }
        former.insert(0, lease);
        former.truncate(FORMER_LEASES);
        let lease = Lease::grant(connection, lease.granted).await?;
        *self.0.lock() = State { lease, term: term_now, former };
        Ok(Vec::new())
    }

    /// The health of keys that [`renew`](Self::renew) did not give. Each is gone, or too new for the
    /// leader's list, or on a former lease and moved here.
    pub(crate) async fn gather(
        &self,
        connection: &Connection,
        paths: &[String],
    ) -> Result<Vec<Health>> {
        let batches: Vec<_> =
            paths.chunks(PER_TXN).map(|batch| self.gather_batch(connection, batch)).collect();
        stream::iter(batches).buffered(IN_FLIGHT).try_concat().await
    }

    async fn gather_batch(&self, connection: &Connection, paths: &[String]) -> Result<Vec<Health>> {
        let State { lease, former, .. } = self.0.lock().clone();
        let read =
            |path: &String| TxnOp::get(path.as_str(), Some(GetOptions::new().with_keys_only()));
        let found = transact(connection, paths.iter().map(read).collect()).await?;
        let (mut healths, mut moved, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (path, found)) in paths.iter().zip(found).enumerate() {
            let attached_to = match found {
                TxnOpResponse::Get(found) => found.kvs().first().map(|stored| stored.lease()),
                _ => None,
            };
            healths.push(if attached_to == Some(lease.id) { Health::Alive } else { Health::Gone });
            if let Some(from) = former.iter().find(|former| attached_to == Some(former.id)) {
                let still_there = Compare::lease(path.as_str(), CompareOp::Equal, from.id);
                moves
                    .push(TxnOp::txn(Txn::new().when([still_there]).and_then([lease.adopt(path)])));
                moved.push(at);
            }
        }
        for (at, outcome) in moved.into_iter().zip(transact(connection, moves).await?) {
            let done = matches!(outcome, TxnOpResponse::Txn(txn) if txn.succeeded());
            healths[at] = if done { Health::Alive } else { Health::Unknown };
        }
        Ok(healths)
    }
}

async fn transact(connection: &Connection, steps: Vec<TxnOp>) -> Result<Vec<TxnOpResponse>> {
    if steps.is_empty() {
        return Ok(Vec::new());
    }
    let (responses, _) = connection.transact(connection.client.kv_client(), steps).await?;
    Ok(responses)
}
