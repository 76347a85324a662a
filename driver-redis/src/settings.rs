use std::time::Duration;

use distributelock_core::settings::{Secret, TlsSettings, lenient, password};
use serde::Deserialize;

/// The settings under `distributelock.redis`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct RedisSettings {
    /// The server, some nodes of a Cluster, or the Sentinels. `rediss://` selects TLS.
    #[serde(deserialize_with = "lenient")]
    pub url: Vec<Secret>,
    /// What each lock's key starts with: `lock:` by default. May be empty.
    #[serde(deserialize_with = "lenient", alias = "key_prefix")]
    pub key_prefix: String,
    /// The name under which the Sentinels at `url` know the primary.
    #[serde(deserialize_with = "lenient", alias = "sentinel_master")]
    pub sentinel_master: Option<String>,
    /// How long after a restart of the server nothing is granted: by default the lease.
    /// It must cover the lease of every client.
    #[serde(deserialize_with = "lenient", alias = "restart_grace")]
    pub restart_grace: Option<Duration>,
    /// Accepts a server that may evict a held lock when it runs out of memory.
    #[serde(deserialize_with = "lenient", alias = "allow_eviction")]
    pub allow_eviction: Option<bool>,
    /// How many replicas must have a grant before it counts: by default 1 under Sentinel or once
    /// a replica has been seen, otherwise 0.
    #[serde(deserialize_with = "lenient", alias = "min_replicas")]
    pub min_replicas: Option<u32>,
    /// The ACL user.
    #[serde(deserialize_with = "lenient")]
    pub username: Option<String>,
    /// The password of the data nodes. A Sentinel's own password goes in its URL.
    #[serde(deserialize_with = "password")]
    pub password: Option<Secret>,
    /// The certificates for `rediss://`.
    pub tls: TlsSettings,
}

impl Default for RedisSettings {
    fn default() -> Self {
        Self {
            url: Vec::new(),
            key_prefix: "lock:".into(),
            sentinel_master: None,
            restart_grace: None,
            allow_eviction: None,
            min_replicas: None,
            username: None,
            password: None,
            tls: TlsSettings::default(),
        }
    }
}
