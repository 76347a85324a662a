//! The requests that concern one lease.

use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::REQUEST_TIMEOUT;
use etcd_client::{LeaseTimeToLiveOptions, PutOptions, TxnOp};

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

    /// For each request of a renewal: a silent member must be left in time to renew through the next.
    pub(crate) fn patience(self) -> Duration {
        REQUEST_TIMEOUT.min(self.granted / 5)
    }

    pub(crate) async fn keep_alive(self, connection: &Connection) -> Result<()> {
        // Opening the stream renews once, and fails if the lease is gone.
        let mut leases = connection.client.lease_client();
        connection.answer(self.patience(), leases.keep_alive(self.id)).await.map(drop)
    }

    /// The keys that are attached to it, as far as the leader has applied its log.
    pub(crate) async fn keys(self, connection: &Connection) -> Result<Vec<Vec<u8>>> {
        let mut leases = connection.client.lease_client();
        let listing = leases.time_to_live(self.id, Some(LeaseTimeToLiveOptions::new().with_keys()));
        Ok(connection.answer(self.patience(), listing).await?.keys().to_vec())
    }

    pub(crate) async fn revoke(self, remote: &Remote) -> Result<()> {
        let connection = remote.connection().await?;
        let mut leases = connection.client.lease_client();
        connection.answer(REQUEST_TIMEOUT, leases.revoke(self.id)).await.map(drop)
    }

    /// Moves an existing key to this lease. It keeps its create revision, and so its place.
    pub(crate) fn adopt(self, path: &str) -> TxnOp {
        TxnOp::put(path, "", Some(PutOptions::new().with_ignore_value().with_lease(self.id)))
    }
}
