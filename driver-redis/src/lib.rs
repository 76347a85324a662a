//! The Redis driver of [`distributelock`](https://docs.rs/distributelock): `SET NX PX` with a wait
//! queue and hand-over, on one server, under Sentinel, or on a Cluster.
//!
//! Applications depend on `distributelock`, which re-exports [`RedisSettings`].

mod cluster;
mod endpoint;
mod error;
mod inspect;
mod layout;
mod link;
mod script;
mod servers;
mod session;
mod settings;
mod vetting;
mod wakes;

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::{DistributedLock, Driver, async_trait};

pub use self::settings::RedisSettings;

#[async_trait]
impl Driver for RedisSettings {
    fn name(&self) -> &'static str {
        "redis"
    }

    async fn open(&self, lease: Duration) -> Result<Arc<dyn DistributedLock>> {
        Ok(Arc::new(session::Session::open(self, lease).await?))
    }
}
