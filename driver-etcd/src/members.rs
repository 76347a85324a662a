//! From the settings to a client of one working member: addresses, credentials and TLS.

use std::sync::Arc;
use std::time::Duration;

use distributelock_core::driver::{check_root, invalid};
use distributelock_core::settings::{Pem, login};
use distributelock_core::{Error, Result};
use etcd_client::{Client, ConnectOptions, ResponseHeader};
use futures_util::future::select_ok;

use crate::EtcdSettings;
use crate::error::translate;
use crate::layout::Layout;

pub(crate) struct Members {
    pub(crate) layout: Layout,
    endpoints: Vec<String>,
    options: ConnectOptions,
}

/// A working member, and a client of it.
pub(crate) struct Member {
    pub(crate) endpoint: Arc<str>,
    pub(crate) client: Client,
    pub(crate) term: u64,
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
        let options = match login("etcd", settings.username.as_deref(), settings.password.as_ref())?
        {
            Some((username, password)) => options.with_user(username, password),
            None => options,
        };
        let https = endpoints.iter().any(|endpoint| endpoint.starts_with("https:"));
        let pem = settings.tls.load()?.or(https.then_some(Pem { ca: None, identity: None }));
        Ok(Self {
            layout: Layout { root: format!("{}/", check_root("etcd.root", &settings.root)?) },
            endpoints,
            options: pem.into_iter().try_fold(options, with_tls)?,
        })
    }

    /// The first member to answer a read. The client crate's own balancer would keep sending to
    /// dead members.
    pub(crate) async fn choose(&self) -> Result<Member> {
        let attempts: Vec<_> = self.endpoints.iter().map(|at| Box::pin(self.probe(at))).collect();
        select_ok(attempts).await.map(|(chosen, _)| chosen)
    }

    /// A client whose connection lives on the current runtime.
    pub(crate) async fn connect(&self, endpoint: &str) -> Result<Client> {
        Client::connect([endpoint], Some(self.options.clone())).await.map_err(translate)
    }

    /// The Raft term, from a read, which a member can answer only with a quorum behind it.
    pub(crate) async fn term(&self, client: &Client) -> Result<u64, etcd_client::Error> {
        let answer = client.kv_client().get(self.layout.root.as_str(), None).await?;
        Ok(answer.header().map_or(0, ResponseHeader::raft_term))
    }

    async fn probe(&self, endpoint: &str) -> Result<Member> {
        let read = async {
            let client = self.connect(endpoint).await?;
            let term = self.term(&client).await.map_err(translate)?;
            Ok(Member { endpoint: endpoint.into(), client, term })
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
    Err(invalid(distributelock_core::settings::NEEDS_TLS))
}
