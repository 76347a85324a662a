//! The three ways in which Redis forgets a lock, checked on every new connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use distributelock_core::driver::{REQUEST_TIMEOUT, invalid, unavailable, within};
use distributelock_core::{ErrorKind, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Client, InfoDict};
use tokio::time::Instant;

use crate::RedisSettings;
use crate::error::translate;

pub(crate) struct Vetting {
    restart_grace: Duration,
    allow_eviction: bool,
    replicas: AtomicU32,
    counts_replicas: bool,
    /// Whether the settings answer all that `INFO` would.
    needs_no_info: bool,
    /// Where `INFO` is denied: each server's oldest working connection, and when it was made.
    witnesses: Mutex<HashMap<String, (MultiplexedConnection, Instant)>>,
}

impl Vetting {
    pub(crate) fn new(settings: &RedisSettings, lease: Duration) -> Result<Self> {
        let RedisSettings { restart_grace, allow_eviction, min_replicas, .. } = *settings;
        if restart_grace.is_some_and(|grace| grace > Duration::from_secs(3600)) {
            return Err(invalid("`redis.restart-grace` must not be above 1h, the longest lease"));
        }
        Ok(Self {
            restart_grace: restart_grace.unwrap_or(lease),
            allow_eviction: allow_eviction.unwrap_or(false),
            replicas: min_replicas.unwrap_or(settings.sentinel_master.is_some().into()).into(),
            counts_replicas: min_replicas.is_none(),
            needs_no_info: restart_grace.is_some()
                && allow_eviction.is_some()
                && min_replicas.is_some(),
            witnesses: Mutex::default(),
        })
    }

    /// How many replicas must have a grant before it counts.
    pub(crate) fn replicas(&self) -> u32 {
        self.replicas.load(Ordering::Relaxed)
    }

    /// Checks a server, and gives the time from which it may grant locks.
    pub(crate) async fn check(
        &self,
        server: &Client,
        connection: &mut MultiplexedConnection,
    ) -> Result<Instant> {
        let uptime = match redis::cmd("INFO").query_async(connection).await {
            Ok(info) => self.read(&info)?,
            Err(error) => {
                let unknown_command = error.code() == Some("ERR");
                let forbidden = error.code() == Some("NOPERM");
                if !unknown_command && !forbidden {
                    return Err(translate(error));
                }
                self.witnessed_uptime(server, connection).await?
            }
        };
        Ok(Instant::now() + self.restart_grace.saturating_sub(uptime))
    }

    /// Gives the least time that the server can have been up.
    fn read(&self, info: &InfoDict) -> Result<Duration> {
        let text = |name| info.get::<String>(name).unwrap_or_default();
        let number = |name| info.get::<u64>(name).unwrap_or_default();
        if text("redis_mode") == "sentinel" || text("server_mode") == "sentinel" {
            return Err(invalid("`redis.url` names a Sentinel; set `redis.sentinel-master`"));
        }
        if text("role") == "slave" {
            return Err(unavailable("the server is a replica; locks need the primary"));
        }
        let policy = text("maxmemory_policy");
        if number("maxmemory") > 0 && policy != "noeviction" && !self.allow_eviction {
            return Err(invalid(format!(
                "the server's `maxmemory-policy` is {policy:?}, so it can evict a held lock; \
                 change it to `noeviction`, or accept that with `redis.allow-eviction`"
            )));
        }
        // Never lowered: a primary that is cut off from its replicas reports none.
        if self.counts_replicas && number("connected_slaves") > 0 {
            self.replicas.store(1, Ordering::Relaxed);
        }
        // The uptime is a difference of whole seconds, of which the first may have been nearly over.
        let this_second = Duration::from_micros(number("server_time_usec") % 1_000_000);
        let uptime = Duration::from_secs(number("uptime_in_seconds")).saturating_add(this_second);
        Ok(uptime.saturating_sub(Duration::from_secs(1)))
    }

    /// A server has been up for as long as a connection to it has lasted.
    async fn witnessed_uptime(
        &self,
        server: &Client,
        connection: &MultiplexedConnection,
    ) -> Result<Duration> {
        if !self.needs_no_info {
            return Err(distributelock_core::Error::new(
                ErrorKind::Denied,
                "the server denies `INFO`, which shows restarts, eviction and replicas; allow it, \
                 or set all of `redis.restart-grace`, `redis.allow-eviction` and `redis.min-replicas`",
            ));
        }
        let address = server.get_connection_info().addr().to_string();
        let known = self.witnesses.lock().get(&address).cloned();
        if let Some((mut witness, since)) = known {
            // Any reply will do, a denial too.
            let ping =
                async { witness.send_packed_command(&redis::cmd("PING")).await.map_err(translate) };
            if within(REQUEST_TIMEOUT / 8, ping).await.is_ok() {
                return Ok(since.elapsed());
            }
        }
        self.witnesses.lock().insert(address, (connection.clone(), Instant::now()));
        Ok(Duration::ZERO)
    }
}
