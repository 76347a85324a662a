//! From the settings to a session: addresses, credentials and TLS.

use std::time::{Duration, Instant};

use distributelock_core::driver::{REQUEST_TIMEOUT, check_root, invalid};
use distributelock_core::settings::{Pem, login};
use distributelock_core::{ErrorKind, Result};
use zookeeper_client::{Client, Connector};

use crate::ZooKeeperSettings;
use crate::error::translate;
use crate::tree::Tree;

pub(crate) async fn connect(settings: &ZooKeeperSettings, lease: Duration) -> Result<Tree> {
    let (hosts, chroot) = split_chroot(&settings.connect_string);
    if hosts.is_empty() || hosts.contains('@') {
        return Err(invalid(
            "`zookeeper.connect-string` must list servers, as in `127.0.0.1:2181`",
        ));
    }
    // The client's own chroot cannot create its node, so it becomes part of the root.
    let root =
        [chroot.trim_end_matches('/'), check_root("zookeeper.root", &settings.root)?].concat();
    // A silent server must be left in time to renew through the next.
    let patience = (lease / 6).clamp(Duration::from_millis(300), REQUEST_TIMEOUT);
    let connector = Client::connector()
        .with_session_timeout(lease)
        .with_connection_timeout(patience)
        .with_fail_eagerly();
    let connector =
        match login("zookeeper", settings.username.as_deref(), settings.password.as_ref())? {
            Some((username, password)) => {
                connector.with_auth("digest", format!("{username}:{password}").as_bytes())
            }
            None => connector,
        };
    let pem = settings.tls.load()?;
    loop {
        let began = Instant::now();
        let attempt = async {
            let client = match &pem {
                Some(pem) => connect_securely(connector.clone(), hosts, pem).await?,
                None => connector.clone().connect(hosts).await.map_err(translate)?,
            };
            let tree = Tree::new(client, root.clone(), settings.username.is_some());
            tree.prepare_root().await.map(|()| tree)
        };
        match attempt.await.map_err(|error| error.at(hosts)) {
            // A refusal is final, but a busy server may need longer than a session waits for it.
            Err(error) if error.kind() == ErrorKind::Unavailable && began.elapsed() >= patience => {
            }
            outcome => return outcome,
        }
    }
}

/// The chroot starts at the first slash that is not part of a scheme.
fn split_chroot(connect_string: &str) -> (&str, &str) {
    let last_host = connect_string.rfind("://").map_or(0, |scheme| scheme + 3);
    let slash = connect_string[last_host..].find('/');
    connect_string.split_at(slash.map_or(connect_string.len(), |at| last_host + at))
}

#[cfg(feature = "tls")]
async fn connect_securely(connector: Connector, hosts: &str, pem: &Pem) -> Result<Client> {
    let unusable = |error| invalid(format!("`zookeeper.tls` cannot be used: {error}"));
    let ca = pem.ca.as_ref().ok_or_else(|| invalid("TLS to ZooKeeper needs `zookeeper.tls.ca`"))?;
    let mut tls = zookeeper_client::TlsOptions::new().with_pem_ca(ca).map_err(unusable)?;
    if let Some((cert, key)) = &pem.identity {
        tls = tls.with_pem_identity(cert, key).map_err(unusable)?;
    }
    connector.with_tls(tls).secure_connect(hosts).await.map_err(|error| {
        // The client does not say whether the network or the handshake failed.
        let error = translate(error);
        let cause = format!("{error}, and that their certificates match `zookeeper.tls`");
        distributelock_core::Error::new(error.kind(), cause)
    })
}

#[cfg(not(feature = "tls"))]
async fn connect_securely(_: Connector, _: &str, _: &Pem) -> Result<Client> {
    Err(invalid(distributelock_core::settings::NEEDS_TLS))
}

#[cfg(test)]
mod tests {
    use super::split_chroot;

    #[test]
    fn the_chroot_follows_the_last_host() {
        assert_eq!(split_chroot("a:1,b:2"), ("a:1,b:2", ""));
        assert_eq!(split_chroot("a:1,b:2/x/y"), ("a:1,b:2", "/x/y"));
        assert_eq!(split_chroot("tcp://a:1,tcp://b:2/x"), ("tcp://a:1,tcp://b:2", "/x"));
    }
}
