//! From the settings to a client of one working member: addresses, credentials and TLS.

use std::time::Duration;

use distributelock_core::driver::check_root;
use distributelock_core::settings::Pem;
use distributelock_core::{Error, Result};
use etcd_client::{Client, ConnectOptions};
use futures_util::future::select_ok;

use crate::EtcdSettings;
use crate::error::{invalid, translate};
use crate::layout::Layout;

pub(crate) struct Members {
    pub(crate) layout: Layout,
    endpoints: Vec<String>,
    options: ConnectOptions,
}

impl Members {
    pub(crate) fn new(settings: &EtcdSettings) -> Result<Self> {
        let endpoints = settings.endpoints.clone();
        if endpoints.is_empty() || endpoints.iter().any(|endpoint| endpoint.contains('@')) {
            return Err(invalid(
                "`etcd.endpoints` must list members, as in `http://127.0.0.1:2379`",
            ));
        }
        let options = ConnectOptions::new()
            .with_require_leader(true)
            .with_auto_token_refresh(true)
            .with_tcp_keepalive(Duration::from_secs(30));
        let options = match (&settings.username, &settings.password) {
            (Some(username), Some(password)) => options.with_user(username, password.expose()),
            (None, None) => options,
            _ => return Err(invalid("set both `etcd.username` and `etcd.password`, or neither")),
        };
        let https = endpoints.iter().any(|endpoint| endpoint.starts_with("https:"));
        let pem = settings.tls.load()?.or(https.then_some(Pem { ca: None, identity: None }));
        Ok(Self {
            layout: Layout { root: format!("{}/", check_root("etcd.root", &settings.root)?) },
            endpoints,
            options: pem.into_iter().try_fold(options, with_tls)?,
        })
    }

    /// The first member to answer a read, which it can only with a quorum behind it, and a client
    /// of it. The client crate's own balancer would keep sending to dead members.
    pub(crate) async fn choose(&self) -> Result<(String, Client)> {
        let attempts: Vec<_> = self.endpoints.iter().map(|at| Box::pin(self.probe(at))).collect();
        select_ok(attempts).await.map(|(chosen, _)| chosen)
    }

    /// A client whose connection lives on the current runtime.
    pub(crate) async fn connect(&self, endpoint: &str) -> Result<Client> {
        Client::connect([endpoint], Some(self.options.clone())).await.map_err(translate)
    }

    async fn probe(&self, endpoint: &str) -> Result<(String, Client)> {
        let read = async {
            let mut client = self.connect(endpoint).await?;
            client.get(self.layout.root.as_str(), None).await.map_err(translate)?;
            Ok((endpoint.to_owned(), client))
        };
        read.await.map_err(|error: Error| error.at(endpoint))
    }
}

#[cfg(feature = "tls")]
fn with_tls(options: ConnectOptions, pem: Pem) -> Result<ConnectOptions> {
    use etcd_client::{Certificate, Identity, TlsOptions};
    let mut tls = match pem.ca {
        Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some((cert, key)) = pem.identity {
        tls = tls.identity(Identity::from_pem(cert, key));
    }
    Ok(options.with_tls(tls))
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: ConnectOptions, _: Pem) -> Result<ConnectOptions> {
    Err(invalid("TLS needs the `tls` feature of distributelock"))
}
