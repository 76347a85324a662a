//! A session's view of the nodes under the root.

use std::time::Duration;

use distributelock_core::driver::{REQUEST_TIMEOUT, within};
use distributelock_core::{Key, Result};
use parking_lot::RwLock;
use zookeeper_client::{
    Acl, Acls, AuthId, Client, CreateMode, CreateOptions, Error, Permission, Stat,
};

use crate::error::translate;

pub(crate) struct Tree {
    /// The session ends when the last clone of the client is dropped, so closing takes this one.
    client: RwLock<Option<Client>>,
    pub(crate) root: String,
    pub(crate) lease: Duration,
    acl: Vec<Acl>,
}

impl Tree {
    pub(crate) fn new(client: Client, root: String, authenticated: bool) -> Self {
        let acl = if authenticated {
            vec![
                Acl::new(Permission::ALL, AuthId::authed()),
                Acl::new(Permission::READ, AuthId::anyone()),
            ]
        } else {
            Acls::anyone_all().to_vec()
        };
        Self { lease: client.session_timeout(), client: Some(client).into(), root, acl }
    }

    pub(crate) fn client(&self) -> Result<Client> {
        self.client.read().clone().ok_or_else(|| translate(Error::ClientClosed))
    }

    pub(crate) fn take_client(&self) -> Option<Client> {
        self.client.write().take()
    }

    /// The lock's own node: the `plain` lock itself, or the `sequential` queue's container.
    pub(crate) fn path(&self, key: &Key) -> String {
        [&self.root, "/", &key.segment()].concat()
    }

    pub(crate) fn options(&self, mode: CreateMode) -> CreateOptions<'_> {
        mode.with_acls(Acls::new(&self.acl))
    }

    /// Creates the root if need be, and proves that this session may lock under it: ZooKeeper
    /// accepts any password, and refuses only the first write.
    pub(crate) async fn prepare_root(&self) -> Result<()> {
        let client = self.client()?;
        // No name is stored with a bare `%`.
        let probe = format!("{}/%probe", self.root);
        let mut write = client.new_multi_writer();
        write.add_create(&probe, &[], &self.options(CreateMode::Ephemeral)).map_err(translate)?;
        write.add_delete(&probe, None).map_err(translate)?;
        if answer(write.commit()).await?.is_none() {
            answer(client.mkdir(&self.root, &self.options(CreateMode::Persistent))).await?;
        }
        Ok(())
    }

    pub(crate) async fn stat(&self, path: &str) -> Result<Option<Stat>> {
        Ok(answer(self.client()?.check_stat(path)).await?.flatten())
    }

    pub(crate) async fn children(&self, path: &str) -> Result<Vec<String>> {
        Ok(answer(self.client()?.list_children(path)).await?.unwrap_or_default())
    }

    /// Makes later reads see every write that has been committed by now.
    pub(crate) async fn sync(&self) -> Result<()> {
        answer(self.client()?.sync(&self.root)).await.map(drop)
    }
}

/// The outcome of a request, within a request timeout. The client queues for as long as it is
/// disconnected, and has no timeout of its own.
pub(crate) async fn outcome<T, E: Into<Error>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<Result<T, Error>> {
    within(REQUEST_TIMEOUT, async { Ok(request.await.map_err(E::into)) }).await
}

/// The answer to a request, which is `None` if the node does not exist.
pub(crate) async fn answer<T, E: Into<Error>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<Option<T>> {
    match outcome(request).await? {
        Ok(answer) => Ok(Some(answer)),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(translate(error)),
    }
}
