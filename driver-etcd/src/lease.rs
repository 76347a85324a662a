//! The session's lease, and the short ones that keep a key for the rest of its `min_hold`.

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::REQUEST_TIMEOUT;
use etcd_client::{Compare, CompareOp, LeaseTimeToLiveOptions, PutOptions, Txn, TxnOp};
use tokio::time::{Instant, sleep_until};

use crate::remote::{Connection, Remote};

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub(crate) id: i64,
    /// Whole seconds, and by default at least two.
    pub(crate) granted: Duration,
}

impl Lease {
    pub(crate) async fn grant(connection: &Connection, at_least: Duration) -> Result<Self> {
        let seconds = at_least.as_secs_f64().ceil() as i64;
        let mut leases = connection.client.lease_client();
        let lease = connection.answer(REQUEST_TIMEOUT, leases.grant(seconds, None)).await?;
        Ok(Self {
            id: lease.id(),
            granted: Duration::from_secs(lease.ttl().clamp(1, 1 << 32) as u64),
        })
    }

    /// Restarts the lease, and gives the keys that are attached to it.
    pub(crate) async fn renew(self, connection: &Connection) -> Result<Vec<Vec<u8>>> {
        let mut leases = connection.client.lease_client();
        // A silent member must be left in time to renew through the next.
        let patience = REQUEST_TIMEOUT.min(self.granted / 5);
        // Opening the stream renews once, and fails if the lease is gone.
        connection.answer(patience, leases.keep_alive(self.id)).await?;
        let listing = leases.time_to_live(self.id, Some(LeaseTimeToLiveOptions::new().with_keys()));
        Ok(connection.answer(patience, listing).await?.keys().to_vec())
    }

    pub(crate) async fn revoke(self, remote: &Remote) -> Result<()> {
        let connection = remote.connection().await?;
        connection
            .answer(REQUEST_TIMEOUT, connection.client.lease_client().revoke(self.id))
            .await
            .map(drop)
    }

    /// Runs `operation` if the key at `path` is attached to this lease.
    pub(crate) async fn if_attached(
        self,
        connection: &Connection,
        path: &[u8],
        operation: TxnOp,
    ) -> Result<bool> {
        let txn = Txn::new()
            .when([Compare::lease(path, CompareOp::Equal, self.id)])
            .and_then([operation]);
        Ok(connection
            .answer(REQUEST_TIMEOUT, connection.client.kv_client().txn(txn))
            .await?
            .succeeded())
    }

    /// Moves a key to a lease of its own that nobody renews. It keeps its create revision.
    pub(crate) async fn linger(
        self,
        remote: &Arc<Remote>,
        path: &str,
        time: Duration,
    ) -> Result<()> {
        let (end, connection) = (Instant::now() + time, remote.connection().await?);
        let own = Self::grant(&connection, time).await?;
        let put =
            TxnOp::put(path, "", Some(PutOptions::new().with_ignore_value().with_lease(own.id)));
        self.if_attached(&connection, path.as_bytes(), put).await?;
        // The server rounds the time up, so while this process lives it ends the lease itself.
        let session = Arc::downgrade(remote);
        remote.keeper.spawn(async move {
            sleep_until(end).await;
            if let Some(remote) = session.upgrade() {
                let _ = own.revoke(&remote).await;
            }
        });
        Ok(())
    }
}
