//! From the settings to a connection: addresses, credentials and TLS.

use std::time::Duration;

use distributelock_core::Result;
use distributelock_core::driver::{invalid, within};
use distributelock_core::settings::{NEEDS_TLS, Pem};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use crate::RedisSettings;
use crate::error::translate;

/// A host and a port, as a Sentinel or a cluster names a server.
pub(crate) type Address = (String, u16);

pub(crate) struct Endpoints {
    /// The servers of `redis.url`: Sentinels, if there is a `sentinel-master`.
    pub(crate) seeds: Vec<Client>,
    /// How to log in to a server that holds locks.
    login: ConnectionInfo,
    pem: Option<Pem>,
}

impl Endpoints {
    pub(crate) fn new(settings: &RedisSettings) -> Result<Self> {
        let pem = settings.tls.load()?;
        let urls =
            settings.url.iter().map(|url| parse(url.expose())).collect::<Result<Vec<_>>>()?;
        let with_login = |url: &ConnectionInfo| {
            let mut login = url.redis_settings().clone();
            if let Some(username) = &settings.username {
                login = login.set_username(username);
            } else if settings.sentinel_master.is_some()
                && settings.password.is_some()
                && login.password().is_some()
            {
                // The URL's user goes with the URL's password, and both are the Sentinel's.
                login = login.set_username("default");
            }
            if let Some(password) = &settings.password {
                login = login.set_password(password.expose());
            }
            url.clone().set_redis_settings(login)
        };
        let seeds = urls.iter().map(|url| match settings.sentinel_master {
            // A Sentinel has users of its own, and no databases.
            Some(_) => url.clone().set_redis_settings(url.redis_settings().clone().set_db(0)),
            None => with_login(url),
        });
        let missing = || invalid("`redis.url` is missing; set it as in `redis://127.0.0.1:6379`");
        Ok(Self {
            seeds: seeds.map(|seed| client(seed, pem.as_ref())).collect::<Result<_>>()?,
            login: with_login(urls.first().ok_or_else(missing)?),
            pem,
        })
    }

    /// The server that a Sentinel or a cluster has named.
    pub(crate) fn at(&self, (host, port): Address) -> Result<Client> {
        let address = match self.login.addr() {
            ConnectionAddr::TcpTls { .. } => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        client(self.login.clone().set_addr(address), self.pem.as_ref())
    }
}

/// Opens a connection that never times out or sends again by itself.
pub(crate) async fn connect(client: &Client, limit: Duration) -> Result<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&config);
    let outcome = within(limit, async { connection.await.map_err(translate) }).await;
    outcome.map_err(|error| error.at(client.get_connection_info().addr()))
}

fn parse(url: &str) -> Result<ConnectionInfo> {
    // Neither the URL nor the client's error is shown: either may hold the password.
    let fault = match url.into_connection_info() {
        Ok(info) if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) => {
            "`redis.url` cannot turn certificate checks off; set `redis.tls.ca` instead"
        }
        Ok(info) => {
            let tcp = info.tcp_settings().clone().set_nodelay(true);
            let redis = info.redis_settings().clone().set_skip_set_lib_name();
            return Ok(info.set_tcp_settings(tcp).set_redis_settings(redis));
        }
        Err(_) if cfg!(not(feature = "tls")) && url.starts_with("rediss:") => NEEDS_TLS,
        Err(_) => "`redis.url` is not a URL such as `redis://user:password@127.0.0.1:6379/0`",
    };
    Err(invalid(fault))
}

#[cfg(not(feature = "tls"))]
fn client(info: ConnectionInfo, pem: Option<&Pem>) -> Result<Client> {
    match pem {
        Some(_) => Err(invalid(NEEDS_TLS)),
        None => Client::open(info).map_err(translate),
    }
}

#[cfg(feature = "tls")]
fn client(info: ConnectionInfo, pem: Option<&Pem>) -> Result<Client> {
    if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        return match pem {
            Some(_) => {
                Err(invalid("`redis.tls` is set, so `redis.url` must start with `rediss://`"))
            }
            None => Client::open(info).map_err(translate),
        };
    }
    // rustls panics if two providers are compiled in and the application has chosen neither.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let certificates = redis::TlsCertificates {
        root_cert: pem.and_then(|pem| pem.ca.clone()).map(String::into_bytes),
        client_tls: pem.and_then(|pem| pem.identity.clone()).map(|(cert, key)| {
            redis::ClientTlsConfig { client_cert: cert.into_bytes(), client_key: key.into_bytes() }
        }),
    };
    Client::build_with_tls(info, certificates)
        .map_err(|error| invalid(format!("`redis.tls` cannot be used: {error}")))
}
